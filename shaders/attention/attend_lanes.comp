#version 460
// Attention's sweep (sweep.glsl) in registers alone, for CPUs.
//
// A subgroup acts as one invocation (lanes.glsl) with ROWS own rows, whose elements are broadcasts. For the
// scores the lanes lie across the other rows, and for the results across the columns.
//
// lavapipe masks each value that a loop carries, so the loops' steps are long. Each starts fresh sums, which
// stay in registers, and adds them to the carried ones at its end.
//
// Limits: a workgroup is one subgroup, SLICE is at most COLUMNS, and SOURCES divides LANES.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "sweep.glsl"
#include "lanes.glsl"

layout(constant_id = 40) const uint ROWS = 1;
layout(constant_id = 41) const uint VECTORS = 1;    // Of other rows, in a block.
layout(constant_id = 42) const uint UNROLL = 1;     // The depth that one step of the first product takes.
layout(constant_id = 43) const uint SOURCES = 1;    // The lanes whose weights one step of the second takes.
layout(constant_id = 45) const uint PART = 1;       // Vectors of columns whose sums are in registers together.
layout(constant_id = 44) const bool SHORT = false;  // Whether there may be fewer other rows than a block has.
layout(constant_id = 46) const bool GATHERS = false;  // Whether the driver loads lane by lane from any address.

const uint SLICE_VECTORS = (SLICE + LANES - 1) / LANES, LAST_COLUMN = (SLICE < LANES ? SLICE : LANES) - 1;

#define FOR_ROWS [[unroll]] for (uint r = 0; r < ROWS; r++)
#define FOR_VECTORS [[unroll]] for (uint j = 0; j < VECTORS; j++)
#define FOR_PART [[unroll]] for (uint c = 0; c < PART; c++) if (first + c < SLICE_VECTORS)

uint rows[ROWS];    // Rows past the end repeat the last.
uint start;         // The block's first other row. The last block moves back to be whole.
uint first_column;  // So does the last slice, and its last vector.
float products[2 * ROWS * VECTORS], weights[ROWS * VECTORS];
float results[ROWS * SLICE_VECTORS], tops[ROWS], sums[ROWS];
float factors[ROWS];  // What the results so far have yet to be multiplied by.

// A place in the block, or the last that has a row.
uint existing(uint place) { return SHORT ? min(place, others - 1 - start) : place; }
uint last_lane(uint j) { return existing(j * LANES + LAST_LANE) - existing(j * LANES); }
uint column_of(uint vector) { return min(vector * LANES, SLICE - 1 - LAST_COLUMN); }

// Gives lane i the element at `ahead` + min(i, last) · step from a place. Where those are constants, the
// load takes no instruction but its own.
float load_from(Matrix matrix, uint row, uint column, uint ahead, uint step, uint last) {
    const uint first = bounded(index_in(matrix, row, column)) + ahead * step;
    if (GATHERS) return load(matrix.base, first + min(lane, last) * step, has_halves(matrix));
    return load_lanes(matrix.base, first, step, last, has_halves(matrix));
}

precise float added(float a, float b) { return a + b; }

// max() takes five instructions, for the sake of NaNs. Here those reach the result through their weights.
precise float larger_of(float a, float b) { return b > a ? b : a; }

float largest_of_lanes(float value) {
    [[unroll]] for (uint gap = 1; gap < LANES; gap *= 2) value = larger_of(value, subgroupShuffle(value, lane ^ gap));
    return value;
}

float sum_of_lanes(float value) {
    [[unroll]] for (uint gap = 1; gap < LANES; gap *= 2) value += subgroupShuffle(value, lane ^ gap);
    return value;
}

void multiply_step(Matrix a, Matrix b, uint at, uint count, uint first) {
    float fresh[ROWS * VECTORS];
    [[unroll]] for (uint i = 0; i < count; i++) {
        float vectors[VECTORS];
        FOR_VECTORS vectors[j] = load_from(b, start, at + i, existing(j * LANES), b.row_stride, last_lane(j));
        FOR_ROWS {
            const float value = load(a.base, bounded(index_in(a, rows[r], at)) + i * a.column_stride, has_halves(a));
            FOR_VECTORS fresh[r * VECTORS + j] = i == 0 ? value * vectors[j] : fma(value, vectors[j], fresh[r * VECTORS + j]);
        }
    }
    if (count > 0) FOR_ROWS FOR_VECTORS products[first + r * VECTORS + j] = added(products[first + r * VECTORS + j], fresh[r * VECTORS + j]);
}

// Leaves a · bᵀ in `products`, from `first` on.
void multiply_rows(Matrix a, Matrix b, uint depth, uint first) {
    FOR_ROWS FOR_VECTORS products[first + r * VECTORS + j] = 0;
    const uint whole = depth / UNROLL * UNROLL;
    uint at = 0;
    if (whole > 0) [[dont_unroll]] do {
        multiply_step(a, b, at, UNROLL, first);
    } while (whole > UNROLL && (at += UNROLL) < whole);
    multiply_step(a, b, whole, depth - whole, first);
}

float load_term(Matrix term, uint r, uint j) {
    if (element_of(term) == BOOL) return load_at(term, rows[r], start + existing(j * LANES + lane));
    return load_from(term, rows[r], start, existing(j * LANES), term.column_stride, last_lane(j));
}

float masked_score(uint r, uint j, uint first) {
    float score = score_of(products[r * VECTORS + j]);
    [[unroll]] for (uint m = 0; m < 3; m++) {
        if (masks[m].form != ABSENT) score = with_mask(score, masks[m], load_term(masks[m], r, j));
    }
    const uint row = start + j * LANES + lane;
    return all(bvec2(row >= first, sees(rows[r], row))) ? score : -INFINITY;
}

// Each lane keeps its own part of a row's sum.
void update_softmax(uint r) {
    float top = tops[r];
    FOR_VECTORS top = larger_of(top, weights[r * VECTORS + j]);
    top = largest_of_lanes(top);
    const float factor = weight_of(tops[r], top);
    float sum = 0;
    FOR_VECTORS sum += weights[r * VECTORS + j] = weight_of(weights[r * VECTORS + j], top);
    tops[r] = top, sums[r] = fma(sums[r], factor, sum);
    factors[r] = factor;
}

void find_weights(uint first) {
    multiply_rows(own, other, DEPTH, 0);
    FOR_ROWS FOR_VECTORS weights[r * VECTORS + j] = masked_score(r, j, first);
    if (DEPTH2 > 0) multiply_rows(own2, other2, DEPTH2, ROWS * VECTORS);
    FOR_ROWS {
        if (PASS == ATTEND) update_softmax(r);
        else FOR_VECTORS {
            const float slope = DEPTH2 > 0 ? products[(ROWS + r) * VECTORS + j] - load_term(along, r, j) : 0;
            weights[r * VECTORS + j] = gradient_weight(weights[r * VECTORS + j], load_term(totals, r, j), slope);
        }
    }
}

// Adds to PART vectors of each row's results. Neighbouring parts take different lanes in a step, since
// weights that they shared would take all registers.
void multiply_part(uint first_source, uint first) {
    float fresh[ROWS * PART];
    [[unroll]] for (uint i = 0; i < SOURCES; i++) FOR_VECTORS {
        const uint source = (first_source + first / PART * SOURCES) % LANES + i, row = start + existing(j * LANES + source);
        float vectors[PART];
        FOR_PART {
            // A vector that has moved back gets an address of its own. Loads that two vectors share would not merge.
            const uint column = column_of(first + c), moved = column % LANES;
            vectors[c] = load_from(values, row, first_column + moved, column - moved, values.column_stride, LAST_COLUMN);
        }
        FOR_ROWS {
            const float weight = subgroupShuffle(weights[r * VECTORS + j], source);
            FOR_PART fresh[r * PART + c] = i + j == 0 ? weight * vectors[c] : fma(weight, vectors[c], fresh[r * PART + c]);
        }
    }
    FOR_ROWS {
        const float factor = PASS == ATTEND && first_source == 0 ? factors[r] : 1;
        FOR_PART results[r * SLICE_VECTORS + first + c] = fma(results[r * SLICE_VECTORS + first + c], factor, fresh[r * PART + c]);
    }
}

void multiply_values() {
    uint source = 0;
    [[dont_unroll]] do {
        [[unroll]] for (uint part = 0; part < (SLICE_VECTORS + PART - 1) / PART; part++) multiply_part(source, part * PART);
    } while (SOURCES < LANES && (source += SOURCES) < LANES);
}

void main() {
    locate_sweep();
    first_column = SLICES == 1 ? 0 : min(slice * SLICE, COLUMNS - SLICE);
    FOR_ROWS {
        rows[r] = min(first_own + r, owns - 1), tops[r] = LOWEST, sums[r] = 0;
        [[unroll]] for (uint c = 0; c < SLICE_VECTORS; c++) results[r * SLICE_VECTORS + c] = 0;
    }

    uint first = first_other;
    do {
        start = min(first, others - (SHORT ? 1 : VECTORS * LANES));
        find_weights(first);
        multiply_values();
    } while ((first += VECTORS * LANES) < end_other);

    // Where rows, vectors or slices overlap, all store the same bits.
    FOR_ROWS {
        const float sum = sum_of_lanes(sums[r]);
        [[unroll]] for (uint c = 0; c < SLICE_VECTORS; c++) {
            const uint index = index_in(y, rows[r], first_column + column_of(c) + min(lane, LAST_COLUMN));
            store(y.base, index, finished(vec4(results[r * SLICE_VECTORS + c]), sum).x, has_halves(y));
        }
        store_totals(rows[r], tops[r], sum);
    }
}
