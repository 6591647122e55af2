#version 460
// Adds up the partial sums of split-K, and applies the epilogue (chain.glsl) to the total. With no splits,
// it gives the value of an output that no input reaches.
//
// The first split in x, the epilogue's operands and y are strided. A team (team.glsl) has one vector of y.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    uint rows;  // The dispatch's vectors.
    uint splits, split_stride;
    uint words[25];
};

layout(constant_id = 3) const uint FORM_X = 0;
layout(constant_id = 4) const uint FORM_Y = 0;
layout(constant_id = 91) const bool OPTIONAL_EXACT = false;  // Whether the sums are int32: see exact_sums.glsl.

#include "strided.glsl"
#include "strided_chain.glsl"
#include "team.glsl"

vec4 load_split(uint split) { return load_vector(x, index_of(FORM_X) + split * split_stride, VECTOR_WIDTH, false); }

vec4 float_total() {
    Total sum = NOTHING;
    if (FORM_X != UNUSED) FOR_OWN(0, splits) {
        const vec4 loaded = load_split(at);
        add(sum, FRESH ? loaded : vec4(0));
    }
    return combine_team(sum_of(sum), SUM);
}

vec4 exact_total() {
    ivec4 sum = ivec4(0);
    if (FORM_X != UNUSED) FOR_OWN(0, splits) sum += floatBitsToInt(load_split(at)) * int(FRESH);
    [[unroll]] for (uint gap = 1; gap < MEMBERS; gap *= 2) sum += floatBitsToInt(exchange(intBitsToFloat(sum), ROWS, gap * TEAMS));
    return intBitsToFloat(sum);
}

void main() {
    locate(own_row(), 0, AXES);
    vec4 total;
    if (OPTIONAL_EXACT) total = exact_total();
    else total = float_total();
    if (member() == 0 && has_row()) store_strided(y, FORM_Y, evaluate_here(EPILOGUE, total));
}
