// A sweep's two products on matrix units. A subgroup has its own rows to itself, and is their *team*.
//
// Both results are transposed, with the own rows along N. So no matrix is transposed as it loads.
//
// Limits: the matrices divide the tiles, a block's quads divide LANES, and the workgroup is made of full subgroups.

layout(constant_id = 52) const uint MATRIX_M = 16;
layout(constant_id = 53) const uint MATRIX_N = 16;
layout(constant_id = 54) const uint MATRIX_T = 16;
layout(constant_id = 57) const uint LANES = 32;

#include "cooperative.glsl"

const uint TEAM_ROWS = BLOCK_OWN / (INVOCATIONS / LANES);
const uint OWN_N = TEAM_ROWS / MATRIX_N, SCORE_M = BLOCK_OTHER / MATRIX_M, RESULT_M = SLICE / MATRIX_M;

// NVK loads whole matrices only with a pitch that is a constant.
const uint CHUNK_PITCH = ROW_START(1, CHUNK_QUADS), SCORE_PITCH = ROW_START(1, SCORE_QUADS), VALUES_PITCH = ROW_START(1, OTHER_QUADS);

Accumulator products[SCORE_M * OWN_N], results[RESULT_M * OWN_N];
MatrixB own_rows[CHUNK / MATRIX_T * OWN_N];

#define FOR_OWN_N [[unroll]] for (uint n = 0; n < OWN_N; n++)

uint team_row(uint n) { return subgroup_index() * TEAM_ROWS + n * MATRIX_N; }
void team_barrier() { subgroup_barrier(); }

void start_unit() {
    seat = subgroup_index() * LANES + subgroup_lane();
    [[unroll]] for (uint i = 0; i < RESULT_M * OWN_N; i++) results[i] = ZERO_ACCUMULATOR;
}

void read_own_rows(uint t) {
    FOR_OWN_N coopMatLoad(own_rows[t / MATRIX_T * OWN_N + n], tiles, OWN_TILE + team_row(n) * CHUNK_PITCH + t / 4, CHUNK_PITCH, COLUMN_MAJOR);
}

void hold_own_rows() {
    barrier();
    [[unroll]] for (uint t = 0; t < CHUNK; t += MATRIX_T) read_own_rows(t);
}

void clear_scores() {
    [[unroll]] for (uint i = 0; i < SCORE_M * OWN_N; i++) products[i] = ZERO_ACCUMULATOR;
}

void multiply_scores() {
    [[unroll]] for (uint t = 0; t < CHUNK; t += MATRIX_T) {
        if (!RESIDENT) read_own_rows(t);
        [[unroll]] for (uint m = 0; m < SCORE_M; m++) {
            MatrixA a;
            coopMatLoad(a, tiles, OTHER_TILE + m * MATRIX_M * CHUNK_PITCH + t / 4, CHUNK_PITCH, ROW_MAJOR);
            FOR_OWN_N products[m * OWN_N + n] = coopMatMulAdd(a, own_rows[t / MATRIX_T * OWN_N + n], products[m * OWN_N + n]);
        }
    }
}

void write_scores() {
    [[unroll]] for (uint m = 0; m < SCORE_M; m++) {
        FOR_OWN_N coopMatStore(products[m * OWN_N + n], tiles, score_place(team_row(n), m * MATRIX_M / 4), SCORE_PITCH, COLUMN_MAJOR);
    }
}

void rescale_results() {
    FOR_OWN_N [[unroll]] for (uint m = 0; m < RESULT_M; m++) SCALE_COLUMNS(results[m * OWN_N + n], factors, team_row(n));
}

void multiply_values() {
    [[unroll]] for (uint t = 0; t < BLOCK_OTHER; t += MATRIX_T) {
        MatrixB weights[OWN_N];
        FOR_OWN_N coopMatLoad(weights[n], tiles, weight_place(team_row(n), t / 4), SCORE_PITCH, COLUMN_MAJOR);
        [[unroll]] for (uint m = 0; m < RESULT_M; m++) {
            MatrixA a;
            coopMatLoad(a, tiles, VALUES_TILE + m * MATRIX_M * VALUES_PITCH + t / 4, VALUES_PITCH, ROW_MAJOR);
            FOR_OWN_N results[m * OWN_N + n] = coopMatMulAdd(a, weights[n], results[m * OWN_N + n]);
        }
    }
}

// Which lane holds which sum is not known, so the results leave through the scores' room, a part at a time.
void finish_results() {
    [[unroll]] for (uint part = 0; part < (RESULT_M + SCORE_M - 1) / SCORE_M; part++) {
        [[unroll]] for (uint m = 0; m < SCORE_M; m++) if (part * SCORE_M + m < RESULT_M) {
            FOR_OWN_N coopMatStore(results[(part * SCORE_M + m) * OWN_N + n], tiles, score_place(team_row(n), m * MATRIX_M / 4), SCORE_PITCH, COLUMN_MAJOR);
        }
        team_barrier();
        const uint quad = subgroup_lane() % OTHER_QUADS, column = part * BLOCK_OTHER + 4 * quad;
        [[unroll]] for (uint i = 0; i < TEAM_ROWS * OTHER_QUADS / LANES; i++) {
            const uint row = team_row(0) + (i * LANES + subgroup_lane()) / OTHER_QUADS;
            if (column < SLICE) store_results(row, column, read_floats(score_place(row, quad)));
        }
        team_barrier();
    }
}
