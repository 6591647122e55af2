#version 460
// Joins the results of a sweep's splits, in their order.
//
// It is a sweep (sweep.glsl) of one own row, whose other rows are the splits. `other` has each split's top and
// sum. An invocation has one column.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "sweep.glsl"

const uint BATCH = 4;  // Splits whose loads are in flight together.

void main() {
    locate_sweep();
    const uint column = slice * SLICE + gl_LocalInvocationID.x;
    float top = LOWEST, sum = 0, result = 0;
    uint first = 0;
    do {
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            const uint split = min(first + i, others - 1);
            const float loaded = load_at(values, split, min(column, COLUMNS - 1));
            const float value = first + i < others ? loaded : 0;
            if (PASS == ATTEND) {
                const float own_top = load_at(other, split, 0), own_sum = load_at(other, split, 1);
                const float new_top = max(top, own_top), factor = weight_of(top, new_top);
                const float weight = (first + i < others ? own_sum : 0) * weight_of(own_top, new_top);
                top = new_top, sum = fma(sum, factor, weight), result = fma(result, factor, weight * value);
            } else result += value;
        }
    } while ((first += BATCH) < others);
    if (column < COLUMNS) store(y.base, index_in(y, 0, column), finished(vec4(result), sum).x, has_halves(y));
    if (column == 0) store_totals(0, top, sum);
}
