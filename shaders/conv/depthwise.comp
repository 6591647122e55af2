#version 460
// Depthwise convolution, and that of other small groups: output channel k reads the C input channels
// of group k / MULTIPLIER.
//
// An invocation accumulates a register tile (register_tile.glsl). Workgroup (x, y) has tiles x and channel
// block y. The subproblem is given as one group with K channels, and the weights are packed as
// [channel block][c][tap][channel].
//
// Limits: STEP_C is 1 and so is C, or it is 4 and divides C. Then THREAD_K divides MULTIPLIER.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "epilogue.glsl"
#include "register_tile.glsl"

layout(constant_id = 50) const uint MULTIPLIER = 1;
layout(constant_id = 51) const uint STEP_C = 1;

// Input channel first_c + c of the group of the invocation's j-th output channel.
float load_own_input(Row row, uint j, uint first_c, uint c, int column) {
    if (STEP_C == 4 || OPTIONAL_X_VECTOR_WIDTH == 4) {
        const uint group = min(channel_of(0, 0), K - THREAD_K) / MULTIPLIER;
        return load_quad(row, STEP_C == 4 ? group * C + first_c : group, column)[STEP_C == 4 ? c : j];
    }
    float own;
    [[unroll]] for (uint i = 0; i < LANES; i++) {
        const float other = RAGGED_K || MULTIPLIER > 1
            ? load_unmasked(row, min(channel_of(j, i), K - 1) / MULTIPLIER, 0, column)
            : load_unmasked(row, channel_of(0, 0), j * LANES + i, column);
        own = i == 0 || is_lane[i] ? other : own;
    }
    return masked(own, row, column);
}

void multiply_step(uint channel_step, uint first_row, uint first_s, uint skipped) {
    const uint first_c = STEP_C == 1 ? 0 : channel_step * STEP_C, first_index = first_c * TAPS + first_row * S + first_s;
    const Address rows = advance(w, 4 * (workgroup.y * w_stride + first_index * BLOCK_K + own_k));
    [[unroll]] for (uint r = 0; r < STEP_R; r++) {
        const Row row = locate_row(first_row + r, first_s);
        [[unroll]] for (uint s = skipped; s < STEP_S; s++) [[unroll]] for (uint c = 0; c < STEP_C; c++) {
            [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
                const float weight = load_weight(rows, c * TAPS + r * S + s, j);
                [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
                    const float value = load_own_input(row, j, first_c, c, column_of(p, s));
                    accumulators[j * THREAD_P + p] = fma(weight, value, accumulators[j * THREAD_P + p]);
                }
            }
        }
    }
}

void main() {
    locate_tile();
    accumulate(STEP_C == 1 ? 1 : C / STEP_C);
    finish_tile();
}
