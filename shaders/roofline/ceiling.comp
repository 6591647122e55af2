#version 460
// The device's ceilings in float32 and in memory. With STEPS > 0, an invocation does nothing but
// STEPS × UNROLL × CHAINS multiply-adds. With none, it copies four quads from x to y.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint STEPS = 0;
layout(constant_id = 2) const uint UNROLL = 16;
layout(constant_id = 3) const uint CHAINS = 12;

layout(push_constant) uniform Arguments {
    Address x, y;
};

void main() {
    const uint own = gl_GlobalInvocationID.x;
    if (STEPS == 0) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            const uint quad = (4 * gl_WorkGroupID.x + i) * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
            OutFloats4(y).v[quad] = Floats4(x).v[quad];
        }
        return;
    }
    const vec2 factors = Floats2(x).v[own];
    float chains[CHAINS], total = 0;
    [[unroll]] for (uint i = 0; i < CHAINS; i++) chains[i] = i;
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint i = 0; i < UNROLL * CHAINS; i++) {
            chains[i % CHAINS] = fma(chains[i % CHAINS], factors.x, factors.y);
        }
    }
    [[unroll]] for (uint i = 0; i < CHAINS; i++) total += chains[i];
    OutFloats(y).v[own] = total;
}
