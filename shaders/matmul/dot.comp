#version 460
// The implicit GEMM for float16 on devices that have packed dot products: one instruction does two
// float16 products and adds them to a float32 sum.
//
// block.glsl maps workgroups to outputs, quads.glsl invocations, and half_operands.glsl moves
// the operands.
//
// Limits: those of half_operands.glsl, and each tile divides the one above it.
//
// variants: BYTES

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "packed_dot.glsl"
#include "subproblem.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"
#include "block.glsl"
#include "patches.glsl"
#include "quads.glsl"
#include "quad_epilogue.glsl"
#include "multiply_dots.glsl"
#include "half_operands.glsl"

uint pixel_of(uint quad, uint i) { return 4 * quad + i; }

void main() {
    locate_block();
    locate_windows();
    clear_accumulators();
    accumulate(padded_length());
    finish_accumulators();
}
