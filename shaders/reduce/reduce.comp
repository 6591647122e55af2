#version 460
// Reduces the middle axis of x[outer][length][inner], or each segment of it.
// A row is one output of y[outer][segment][inner]. The box has `width` of the inner places.
// The innermost axis of x is counted in vectors.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "rounded.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    uint rows, segments, width;
    uint length_left, segment_length, inner, outer_stride;
    float divisor;
};

layout(constant_id = 4) const uint VECTOR_WIDTH = 1;

#include "team.glsl"

layout(constant_id = 1) const uint KIND = 0;
layout(constant_id = 2) const bool X_HALF = false;
layout(constant_id = 3) const bool Y_HALF = false;
layout(constant_id = 5) const bool DIVIDES = false;

void main() {
    const uint row = own_row(), line = ACROSS ? row / width : row, outer = line / segments;
    const uint start = (line - outer * segments) * segment_length, end = min(start + segment_length, length_left);
    const uint first = outer * outer_stride + (ACROSS ? row - line * width : 0);

    Total sum = NOTHING;
    const vec4 nothing = vec4(neutral(KIND));
    vec4 total = nothing;
    FOR_OWN(start, end) {
        const vec4 loaded = load_vector(x, (first + (ACROSS ? at * inner : at)) * VECTOR_WIDTH, VECTOR_WIDTH, X_HALF);
        const vec4 values = FRESH ? loaded : nothing;
        if (KIND == SUM) add(sum, values);
        else total = combine(total, values, KIND);
    }
    vec4 results = combine_team(KIND == SUM ? sum_of(sum) : total, KIND);
    if (DIVIDES) [[unroll]] for (uint e = 0; e < ROWS; e++) results[e] = divide(results[e], divisor);
    if (member() == 0 && has_row()) store_vector(y, row * ROWS, ROWS, results, Y_HALF);
}
