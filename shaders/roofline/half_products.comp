#version 460
// The device's ceiling for float16 products with float32 sums. An invocation does nothing but
// STEPS × UNROLL × CHAINS packed dot products, or its part of as many matrix products.
//
// variants: MATRICES

#define HALF
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint STEPS = 1;
layout(constant_id = 2) const uint UNROLL = 8;
layout(constant_id = 3) const uint CHAINS = 4;

layout(push_constant) uniform Arguments {
    Address x, y;
};

#ifdef MATRICES
layout(constant_id = 4) const uint MATRIX_M = 16;
layout(constant_id = 5) const uint MATRIX_N = 16;
layout(constant_id = 6) const uint MATRIX_T = 16;

#include "subgroup.glsl"
#include "cooperative.glsl"

#define EACH_VALUE(count) [[unroll]] for (int at = 0; at < count; at++)
#else
#include "packed_dot.glsl"
#endif

// Each chain starts from a number of its own, so that no compiler can merge them.
void main() {
    const f16vec2 factors = f16vec2(Floats2(x).v[0]);
    float total = 0;
#ifdef MATRICES
    MatrixA a;
    MatrixB b;
    Accumulator chains[CHAINS];
    EACH_VALUE(OWN_COUNT(MatrixA)) OWN_VALUE(a, at) = factors.x;
    EACH_VALUE(OWN_COUNT(MatrixB)) OWN_VALUE(b, at) = factors.y;
    [[unroll]] for (uint i = 0; i < CHAINS; i++) EACH_VALUE(OWN_COUNT(Accumulator)) OWN_VALUE(chains[i], at) = i;
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 0; i < UNROLL * CHAINS; i++) {
            chains[i % CHAINS] = coopMatMulAdd(a, b, chains[i % CHAINS]);
        }
    }
    [[unroll]] for (uint i = 0; i < CHAINS; i++) EACH_VALUE(OWN_COUNT(Accumulator)) total += OWN_VALUE(chains[i], at);
#else
    const f16vec2 own = f16vec2(Floats2(x).v[gl_GlobalInvocationID.x]);
    float chains[CHAINS];
    [[unroll]] for (uint i = 0; i < CHAINS; i++) chains[i] = i;
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 0; i < UNROLL * CHAINS; i++) {
            chains[i % CHAINS] = packed_dot(own, factors, chains[i % CHAINS]);
        }
    }
    [[unroll]] for (uint i = 0; i < CHAINS; i++) total += chains[i];
#endif
    OutFloats(y).v[gl_GlobalInvocationID.x] = total;
}
