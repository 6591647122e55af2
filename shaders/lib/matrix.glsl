// A weight matrix in chunks: 32 neighbouring weights of one output channel, as WORDS 32-bit words.
//
//   FLOAT32  32 values                       Q8_0  a float16 scale, and 32 signed bytes
//   FLOAT16  16 pairs                        Q4_0  a float16 scale, and 16 bytes that have weights
//                                                  i and i + 16 in their halves, each less 8
//
// Plain, a matrix is as users and GGUF files hold it. Interleaved, it is
// [channel / BLOCK_K][chunk][word][channel % BLOCK_K], so neighbouring lanes read neighbouring words.
// The includer declares K, C, k_stride and c_stride, the last two for plain floats.

layout(constant_id = 21) const uint FORMAT = 0;
layout(constant_id = 22) const uint WORDS = 32;
layout(constant_id = 23) const uint BLOCK_K = 32;

uint chunk_count() { return (C + 31) / 32; }

uint load_16_bits(Address base, uint index) {
    index += base.x / 2 % 2;
    return Words(Address(base.x & ~3u, base.y)).v[index / 2] >> index % 2 * 16 & 0xFFFF;
}

// Reduction indices past the last are zeros.
uint plain_float_bits(Address matrix, uint k, uint c) {
    const uint index = k * k_stride + min(c, C - 1) * c_stride;
    const uint bits = FORMAT == FLOAT32 ? Words(matrix).v[index] : load_16_bits(matrix, index);
    return c < C ? bits : 0;
}

uint plain_word(Address matrix, uint k, uint chunk, uint word) {
    if (FORMAT == FLOAT32) return plain_float_bits(matrix, k, 32 * chunk + word);
    if (FORMAT == FLOAT16) {
        const uint c = 32 * chunk + 2 * word;
        return plain_float_bits(matrix, k, c) | plain_float_bits(matrix, k, c + 1) << 16;
    }
    const uint first = (k * chunk_count() + chunk) * (2 * WORDS - 1);  // The scale has no padding here.
    if (word == 0) return load_16_bits(matrix, first);
    return load_16_bits(matrix, first + 2 * word - 1) | load_16_bits(matrix, first + 2 * word) << 16;
}

// Where the words of a chunk start for the first channel of a block.
uint interleaved_index(uint block, uint chunk) { return (block * chunk_count() + chunk) * WORDS * BLOCK_K; }
