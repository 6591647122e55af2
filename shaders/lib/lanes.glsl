// A subgroup that acts as one invocation, whose vectors lie across the lanes.
//
// This suits lavapipe, where a load from an address that differs among lanes is a slow gather. Here
// every lane loads from the same addresses and keeps its own value, and LLVM turns loads of
// neighbours into one vector load. With LANES = 1, as on GPUs, these are ordinary loads.
//
// lavapipe carries out such a load even where no lane is active. So no branch guards one, indices
// are clamped instead, and loops test their condition at the end.

#ifndef LANES_GLSL
#define LANES_GLSL

#extension GL_KHR_shader_subgroup_basic : require

layout(constant_id = 39) const uint LANES = 1;

uint lane = LANES == 1 ? 0 : gl_SubgroupInvocationID;

// Asked once, before any loop. An answer that is first worked out in a loop and used after it is no
// constant to LLVM, and then no loads merge.
#define FOUR_FROM(i) lane == i, lane == i + 1, lane == i + 2, lane == i + 3
#define SIXTEEN_FROM(i) FOUR_FROM(i), FOUR_FROM(i + 4), FOUR_FROM(i + 8), FOUR_FROM(i + 12)
bool is_lane[32] = bool[](SIXTEEN_FROM(0), SIXTEEN_FROM(16));

const uint LAST_LANE = LANES - 1;

// Gives lane i the element at first + min(i, last) · step.
float load_lanes(Address base, uint first, uint step, uint last, bool is_half) {
    float own = load(base, first, is_half);
    [[unroll]] for (uint i = 1; i < LANES; i++) {
        const float other = load(base, first + min(i, last) * step, is_half);
        own = is_lane[i] ? other : own;
    }
    return own;
}

// Gives lane i the byte at first + min(i, last) in its lowest bits. `first` is aligned to four.
uint load_byte_lanes(Address base, uint first, uint last) {
    uint own = Words(base).v[first / 4];
    [[unroll]] for (uint i = 1; i < LANES / 4; i++) {
        const uint other = Words(base).v[first / 4 + min(i, last / 4)];
        own = lane >= 4 * i ? other : own;
    }
    return own >> lane % 4 * 8;
}

// Gives lane i the float32 at first + i, where that is aligned to four. Mesa compiles it much sooner,
// since its time grows with the square of the number of loads.
float load_aligned_lanes(Address base, uint first) {
    float own;
    [[unroll]] for (uint i = 0; i < LANES; i += 4) {
        const vec4 four = Floats4(base).v[(first + i) / 4];
        [[unroll]] for (uint e = 0; e < 4; e++) own = i + e == 0 || is_lane[i + e] ? four[e] : own;
    }
    return own;
}

// For a kernel with a step for each invocation, or with LANES > 1 for each subgroup of a workgroup
// that has several. Subgroups past the end repeat the last step.
uint own_step(uint count) {
    if (LANES == 1) return gl_GlobalInvocationID.x;
    return min(gl_WorkGroupID.x * gl_NumSubgroups + gl_SubgroupID, count - 1);
}

#endif
