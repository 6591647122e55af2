// A convolution's fetched words as vectors of float16.

// ---- Quantized weights. A vector is a piece.

#include "block_weights.glsl"

const bool PIECES_ALONG_ROW = (BLOCK_K & BLOCK_K - 1) != 0;  // Only a power of 2 can be counted down the rows.

uint pieces_first;  // The first index of the step that has been fetched.

uint piece_ahead(uint i) { return 8 * (own_vector(i, BLOCK_K, PIECES_ALONG_ROW).y % VECTORS); }

void fetch_pieces(uint first) {
    pieces_first = first;
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        fetched_w[i] = fetch_piece(existing_k(first_k + own_row(i, BLOCK_K, PIECES_ALONG_ROW), 1), first, piece_ahead(i));
    }
}

void share_pieces(uint stage) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uvec4 vector;
        [[unroll]] for (uint quad = 0; quad < 2; quad++) {
            const f16vec4 values = f16vec4(dequantized(fetched_w[i], pieces_first, piece_ahead(i), quad));
            vector[2 * quad] = packFloat2x16(values.xy), vector[2 * quad + 1] = packFloat2x16(values.zw);
        }
        share_vector(w_tile(stage), i, BLOCK_K, PIECES_ALONG_ROW, vector);
    }
}

// ---- The patch matrix, after the prologue.

// The raw bits of channel c of a vector. In a float16 load, its pair's.
uint fetched_word(uint i, uint c) {
    if (c >= MOST_C) return 0;
    const uint word = word_of(i, c);
    return !RAGGED_C || c < channels_x[i] ? word : 0;
}

uint fetched_pair(uint i, uint c) {
    const uvec2 words = uvec2(fetched_word(i, c), fetched_word(i, c + 1));
    if (!X_HALF) return packFloat2x16(f16vec2(uintBitsToFloat(words)));
    if (X_VECTOR_WIDTH == 1) return words.x | words.y << 16;
    return RAGGED_C && c + 1 == channels_x[i] ? words.x & 0xFFFF : words.x;
}

// Four channels of a vector, through the prologue.
uvec2 prepared_pairs(uint i, uint c) {
    vec4 values;
    [[unroll]] for (uint e = 0; e < 4; e++) {
        const uint bits = fetched_word(i, c + e);
        values[e] = X_HALF ? unpackHalf2x16(bits)[e % X_VECTOR_WIDTH % 2] : uintBitsToFloat(bits);
    }
    values = trapped(prepared(values, 4, windows[i].image, first_c[i] + c));
    if (RAGGED_C) values = mix(vec4(0), values, lessThan(c + uvec4(0, 1, 2, 3), uvec4(channels_x[i])));
    return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw)));
}

uvec4 x_vector(uint i) {
    uvec4 vector;
    [[unroll]] for (uint c = 0; c < 8; c += 4) {
        const uvec2 pairs = HAS_PROLOGUE ? prepared_pairs(i, c) : uvec2(fetched_pair(i, c), fetched_pair(i, c + 2));
        vector[c / 2] = pairs.x, vector[c / 2 + 1] = pairs.y;
    }
    return !RAGGED_C && channels_x[i] == 0 ? uvec4(0) : vector;
}

// ---- The main loop.

void fetch(uint first_index) {
    if (IN_BLOCKS) fetch_pieces(first_index);
    else fetch_w(first_index);
    fetch_x(first_index);
}

void share(uint stage) {
    if (IN_BLOCKS) share_pieces(stage);
    else [[unroll]] for (uint i = 0; i < W_LOADS; i++) share_vector(w_tile(stage), i, BLOCK_K, true, w_vector(i));
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) share_vector(x_tile(stage), i, BLOCK_P, X_CHANNELS_LAST, x_vector(i));
}

void accumulate_tiles() { accumulate(padded_length()); }
