// A chunk is 32 neighbouring weights of one output channel, as CHUNK_WORDS 32-bit words. It has eight
// *quads* of four weights. core/blocks.py describes the formats.
//
// Floats have no header. Quantized weights have one for each of the chunk's blocks, and then their bits.
//
//   HALF_SCALE  GGUF's float16 scale, in a word     FLOAT_SCALE  a float32 scale
//   HALF_PAIR   a float16 scale and zero point      FLOAT_PAIR   a float32 scale and zero point

layout(constant_id = 400) const uint OPTIONAL_WEIGHT_BITS = 32;
layout(constant_id = 401) const uint OPTIONAL_HEADER = 0;
layout(constant_id = 402) const uint OPTIONAL_CHUNK_BLOCKS = 1;
layout(constant_id = 403) const uint OPTIONAL_INTERLEAVED_K = 1;  // The channels whose words lie side by side.

#define WEIGHT_BITS OPTIONAL_WEIGHT_BITS
#define HEADER OPTIONAL_HEADER
#define CHUNK_BLOCKS OPTIONAL_CHUNK_BLOCKS
#define INTERLEAVED_K OPTIONAL_INTERLEAVED_K

const bool IN_BLOCKS = HEADER != NO_HEADER, IS_GGUF = HEADER == HALF_SCALE;
const uint HEADER_WORDS = HEADER == FLOAT_PAIR ? 2 : IN_BLOCKS ? 1 : 0;
const uint CHUNK_WORDS = CHUNK_BLOCKS * HEADER_WORDS + WEIGHT_BITS;
const bool IN_PLANES = IS_GGUF && WEIGHT_BITS == 4;  // Whether a byte has weights i and i + 16.

// The words of a chunk at which a quad's header and its bits start.
uint header_word(uint quad) { return quad * CHUNK_BLOCKS / 8 * HEADER_WORDS; }
uint data_word(uint quad) { return CHUNK_BLOCKS * HEADER_WORDS + (IN_PLANES ? quad % 4 : quad * WEIGHT_BITS / 8); }

// A header is given as its first word and its last.
float scale_of(uvec2 header) { return IS_GGUF || HEADER == HALF_PAIR ? unpackHalf2x16(header.x).x : uintBitsToFloat(header.x); }

float zero_of(uvec2 header) {
    if (HEADER == HALF_PAIR) return unpackHalf2x16(header.x).y;
    return HEADER == FLOAT_PAIR ? uintBitsToFloat(header.y) : float(1 << WEIGHT_BITS - 1);
}

// A quad's quantized weights less their zero point, from the word that has their bits.
vec4 centred(uint word, uint quad, uvec2 header) {
    if (IS_GGUF && WEIGHT_BITS == 8) return vec4(ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24);
    word >>= IN_PLANES ? quad / 4 * 4 : 4 * quad * WEIGHT_BITS % 32;
    const uint apart = IN_PLANES ? 8 : WEIGHT_BITS;
    const uvec4 fields = uvec4(word, word >> apart, word >> 2 * apart, word >> 3 * apart);
    return vec4(ivec4(fields & ~0u >> 32 - WEIGHT_BITS)) - zero_of(header);
}
