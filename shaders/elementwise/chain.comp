#version 460
// A chain (chain.glsl) on strided operands, as a kernel's epilogue with nothing before it. An invocation
// has one vector. Integers and bools become float32 as they are loaded.
//
// variants: HALF|BYTES|WORDS

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_Y = 0;

layout(push_constant) uniform Arguments {
    Address y;
    uint words[30];
};

#define STEP_WIDTH (VECTOR_WIDTH * LANES)
#define ALL_FUNCTIONS
#include "lanes.glsl"
#include "strided.glsl"
#include "strided_chain.glsl"

void main() {
    if (LANES == 1 && gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(own_step(steps_in(0, AXES)), 0, AXES);
    store_strided(y, FORM_Y, evaluate_here(EPILOGUE, vec4(0)));
    store_kept(EPILOGUE);
}
