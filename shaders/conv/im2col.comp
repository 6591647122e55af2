#version 460
// Stores the patch matrix, which the direct kernels never do, in y: [image][group][term][pixel].
//
// Workgroup (x, y, z) has pixels x of terms y of group z, and an invocation TERMS terms of one
// pixel. `y_channels` and `y_size` describe the patch matrix.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "piece.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint TERMS = 16;

void main() {
    if (gl_GlobalInvocationID.x >= N * extent.x * extent.y * extent.z) return;
    const uvec4 pixel = unravel(gl_GlobalInvocationID.x, extent);
    const ivec3 corner = window_corner(pixel.xyz);

    [[unroll]] for (uint i = 0; i < TERMS; i++) {
        const uint term = gl_WorkGroupID.y * TERMS + i;
        if (term < C * TAPS) {
            const ivec3 at = corner + tap_shift(term % TAPS);
            const uint c = gl_WorkGroupID.z * C + term / TAPS;
            const float value = load(x, x_image(pixel.w) + x_channel(c) + x_place(source(at)), X_HALF);
            const uint index = y_pixel(pixel) + y_channel(gl_WorkGroupID.z * C * TAPS + term);
            store(y, index, has_value(at) ? value : 0, Y_HALF);
        }
    }
}
