#version 460
// Each output pools a grid of bilinear samples from one bin of a region. An invocation has one bin
// of four channels. y is (regions, channels, bins), and a region is (left, top, width, height).

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"
#include "rounded.glsl"

layout(push_constant) uniform Arguments {
    uvec4 sizes, strides;  // x's width, height, channels and images.
    uvec2 bins;
    Address x, regions, images, y;
    uint count, first;
    uint samples, most_samples;  // A bin's samples on each axis. 0 means one for each of its pixels.
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool POOLS_MAX = false;

uvec4 planes;

vec4 pixel(uint column, uint row) {
    const uvec4 at = planes + column * strides.x + row * strides.y;
    return vec4(Floats(x).v[at.x], Floats(x).v[at.y], Floats(x).v[at.z], Floats(x).v[at.w]);
}

// As ONNX has it, the maximum goes over a sample's four weighted corners too.
vec4 sample_at(vec2 at) {
    const bool inside = all(greaterThanEqual(at, vec2(-1))) && all(lessThanEqual(at, vec2(sizes.xy)));
    const vec2 held = inside ? clamp(at, vec2(0), vec2(sizes.xy - 1)) : vec2(0), far = fract(held), near = 1 - far;
    const uvec2 low = uvec2(held), high = min(low + 1, sizes.xy - 1);
    const vec4 a = near.x * near.y * pixel(low.x, low.y), b = far.x * near.y * pixel(high.x, low.y);
    const vec4 c = near.x * far.y * pixel(low.x, high.y), d = far.x * far.y * pixel(high.x, high.y);
    return !inside ? vec4(0) : POOLS_MAX ? max(max(a, b), max(c, d)) : a + b + c + d;
}

vec2 divide(vec2 a, uvec2 b) { return vec2(divide(a.x, b.x), divide(a.y, b.y)); }

void main() {
    if (gl_GlobalInvocationID.x >= count) return;
    const uint area = bins.x * bins.y, groups = (sizes.z + 3) / 4, at = first + gl_GlobalInvocationID.x;
    const uint line = at / area, bin = at - line * area, region = line / groups;
    const uvec4 channels = min(4 * (line - region * groups) + uvec4(0, 1, 2, 3), sizes.z - 1);
    planes = place_of(Words2(images).v[region], sizes.w) * strides.w + channels * strides.z;

    const vec2 start = vec2(Floats(regions).v[4 * region], Floats(regions).v[4 * region + 1]);
    const vec2 extent = divide(vec2(Floats(regions).v[4 * region + 2], Floats(regions).v[4 * region + 3]), bins);
    const uvec2 grid = samples > 0 ? uvec2(samples) : min(uvec2(max(ceil(extent), 0)), most_samples);
    const vec2 corner = start + extent * vec2(bin % bins.x, bin / bins.x);

    vec4 total = vec4(0);
    for (uint row = 0; row < grid.y; row++) {
        for (uint column = 0; column < grid.x; column++) {
            const vec4 value = sample_at(corner + divide((vec2(column, row) + 0.5) * extent, grid));
            total = !POOLS_MAX ? total + value : row + column == 0 ? value : max(total, value);
        }
    }
    [[unroll]] for (uint e = 0; e < 4; e++) {
        const float pooled = POOLS_MAX ? total[e] : divide(total[e], max(grid.x * grid.y, 1));
        OutFloats(y).v[(region * sizes.z + channels[e]) * area + bin] = pooled;
    }
}
