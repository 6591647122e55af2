#version 460
// Adds up the partial sums of split-K, and applies the epilogue (chain.glsl) to the total. With no splits,
// it gives the value of an output that no input reaches.
//
// The first split in x, the epilogue's operands and y are strided. A team (team.glsl) has one vector of y.
//
// variants: HALF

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

#include "strided.glsl"
#include "strided_chain.glsl"
#include "team.glsl"

void main() {
    locate(own_row(), 0, AXES);
    Total sum = NOTHING;
    if (FORM_X != UNUSED) FOR_OWN(0, splits) {
        const vec4 loaded = load_vector(x, index_of(FORM_X) + at * split_stride, VECTOR_WIDTH, false);
        add(sum, FRESH ? loaded : vec4(0));
    }
    const vec4 total = combine_team(sum_of(sum), SUM);
    if (member() == 0 && has_row()) store_strided(y, FORM_Y, evaluate_here(EPILOGUE, total));
}
