// An invocation's part of a block, which it accumulates in registers, as quads of four channels by quads
// of four pixels.
//
// Three levels of tiles divide the outputs: the workgroup's block, a subgroup's part of that, and
// an invocation's part of that. The subgroup level only shapes the accesses to shared memory, so
// the result is right whatever the real subgroup size is.

layout(constant_id = 50) const uint SUBGROUP_K = 32;
layout(constant_id = 51) const uint SUBGROUP_P = 64;
layout(constant_id = 52) const uint THREAD_K = 8;
layout(constant_id = 53) const uint THREAD_P = 8;

const uint LANES_K = SUBGROUP_K / THREAD_K, LANES_P = SUBGROUP_P / THREAD_P;
const uint OWN_K = THREAD_K / 4, OWN_P = THREAD_P / 4;

mat4 accumulators[OWN_K * OWN_P];  // Each is [channel][pixel].

// An invocation's quads are interleaved with those of the other lanes. A subgroup then reads a
// few neighbouring quads at a time, which meets no bank conflict.
uint k_quad(uint j) {
    const uint subgroup = gl_LocalInvocationID.x / (LANES_K * LANES_P);
    const uint lane = gl_LocalInvocationID.x / LANES_P % LANES_K;
    return bounded(subgroup / (BLOCK_P / SUBGROUP_P) * (SUBGROUP_K / 4) + lane) + j * LANES_K;
}

uint p_quad(uint i) {
    const uint subgroup = gl_LocalInvocationID.x / (LANES_K * LANES_P);
    const uint lane = gl_LocalInvocationID.x % LANES_P;
    return bounded(subgroup % (BLOCK_P / SUBGROUP_P) * (SUBGROUP_P / 4) + lane) + i * LANES_P;
}

void clear_accumulators() {
    [[unroll]] for (uint i = 0; i < OWN_K * OWN_P; i++) accumulators[i] = mat4(0);
}
