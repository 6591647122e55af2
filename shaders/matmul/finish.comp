#version 460
// Adds up the partial sums of split-K, and applies the epilogue to the total. With no splits, it
// gives the value of an output that no input reaches.
//
// x is [line][split][column] and y is [line][column], with columns counted in vectors. A line is an
// image if the channels are first, and a pixel if they are last. A team (team.glsl) has one vector of y.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, y, bias, residual;
    uint rows, columns;  // The dispatch's vectors: in all, and in a line.
    uint plane;          // With channels first, the dispatch's vectors in one channel.
    uint splits, split_stride;
    uint x_pitch, y_pitch, residual_pitch;  // From line to line.
    float alpha, beta, gain;                // The epilogue's numbers.
};

layout(constant_id = 1) const uint VECTOR_WIDTH = 1;
layout(constant_id = 2) const bool HAS_SPLITS = true;
layout(constant_id = 3) const bool Y_CHANNELS_LAST = false;
layout(constant_id = 4) const bool Y_HALF = false;
uint y_plane() { return plane * VECTOR_WIDTH; }

#include "team.glsl"
#include "epilogue.glsl"

void main() {
    const uint row = own_row(), line = row / columns, column = row - line * columns;
    const uint first = line * x_pitch + column;

    Total sum = NOTHING;
    if (HAS_SPLITS) FOR_OWN(0, splits) {
        const vec4 loaded = load_vector(x, (first + at * split_stride) * VECTOR_WIDTH, VECTOR_WIDTH, false);
        add(sum, FRESH ? loaded : vec4(0));
    }
    const vec4 total = combine_team(sum_of(sum), SUM);
    if (member() > 0 || !has_row()) return;

    const uint channel = Y_CHANNELS_LAST ? column * VECTOR_WIDTH : column / plane;
    const vec4 other = load_residual((line * residual_pitch + column) * VECTOR_WIDTH);
    finish_vector((line * y_pitch + column) * VECTOR_WIDTH, total, load_channels(channel), other);
}
