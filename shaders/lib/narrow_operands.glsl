// Moves a convolution's operands into the tiles of narrow_tiles.glsl.
//
// A vector holds PER_VECTOR channels of one tap. The weights are packed as such vectors, with zeros that
// fill C up to whole ones, and a channels-last x consists of them. So both travel from memory
// to the multiplication as raw bits. Any other x is gathered into vectors from smaller loads.
//
// No load is in a branch. The address of a zero is clamped, and its value is dropped a step later.
//
// Limits: BLOCK_T and INVOCATIONS are powers of 2, and with channels first so is BLOCK_P. CHUNK is a
// multiple of PER_VECTOR.

layout(constant_id = 70) const bool RAGGED_C = false;  // Whether PER_VECTOR fails to divide C.
layout(constant_id = 71) const uint MOST_C = 8;        // The most channels in a vector: PER_VECTOR, unless C is less.

uint padded_length() { return (RAGGED_C ? (C + PER_VECTOR - 1) / PER_VECTOR * PER_VECTOR : C) * TAPS; }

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

bool has_vector(uint i, uint rows) { return is_full_turn(i, rows) || gl_LocalInvocationID.x + i * INVOCATIONS < rows * VECTORS; }

void share_vector(uint tile, uint i, uint rows, bool along_row, uvec4 vector) {
    const uvec2 first = own_vector(0, rows, along_row), ahead = vector_at(i * INVOCATIONS, rows, along_row);
    const uint place = tile + quad_place(first.x, 2 * first.y) + quad_place(ahead.x, 2 * ahead.y);
    if (has_vector(i, rows)) tiles[place] = vector.xy, tiles[place + quad_place(0, 1)] = vector.zw;
}

// ---- The weights, packed as [group][index / PER_VECTOR][channel][index % PER_VECTOR].

const uint W_LOADS = (BLOCK_K * VECTORS + INVOCATIONS - 1) / INVOCATIONS;

uvec4 fetched_w[W_LOADS];
bool zeros_w;

void fetch_w(uint first) {
    const Address step = advance(w, 16 / PER_VECTOR * (gl_WorkGroupID.z * padded_length() + first) * w_stride);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uvec2 own = own_vector(i, BLOCK_K, true);
        const uint k = existing_k(first_k + own_row(i, BLOCK_K, true), 1);
        zeros_w = RAGGED_STEP && first + PER_VECTOR * own.y >= padded_length();
        fetched_w[i] = load_at(step, zeros_w ? 0 : 16 * (own.y * w_stride + k), 16);
    }
}

uvec4 w_vector(uint i) { return zeros_w ? uvec4(0) : fetched_w[i]; }

// ---- The patch matrix.

const uint X_LOADS = (BLOCK_P * VECTORS + INVOCATIONS - 1) / INVOCATIONS;

Window windows[X_LOADS];
uvec4 fetched_x[X_LOADS * PER_VECTOR];  // Each load of a vector, at the place of its first channel.
uint channels_x[X_LOADS];               // How many of each vector's channels have values.
uint first_c[X_LOADS];                  // Each vector's first channel.

// The fetched word that has channel c of a vector.
uint word_of(uint i, uint c) { return fetched_x[PER_VECTOR * i + c - c % X_VECTOR_WIDTH][c % X_VECTOR_WIDTH * X_BYTES / 4]; }

// A vector's first index, counted within the step.
uint x_ahead(uint i) { return PER_VECTOR * (own_vector(i, BLOCK_P, X_CHANNELS_LAST).y % VECTORS); }

// The part of that which its window holds, so that no step adds it. With float16, NVK would then copy its accumulators.
uint held_ahead(uint i) { return EXACT && one_tap() && !RAGGED_STEP ? x_ahead(i) : 0; }

void locate_windows() {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        windows[i] = locate_window(existing_pixel(first_pixel + own_row(i, BLOCK_P, X_CHANNELS_LAST), 1));
        windows[i].offset += x_channel(held_ahead(i)) * X_BYTES;
    }
}

void fetch_x(uint first) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        const Element at = locate_element(windows[i], decode(first, x_ahead(i) - held_ahead(i), padded_length()));
        first_c[i] = channel_of_index(first + x_ahead(i));
        channels_x[i] = at.is_zero ? 0 : RAGGED_C ? C - first_c[i] : PER_VECTOR;
        [[unroll]] for (uint c = 0; c < MOST_C; c += X_VECTOR_WIDTH) {
            // The channel goes into the base where it can, which is the same for all lanes.
            const uint channel = x_channel(c) * X_BYTES, bytes = X_VECTOR_WIDTH * X_BYTES;
            if (RAGGED_C) fetched_x[PER_VECTOR * i + c] = load_at(x, c < channels_x[i] ? at.offset + channel : 0, bytes);
            else fetched_x[PER_VECTOR * i + c] = load_at(advance(x, channel), at.is_zero ? 0 : at.offset, bytes);
        }
    }
}

// Either file moves the fetched words to the tiles, and has accumulate_tiles() for the whole reduction.
#ifdef INTEGER
#include "byte_vectors.glsl"
#else
#include "half_vectors.glsl"
#endif
