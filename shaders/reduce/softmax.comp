#version 460
// Softmax, or its logarithm, along the middle axis of x[outer][row_length][inner].
// The box has `width` of the inner places. The innermost axis of x is counted in vectors.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "rounded.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    uint rows, width, row_length, inner;
};

layout(constant_id = 4) const uint VECTOR_WIDTH = 1;

#include "team.glsl"

layout(constant_id = 1) const bool LOGARITHM = false;
layout(constant_id = 2) const bool X_HALF = false;
layout(constant_id = 3) const bool Y_HALF = false;

uint first;  // The row's first vector.

uint index_of(uint at) { return (first + (ACROSS ? at * inner : at)) * VECTOR_WIDTH; }
vec4 values_at(uint at) { return load_vector(x, index_of(at), VECTOR_WIDTH, X_HALF); }

// The maximum itself has a weight of exactly 1, and a NaN stays.
precise vec4 weights_of(vec4 below_top) { return mix(below_top + 1, exp(below_top), lessThan(below_top, vec4(0))); }

void main() {
    const uint row = own_row(), outer = ACROSS ? row / width : row;
    first = outer * row_length * inner + (ACROSS ? row - outer * width : 0);

    vec4 top = vec4(-INFINITY);
    FOR_OWN(0, row_length) top = combine(top, values_at(at), MAXIMUM);
    top = combine_team(top, MAXIMUM);

    // For a logarithm, the 1 that the maximum adds stays out of the sum, to keep a result near 0 exact.
    Total weights = NOTHING;
    precise vec4 tops = vec4(0);
    FOR_OWN(0, row_length) {
        precise const vec4 below_top = values_at(at) - top;
        const bvec4 is_top = LOGARITHM ? equal(below_top, vec4(0)) : bvec4(false);
        const vec4 others = mix(weights_of(below_top), vec4(0), is_top), ones = vec4(is_top);
        add(weights, FRESH ? others : vec4(0));
        tops += FRESH ? ones : vec4(0);
    }
    precise vec4 rest = combine_team(sum_of(weights), SUM);
    if (LOGARITHM) {
        rest += combine_team(tops, SUM) - 1;
        [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) rest[e] = isnan(rest[e]) ? rest[e] : log1p(rest[e]);
    }
    vec4 share = vec4(0);  // The share that a weight of 1 gets.
    [[unroll]] for (uint e = 0; e < ROWS; e++) share[e] = divide(1, rest[e]);
    if (!ACROSS) share = share.xxxx;

    if (!has_row()) return;
    FOR_BATCHES(0, row_length) {
        vec4 loaded[BATCH];
        FOR_PLACES(row_length) loaded[nth] = values_at(at);
        FOR_PLACES(row_length) {
            precise const vec4 below_top = loaded[nth] - top;
            precise const vec4 values = LOGARITHM ? below_top - rest : weights_of(below_top) * share;
            store_vector(y, index_of(at), VECTOR_WIDTH, values, Y_HALF);
        }
    }
}
