#version 460
// Rounds float32 to float16, a pair to an invocation, with no 16-bit feature.
// With an odd count, the last word's other half is read and written back.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "subwords.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    Address x, y;
    uint count;
};

void main() {
    const uint pair = gl_GlobalInvocationID.x, first = 2 * pair, second = min(first + 1, count - 1);
    if (first >= count) return;
    const uint other = second > first ? half_bits(load(x, second, false)) : OutWords(y).v[pair] >> 16;
    OutWords(y).v[pair] = half_bits(load(x, first, false)) | other << 16;
}
