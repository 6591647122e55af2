#version 460
// Repacks plain weights as [phase][group][k / block][index / vector][k % block][index % vector]. Reduction
// indices go (c / chunk, tap, c % chunk). Zeros fill K up to whole blocks, and C up to whole vectors.
//
// The source is read through strides, which can swap k and c. phases.py describes the phases.
// An invocation copies up to BATCH taps of one (group, k, c), or with POINTWISE up to BATCH channels of
// one (group, k). `vector` is a power of 2. Workgroups have k on x and the rest on y.
//
// Bytes become floats less their zero point, or signed bytes: unsigned ones are lowered by 128.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "functions.glsl"
#include "integers.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint BATCH = 32;
layout(constant_id = 2) const uint PLAIN = 0;
layout(constant_id = 3) const uint PACKED = 0;
layout(constant_id = 4) const bool POINTWISE = false;  // Whether there is one tap.
layout(constant_id = 6) const bool JOINED = false;     // Whether the source's groups of `plain_k` become one.
layout(constant_id = 7) const bool FLIPPED = false;    // Whether a phase's taps are in reverse order.
layout(constant_id = 8) const bool PHASED = false;     // Whether there are several phases.
layout(constant_id = 9) const uint ROUNDING = 0;       // The function of a cast.
layout(constant_id = 10) const bool CENTRES = false;   // Whether the words point at an int32 zero point for each k.

layout(push_constant) uniform Arguments {
    Address plain, packed;
    uvec3 taps;  // (S, R, T)
    uint packed_per_tap;
    uvec3 phases;
    uint group_stride, k_stride, c_stride, plain_k;
    uint K, C, block, chunk, vector;
    uint first_k, first_job;
    uint words[10];
};

uint padded_c = (C + vector - 1) / vector * vector, blocks = (K + block - 1) / block;

// `channel` counts through the groups.
float weight_at(uint index, uint channel) {
    if (PLAIN > FLOAT16) {
        int zero = PLAIN == UINT8 && PACKED == INT8 ? 128 : 0;
        if (CENTRES) zero = int(Words(Address(words[0], words[1])).v[channel]);
        return float(from_byte(load_byte(plain, index), PLAIN) - zero);
    }
    float value = load(plain, index, PLAIN == FLOAT16);
    if (ROUNDING == ROUND_FLOAT16) value = nearest_float16(value);
    if (ROUNDING == ROUND_BFLOAT16) value = without_bits(value, 16);
    return value;
}

void store_weight(uint index, float value) {
    if (PACKED == INT8) store_byte(packed, index, int(value) & 255);
    else store(packed, index, value, PACKED == FLOAT16);
}

// Where the source has a filter's first tap.
uint filter_start(uint group, uint k) {
    k = min(k, K - 1);
    if (JOINED) group = k / plain_k, k %= plain_k;
    return group * group_stride + k * k_stride;
}

void copy_channels(uint k, uint job) {
    const uint batches = (padded_c + BATCH - 1) / BATCH, group = job / batches, first = job % batches * BATCH;
    const uint from = filter_start(group, k);
    const uint to = (group * blocks + k / block) * padded_c * block + k % block * vector;
    [[unroll]] for (uint i = 0; i < BATCH; i++) {
        const uint c = min(first + i, padded_c - 1), in_vector = c & vector - 1;
        float value = weight_at(from + min(c, C - 1) * c_stride, group * K + min(k, K - 1));
        store_weight(to + (c - in_vector) * block + in_vector, k < K && c < C ? value : 0);
    }
}

// A tap's place among the phases.
struct Tap {
    uint before;  // The taps of all earlier phases.
    uint count;   // The taps of its own phase.
    uint index;   // Its place among those.
};

Tap placed(uint tap) {
    if (!PHASED) return Tap(0, taps.x * taps.y * taps.z, tap);
    const uvec3 place = uvec3(tap % taps.x, tap / taps.x % taps.y, tap / taps.x / taps.y);
    const uvec3 index = place / phases, phase = place - index * phases;
    const uvec3 fewest = taps / phases, longer = taps - fewest * phases;
    const uvec3 count = fewest + uvec3(lessThan(phase, longer)), before = phase * fewest + min(phase, longer);
    return Tap(
        before.z * taps.y * taps.x + count.z * (before.y * taps.x + count.y * before.x),
        count.x * count.y * count.z,
        (index.z * count.y + index.y) * count.x + index.x);
}

void copy_taps(uint k, uint job) {
    const uint tap_count = taps.x * taps.y * taps.z, batches = (tap_count + BATCH - 1) / BATCH;
    const uint c = job / batches % padded_c, group = job / batches / padded_c;
    const uint from = filter_start(group, k) + min(c, C - 1) * c_stride;
    const uint channels_before = (group * blocks + k / block) * padded_c + c / chunk * chunk;
    const uint in_chunk = (c % chunk - c % vector) * block + k % block * vector + c % vector;

    uint tap = job % batches * BATCH;
    const uint end = min(tap + BATCH, tap_count);
    do {
        const Tap own = placed(tap);
        const uint row = channels_before * own.count + (FLIPPED ? own.count - 1 - own.index : own.index) * chunk;
        const float value = weight_at(from + tap, group * K + min(k, K - 1));
        store_weight(own.before * packed_per_tap + row * block + in_chunk, k < K && c < C ? value : 0);
    } while (++tap < end);
}

void main() {
    const uint k = first_k + gl_GlobalInvocationID.x, job = first_job + gl_WorkGroupID.y;
    if (k >= blocks * block) return;
    if (POINTWISE) copy_channels(k, job);
    else copy_taps(k, job);
}
