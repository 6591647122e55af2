#version 460
// Direct convolution in registers alone, with no shared memory and no barrier.
//
// An invocation accumulates a register tile (register_tile.glsl). Workgroup (x, y, z) has tiles x and channel
// block y of group z. One step of the loop takes STEP_S taps in each of STEP_R rows of STEP_C
// channels, and reads each input of those rows once.
//
// Weights are packed as [group][channel block][index][channel].
// Limits: ACROSS is 1, and STEP_C is at most C.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"
#include "register_tile.glsl"

layout(constant_id = 50) const uint STEP_C = 1;
layout(constant_id = 52) const bool RAGGED = false;  // Whether STEP_C fails to divide C.

void multiply_row(Row row, uint first_c, uint c, Address rows, uint first_row, uint skipped) {
    [[unroll]] for (uint s = skipped; s < STEP_S; s++) {
        float weights[THREAD_K];
        [[unroll]] for (uint j = 0; j < THREAD_K; j++) weights[j] = load_weight(rows, first_row + s, j);
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            const int column = column_of(p, s);
            float value = load_unmasked(row, gl_WorkGroupID.z * C + first_c, c, column);
            if (HAS_PROLOGUE) value = prepared(vec4(value), 1, tile.w, first_c + c).x;
            value = masked(value, row, column);
            [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
                accumulators[j * THREAD_P + p] = fma(weights[j], value, accumulators[j * THREAD_P + p]);
            }
        }
    }
}

void multiply_step(uint channel_step, uint first_row, uint first_s, uint skipped) {
    // The last channels move back to fill their step, and those seen before count as zeros.
    const uint first_new = channel_step * STEP_C, first_c = RAGGED ? min(first_new, C - STEP_C) : first_new;
    const uint block = gl_WorkGroupID.z * gl_NumWorkGroups[CHANNELS_FIRST ? 0 : 1] + workgroup.y;
    const Address rows = advance(w, W_BYTES * (block * w_stride + (first_c * TAPS + first_row * S + first_s) * BLOCK_K));

    [[unroll]] for (uint r = 0; r < STEP_R; r++) {
        const Row whole = locate_row(first_row + r, first_s);
        [[unroll]] for (uint c = 0; c < STEP_C; c++) {
            Row row = whole;
            if (RAGGED && first_c + c < first_new) row.has_values = false;
            multiply_row(row, first_c, c, rows, c * TAPS + r * S, skipped);
        }
    }
}

void main() {
    locate_tile();
    accumulate((C + STEP_C - 1) / STEP_C);
    finish_tile();
}
