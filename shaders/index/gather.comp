#version 460
// y = x at the places that `indices` names along one axis. An invocation has one vector of y, so
// neighbours read and write whole lines where rows move as a whole. The strided operand x is that
// axis's first place.
//
// With LANES > 1 (lanes.glsl) a subgroup has VECTOR_WIDTH times LANES neighbours on axis 0. Then x
// holds floats, and no operand runs backward along that axis.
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

#define STEP_WIDTH (VECTOR_WIDTH * LANES)
#include "lanes.glsl"
#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_X = 0;
layout(constant_id = 4) const uint FORM_INDICES = 0;
layout(constant_id = 5) const uint FORM_Y = 0;

uint source_of(Long index) { return index_of(FORM_X) + place_of(index, size) * stride; }
Long load_index(uint at) { return load_long(indices, at, element_of(FORM_INDICES)); }

// The elements of the lanes, which start so far into the step.
float load_on_lanes(uint first) {
    const uint x_step = stride_on_0(FORM_X), step = stride_on_0(FORM_INDICES);
    const uint at = index_of(FORM_INDICES) + first * step;
    const bool is_half = element_of(FORM_X) == FLOAT16;
    if (access_of(FORM_INDICES, 0) == BROADCAST) {
        return load_lanes(x, bounded(source_of(load_index(at))) + first * x_step, x_step, LAST_LANE, is_half);
    }
    Long index;
    if (element_of(FORM_INDICES) == INT32) index = extended(floatBitsToInt(load_lanes(indices, bounded(at), step, LAST_LANE, false)));
    else index = load_index(at + lane * step);
    return load(x, source_of(index) + (first + lane) * x_step, is_half);
}

void main() {
    if (LANES == 1 && gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(own_step(steps_in(0, AXES)), 0, AXES);
    if (LANES > 1) {
        [[unroll]] for (uint first = 0; first < STEP_WIDTH; first += LANES) {
            const uint at = index_of(FORM_Y) + (first + lane) * stride_on_0(FORM_Y);
            store(y, at, load_on_lanes(first), element_of(FORM_Y) == FLOAT16);
        }
        return;
    }
    const uint source = source_of(load_index(index_of(FORM_INDICES)));
    if (element_of(FORM_X) <= FLOAT16) store_floats(y, FORM_Y, load_floats(x, source, FORM_X));
    else store_long(y, index_of(FORM_Y), load_long(x, source, element_of(FORM_X)), element_of(FORM_Y));
}
