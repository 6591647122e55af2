#version 460
// Attention's sweep (sweep.glsl) in registers alone, for CPUs.
//
// A subgroup acts as one invocation (lanes.glsl) with ROWS own rows, whose elements are broadcasts. For the
// scores the lanes lie across the other rows, and for the results across the columns. With LANES = 1 each
// invocation has rows of its own.
//
// Limits: a workgroup is one subgroup if LANES > 1, SLICE is at most COLUMNS, and UNROLL divides the depths.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "sweep.glsl"
#include "lanes.glsl"

layout(constant_id = 40) const uint ROWS = 1;
layout(constant_id = 41) const uint VECTORS = 1;   // Of other rows, in a block.
layout(constant_id = 42) const uint PART = 1;      // Vectors of columns that are in registers together.
layout(constant_id = 43) const uint UNROLL = 1;
layout(constant_id = 44) const bool SHORT = false;  // Whether there may be fewer other rows than lanes.

const uint SLICE_VECTORS = (SLICE + LANES - 1) / LANES, LAST_COLUMN = (SLICE < LANES ? SLICE : LANES) - 1;

#define FOR_ROWS [[unroll]] for (uint r = 0; r < ROWS; r++)
#define FOR_VECTORS [[unroll]] for (uint j = 0; j < VECTORS; j++)

uint rows[ROWS];       // Rows past the end repeat the last.
uint starts[VECTORS];  // A vector of other rows moves back to be whole.
uint first_column;     // So does the last slice, and its last vector.
float products[2 * ROWS * VECTORS], weights[ROWS * VECTORS];
float results[ROWS * SLICE_VECTORS], tops[ROWS], sums[ROWS];

uint last_lane() { return SHORT ? min(others - 1, LAST_LANE) : LAST_LANE; }
uint column_of(uint vector) { return min(vector * LANES, SLICE - 1 - LAST_COLUMN); }
float from_lane(float value, uint source) { return LANES == 1 ? value : subgroupShuffle(value, source); }

float largest_of_lanes(float value) {
    [[unroll]] for (uint gap = 1; gap < LANES; gap *= 2) value = max(value, from_lane(value, lane ^ gap));
    return value;
}

float sum_of_lanes(float value) {
    [[unroll]] for (uint gap = 1; gap < LANES; gap *= 2) value += from_lane(value, lane ^ gap);
    return value;
}

void multiply_rows(Matrix a, Matrix b, uint depth, uint first) {
    FOR_ROWS FOR_VECTORS products[first + r * VECTORS + j] = 0;
    uint at = 0;
    [[dont_unroll]] do {
        [[unroll]] for (uint i = 0; i < UNROLL; i++) {
            float vectors[VECTORS];
            FOR_VECTORS {
                const uint index = bounded(index_in(b, starts[j], at)) + i * b.column_stride;
                vectors[j] = load_lanes(b.base, has_dense_rows(b) ? bounded(index) : index, b.row_stride, last_lane(), has_halves(b));
            }
            FOR_ROWS {
                const float value = load(a.base, bounded(index_in(a, rows[r], at)) + i * a.column_stride, has_halves(a));
                FOR_VECTORS products[first + r * VECTORS + j] = fma(value, vectors[j], products[first + r * VECTORS + j]);
            }
        }
    } while ((at += UNROLL) < depth);
}

float load_term(Matrix term, uint r, uint j) {
    if (element_of(term) == BOOL) return load_at(term, rows[r], starts[j] + min(lane, last_lane()));
    return load_lanes(term.base, bounded(index_in(term, rows[r], starts[j])), term.column_stride, last_lane(), has_halves(term));
}

float masked_score(uint r, uint j, uint first) {
    float score = score_of(products[r * VECTORS + j]);
    [[unroll]] for (uint m = 0; m < 3; m++) {
        if (masks[m].form != ABSENT) score = with_mask(score, masks[m], load_term(masks[m], r, j));
    }
    const uint row = starts[j] + lane;
    return all(bvec2(row >= first + j * LANES, sees(rows[r], row))) ? score : -INFINITY;
}

// Each lane keeps its own part of a row's sum.
void update_softmax(uint r) {
    float top = tops[r];
    FOR_VECTORS top = max(top, weights[r * VECTORS + j]);
    top = largest_of_lanes(top);
    const float factor = weight_of(tops[r], top);
    float sum = 0;
    FOR_VECTORS sum += weights[r * VECTORS + j] = weight_of(weights[r * VECTORS + j], top);
    tops[r] = top, sums[r] = fma(sums[r], factor, sum);
    [[unroll]] for (uint c = 0; c < SLICE_VECTORS; c++) results[r * SLICE_VECTORS + c] *= factor;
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

void multiply_values(uint first_vector) {
    const uint count = min(PART, SLICE_VECTORS - first_vector);
    uint source = 0;
    [[dont_unroll]] do {
        FOR_VECTORS {
            const uint index = bounded(index_in(values, starts[j] + (SHORT ? min(source, last_lane()) : source), first_column));
            float vectors[PART];
            [[unroll]] for (uint c = 0; c < count; c++) {
                const uint first = index + column_of(first_vector + c) * values.column_stride;
                vectors[c] = load_lanes(values.base, first, values.column_stride, LAST_COLUMN, has_halves(values));
            }
            FOR_ROWS {
                const float weight = from_lane(weights[r * VECTORS + j], source);
                [[unroll]] for (uint c = 0; c < count; c++) {
                    const uint at = r * SLICE_VECTORS + first_vector + c;
                    results[at] = fma(weight, vectors[c], results[at]);
                }
            }
        }
    } while (LANES > 1 && ++source < LANES);
}

void main() {
    locate_sweep();
    const uint first_row = first_own + (LANES == 1 ? gl_LocalInvocationID.x * ROWS : 0);
    first_column = SLICES == 1 ? 0 : min(slice * SLICE, COLUMNS - SLICE);
    FOR_ROWS {
        rows[r] = min(first_row + r, owns - 1), tops[r] = LOWEST, sums[r] = 0;
        [[unroll]] for (uint c = 0; c < SLICE_VECTORS; c++) results[r * SLICE_VECTORS + c] = 0;
    }

    uint first = first_other;
    do {
        FOR_VECTORS starts[j] = min(first + j * LANES, others - 1 - last_lane());
        find_weights(first);
        [[unroll]] for (uint c = 0; c < SLICE_VECTORS; c += PART) multiply_values(c);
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
