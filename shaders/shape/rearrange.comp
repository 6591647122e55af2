#version 460
// Copies a box of up to 8 axes between two strided views: slices, transposes and concatenation.
// Axis 0 is the innermost, and an invocation has one run along it. A stride of x may be negative.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint AXES = 1;
layout(constant_id = 2) const uint RUN = 1;
layout(constant_id = 3) const bool X_HALF = false;
layout(constant_id = 4) const bool Y_HALF = false;

layout(push_constant) uniform Arguments {
    uvec4 inner_sizes, outer_sizes;
    ivec4 inner_x_strides, outer_x_strides, inner_y_strides, outer_y_strides;
    Address x, y;
    uint count, x_first;
};

#define OF_AXIS(name) (axis < 4 ? inner_##name[axis % 4] : outer_##name[axis % 4])

void main() {
    uint at = gl_GlobalInvocationID.x * RUN, from = x_first, to = 0;
    if (at >= count) return;
    [[unroll]] for (uint axis = 0; axis < AXES; axis++) {
        const uint rest = axis + 1 == AXES ? 0 : at / OF_AXIS(sizes), place = at - rest * OF_AXIS(sizes);
        from += place * OF_AXIS(x_strides);
        to += place * OF_AXIS(y_strides);
        at = rest;
    }
    store_run(y, to, RUN, load_run(x, from, RUN, X_HALF), Y_HALF);
}
