#version 460
// A weight gradient for float16 on devices that have packed dot products.
//
// block.glsl maps workgroups to the weights, quads.glsl invocations, and gradient_halves.glsl moves
// the operands.
//
// Limits: those of gradient_tiles.glsl, and each tile divides the one above it.

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "packed_dot.glsl"
#include "subproblem.glsl"
#include "block.glsl"
#include "quads.glsl"
#include "multiply_dots.glsl"
#include "gradient_halves.glsl"
#include "gradient_quads.glsl"

uint across() { return CHANNELS_LAST ? min(4, TEAMS) : 1; }

void main() {
    locate_block();
    clear_accumulators();
    accumulate(locate_operands());
    store_accumulators();
}
