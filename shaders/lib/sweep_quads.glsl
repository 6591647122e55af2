// A sweep's two products in register tiles, in float32 or with packed dot products.
//
// A *team* of invocations shares ROWS own rows. Each member has one quad of their scores, and every
// MEMBERS-th quad of their results.

layout(constant_id = 50) const uint ROWS = 4;  // 1, 2 or 4.

const uint MEMBERS = OTHER_QUADS, RESULT_QUADS = SLICE / 4 / MEMBERS;

vec4 accumulators[(1 + RESULT_QUADS) * ROWS];  // The scores, and then the results.

uint team_row() { return seat / MEMBERS * ROWS; }
uint member() { return seat % MEMBERS; }
void team_barrier() { barrier(); }

float add_products(Quad a, Quad b, float sum) {
#ifdef HALF_TILES
    [[unroll]] for (uint i = 0; i < 2; i++) sum = packed_dot(unpackFloat2x16(a[i]), unpackFloat2x16(b[i]), sum);
#else
    [[unroll]] for (uint i = 0; i < 4; i++) sum = fma(uintBitsToFloat(a[i]), uintBitsToFloat(b[i]), sum);
#endif
    return sum;
}

// The team's rows of one tile, whose rows have `pitch` quads, times the member's rows of another.
void multiply(uint left, uint pitch, uint right, uint depth_quads, uint first, uint count) {
    left += ROW_START(team_row(), pitch), right += ROW_START(4 * member(), depth_quads);
    [[dont_unroll]] for (uint quad = 0; quad < depth_quads; quad++) {
        Quad rows[ROWS];
        [[unroll]] for (uint r = 0; r < ROWS; r++) rows[r] = tiles[left + quad + ROW_START(r, pitch)];
        [[unroll]] for (uint j = 0; j < 4 * count; j++) {
            const Quad column = tiles[right + quad + ROW_START(j / 4 * 4 * MEMBERS + j % 4, depth_quads)];
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                const uint at = (first + j / 4) * ROWS + r;
                accumulators[at][j % 4] = add_products(rows[r], column, accumulators[at][j % 4]);
            }
        }
    }
}

void start_unit() {
    seat = gl_LocalInvocationID.x;
    [[unroll]] for (uint i = ROWS; i < (1 + RESULT_QUADS) * ROWS; i++) accumulators[i] = vec4(0);
}

void hold_own_rows() {}

void clear_scores() {
    [[unroll]] for (uint r = 0; r < ROWS; r++) accumulators[r] = vec4(0);
}

void multiply_scores() { multiply(OWN_TILE, CHUNK_QUADS, OTHER_TILE, CHUNK_QUADS, 0, 1); }

void write_scores() {
    [[unroll]] for (uint r = 0; r < ROWS; r++) write_floats(score_place(team_row() + r, member()), accumulators[r]);
}

void rescale_results() {
    [[unroll]] for (uint i = 0; i < RESULT_QUADS * ROWS; i++) accumulators[ROWS + i] *= factors[team_row() + i % ROWS];
}

void multiply_values() { multiply(SCORES_TILE, SCORE_QUADS, VALUES_TILE, OTHER_QUADS, 1, RESULT_QUADS); }

void finish_results() {
    [[unroll]] for (uint i = 0; i < RESULT_QUADS * ROWS; i++) {
        store_results(team_row() + i % ROWS, 4 * (i / ROWS * MEMBERS + member()), accumulators[ROWS + i]);
    }
}
