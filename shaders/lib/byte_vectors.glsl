// A convolution's fetched words as vectors of bytes, and what the zero points take from the sums.
//
// The units multiply raw bytes. With the zero points a and b, and n indices,
//
//   Σ (x - a)(w - b) = Σ x w - a Σ w - b (Σ x - n a)
//
// Wherever x has no value it is filled with a, so the formula holds under padding too. Σ w and Σ x are the
// sums of the tiles' rows, which the invocations add up as they pass the vectors on. Weights that last
// bring their Σ w. That covers the whole reduction, so only its first part takes it.
//
// If the units do not take the sign of x, its highest bit is flipped, and its zero point moves by 128.

const uint ONES = 0x01010101;
const bool FLIPS_X = X_SIGNED == OPTIONAL_MIXED_SIGNS;
const bool NEEDS_W_SUMS = HAS_X_ZERO || FLIPS_X, SUMS_W = NEEDS_W_SUMS && !OPTIONAL_HAS_W_SUMS;

// With more than 16 sums in a lane, the products outweigh a step's addresses, and registers are scarce.
const bool FEW_SUMS = BLOCK_K * BLOCK_P <= 16 * INVOCATIONS;

// A byte four times over, which no compiler can take for a constant. RADV would give a dot product half
// of such a constant, with a modifier that LLVM does not allow on that instruction.
uint repeated(uint bits) { return (bits + (w_stride >> 31)) * ONES; }

// A constant that is worth a vector register. RADV would make it anew in each turn of the main loop.
uint held(uint value) { return FEW_SUMS ? value ^ (w_stride | gl_LocalInvocationID.x) >> 31 : value; }

int tile_x_zero() { return x_centre + (!FLIPS_X ? 0 : X_SIGNED ? 128 : -128); }

uvec4 x_vector(uint i) {
    const uint filling = repeated(x_centre & 255);
    uvec4 vector = uvec4(0);
    [[unroll]] for (uint c = 0; c < MOST_C; c += X_VECTOR_WIDTH < 4 ? X_VECTOR_WIDTH : 4) {
        vector[c / 4] |= word_of(i, c) << c % 4 * 8;
    }
    if (RAGGED_C) [[unroll]] for (uint c = 0; c < 16; c += 4) {
        const int own = c < MOST_C ? clamp(int(channels_x[i] - c), 0, 4) : 0;
        vector[c / 4] = bitfieldInsert(filling, vector[c / 4], 0, 8 * own);
    }
    const bool is_padding = !RAGGED_C && channels_x[i] == 0;
    if (!FLIPS_X) return is_padding ? uvec4(filling) : vector;
    // One selection of bits both flips and fills: each bit of x picks one of two words.
    const uint flipped_filling = held(filling ^ 0x80 * ONES);
    const uint if_set = is_padding ? flipped_filling : 0x7F * ONES, if_clear = is_padding ? flipped_filling : 0x80 * ONES;
    return vector & if_set | ~vector & if_clear;
}

// ---- The main loop.

int w_parts[W_LOADS], x_parts[X_LOADS];  // Each is the sum of one place in a row, over all steps.
uint fetched_index = ~0u;
uint ones;  // 0 for the last step's second fetch, which is never multiplied.

void fetch(uint first_index) {
    fetch_w(first_index), fetch_x(first_index);
    ones = repeated(uint(first_index != fetched_index));
    fetched_index = first_index;
}

void share(uint stage) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uvec4 vector = w_vector(i);
        share_vector(held(w_tile(stage)), i, BLOCK_K, true, vector);
        if (SUMS_W) w_parts[i] = add_products(vector, uvec4(ones), w_parts[i]);
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        const uvec4 vector = x_vector(i);
        share_vector(held(x_tile(stage)), i, BLOCK_P, X_CHANNELS_LAST, vector);
        if (HAS_W_ZERO) x_parts[i] = add_products(uvec4(ones), vector, x_parts[i]);
    }
}

// accumulate() for two stages. A turn has a step for each, so no address in shared memory changes between turns.
// An odd step follows the loop: with an exit between the two, RADV would copy the accumulators.
void accumulate_in_pairs(uint count) {
    const uint last = (count - 1) / BLOCK_T * BLOCK_T;
    fetch(0);
    share(0);
    barrier();
    uint first = 0;
    // RADV moves no work out of a loop that tests at its top.
    if (last > 0) do {
        [[unroll]] for (uint stage = 0; stage < 2; stage++) {
            first += BLOCK_T;
            fetch(min(first, last));
            multiply(stage);
            share(1 - stage);
            barrier();
        }
    } while (first < last);
    if (first == last) multiply(0);
    barrier();
}

// ---- The corrections.

shared int w_sums[SUMS_W ? BLOCK_K : 1];
shared int x_terms[HAS_W_ZERO ? BLOCK_P : 1];  // Σ x - n a

// The parts of a row meet where the tiles were: those of w in the quads' first words, and those of x in the second.
void offer_part(uint word, uint i, uint rows, bool along_row, int part) {
    const uvec2 own = own_vector(i, rows, along_row);
    if (has_vector(i, rows)) tiles[own.y * rows + own.x][word] = part;
}

int row_sum(uint word, uint row, uint rows) {
    uint sum = 0;
    [[unroll]] for (uint i = 0; i < VECTORS; i++) sum += tiles[i * rows + row][word];
    return int(sum);
}

#define FOR_ROWS(rows) \
    [[unroll]] for (uint first = 0, row = gl_LocalInvocationID.x; first < rows; first += INVOCATIONS, row += INVOCATIONS) if (row < rows)

// It leaves the tiles free again.
void total_row_sums() {
    if (SUMS_W) [[unroll]] for (uint i = 0; i < W_LOADS; i++) offer_part(0, i, BLOCK_K, true, w_parts[i]);
    if (HAS_W_ZERO) [[unroll]] for (uint i = 0; i < X_LOADS; i++) offer_part(1, i, BLOCK_P, X_CHANNELS_LAST, x_parts[i]);
    barrier();
    const int count = int(fetched_index + BLOCK_T);
    if (SUMS_W) FOR_ROWS(BLOCK_K) w_sums[row] = row_sum(0, row, BLOCK_K);
    if (HAS_W_ZERO) FOR_ROWS(BLOCK_P) x_terms[row] = row_sum(1, row, BLOCK_P) - count * tile_x_zero();
    barrier();
}

void accumulate_tiles() {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) w_parts[i] = 0;
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) x_parts[i] = 0;
    if (FEW_SUMS && STAGES == 2 && !OPTIONAL_EXIT_AT_TOP) accumulate_in_pairs(padded_length());
    else accumulate(padded_length());
    if (SUMS_W || HAS_W_ZERO) total_row_sums();
}

// The exact sum at channel k and pixel p of the block, from that of the raw bytes. Both are the bits of an int.
float corrected(float raw, uint k, uint p) {
    const uint channel = existing_k(first_k + k, 1);
    int sum = floatBitsToInt(raw);
    if (SUMS_W) sum -= tile_x_zero() * w_sums[k];
    else if (NEEDS_W_SUMS && !ACCUMULATES) sum -= tile_x_zero() * packed_w_sum(channel);
    if (HAS_W_ZERO) sum -= w_zero(gl_WorkGroupID.z * K + channel) * x_terms[p];
    return intBitsToFloat(sum);
}
