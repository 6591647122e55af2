#version 460
// One pass of a Fourier transform (see kernels/fourier/passes.py). A workgroup has LINES lines of LENGTH points.
//
// A line goes through up to four stages of butterflies, by decimation in frequency. The first stage
// reads x and the last writes y. Between them the points lie in shared memory, and a butterfly writes
// where it has read.
//
// A short row is one line. A long one has a line for each of its `lines` first places, and takes
// several passes in Stockham's order. The strided operands x and y are the rows' first places.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "complex.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    Address before, after;  // Factors for the places of x and of y.
    uvec2 x_strides, y_strides;  // From place to place, and from the real part to the imaginary one.
    uint x_count, y_count;       // The places of a row. x has zeros after them.
    uint period;                 // The length of the signal, where that or its spectrum is real.
    uint lines, done;            // The lines of a row, and the product of the earlier passes' lengths.
    uint first;                  // Where the box starts on AXIS.
    float share;                 // 1 / (done · LENGTH)
    float direction;             // −1 for the inverse.
    float scale;
    uint words[11];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_X = 0;
layout(constant_id = 4) const uint FORM_Y = 0;
layout(constant_id = 5) const uint LINES = 1;
layout(constant_id = 6) const uint RADIX_0 = 1;
layout(constant_id = 7) const uint RADIX_1 = 1;
layout(constant_id = 8) const uint RADIX_2 = 1;
layout(constant_id = 9) const uint RADIX_3 = 1;
layout(constant_id = 10) const uint AXIS = 0;  // The axis of the box that has a row's lines, or UNUSED.
layout(constant_id = 11) const bool CONTINUES = false;  // Whether there was an earlier pass.
// Whether neighbouring invocations take neighbouring lines, and not neighbouring points.
layout(constant_id = 12) const bool X_ACROSS = false;
layout(constant_id = 13) const bool Y_ACROSS = false;
// The floats of a number that one access moves: 0 if it has no imaginary part.
layout(constant_id = 14) const uint X_WIDTH = 2;
layout(constant_id = 15) const uint Y_WIDTH = 2;
// Whether that side is the spectrum of a real signal. x then holds only its first half.
layout(constant_id = 16) const bool X_SYMMETRIC = false;
layout(constant_id = 17) const bool Y_SYMMETRIC = false;
layout(constant_id = 18) const bool HAS_BEFORE = false;
layout(constant_id = 19) const bool HAS_AFTER = false;
layout(constant_id = 20) const bool X_ENDS_EARLY = false;
layout(constant_id = 21) const uint X_SPACING = 1;  // The distance between the places that x holds. The others are zeros.
layout(constant_id = 22) const uint HELD = 1;  // The points in shared memory.

const uint LENGTH = RADIX_0 * RADIX_1 * RADIX_2 * RADIX_3;
// Odd pitches keep neighbouring invocations in different banks.
const uint PART_PITCH = LENGTH / RADIX_0 | 1, LINE_PITCH = RADIX_0 * PART_PITCH | 1;

shared vec2 held[HELD];

vec2 v[16];  // A butterfly's points.

// The transform of v[at], v[at + step] and so on. `count` is 1, 2, 4 or an odd prime.
void small_transform(uint count, uint at, uint step) {
    if (count == 2) {
        const vec2 a = v[at], b = v[at + step];
        v[at] = a + b, v[at + step] = a - b;
    } else if (count == 4) {
        const vec2 a = v[at], b = v[at + step], c = v[at + 2 * step], d = v[at + 3 * step];
        const vec2 turned = quarter_turned(b - d, 1);
        v[at] = (a + c) + (b + d), v[at + 2 * step] = (a + c) - (b + d);
        v[at + step] = (a - c) + turned, v[at + 3 * step] = (a - c) - turned;
    } else if (count > 2) {
        // Opposite points share a cosine and a sine.
        vec2 sums[6], differences[6];
        const vec2 middle = v[at];
        [[unroll]] for (uint i = 0; i < count / 2; i++) {
            const vec2 a = v[at + (i + 1) * step], b = v[at + (count - 1 - i) * step];
            sums[i] = a + b, differences[i] = quarter_turned(a - b, 3);
            v[at] += sums[i];
        }
        [[unroll]] for (uint k = 0; k < count / 2; k++) {
            vec2 even = middle, odd = vec2(0);
            [[unroll]] for (uint i = 0; i < count / 2; i++) {
                const vec2 w = root((i + 1) * (k + 1) % count, count);
                even += w.x * sums[i], odd += w.y * differences[i];
            }
            v[at + (k + 1) * step] = even + odd, v[at + (count - 1 - k) * step] = even - odd;
        }
    }
}

// A butterfly is a small transform down the columns of a matrix, and another along its rows.
// An odd factor comes first. The middle bin is then a plain sum, and that of real points is real.
uint rows_of(uint radix) {
    const uint odd = radix / (radix & -radix);
    return odd == 1 ? min(radix, 4) : odd % 3 == 0 ? 3 : odd;
}

void butterfly(uint radix) {
    const uint rows = rows_of(radix), columns = radix / rows;
    [[unroll]] for (uint column = 0; column < columns; column++) small_transform(rows, column, columns);
    [[unroll]] for (uint i = 0; i < radix; i++) {
        const uint m = i / columns * (i % columns);
        v[i] = 4 * m % radix == 0 ? quarter_turned(v[i], 4 * m / radix) : times(v[i], root(m, radix));
    }
    [[unroll]] for (uint row = 0; row < rows; row++) small_transform(columns, row * columns, 1);
    const vec2 transposed[16] = v;
    [[unroll]] for (uint i = 0; i < radix; i++) v[i] = transposed[i % rows * (radix / rows) + i / rows];
}

// Multiplies v[i] by root(start + i · step, n). No factor is the product of more than two roots.
void twiddle(uint radix, bool has_start, uint start, uint step, uint n, float part) {
    vec2 fine[4], coarse;
    [[unroll]] for (uint i = 0; i < radix; i++) {
        const bool is_fine = i < 4, is_one = i % 4 == 0 && !has_start;
        if (is_fine || i % 4 == 0) coarse = root((is_fine ? start : 0) + i * step, n, part);
        if (is_fine) fine[i] = coarse;
        if (i > 0 || has_start) v[i] = times(v[i], is_fine || is_one ? coarse : times(coarse, fine[i % 4]));
    }
}

bool is_real_bin(uint place) { return place == 0 || 2 * place == period; }

vec2 load_point(uint row, uint place) {
    const bool is_half = element_of(FORM_X) == FLOAT16;
    const bool is_mirrored = X_SYMMETRIC && 2 * place > period && place < period;
    const uint own = is_mirrored ? period - place : place / X_SPACING;
    const uint index = row + (X_ENDS_EARLY ? min(own, x_count - 1) : own) * x_strides.x;
    vec2 value = load_vector(x, index, X_WIDTH == 2 ? 2 : 1, is_half).xy;
    if (X_WIDTH == 1) value.y = load(x, index + x_strides.y, is_half);
    if (X_SYMMETRIC) value.y = is_real_bin(place) ? 0 : is_mirrored ? -value.y : value.y;
    if (HAS_BEFORE) value = times(value, load_complex(before, min(place, period - 1)));
    const bool is_held = (!X_ENDS_EARLY || own < x_count) && place % X_SPACING == 0;
    return is_held ? vec2(value.x, value.y * direction) : vec2(0);
}

void store_point(uint row, uint place, vec2 value) {
    const bool is_half = element_of(FORM_Y) == FLOAT16;
    const uint index = row + place * y_strides.x;
    value *= vec2(scale, scale * direction);
    if (HAS_AFTER) value = times(value, load_complex(after, place));
    if (Y_SYMMETRIC) value.y = is_real_bin(place) ? 0 : value.y;
    if (Y_WIDTH == 2) store_complex(y, index / 2, value);
    else store(y, index, value.x, is_half);
    if (Y_WIDTH == 1) store(y, index + y_strides.y, value.y, is_half);
}

// Moves to one of the box's lines, and returns its number within its row.
uint go_to(uint line) {
    locate(line, 0, AXES);
    return AXIS == UNUSED ? 0 : first + places[AXIS % 8];
}

void load_points(uint line, uint radix, uint point, uint step) {
    const uint number = go_to(line), row = index_of(FORM_X), apart = AXIS == UNUSED ? 1 : lines;
    [[unroll]] for (uint i = 0; i < radix; i++) v[i] = load_point(row, number + (point + i * step) * apart);
    const uint turn = CONTINUES ? number % done : 0;
    if (CONTINUES) twiddle(radix, true, turn * point, turn * step, done * LENGTH, share);
}

void store_points(uint line, uint radix, uint point, uint step) {
    const uint number = go_to(line), row = index_of(FORM_Y);
    const uint turn = CONTINUES ? number % done : 0, start = turn + (number - turn) * LENGTH;
    [[unroll]] for (uint i = 0; i < radix; i++) {
        const uint place = start + (point + i * step) * (CONTINUES ? done : 1);
        if (place < y_count) store_point(row, place, v[i]);
    }
}

// Where in a line the points lie whose bins start with the digits of `bin`.
uint part_of(uint bin) {
    const uint second = bin / RADIX_0 % RADIX_1, third = bin / (RADIX_0 * RADIX_1);
    return bin % RADIX_0 * PART_PITCH + (second * RADIX_2 + third) * RADIX_3;
}

// The earlier stages have cut each line into `parts`. `line` counts through the box.
void stage(uint radix, uint parts, bool is_first, bool is_last, uint at) {
    const uint each = LENGTH / radix, step = each / parts;
    const bool across = is_last ? Y_ACROSS : is_first && X_ACROSS;
    const uint own = across ? at % LINES : at / each, number = across ? at / LINES : at % each;
    const uint bin = number % parts, point = number / parts, line = gl_WorkGroupID.x * LINES + own;
    const uint start = own * LINE_PITCH + part_of(bin) + point, apart = is_first ? PART_PITCH : step;
    if (line >= steps_in(0, AXES)) return;

    if (is_first) load_points(line, radix, point, step);
    else [[unroll]] for (uint i = 0; i < radix; i++) v[i] = held[start + i * apart];
    butterfly(radix);
    if (is_last) {
        store_points(line, radix, bin, parts);
    } else {
        twiddle(radix, false, 0, point, radix * step, 1 / float(radix * step));
        [[unroll]] for (uint i = 0; i < radix; i++) held[start + i * apart] = v[i];
    }
}

#define STAGE(radix, parts, is_first, is_last) \
    [[dont_unroll]] for (uint at = gl_LocalInvocationIndex; at < LINES * LENGTH / radix; at += gl_WorkGroupSize.x) \
        stage(radix, parts, is_first, is_last, at)

void main() {
    STAGE(RADIX_0, 1, true, RADIX_1 == 1);
    if (RADIX_1 > 1) {
        barrier();
        STAGE(RADIX_1, RADIX_0, false, RADIX_2 == 1);
    }
    if (RADIX_2 > 1) {
        barrier();
        STAGE(RADIX_2, RADIX_0 * RADIX_1, false, RADIX_3 == 1);
    }
    if (RADIX_3 > 1) {
        barrier();
        STAGE(RADIX_3, RADIX_0 * RADIX_1 * RADIX_2, false, true);
    }
}
