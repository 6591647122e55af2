#version 460
// Running sums or products. An invocation goes along one line in order, from the value in `carry`
// if there is one. The strided operands x and y are the lines' first places.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address x, carry, y;
    uint steps, x_stride, y_stride;
    uint words[23];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_X = 0;
layout(constant_id = 4) const uint FORM_CARRY = 0;
layout(constant_id = 5) const uint FORM_Y = 0;
layout(constant_id = 6) const uint KIND = 0;

void main() {
    if (gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(gl_GlobalInvocationID.x, 0, AXES);
    Long total = FORM_CARRY == UNUSED ? Long(0) : load_element(carry, index_of(FORM_CARRY), element_of(FORM_CARRY));
    for (uint step = 0; step < steps; step++) {
        const Long value = load_element(x, index_of(FORM_X) + step * x_stride, element_of(FORM_X));
        total = FORM_CARRY == UNUSED && step == 0 ? value : combine(KIND, total, value, element_of(FORM_X));
        store_element(y, index_of(FORM_Y) + step * y_stride, total, element_of(FORM_Y));
    }
}
