#version 460
// Interleaves plain matrices (matrix.glsl). An invocation has one chunk of one channel: workgroup
// (x, y, z) has channel block x and chunk y of matrix z. Channels past the last repeat it.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uvec3 first;  // The workgroup at which the grid starts.
    uint K, C, k_stride, c_stride, plain_bytes, packed_bytes;
    Address plain, packed;
};

#include "matrix.glsl"

void main() {
    const uvec3 job = first + gl_WorkGroupID;
    const Address from = advance(plain, job.z * plain_bytes), to = advance(packed, job.z * packed_bytes);
    const uint k = min(job.x * BLOCK_K + gl_LocalInvocationID.x, K - 1);
    const uint index = interleaved_index(job.x, job.y) + gl_LocalInvocationID.x;
    [[unroll]] for (uint word = 0; word < CHUNK_WORDS; word++) {
        OutWords(to).v[index + word * BLOCK_K] = plain_word(from, k, job.y, word);
    }
}
