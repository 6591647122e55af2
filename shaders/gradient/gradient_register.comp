#version 460
// A weight gradient in registers alone, with no shared memory and no barrier.
//
// The arguments are those of the forward subproblem. Here `y` holds the gradient of its outputs and
// is read, and `w` is written, as [split][group][k][c][tap].
//
// An invocation accumulates THREAD_K output channels by THREAD_C input channels by STEP_S taps of a
// row, over one split. A split is `w_stride` steps, and a step THREAD_P neighbouring pixels. With
// LANES > 1 a subgroup does that, with its lanes along the output channels (lanes.glsl).
//
// With a MULTIPLIER, the problem is depthwise and is given as one group: output channel k reads
// input channel k / MULTIPLIER alone.
//
// Limits: y has its channels last, and THREAD_C is at most C.

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "rows.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 50) const uint THREAD_K = 4;
layout(constant_id = 51) const uint THREAD_C = 1;
layout(constant_id = 52) const uint MULTIPLIER = 0;
layout(constant_id = 53) const uint GROUPS = 1;
layout(constant_id = 54) const bool RAGGED_K = false;  // Whether a tile may pass the last channel.
layout(constant_id = 55) const bool RAGGED_P = false;  // Whether THREAD_P fails to divide a row.

const uint BLOCK_K = THREAD_K * LANES, ROW_TILES = (S + STEP_S - 1) / STEP_S, TAP_TILES = T * R * ROW_TILES;

uint first_k, first_c, filter_row, first_s, group, split;
float accumulators[THREAD_K * THREAD_C * STEP_S];

// Removes the last digit from a number, and returns it.
uint take_digit(inout uint number, uint base) {
    const uint digit = number % base;
    number /= base;
    return digit;
}

// Neighbouring invocations read neighbours in y, and on a CPU neighbouring workgroups read the same.
// The last input channels and taps move back to fill their tile, and invocations past the end repeat
// the last tile. They then store the same bits as another.
void locate_tile(uint splits) {
    const uint k_tiles = (K + BLOCK_K - 1) / BLOCK_K, c_tiles = (C + THREAD_C - 1) / THREAD_C;
    const uint workgroup = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint index = LANES > 1 ? workgroup : workgroup * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    index = min(index, k_tiles * c_tiles * TAP_TILES * GROUPS * splits - 1);
    if (LANES == 1) first_k = take_digit(index, k_tiles) * BLOCK_K;
    first_s = min(take_digit(index, ROW_TILES) * STEP_S, S - STEP_S);
    filter_row = take_digit(index, T * R);
    first_c = min(take_digit(index, c_tiles) * THREAD_C, C - THREAD_C);
    if (LANES > 1) first_k = take_digit(index, k_tiles) * BLOCK_K;
    group = take_digit(index, GROUPS);
    split = index;
}

// The j-th output channel, as it is in lane i, or else the last one.
uint channel_of(uint j, uint i) { return RAGGED_K ? min(first_k + j * LANES + i, K - 1) : first_k + j * LANES + i; }

float load_gradient(uint pixel, uint j) {
    if (!RAGGED_K) return load_lanes(y, bounded(pixel + group * K + first_k) + j * LANES, 1, LAST_LANE, Y_HALF);
    return load_lanes(y, bounded(pixel + group * K + channel_of(j, 0)), 1, K - 1 - channel_of(j, 0), Y_HALF);
}

float load_input(Row row, uint j, uint c, int column) {
    if (MULTIPLIER == 0) return masked(load_unmasked(row, group * C + first_c, c, column), row, column);
    float own;
    [[unroll]] for (uint i = 0; i < LANES; i++) {
        const float other = RAGGED_K || MULTIPLIER > 1 ? load_unmasked(row, channel_of(j, i) / max(MULTIPLIER, 1), 0, column)
                                                       : load_unmasked(row, first_k, j * LANES + i, column);
        own = i == 0 || is_lane[i] ? other : own;
    }
    return masked(own, row, column);
}

// The last step of a row moves left to be whole, and the pixels that were seen count as zeros.
void multiply_step(uvec4 step) {
    tile = uvec4(min(step.x * THREAD_P, extent.x - THREAD_P), step.yzw);
    const uint seen = RAGGED_P ? step.x * THREAD_P - tile.x : 0;
    const Row row = locate_row(filter_row, first_s);
    [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        float gradients[THREAD_K];
        [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
            const float gradient = load_gradient(y_pixel(tile) + p * y_channels, j);
            gradients[j] = p < seen ? 0 : gradient;
        }
        [[unroll]] for (uint c = 0; c < THREAD_C; c++) [[unroll]] for (uint s = 0; s < STEP_S; s++) {
            [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
                const uint which = (j * THREAD_C + c) * STEP_S + s;
                accumulators[which] = fma(gradients[j], load_input(row, j, c, column_of(p, s)), accumulators[which]);
            }
        }
    }
}

void main() {
    const uvec3 steps = uvec3((extent.x + THREAD_P - 1) / THREAD_P, extent.yz);
    const uint count = N * steps.x * steps.y * steps.z;
    locate_tile((count + w_stride - 1) / w_stride);
    [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_C * STEP_S; i++) accumulators[i] = 0;

    const uvec4 one = unravel(1, steps);
    uvec4 step = unravel(split * w_stride, steps);
    uint left = min(w_stride, count - split * w_stride);
    do {
        multiply_step(step);
        move_on(step, one, steps);
    } while (--left > 0);

    [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
        const uint k = first_k + j * LANES + lane, first = (((split * GROUPS + group) * K + k) * C + first_c) * TAPS + filter_row * S + first_s;
        if (RAGGED_K && k >= K) continue;
        [[unroll]] for (uint c = 0; c < THREAD_C; c++) [[unroll]] for (uint s = 0; s < STEP_S; s++) {
            store(w, first + c * TAPS + s, accumulators[(j * THREAD_C + c) * STEP_S + s], false);
        }
    }
}
