#version 460
// The two ends of a convolution by overlap-save (see kernels/conv/fft.py).
//
//   OF_INPUT    x, with its padding   → y, the blocks
//   OF_OUTPUT   x, the blocks         → y, through the epilogue
//
// A block is two tiles that follow each other on the axis PAIRED, as its real and its imaginary part.
// The blocks are [block][channel][point]. After the inverse transform, they have only the points up to
// a tile's last output.
//
// An invocation has one point of a block, and ACROSS neighbouring invocations have neighbouring channels.
// C and K count through the groups.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "complex.glsl"
#include "epilogue.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint STAGE = 0;
layout(constant_id = 41) const uint TILE_W = 1;
layout(constant_id = 42) const uint TILE_H = 1;
layout(constant_id = 43) const uint TILE_D = 1;
layout(constant_id = 44) const uint PAIRED = 0;
layout(constant_id = 45) const uint ACROSS = 1;

void main() {
    const uvec3 tile = uvec3(TILE_W, TILE_H, TILE_D), stride = uvec3(STRIDE_W, STRIDE_H, STRIDE_D);
    const uvec3 last_tap = uvec3(shift_of(uvec3(S - 1, R - 1, T - 1)));
    const uvec3 outputs = (tile - (last_tap + 1)) / stride + 1;  // A tile's.
    const uvec3 second = outputs * uvec3(PAIRED == 0, PAIRED == 1, PAIRED == 2), hop = outputs + second;
    const uvec3 size = STAGE == OF_INPUT ? tile : outputs, blocks = (extent + hop - 1) / hop;
    const uint channels = STAGE == OF_INPUT ? C : K, runs = (channels + ACROSS - 1) / ACROSS;

    const uint at = gl_GlobalInvocationID.x / ACROSS, row = at / size.x, slice = row / size.y, run = slice / size.z;
    const uvec3 point = uvec3(at % size.x, row % size.y, slice % size.z);
    const uint block = quotient(run, runs), channel = (run - block * runs) * ACROSS + gl_GlobalInvocationID.x % ACROSS;
    const uint block_row = quotient(block, blocks.x), block_slice = quotient(block_row, blocks.y), image = quotient(block_slice, blocks.z);
    const uvec3 first = hop * (uvec3(block, block_row, block_slice) - uvec3(block_row, block_slice, image) * blocks);
    const uint plane = block * channels + channel;
    if (image >= N || channel >= channels) return;

    if (STAGE == OF_INPUT) {
        // A tile that sticks out of the subproblem must not mix in what lies there.
        const uvec3 last = (extent - 1) * stride + last_tap;
        vec2 parts;
        [[unroll]] for (uint part = 0; part < 2; part++) {
            const uvec3 wanted = (first + part * second) * stride + point, place = min(wanted, last);
            const ivec3 in_x = origin + ivec3(place);
            const float value = load(x, x_image(image) + x_channel(channel) + x_place(source(in_x)), X_HALF);
            const bool needed = wanted == place, inside = has_value(in_x);
            parts[part] = needed && inside ? value : 0;
        }
        store_complex(y, ((plane * tile.z + point.z) * tile.y + point.y) * tile.x + point.x, parts);
    } else {
        const uvec3 kept = (outputs - 1) * stride + 1, place = point * stride;
        const vec2 parts = load_complex(x, ((plane * kept.z + place.z) * kept.y + place.y) * kept.x + place.x);
        begin_channel(output_at(uvec4(first, image), channel));
        [[unroll]] for (uint part = 0; part < 2; part++) {
            const uvec3 pixel = first + part * second + point, existing = min(pixel, extent - 1);
            const Output own = output_at(uvec4(existing, image), channel);
            const vec4 value = finished(vec4(parts[part]), own);
            if (pixel == existing) store_output(own, value);
        }
    }
}
