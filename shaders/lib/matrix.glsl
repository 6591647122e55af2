// A weight matrix in chunks (chunk.glsl).
//
// Plain, a matrix is as users and GGUF files hold it. Interleaved, it is
// [channel / BLOCK_K][chunk][word][channel % BLOCK_K], so neighbouring lanes read neighbouring words.
// The includer declares K, C, k_stride and c_stride, the last two for plain floats.

#include "chunk.glsl"

#define BLOCK_K INTERLEAVED_K

uint chunk_count() { return (C + 31) / 32; }

uint load_16_bits(Address base, uint index) {
    index += base.x / 2 % 2;
    return Words(Address(base.x & ~3u, base.y)).v[index / 2] >> index % 2 * 16 & 0xFFFF;
}

// Reduction indices past the last are zeros.
uint plain_float_bits(Address matrix, uint k, uint c) {
    const uint index = k * k_stride + min(c, C - 1) * c_stride;
    const uint bits = WEIGHT_BITS == 32 ? Words(matrix).v[index] : load_16_bits(matrix, index);
    return c < C ? bits : 0;
}

uint plain_word(Address matrix, uint k, uint chunk, uint word) {
    if (WEIGHT_BITS == 32) return plain_float_bits(matrix, k, 32 * chunk + word);
    if (WEIGHT_BITS == 16) {
        const uint c = 32 * chunk + 2 * word;
        return plain_float_bits(matrix, k, c) | plain_float_bits(matrix, k, c + 1) << 16;
    }
    if (!IS_GGUF) return Words(matrix).v[(k * chunk_count() + chunk) * CHUNK_WORDS + word];
    const uint first = (k * chunk_count() + chunk) * (2 * CHUNK_WORDS - 1);  // The scale has no padding here.
    if (word == 0) return load_16_bits(matrix, first);
    return load_16_bits(matrix, first + 2 * word - 1) | load_16_bits(matrix, first + 2 * word) << 16;
}

// Where the words of a chunk start for the first channel of a block.
uint interleaved_index(uint block, uint chunk) { return (block * chunk_count() + chunk) * CHUNK_WORDS * BLOCK_K; }
