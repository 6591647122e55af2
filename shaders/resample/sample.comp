#version 460
// Interpolation at points that a tensor gives. An invocation has one point, and a few channels.
// x is (images, channels, up to three axes), `points` is (images, points, RANK), and y is
// (images, channels, points). Axis 0 is the innermost, and a point has that coordinate first.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    uvec4 sizes, strides;  // x's spatial axes, and last its channels.
    Address x, points, y;
    uint count, width, groups;  // The invocations in all, the points of an image, and the groups of channels.
    uint x_image, y_image, y_stride;  // The strides of images in x and y, and of channels in y.
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint RANK = 2;
layout(constant_id = 2) const uint TAPS = 2;  // On each axis: nearest, linear or, with 4, cubic.
layout(constant_id = 3) const uint PADDING = 0;
layout(constant_id = 4) const bool REPEATS_EDGE = false;  // Whether a reflection repeats the edge.
layout(constant_id = 5) const uint CHANNELS = 1;  // An invocation's channels.

const uint OUTSIDE = 0x40000000;  // No index is so large, and three of these do not overflow.

uint offset_of(int place, uint axis) {
    const int size = int(sizes[axis]);
    if (PADDING == REFLECT) {
        const int period = max(2 * size - (REPEATS_EDGE ? 0 : 2), 1), edge = int(REPEATS_EDGE);
        place = (place < 0 ? -place - edge : place) % period;
        place = place < size ? place : period - edge - place;
    }
    const int inside = clamp(place, 0, size - 1);
    return PADDING == ZEROS && inside != place ? OUTSIDE : inside * strides[axis];
}

float weight_at(float distance) {
    const float d = abs(distance), a = -0.75;
    if (TAPS < 4) return TAPS == 1 ? 1 : 1 - d;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

void main() {
    if (gl_GlobalInvocationID.x >= count) return;
    const uint line = quotient(gl_GlobalInvocationID.x, width), point = gl_GlobalInvocationID.x - line * width;
    const uint image = quotient(line, groups), group = line - image * groups;
    uint offsets[3][4];
    float weights[3][4];
    [[unroll]] for (uint axis = 0; axis < RANK; axis++) {
        const float given = Floats(points).v[(image * width + point) * RANK + axis];
        const float at = abs(given) < 8e6 ? given : given > 0 ? 8e6 : -8e6;
        const float first = TAPS == 1 ? roundEven(at) : floor(at) - (TAPS / 2 - 1);
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) {
            offsets[axis][tap] = offset_of(int(first) + int(tap), axis);
            weights[axis][tap] = isnan(given) ? given : weight_at(at - (first + tap));
        }
    }
    const uint end = min(CHANNELS * (group + 1), sizes[3]);
    for (uint channel = CHANNELS * group; channel < end; channel++) {
        float total = 0;
        [[unroll]] for (uint corner = 0; corner < TAPS * (RANK > 1 ? TAPS : 1) * (RANK > 2 ? TAPS : 1); corner++) {
            uint offset = 0;
            float weight = 1;
            [[unroll]] for (uint axis = 0, rest = corner; axis < RANK; axis++, rest /= TAPS) {
                offset += offsets[axis][rest % TAPS];
                weight *= weights[axis][rest % TAPS];
            }
            const float value = Floats(x).v[image * x_image + channel * strides[3] + (offset < OUTSIDE ? offset : 0)];
            total += weight * (offset < OUTSIDE ? value : 0);
        }
        OutFloats(y).v[image * y_image + channel * y_stride + point] = total;
    }
}
