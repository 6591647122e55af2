#version 460
// y = x at the places that `indices` names along one axis. An invocation has one vector of y.
// The strided operand x is that axis's first place.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address x, indices, y;
    uint size, stride;  // The axis's size and stride in x.
    uint words[24];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_X = 0;
layout(constant_id = 4) const uint FORM_INDICES = 0;
layout(constant_id = 5) const uint FORM_Y = 0;

void main() {
    if (gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(gl_GlobalInvocationID.x, 0, AXES);
    const Long index = load_long(indices, index_of(FORM_INDICES), element_of(FORM_INDICES));
    const uint source = index_of(FORM_X) + place_of(index, size) * stride;
    if (element_of(FORM_X) <= FLOAT16) store_floats(y, FORM_Y, load_floats(x, source, FORM_X));
    else store_long(y, index_of(FORM_Y), load_long(x, source, element_of(FORM_X)), element_of(FORM_Y));
}
