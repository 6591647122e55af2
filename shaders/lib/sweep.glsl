// What the attention kernels share (see kernels/attention/sweep.py).
//
// A workgroup keeps some *own* rows, and sweeps over the *other* rows a block at a time:
//
//   scores = own · otherᵀ        weights = f(scores)        y += weights · values
//
//   PASS         own      other    values   weights
//   ATTEND       queries  keys     v        exp(scores − the largest so far)
//   TO_QUERIES   queries  keys     keys     scale · shares · (own2 · other2ᵀ − along), from dy and v
//   TO_KEYS      keys     queries  queries  the same, from v and dy
//   TO_VALUES    keys     queries  dy       shares, which are exp(scores − totals)
//
// Workgroup (x, y, z) has a block of own rows and a slice of y's columns, batch item y, and split z of
// the other rows.

#include "memory.glsl"
#include "subwords.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    int diagonal;  // If it is causal: the other row at the edge of what own row 0 sees.
    float scale, fill;
    uint words[29];
};

#include "words.glsl"

layout(constant_id = 1) const uint PASS = 0;
layout(constant_id = 2) const uint AXES = 1;  // Of the batch.
layout(constant_id = 3) const uint DEPTH = 1;   // The width of own and other.
layout(constant_id = 4) const uint DEPTH2 = 0;  // The width of own2 and other2.
layout(constant_id = 5) const uint COLUMNS = 1;
layout(constant_id = 6) const uint BLOCK_OWN = 1;
layout(constant_id = 7) const uint SLICE = 1;
layout(constant_id = 8) const bool CAUSAL = false;
layout(constant_id = 9) const bool ZEROS_IF_MASKED = false;
layout(constant_id = 10) const bool PARTIAL = false;     // Whether there are splits. y_totals then gets a top and a sum.
layout(constant_id = 11) const bool LATE_SCALE = false;  // Whether the scale waits for the exponential's factor.
layout(constant_id = 12) const bool ZEROS_IF_NAN = false;
layout(constant_id = 98) const bool OPTIONAL_ON_CPU = false;

// An operand's *form* has four bits each for its element type, for the access to its rows and to its
// columns (BROADCAST, DENSE or STRIDED), and for the elements in a vector along the DENSE axis.
const uint ABSENT = 0;
layout(constant_id = 20) const uint FORM_OWN = 0;
layout(constant_id = 21) const uint FORM_OTHER = 0;
layout(constant_id = 22) const uint FORM_OWN2 = 0;
layout(constant_id = 23) const uint FORM_OTHER2 = 0;
layout(constant_id = 24) const uint FORM_VALUES = 0;
layout(constant_id = 25) const uint FORM_MASK0 = 0;
layout(constant_id = 26) const uint FORM_MASK1 = 0;
layout(constant_id = 27) const uint FORM_MASK2 = 0;
layout(constant_id = 28) const uint FORM_TOTALS = 0;
layout(constant_id = 29) const uint FORM_ALONG = 0;
layout(constant_id = 30) const uint FORM_Y = 0;
layout(constant_id = 31) const uint FORM_Y_TOTALS = 0;

const bool OWN_KEYS = PASS == TO_KEYS || PASS == TO_VALUES;
const uint SLICES = (COLUMNS + SLICE - 1) / SLICE;
const float INFINITY = uintBitsToFloat(0x7F800000u), NAN = uintBitsToFloat(0x7FC00000u), LOG2_E = 1.44269504;
const float LOWEST = -3.40282347e38;  // The first top. Unlike −∞, it can be taken from −∞.

// ---- The operands, as matrices of the workgroup's batch item.

struct Matrix {
    Address base;
    uint form, first, row_stride, column_stride;
};

Matrix own, other, own2, other2;  // Rows × depth.
Matrix values;                    // Other rows × columns.
Matrix masks[3], totals, along;   // Own rows × other rows.
Matrix y, y_totals;               // Own rows × columns.

uint element_of(Matrix matrix) { return matrix.form & 15; }
bool has_halves(Matrix matrix) { return element_of(matrix) == FLOAT16; }
bool has_dense_rows(Matrix matrix) { return (matrix.form >> 4 & 15) == DENSE; }
uint vector_width(Matrix matrix) { return matrix.form >> 12; }

uint index_in(Matrix matrix, uint row, uint column) {
    return matrix.first + row * matrix.row_stride + column * matrix.column_stride;
}

float load_at(Matrix matrix, uint row, uint column) {
    const uint index = index_in(matrix, row, column);
    if (element_of(matrix) == BOOL) return float(int(load_bytes(matrix.base, index) & 1));
    return load(matrix.base, index, has_halves(matrix));
}

// ---- The workgroup's part. The words start with three counts and the batch's sizes. Then each operand that is
// there has its address and its strides: for STRIDED rows and columns, for splits if PARTIAL, and for the batch.

uint owns, others;
uint first_own, slice;
uint first_other, end_other;

// Copies of the push constants, which lavapipe would load anew in each step of a loop.
int first_edge = diagonal;
float score_scale = scale, exponent_scale = LATE_SCALE ? scale * LOG2_E : LOG2_E, hidden_score = fill;

uint batch_places[8];
uint next_word = 3 + AXES;

uint stride_of(uint access) { return access == BROADCAST ? 0 : access == DENSE ? 1 : word(next_word++); }

Matrix located(uint form) {
    if (form == ABSENT) return Matrix(Address(0), ABSENT, 0, 0, 0);
    const Address base = address_at((next_word += 2) - 2);
    const uint row_stride = stride_of(form >> 4 & 15), column_stride = stride_of(form >> 8 & 15);
    uint first = PARTIAL ? gl_WorkGroupID.z * word(next_word++) : 0;
    [[unroll]] for (uint axis = 0; axis < AXES; axis++) first += batch_places[axis] * word(next_word++);
    return Matrix(base, form, first, row_stride, column_stride);
}

void locate_sweep() {
    uint item = gl_WorkGroupID.y;
    [[unroll]] for (uint axis = 0; axis < AXES; axis++) {
        const uint rest = axis + 1 == AXES ? 0 : item / word(3 + axis);
        batch_places[axis] = item - rest * word(3 + axis);
        item = rest;
    }
    own = located(FORM_OWN), other = located(FORM_OTHER), own2 = located(FORM_OWN2), other2 = located(FORM_OTHER2);
    values = located(FORM_VALUES);
    masks[0] = located(FORM_MASK0), masks[1] = located(FORM_MASK1), masks[2] = located(FORM_MASK2);
    totals = located(FORM_TOTALS), along = located(FORM_ALONG);
    y = located(FORM_Y), y_totals = located(FORM_Y_TOTALS);

    owns = word(0), others = word(1);
    // The last queries see the most keys, so they start first.
    const uint place = CAUSAL && !OWN_KEYS ? gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x : gl_WorkGroupID.x;
    first_own = place / SLICES * BLOCK_OWN, slice = place % SLICES;
    first_other = gl_WorkGroupID.z * word(2), end_other = min(first_other + word(2), others);
    const int edge = int(first_own) + diagonal;
    // Whole vectors of other rows are skipped, so that the rest stay aligned.
    if (CAUSAL && OWN_KEYS) first_other = uint(max(int(first_other), edge & ~3));
    if (CAUSAL && !OWN_KEYS) end_other = uint(clamp(edge + int(BLOCK_OWN), 0, int(end_other)));
}

// ---- The softmax.

float score_of(float product) { return LATE_SCALE ? product : product * score_scale; }
float true_score(float score) { return LATE_SCALE ? score * scale : score; }

float with_mask(float score, Matrix mask, float value) {
    if (element_of(mask) != BOOL) return score + value;
    return value != 0 ? score : hidden_score;
}

bool sees(uint own_row, uint other_row) {
    const int edge = int(own_row) + first_edge;
    const bool is_causal = OWN_KEYS ? int(other_row) >= edge : int(other_row) <= edge;
    return all(bvec2(other_row < end_other, !CAUSAL || is_causal));
}

// 2ˣ for x ≤ 0, to within 2e-7. A CPU driver's own takes half as long again, and may lose a NaN.
precise float polynomial_exp2(float x) {
    const float ROUNDER = 12582912 + 127;  // Adding it leaves the result's exponent in the low bits.
    x = x < -127 ? -127 : x;
    const float rounded = x + ROUNDER, whole = rounded - ROUNDER, f = x - whole;
    const float power = fma(fma(fma(fma(fma(0.00132647269, f, 0.00967151266), f, 0.0555073374), f, 0.240222421), f, 0.693146978), f, 1);
    return power * uintBitsToFloat(floatBitsToUint(rounded) << 23);
}

// exp(score − top). The difference comes first, since a mask may leave a score near LOWEST.
precise float weight_of(float score, float top) {
    const float exponent = (score - top) * exponent_scale;
    return OPTIONAL_ON_CPU ? polynomial_exp2(exponent) : exp2(exponent);
}

// A weight of a backward pass, where `slope` is own2 · other2ᵀ − along. Only rounding lifts a score over its total.
float gradient_weight(float score, float total, float slope) {
    const float share = weight_of(score > total ? total : score, total);
    return PASS == TO_VALUES ? share : share * slope * score_scale;
}

// ---- The results. `sum` is that of a row's weights.

vec4 finished(vec4 results, float sum) {
    if (PASS != ATTEND) return results;
    const bool is_nan = (floatBitsToUint(sum) & 0x7FFFFFFF) > floatBitsToUint(INFINITY);
    const vec4 means = mix(results * (1 / sum), vec4(0), bvec4(ZEROS_IF_NAN && is_nan));
    return sum == 0 ? vec4(ZEROS_IF_MASKED || PARTIAL ? 0 : NAN) : means;
}

void store_totals(uint row, float top, float sum) {
    if (y_totals.form == ABSENT || slice > 0 || row >= owns) return;
    const float total = sum == 0 ? (ZEROS_IF_MASKED ? 0 : -INFINITY) : true_score(top) + log(sum);
    store(y_totals.base, index_in(y_totals, row, 0), PARTIAL ? (sum == 0 ? LOWEST : true_score(top)) : total, false);
    if (PARTIAL) store(y_totals.base, index_in(y_totals, row, 1), sum, false);
}
