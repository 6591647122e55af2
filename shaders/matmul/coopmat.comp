#version 460
// The implicit GEMM on matrix units: float16 operands and float32 accumulators.
//
// block.glsl maps workgroups to outputs, multiply_matrices.glsl subgroups, and half_operands.glsl
// moves the operands.
//
// Limits: those of the last two; the matrices divide the slab, and the slab the subgroup's tile.

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "subgroup.glsl"
#include "subproblem.glsl"
#include "epilogue.glsl"
#include "block.glsl"
#include "patches.glsl"
#include "multiply_matrices.glsl"
#include "half_operands.glsl"

layout(constant_id = 55) const uint SLAB_K = 16;
layout(constant_id = 56) const uint SLAB_P = 16;
layout(constant_id = 57) const uint LANES = 32;  // The subgroup size.

// ---- The outputs. Which lane holds which sum is not known, so the accumulators leave through shared
// memory, a *slab* of matrices at a time. Each subgroup has room of its own where the tiles were,
// and waits for no other. A slab's *lines* vector along whichever axis is contiguous in y.

const uint LINES = Y_CHANNELS_LAST ? SLAB_P : SLAB_K, LENGTH = Y_CHANNELS_LAST ? SLAB_K : SLAB_P;
const uint LINE_PITCH = LENGTH / 4 + 1;  // In vectors of 4 accumulators.
const uint SLAB_VECTORS = LINES * LENGTH / Y_VECTOR_WIDTH, OWN_VECTORS = (SLAB_VECTORS + LANES - 1) / LANES;

shared uint y_places[BLOCK_P];  // Found once for the workgroup, since each takes two divisions.

uint own_slab() { return subgroup_index() * LINES * LINE_PITCH; }

void locate_outputs() {
    [[unroll]] for (uint first = 0; first < BLOCK_P; first += INVOCATIONS) {
        // Outputs past the end stand in for the last ones until the store.
        const uint p = first + gl_LocalInvocationID.x, pixel = min(first_pixel + p, pixel_count() - Y_VECTOR_P);
        if (p < BLOCK_P) y_places[p] = y_pixel(unravel(pixel, extent));
    }
}

// The slab that starts at channel k and pixel p of the subgroup's tile.
void store_slab(uint k, uint p) {
    [[unroll]] for (uint j = 0; j < SLAB_K; j += MATRIX_K) {
        [[unroll]] for (uint i = 0; i < SLAB_P; i += MATRIX_P) {
            const uint which = (k + j) / MATRIX_K * OWN_P + (p + i) / MATRIX_P;
            if (Y_CHANNELS_LAST) coopMatStore(accumulators[which], tiles, own_slab() + i * LINE_PITCH + j / 4, LINE_PITCH, COLUMN_MAJOR);
            else coopMatStore(accumulators[which], tiles, own_slab() + j * LINE_PITCH + i / 4, LINE_PITCH, ROW_MAJOR);
        }
    }
}

// All of a lane's loads come first and lie in no branch, so they are in flight together.
void finish_slab(uint k, uint p) {
    vec4 vectors[OWN_VECTORS], others[OWN_VECTORS];
    Channels numbers[OWN_VECTORS];
    uint places[OWN_VECTORS];
    bool exists[OWN_VECTORS];
    [[unroll]] for (uint i = 0; i < OWN_VECTORS; i++) {
        const uint at = (subgroup_lane() % SLAB_VECTORS + i * LANES) * Y_VECTOR_WIDTH, line = at / LENGTH, along = at % LENGTH;
        const vec4 four = uintBitsToFloat(tiles[own_slab() + line * LINE_PITCH + along / 4]);
        vectors[i] = Y_VECTOR_WIDTH == 4 ? four : vec4(four[along % 4]);

        const uint own_channel = first_k + own_k() + k + (Y_CHANNELS_LAST ? along : line);
        const uint own_pixel = own_p() + p + (Y_CHANNELS_LAST ? line : along);
        const uint channel = gl_WorkGroupID.z * K + min(own_channel, K - Y_VECTOR_K);
        const uvec3 counts = uvec3(K, pixel_count(), SLAB_VECTORS);
        exists[i] = all(lessThan(uvec3(own_channel, first_pixel + own_pixel, subgroup_lane()), counts));
        places[i] = y_places[own_pixel] + y_channel(channel);
        numbers[i] = load_channels(channel);
        others[i] = load_residual(places[i]);
    }
    [[unroll]] for (uint i = 0; i < OWN_VECTORS; i++) {
        if (exists[i]) finish_vector(places[i], vectors[i], numbers[i], others[i]);
    }
}

void main() {
    locate_block();
    locate_windows();
    locate_outputs();
    clear_accumulators();
    accumulate(padded_length());

    [[unroll]] for (uint k = 0; k < SUBGROUP_K; k += SLAB_K) {
        [[unroll]] for (uint p = 0; p < SUBGROUP_P; p += SLAB_P) {
            store_slab(k, p);
            subgroup_barrier();
            finish_slab(k, p);
            subgroup_barrier();
        }
    }
}
