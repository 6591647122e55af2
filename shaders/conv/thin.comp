#version 460
// Direct convolution from many channels to a few, for an x that has its channels last.
//
// ACROSS neighbouring invocations share a register tile (register_tile.glsl) of all the output
// channels. Each takes other quads of the input channels, so together they read whole lines of x.
// Their sums meet in shared memory, and are added in order.
//
// Workgroup (x, z) has tiles x of group z. Weights are packed as [group][k][tap][c].
// Limits: THREAD_K is K, and 4 divides C.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "epilogue.glsl"
#include "register_tile.glsl"

layout(constant_id = 50) const bool RAGGED = false;  // Whether the last step lacks some quads.

const uint SUMS = THREAD_K * THREAD_P, PITCH = gl_WorkGroupSize.x + 1;

shared float partial_sums[SUMS * PITCH];

uint slice() { return gl_LocalInvocationID.x % ACROSS; }

void multiply_step(uint channel_step, uint first_row, uint first_s, uint skipped) {
    const uint wanted = 4 * (channel_step * ACROSS + slice()), first_c = RAGGED ? min(wanted, C - 4) : wanted;
    const Row row = locate_row(first_row, first_s);
    [[unroll]] for (uint s = skipped; s < STEP_S; s++) [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
        const uint first = (gl_WorkGroupID.z * K + j) * w_stride + (first_row * S + first_s + s) * C;
        const vec4 weights = load_vector(advance(w, 4 * first), bounded(first_c), 4, false);
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            const vec4 values = load_quad(row, gl_WorkGroupID.z * C + first_c, column_of(p, s));
            // Past the last channel, an invocation repeats the last quad and keeps its sum.
            float sum = accumulators[j * THREAD_P + p];
            [[unroll]] for (uint c = 0; c < 4; c++) sum = fma(weights[c], values[c], sum);
            if (first_c == wanted) accumulators[j * THREAD_P + p] = sum;
        }
    }
}

void main() {
    locate_tile();
    accumulate((C + 4 * ACROSS - 1) / (4 * ACROSS));

    // The sums are numbered in the order of y, and the invocations take turns with them.
    [[unroll]] for (uint j = 0; j < THREAD_K; j++) [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        const uint which = Y_CHANNELS_LAST ? p * THREAD_K + j : j * THREAD_P + p;
        partial_sums[which * PITCH + gl_LocalInvocationID.x] = accumulators[j * THREAD_P + p];
    }
    barrier();
    [[unroll]] for (uint first = 0; first < SUMS; first += ACROSS) {
        const uint which = min(first + slice(), SUMS - 1);
        const uint j = Y_CHANNELS_LAST ? which % THREAD_K : which / THREAD_P;
        const uint p = Y_CHANNELS_LAST ? which / THREAD_K : which % THREAD_P;
        float sum = 0;
        [[unroll]] for (uint i = 0; i < ACROSS; i++) sum += partial_sums[which * PITCH + gl_LocalInvocationID.x - slice() + i];

        const Output at = output_at(tile + uvec4(p, 0, 0, 0), gl_WorkGroupID.z * K + j);
        begin_channel(at);
        const vec4 result = finished(vec4(sum), at);
        if (first + slice() < SUMS && p >= tile_start) store_output(at, result);
    }
}
