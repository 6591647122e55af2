#version 460
// A weight gradient on matrix units: float16 operands and float32 accumulators.
//
// block.glsl maps workgroups to the weights, multiply_matrices.glsl subgroups, and
// gradient_halves.glsl moves the operands. The sums go straight to memory, since w has whole blocks.
//
// Limits: those of gradient_tiles.glsl and multiply_matrices.glsl.

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "subgroup.glsl"
#include "subproblem.glsl"
#include "block.glsl"

#define PIXELS_FIRST false
const uint QUAD_GAP = 1;

#include "multiply_matrices.glsl"
#include "gradient_halves.glsl"

// With evenly spaced rows, the bundles of one slot would all meet on one bank.
uint across() { return CHANNELS_LAST && by_lanes() ? min(8, TEAMS) : 1; }

void main() {
    locate_block();
    prepare_matrices();
    accumulate(locate_operands());

    const uint pitch = gl_NumWorkGroups.x * BLOCK_P / 4;
    [[unroll]] for (uint j = 0; j < OWN_M; j++) [[unroll]] for (uint i = 0; i < OWN_N; i++) {
        const uint first = w_row(own_k() + j * MATRIX_M) + own_p() + i * MATRIX_N;
        coopMatStore(accumulators[j * OWN_N + i], OutWords4(w).v, first / 4, pitch, ROW_MAJOR);
    }
}
