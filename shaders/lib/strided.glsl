// A box of up to 8 axes, over which each operand has strides of its own (see kernels/strided.py).
//
// Axis 0 is the innermost. The words (words.glsl) start with the axes' sizes. An
// operand's *form* says how it is read:
//
//   bits 0 to 15   for each axis: BROADCAST, DENSE (it continues the operand's axis before it),
//                  or STRIDED or REVERSED (its stride is the operand's next word)
//   bits 16 to 23  its first word
//   bits 24 to 27  its element type

#include "words.glsl"

layout(constant_id = 1) const uint AXES = 1;
layout(constant_id = 2) const uint VECTOR_WIDTH = 1;  // Neighbours on axis 0 in one access: 1 or 4.

// The places on axis 0 that one step covers. If they don't divide it, the last step moves back.
#ifndef STEP_WIDTH
#define STEP_WIDTH VECTOR_WIDTH
#endif

const uint UNUSED = ~0u;  // The form of an operand that is not there.

uint places[8];

uint access_of(uint form, uint axis) { return form >> 2 * axis & 3; }
uint steps_on(uint axis) { return axis == 0 ? (word(0) + STEP_WIDTH - 1) / STEP_WIDTH : word(axis); }

uint steps_in(uint first, uint last) {
    uint count = 1;
    [[unroll]] for (uint axis = first; axis < last; axis++) count *= steps_on(axis);
    return count;
}

// Moves to step `at` of the axes [first, last).
void locate(uint at, uint first, uint last) {
    [[unroll]] for (uint axis = first; axis < last; axis++) {
        const uint rest = axis + 1 == last ? 0 : quotient(at, steps_on(axis));
        places[axis] = at - rest * steps_on(axis);
        if (axis == 0) places[0] = min(places[0] * STEP_WIDTH, word(0) - STEP_WIDTH);
        at = rest;
    }
}

uint stride_on_0(uint form) {
    return access_of(form, 0) == STRIDED ? word(form >> 16 & 255) : uint(access_of(form, 0) == DENSE);
}

uint index_of(uint form) {
    uint index = 0, dense = 1, next = form >> 16 & 255;
    [[unroll]] for (uint axis = 0; axis < AXES; axis++) {
        const uint access = access_of(form, axis);
        if (access == BROADCAST) continue;
        const uint stride = access == DENSE ? dense : word(next++);
        index += stride * (access == REVERSED ? word(axis) - 1 - places[axis] : places[axis]);
        dense = stride * word(axis);
    }
    return index;
}

vec4 load_floats(Address base, uint index, uint form) {
    const bool is_half = element_of(form) == FLOAT16;
    if (VECTOR_WIDTH == 1 || access_of(form, 0) == BROADCAST) return vec4(load(base, index, is_half));
    return load_vector(base, index, VECTOR_WIDTH, is_half);
}

vec4 load_floats(Address base, uint form) { return load_floats(base, index_of(form), form); }

void store_floats(Address base, uint form, vec4 values) {
    store_vector(base, index_of(form), VECTOR_WIDTH, values, element_of(form) == FLOAT16);
}
