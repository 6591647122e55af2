#version 460
// A weight gradient as an implicit GEMM in float32.
//
// block.glsl maps workgroups to the weights, quads.glsl invocations, and gradient_tiles.glsl fetches
// the operands. A tile has a row of quads for each pixel of a step.
//
// Limits: those of gradient_tiles.glsl, and each tile divides the one above it.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

const uint BUNDLE = 4, SLOT = 1;

#include "subproblem.glsl"
#include "block.glsl"
#include "quads.glsl"
#include "multiply_floats.glsl"
#include "gradient_tiles.glsl"
#include "gradient_quads.glsl"

uint across() { return CHANNELS_LAST ? TEAMS : 1; }

// Where neighbouring invocations write different rows, a gap puts those on different banks.
const uint PITCH = Y_BUNDLES + X_BUNDLES + (CHANNELS_LAST ? 0 : 1);

shared vec4 tiles[STAGES * BLOCK_T * PITCH];  // A row has the quads of y, and then those of x.

uint row_start(uint stage, uint t) { return (stage * BLOCK_T + t) * PITCH; }

vec4 read_w(uint stage, uint t, uint quad) { return tiles[row_start(stage, t) + quad]; }
vec4 read_x(uint stage, uint t, uint quad) { return tiles[row_start(stage, t) + Y_BUNDLES + quad]; }

void share(uint stage) {
    const uint row = row_start(stage, own_slot());
    vec4 quad;
    [[unroll]] for (uint i = 0; i < Y_LOADS; i++) {
        [[unroll]] for (uint k = 0; k < 4; k++) {
            quad[k] = widened(fetched_y[4 * i + k - k % Y_VECTOR_WIDTH], Y_HALF)[k % Y_VECTOR_WIDTH];
        }
        if (has_bundle(i, Y_BUNDLES)) tiles[row + own_bundle(i)] = zeros_y[0] ? vec4(0) : quad;
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        [[unroll]] for (uint c = 0; c < 4; c++) {
            quad[c] = widened(fetched_x[4 * i + c - c % X_VECTOR_WIDTH], X_HALF)[c % X_VECTOR_WIDTH];
        }
        if (has_bundle(i, X_BUNDLES)) tiles[row + Y_BUNDLES + own_bundle(i)] = zeros_x[i] ? vec4(0) : quad;
    }
}

void main() {
    locate_block();
    clear_accumulators();
    accumulate(locate_operands());
    store_accumulators();
}
