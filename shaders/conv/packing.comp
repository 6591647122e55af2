#version 460
// Repacks plain weights as [group][k / block][term][k % block], with zeros past the last channel.
// Terms go (c / chunk, tap, c % chunk).
//
// The source is read through strides, which can flip a filter, take a part of it, or swap k and c.
// An invocation copies up to RUN taps of one (group, k, c). Workgroups have k on x and the rest on y.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint RUN = 32;
layout(constant_id = 2) const bool PLAIN_HALF = false;
layout(constant_id = 3) const bool PACKED_HALF = false;

layout(push_constant) uniform Arguments {
    Address plain, packed;
    uvec3 taps;  // (S, R, T)
    uint first_tap;
    ivec3 tap_strides;
    uint group_stride, k_stride, c_stride;
    uint K, C, block, chunk;
    uint first_k, first_job;
};

void main() {
    const uint k = first_k + gl_GlobalInvocationID.x, blocks = (K + block - 1) / block;
    if (k >= blocks * block) return;

    const uint tap_count = taps.x * taps.y * taps.z, runs = (tap_count + RUN - 1) / RUN;
    const uint job = first_job + gl_WorkGroupID.y, c = job / runs % C, group = job / runs / C;
    const uint from = first_tap + group * group_stride + min(k, K - 1) * k_stride + c * c_stride;
    const uint first_term = c / chunk * chunk * tap_count + c % chunk;
    const uint to = ((group * blocks + k / block) * C * tap_count + first_term) * block + k % block;

    uint tap = job % runs * RUN;
    const uint end = min(tap + RUN, tap_count);
    do {
        const ivec3 shift = ivec3(tap % taps.x, tap / taps.x % taps.y, tap / taps.x / taps.y) * tap_strides;
        const float value = load(plain, from + uint(shift.x + shift.y + shift.z), PLAIN_HALF);
        store(packed, to + tap * chunk * block, k < K ? value : 0, PACKED_HALF);
    } while (++tap < end);
}
