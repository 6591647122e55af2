#version 460
// The reductions whose results are exact: argmax, and those of integers. Each invocation reduces
// one segment of the middle axis of x[outer][length][inner]. The box has `width` of the inner places.
//
// Between stages, a result is four words: a 64-bit value, and its place on the axis.
//
// variants: BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    uint rows, segments, width;
    uint length_left, segment_length, inner, outer_stride;
    uint first_place;
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint KIND = 0;
layout(constant_id = 2) const uint X_ELEMENT = 0;
layout(constant_id = 3) const uint Y_ELEMENT = 0;
layout(constant_id = 4) const bool FIRST_STAGE = true;
layout(constant_id = 5) const bool LAST_STAGE = true;

uvec4 fetch(uint index, uint at) {
    if (!FIRST_STAGE) return Words4(x).v[index];
    return uvec4(load_key(x, index, X_ELEMENT), first_place + at, 0);
}

void main() {
    const uint row = gl_GlobalInvocationID.x, line = row / width, outer = line / segments;
    if (row >= rows) return;
    const uint start = (line - outer * segments) * segment_length, end = min(start + segment_length, length_left);
    const uint first = outer * outer_stride + row - line * width;

    uvec4 best = uvec4(KIND == PRODUCT, 0, 0, 0);
    for (uint at = start; at < end; at++) {
        const uvec4 next = fetch(first + at * inner, at);
        if (KIND == SUM || KIND == PRODUCT) best.xy = combine(KIND, best.xy, next.xy, INT64);
        else if (at == start || (KIND == MINIMUM ? long_less(next.xy, best.xy) : long_less(best.xy, next.xy))) best = next;
    }
    if (LAST_STAGE) store_long(y, row, KIND == ARGMAX ? Long(best.z, 0) : best.xy, Y_ELEMENT);
    else OutWords4(y).v[row] = best;
}
