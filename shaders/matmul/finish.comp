#version 460
// The epilogue on its own: adds up SPLITS partial results in order, and finishes the total.
// With none, it gives the outputs that no input reaches.
//
// x holds the partial results as SPLITS × K channels. An invocation has one output, and ACROSS
// neighbouring invocations the same pixel. Workgroup (x, y) has pixels x of channels y.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "epilogue.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint SPLITS = 0;
layout(constant_id = 41) const uint ACROSS = 1;

void main() {
    const uint k = gl_WorkGroupID.y * ACROSS + gl_GlobalInvocationID.x % ACROSS;
    if (gl_GlobalInvocationID.x / ACROSS >= pixel_count() || k >= K) return;
    const uvec4 pixel = unravel(gl_GlobalInvocationID.x / ACROSS, extent);
    const uint first = x_image(pixel.w) + x_place(window_corner(pixel.xyz));

    float sum = 0;
    [[unroll]] for (uint i = 0; i < SPLITS; i++) sum += load(x, first + x_channel(i * K + k), false);
    const uint index = y_pixel(pixel) + y_channel(k);
    finish_vector(index, vec4(sum), load_channels(k), load_residual(index));
}
