#version 460
// Pooling, resizing and padding: each output is a weighted sum, or the maximum, of a window of x.
//
// There are four axes, and axis 0 is the innermost. On each, a table from the host gives every
// output's window, so this shader knows no rounding or coordinate mode (see resample/window.py).
//
// Outputs that differ only on an axis with no table, such as the channels, have the same windows.
// So an invocation can have several of them (spread.glsl).
// With LANES > 1, axis 0 has no table and counts vectors of neighbours in x and y (lanes.glsl).
//
// For a max pool's gradient (ir/peaks.py), the tables have places where they would have weights.
// FIND_PEAKS goes over each window twice: for its maximum, and then for the first place that has it,
// which it stores in `places`.
// TO_PEAKS adds up those of x whose `places` are the output's own.
//
// x and y may hold bytes, which are worked on as floats.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "activation.glsl"
#include "integers.glsl"
#include "lanes.glsl"
#include "rounded.glsl"
#include "spread.glsl"

layout(local_size_x_id = 0) in;
// An axis's most taps, or 0 if it has no table and each output reads its own place.
layout(constant_id = 1) const uint TAPS_0 = 0;
layout(constant_id = 2) const uint TAPS_1 = 0;
layout(constant_id = 3) const uint TAPS_2 = 0;
layout(constant_id = 4) const uint TAPS_3 = 0;
layout(constant_id = 5) const uint KIND = 0;
layout(constant_id = 6) const uint X_ELEMENT = 0;
layout(constant_id = 7) const uint Y_ELEMENT = 0;
layout(constant_id = 8) const uint AXES = 4;  // The others have one place.

layout(constant_id = 9) const uint UNROLLED = 4;  // Longer windows are loops.
// A bit for each axis on which every tap has a weight of its own.
layout(constant_id = 10) const uint WEIGHTED = 0;
// For a mean, the tables have divisors where they would have weights, and the plain sum is divided once.
layout(constant_id = 11) const bool DIVIDES = false;
layout(constant_id = 12) const bool KEEPS_VALUES = false;  // Whether FIND_PEAKS stores the peaks too, in y.
// Whether an invocation's 4 outputs are neighbours on axis 0, whose bytes fill a word of x.
layout(constant_id = 13) const bool IN_WORDS = false;

const bool X_HALF = X_ELEMENT == FLOAT16, X_BYTES = X_ELEMENT > FLOAT16;
const bool Y_HALF = Y_ELEMENT == FLOAT16, Y_BYTES = Y_ELEMENT > FLOAT16;
const bool POOLS_MAX = KIND == PEAK || KIND == FIND_PEAKS;

layout(push_constant) uniform Arguments {
    uvec4 sizes, firsts;  // The box of outputs. With a table, `firsts` counts from the table's start.
    uvec4 strides, steps;  // The strides of x, and the distance in x from one tap to the next.
    uvec4 y_strides;
    Address x, y, tables, places;
    uint count, x_skip;  // The invocations, and the element that `x` points at.
    float fill;          // The value of an empty window.
};

struct Window {
    uint start, taps;
    uint first;   // The bits of the first tap's weight.
    uint others;  // The bits of the other taps' weight, or where in the tables their weights are.
};

Window window_of(uint axis, uint place, uint most_taps) {
    place += firsts[axis];
    if (most_taps == 0) return Window(place * strides[axis], 1, 0, 0);
    const uvec4 entry = Words4(tables).v[place];
    return Window(entry.x * strides[axis], entry.y, entry.z, entry.w);
}

float weight_of(Window own, uint axis, uint tap) {
    if (KIND == TO_PEAKS || DIVIDES) return 1;
    if (tap == 0) return uintBitsToFloat(own.first);
    return (WEIGHTED >> axis & 1) == 0 ? uintBitsToFloat(own.others) : Floats(tables).v[own.others + tap];
}

Window windows[4];
uvec4 distances;
uint own_place = 0;
vec4 peaks;
bool has_peaks = false;

// A place as a normal float, which is the larger the earlier it is. It is also its own inverse.
uint from_the_end(uint place) { return 0x7E000000 - place; }

uint load_place(uint index) {
    uint own = Words(places).v[index];
    [[unroll]] for (uint i = 1; i < LANES; i++) {
        const uint other = Words(places).v[index + i];
        own = is_lane[i] ? other : own;
    }
    return own;
}

// The byte nearest to a value. It needs no conversion, which lavapipe does lane by lane.
uint nearest_byte(float value) {
    precise const float shifted = (Y_ELEMENT == INT8 ? clamp(value, -128, 127) : clamp(value, 0, 255)) + 1.5 * UNIT;
    return floatBitsToUint(shifted) & 255;
}

vec4 elements(uint index, uint place) {
    vec4 values = vec4(0);
    if (IN_WORDS) {
        const uint bytes = Words(x).v[index / 4];
        [[unroll]] for (uint e = 0; e < 4; e++) values[e] = from_byte(bytes >> 8 * e, X_ELEMENT);
        return values;
    }
    [[unroll]] for (uint e = 0; e < OUTPUTS; e++) {
        const uint whole = index + distances[e] * strides[SPREAD_AXIS], at = bounded(whole);
        const float value = X_BYTES ? from_byte(load_bytes(x, whole), X_ELEMENT) : load_lanes(x, at, 1, LAST_LANE, X_HALF);
        if (KIND == TO_PEAKS) values[e] = load_place(at) == own_place ? value : 0;
        else if (!has_peaks) values[e] = value;
        else values[e] = value == peaks[e] || isnan(value) ? uintBitsToFloat(from_the_end(place)) : 0;
    }
    return values;
}

precise vec4 joined(vec4 total, vec4 values, float weight) {
    [[unroll]] for (uint e = 0; e < OUTPUTS; e++) {
        total[e] = POOLS_MAX ? larger(total[e], values[e]) : multiply_add(weight, values[e], total[e]);
    }
    return total;
}

// Defines `name`, which combines what `inner` gives for each tap of one axis. A small window is
// unrolled, and loads its last tap again in place of those that it lacks, so no load is in a branch.
#define ALONG(name, axis, most_taps, inner)                                                   \
    vec4 name(uint index, uint place) {                                                       \
        const Window own = windows[axis];                                                     \
        precise vec4 total = inner(index += own.start, place += own.first);                   \
        if (most_taps == 0) return total;                                                     \
        if (!POOLS_MAX) total *= weight_of(own, axis, 0);                                     \
        for (uint tap = 1; tap < (most_taps <= UNROLLED ? most_taps : own.taps); tap++) {     \
            const uint ahead = min(tap, max(own.taps, 1) - 1);                                \
            const vec4 values = inner(index + ahead * steps[axis], place + ahead * own.others); \
            const vec4 more = joined(total, values, weight_of(own, axis, tap));               \
            total = POOLS_MAX || tap < own.taps ? more : total;                               \
        }                                                                                     \
        return total;                                                                         \
    }

ALONG(along_0, 0, TAPS_0, elements)
ALONG(along_1, 1, TAPS_1, along_0)
ALONG(along_2, 2, TAPS_2, along_1)
ALONG(along_3, 3, TAPS_3, along_2)

void main() {
    uint at = own_step(count);
    if (LANES == 1 && at >= count) return;
    const uvec4 taps = uvec4(TAPS_0, TAPS_1, TAPS_2, TAPS_3);
    uint y_index = lane, fewest_taps = 1;
    float divisor = 1;
    [[unroll]] for (uint axis = 0; axis < 4; axis++) {
        const uint size = invocations_on(axis, sizes[axis]);
        const uint rest = axis + 1 < AXES ? quotient(at, size) : 0;
        const uint place = (at - rest * size) * (IN_WORDS && axis == 0 ? 4 : 1);
        if (axis == SPREAD_AXIS) distances = IN_WORDS ? uvec4(0, 1, 2, 3) : distances_from(place, sizes[axis]);
        windows[axis] = window_of(axis, place, taps[axis]);
        fewest_taps = min(fewest_taps, windows[axis].taps);
        own_place += windows[axis].first;
        if (taps[axis] > 0) divisor *= uintBitsToFloat(windows[axis].first);
        y_index += place * y_strides[axis];
        at = rest;
    }
    vec4 values = vec4(fill);
    if (fewest_taps > 0) values = along_3(-x_skip, 0);
    if (KIND == FIND_PEAKS) {
        peaks = values, has_peaks = true;
        values = fewest_taps > 0 ? along_3(-x_skip, 0) : vec4(uintBitsToFloat(from_the_end(0)));
    }
    uint bytes = 0;
    [[unroll]] for (uint e = 0; e < OUTPUTS; e++) {
        const uint index = y_index + distances[e] * y_strides[SPREAD_AXIS];
        const float value = DIVIDES && fewest_taps > 0 ? divide(values[e], divisor) : values[e];
        if (KEEPS_VALUES) store(y, index, peaks[e], Y_HALF);
        if (KIND == FIND_PEAKS) OutWords(places).v[index] = from_the_end(floatBitsToUint(value));
        else if (!Y_BYTES) store(y, index, value, Y_HALF);
        else if (IN_WORDS) bytes |= nearest_byte(value) << 8 * e;
        else store_byte(y, index, nearest_byte(value));
    }
    if (Y_BYTES && IN_WORDS) OutWords(y).v[y_index / 4] = bytes;
}
