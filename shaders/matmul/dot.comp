#version 460
// The implicit GEMM on devices that have packed dot products. One instruction adds two float16 products
// to a float32 sum, or with INTEGER four products of bytes to an int32.
//
// block.glsl maps workgroups to outputs, quads.glsl invocations, and narrow_operands.glsl moves
// the operands.
//
// Limits: those of narrow_operands.glsl, and each tile divides the one above it.
//
// variants: BYTES|INTEGER

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require

#ifdef INTEGER
#define BYTES
#include "byte_dot.glsl"
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "packed_dot.glsl"
#endif
#include "subproblem.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"
#include "block.glsl"
#include "patches.glsl"
#include "quads.glsl"
#include "quad_epilogue.glsl"
#include "multiply_dots.glsl"
#include "narrow_operands.glsl"

uint pixel_of(uint quad, uint i) { return 4 * quad + i; }

void main() {
    locate_block();
    locate_windows();
    clear_accumulators();
    accumulate_tiles();
#ifdef INTEGER
    [[unroll]] for (uint k = 0; k < THREAD_K; k++) [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        const uint quads = k / 4 * OWN_P + p / 4, own_k = 4 * k_quad(k / 4) + k % 4;
        accumulators[quads][k % 4][p % 4] = corrected(accumulators[quads][k % 4][p % 4], own_k, pixel_of(p_quad(p / 4), p % 4));
    }
#endif
    finish_accumulators();
}
