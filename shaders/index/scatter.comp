#version 460
// Updates go to the places of y that `indices` names along one axis. An invocation takes `steps`
// neighbours on that axis in their order. The strided operand y is the axis's first place, and is
// not float16.
//
// variants: BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address indices, updates, y;
    uint size, steps, indices_stride, updates_stride, y_stride;
    uint words[21];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_INDICES = 0;
layout(constant_id = 4) const uint FORM_UPDATES = 0;
layout(constant_id = 5) const uint FORM_Y = 0;
layout(constant_id = 6) const bool COMBINES = false;
layout(constant_id = 7) const uint KIND = 0;

void main() {
    if (gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(gl_GlobalInvocationID.x, 0, AXES);
    const uint element = element_of(FORM_Y), first = index_of(FORM_Y);
    for (uint step = 0; step < steps; step++) {
        const Long index = load_long(indices, index_of(FORM_INDICES) + step * indices_stride, element_of(FORM_INDICES));
        const uint at = first + place_of(index, size) * y_stride;
        Long value = load_element(updates, index_of(FORM_UPDATES) + step * updates_stride, element_of(FORM_UPDATES));
        if (COMBINES) value = combine(KIND, reload_element(y, at, element), value, element);
        store_element(y, at, value, element);
    }
}
