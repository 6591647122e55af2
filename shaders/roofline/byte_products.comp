#version 460
// The device's ceiling for packed dot products of bytes. An invocation does nothing but
// STEPS × UNROLL × CHAINS times four of them.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "byte_dot.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint STEPS = 1;
layout(constant_id = 2) const uint UNROLL = 4;
layout(constant_id = 3) const uint CHAINS = 4;

layout(push_constant) uniform Arguments {
    Address x, y;
};

// The sums are the next factors, or a compiler would take the products out of the loop.
void main() {
    const uvec4 own = Words2(x).v[gl_GlobalInvocationID.x].xyxy + uvec4(0, 1, 2, 3);
    int chains[CHAINS], total = 0;
    [[unroll]] for (uint i = 0; i < CHAINS; i++) chains[i] = int(own.x + i);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 0; i < UNROLL * CHAINS; i++) {
            uvec4 factors;
            [[unroll]] for (uint j = 0; j < 4; j++) factors[j] = chains[(i + j) % CHAINS];
            chains[i % CHAINS] = add_products(own, factors, chains[i % CHAINS]);
        }
    }
    [[unroll]] for (uint i = 0; i < CHAINS; i++) total += chains[i];
    OutWords(y).v[gl_GlobalInvocationID.x] = total;
}
