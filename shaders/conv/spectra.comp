#version 460
// Multiplies the blocks' spectra by the filters', and sums over a group's input channels.
//
// x is [block][group][c][point], and y is [block][group][k][point]. An invocation has one point of
// THREAD_B blocks and THREAD_K output channels.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "complex.glsl"

layout(push_constant) uniform Arguments {
    Address x, w, y;
    uint blocks, groups, C, K;
    uint k_stride, c_stride;  // Between the filters of a group.
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint POINTS = 1;
layout(constant_id = 2) const uint THREAD_B = 1;
layout(constant_id = 3) const uint THREAD_K = 1;

#define FOR_TILE [[unroll]] for (uint b = 0; b < THREAD_B; b++) [[unroll]] for (uint k = 0; k < THREAD_K; k++)

void main() {
    const uint point = gl_GlobalInvocationID.x % POINTS, tile = gl_GlobalInvocationID.x / POINTS;
    const uint k_tiles = (K + THREAD_K - 1) / THREAD_K, outer = quotient(tile, k_tiles), b_tile = quotient(outer, groups);
    const uint first_k = (tile - outer * k_tiles) * THREAD_K, group = outer - b_tile * groups, first_b = b_tile * THREAD_B;
    if (first_b >= blocks) return;

    vec2 sums[THREAD_B][THREAD_K], inputs[THREAD_B], filters[THREAD_K];
    FOR_TILE sums[b][k] = vec2(0);
    for (uint c = 0; c < C; c++) {
        [[unroll]] for (uint b = 0; b < THREAD_B; b++) {
            inputs[b] = load_complex(x, ((min(first_b + b, blocks - 1) * groups + group) * C + c) * POINTS + point);
        }
        [[unroll]] for (uint k = 0; k < THREAD_K; k++) {
            filters[k] = load_complex(w, (group * C * K + min(first_k + k, K - 1) * k_stride + c * c_stride) * POINTS + point);
        }
        FOR_TILE sums[b][k] += times(inputs[b], filters[k]);
    }
    FOR_TILE if (first_b + b < blocks && first_k + k < K) {
        store_complex(y, (((first_b + b) * groups + group) * K + first_k + k) * POINTS + point, sums[b][k]);
    }
}
