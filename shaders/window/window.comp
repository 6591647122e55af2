#version 460
// Pooling, resizing and padding: each output is a weighted sum, or the maximum, of a window of x.
//
// There are four axes, and axis 0 is the innermost. On each, a table from the host gives every
// output's window, so this shader knows no rounding or coordinate mode (see window/kernel.py).
// An invocation has one output.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "activation.glsl"

layout(local_size_x_id = 0) in;
// An axis's most taps, or 0 if it has no table and each output reads its own place.
layout(constant_id = 1) const uint TAPS_0 = 0;
layout(constant_id = 2) const uint TAPS_1 = 0;
layout(constant_id = 3) const uint TAPS_2 = 0;
layout(constant_id = 4) const uint TAPS_3 = 0;
layout(constant_id = 5) const bool MAXIMUM = false;
layout(constant_id = 6) const bool X_HALF = false;
layout(constant_id = 7) const bool Y_HALF = false;

layout(push_constant) uniform Arguments {
    uvec4 sizes, firsts;  // The box of outputs. With a table, `firsts` counts from the table's start.
    uvec4 strides, steps;  // In x: of an axis, and from one tap to the next.
    Address x, y, tables;
    uint count, x_skip;  // `x` points at element x_skip.
    float fill;          // The value of an empty window.
};

struct Window {
    uint start, taps;
    float first_weight, other_weight;
};

Window window_of(uint axis, uint place, uint most_taps) {
    place += firsts[axis];
    if (most_taps == 0) return Window(place * strides[axis], 1, 1, 1);
    const uvec4 entry = Words4(tables).v[place];
    return Window(entry.x * strides[axis], entry.y, uintBitsToFloat(entry.z), uintBitsToFloat(entry.w));
}

Window windows[4];

// Defines `name`, which combines what `inner` gives for each tap of one axis. The constant bound
// lets the driver unroll a small window.
#define ALONG(name, axis, most_taps, inner)                                                   \
    float name(uint index) {                                                                  \
        const Window own = windows[axis];                                                     \
        float total = inner(index += own.start);                                              \
        if (most_taps == 0) return total;                                                     \
        if (!MAXIMUM) total *= own.first_weight;                                              \
        for (uint tap = 1; tap < most_taps; tap++) {                                          \
            if (tap >= own.taps) break;                                                       \
            const float value = inner(index + tap * steps[axis]);                             \
            total = MAXIMUM ? larger(total, value) : total + own.other_weight * value;        \
        }                                                                                     \
        return total;                                                                         \
    }

float element(uint index) { return load(x, index, X_HALF); }
ALONG(along_0, 0, TAPS_0, element)
ALONG(along_1, 1, TAPS_1, along_0)
ALONG(along_2, 2, TAPS_2, along_1)
ALONG(along_3, 3, TAPS_3, along_2)

void main() {
    const uint at = gl_GlobalInvocationID.x, row = at / sizes.x, plane = row / sizes.y, volume = plane / sizes.z;
    if (at >= count) return;
    windows[0] = window_of(0, at - row * sizes.x, TAPS_0);
    windows[1] = window_of(1, row - plane * sizes.y, TAPS_1);
    windows[2] = window_of(2, plane - volume * sizes.z, TAPS_2);
    windows[3] = window_of(3, volume, TAPS_3);
    float value = fill;
    if (min(min(windows[0].taps, windows[1].taps), min(windows[2].taps, windows[3].taps)) > 0) value = along_3(-x_skip);
    store(y, at, value, Y_HALF);
}
