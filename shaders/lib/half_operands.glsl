// Moves a convolution's operands into the tiles of half_tiles.glsl.
//
// A vector holds 8 channels of one tap. The weights are packed as such vectors, with zeros that
// fill C up to a multiple of 8, and a channels-last x consists of them. So both travel from memory
// to the multiplication as raw bits. Any other x is gathered into vectors from smaller loads.
//
// No load is in a branch. The address of a zero is clamped, and its value is dropped a step later.
//
// Limits: BLOCK_T and INVOCATIONS are powers of 2, and with channels first so is BLOCK_P. CHUNK is a
// multiple of 8.

layout(constant_id = 70) const bool RAGGED_C = false;  // Whether 8 fails to divide C.
layout(constant_id = 71) const uint MOST_C = 8;        // The most channels in a vector: 8, unless C is less.

uint padded_length() { return (RAGGED_C ? (C + 7) / 8 * 8 : C) * TAPS; }

// A tile's vector as (row, place in the row). The count goes along whichever are neighbours in memory.
uvec2 vector_at(uint count, uint rows, bool along_row) {
    return along_row ? uvec2(count / VECTORS, count % VECTORS) : uvec2(count % rows, count / rows);
}

// The vector that an invocation moves in its i-th turn.
uvec2 own_vector(uint i, uint rows, bool along_row) {
    return vector_at(gl_LocalInvocationID.x, rows, along_row) + vector_at(i * INVOCATIONS, rows, along_row);
}

// Whether there are enough vectors left for all invocations in that turn.
bool is_full_turn(uint i, uint rows) { return (i + 1) * INVOCATIONS <= rows * VECTORS; }

uint own_row(uint i, uint rows, bool along_row) {
    const uint row = own_vector(i, rows, along_row).x;
    return is_full_turn(i, rows) ? row : min(row, rows - 1);
}

void share_vector(uint tile, uint i, uint rows, bool along_row, uvec4 vector) {
    const uvec2 first = own_vector(0, rows, along_row), ahead = vector_at(i * INVOCATIONS, rows, along_row);
    const uint place = tile + quad_place(first.x, 2 * first.y) + quad_place(ahead.x, 2 * ahead.y);
    if (is_full_turn(i, rows) || gl_LocalInvocationID.x + i * INVOCATIONS < rows * VECTORS) {
        tiles[place] = vector.xy, tiles[place + quad_place(0, 1)] = vector.zw;
    }
}

// ---- The weights, packed as [group][index / 8][channel][index % 8].

const uint W_LOADS = (BLOCK_K * VECTORS + INVOCATIONS - 1) / INVOCATIONS;

uvec4 fetched_w[W_LOADS];
bool zeros_w;

void fetch_w(uint first) {
    const Address step = advance(w, 2 * (gl_WorkGroupID.z * padded_length() + first) * w_stride);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uvec2 own = own_vector(i, BLOCK_K, true);
        const uint k = existing_k(first_k + own_row(i, BLOCK_K, true), 1);
        zeros_w = RAGGED_STEP && first + 8 * own.y >= padded_length();
        fetched_w[i] = load_at(step, zeros_w ? 0 : 16 * (own.y * w_stride + k), 16);
    }
}

void share_w(uint stage) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) share_vector(w_tile(stage), i, BLOCK_K, true, zeros_w ? uvec4(0) : fetched_w[i]);
}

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

// ---- The patch matrix.

const uint X_LOADS = (BLOCK_P * VECTORS + INVOCATIONS - 1) / INVOCATIONS;

Window windows[X_LOADS];
uvec4 fetched_x[X_LOADS * 8];  // Each load of a vector, at the place of its first channel.
uint channels_x[X_LOADS];      // How many of each vector's channels have values.
uint first_c[X_LOADS];         // Each vector's first channel.

void locate_windows() {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        windows[i] = locate_window(existing_pixel(first_pixel + own_row(i, BLOCK_P, X_CHANNELS_LAST), 1));
    }
}

void fetch_x(uint first) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        const uint ahead = 8 * (own_vector(i, BLOCK_P, X_CHANNELS_LAST).y % VECTORS);
        const Element at = locate_element(windows[i], decode(first, ahead, padded_length()));
        first_c[i] = channel_of_index(first + ahead);
        channels_x[i] = at.is_zero ? 0 : RAGGED_C ? C - first_c[i] : 8;
        [[unroll]] for (uint c = 0; c < MOST_C; c += X_VECTOR_WIDTH) {
            // The channel goes into the base where it can, which is the same for all lanes.
            const uint channel = x_channel(c) * X_BYTES, bytes = X_VECTOR_WIDTH * X_BYTES;
            if (RAGGED_C) fetched_x[8 * i + c] = load_at(x, c < channels_x[i] ? at.offset + channel : 0, bytes);
            else fetched_x[8 * i + c] = load_at(advance(x, channel), at.is_zero ? 0 : at.offset, bytes);
        }
    }
}

// The raw bits of channel c of a vector. In a float16 load, its pair's.
uint fetched_word(uint i, uint c) {
    if (c >= MOST_C) return 0;
    const uint word = fetched_x[8 * i + c - c % X_VECTOR_WIDTH][c % X_VECTOR_WIDTH * X_BYTES / 4];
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

void share_x(uint stage) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uvec4 vector;
        [[unroll]] for (uint c = 0; c < 8; c += 4) {
            const uvec2 pairs = HAS_PROLOGUE ? prepared_pairs(i, c) : uvec2(fetched_pair(i, c), fetched_pair(i, c + 2));
            vector[c / 2] = pairs.x, vector[c / 2 + 1] = pairs.y;
        }
        if (!RAGGED_C && channels_x[i] == 0) vector = uvec4(0);
        share_vector(x_tile(stage), i, BLOCK_P, X_CHANNELS_LAST, vector);
    }
}

void fetch(uint first_index) {
    if (IN_BLOCKS) fetch_pieces(first_index);
    else fetch_w(first_index);
    fetch_x(first_index);
}

void share(uint stage) {
    if (IN_BLOCKS) share_pieces(stage);
    else share_w(stage);
    share_x(stage);
}
