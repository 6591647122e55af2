// Quantized weights on their way to a block's tile. They are interleaved (matrix.glsl), so the kernel
// for few rows reads the same copy, and `w_stride` counts the chunks of a channel.
//
// A *piece* is one or two quads of a channel. It waits in registers as raw words: its header's two,
// and one for each quad. Neighbouring invocations should take neighbouring channels.
//
// Limits: the filter has one tap, 32 divides C, and BLOCK_T is a power of 2.

#include "chunk.glsl"

// The piece that starts `ahead` indices into the step. Past the end, where x is zero, it repeats a chunk.
uvec4 fetch_piece(uint k, uint first, uint ahead) {
    const uint chunk = BLOCK_T <= 32 ? first / 32 : min(first + ahead, C - 1) / 32;
    const uint chunks_before = k / INTERLEAVED_K * w_stride + gl_WorkGroupID.z * (C / 32);
    const uint start = (chunks_before + chunk) * CHUNK_WORDS * INTERLEAVED_K + k % INTERLEAVED_K;
    const uint quad = ((BLOCK_T < 32 ? first : 0) + ahead) / 4 % 8, header = header_word(quad);
    const uvec4 places = uvec4(header, header + HEADER_WORDS - 1, data_word(quad), data_word(quad | 1));
    uvec4 piece;
    [[unroll]] for (uint i = 0; i < 4; i++) piece[i] = load_at(w, 4 * (start + places[i] * INTERLEAVED_K), 4).x;
    return piece;
}

// The weights of the piece's i-th quad.
vec4 dequantized(uvec4 piece, uint first, uint ahead, uint i) {
    const uint quad = ((BLOCK_T < 32 ? first : 0) + ahead) / 4 % 8 + i;
    const bool shares_word = !IN_PLANES && WEIGHT_BITS < 8;
    return scale_of(piece.xy) * centred(piece[shares_word ? 2 : 2 + i], quad, piece.xy);
}
