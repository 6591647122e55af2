#version 460
// The norms, with what networks put around them. For each row:
//
//   sum = x + x1 + …,   v = sum, less its mean if CENTRED
//   y = activation(v / sqrt(mean(v²) + eps) · weight + term)
//
// Every operand is strided (strided.glsl), and a row is the first ROW_AXES axes.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "rounded.glsl"

layout(push_constant) uniform Arguments {
    Address x, x1, x2, x3, x4, x5, weight, term, y, sum;
    float eps, alpha, beta;
    uint words[9];
} arguments;

uint words[9] = arguments.words;  // lavapipe would read a push constant again in each turn of a loop.
uint rows, row_length;

#include "strided.glsl"
#include "team.glsl"

layout(constant_id = 3) const uint ROW_AXES = 1;
layout(constant_id = 4) const bool CENTRED = false;
layout(constant_id = 7) const uint ACTIVATION = 0;
layout(constant_id = 20) const uint FORM_X = 0;
layout(constant_id = 21) const uint FORM_X1 = 0;
layout(constant_id = 22) const uint FORM_X2 = 0;
layout(constant_id = 23) const uint FORM_X3 = 0;
layout(constant_id = 24) const uint FORM_X4 = 0;
layout(constant_id = 25) const uint FORM_X5 = 0;
layout(constant_id = 26) const uint FORM_WEIGHT = 0;
layout(constant_id = 27) const uint FORM_TERM = 0;
layout(constant_id = 28) const uint FORM_Y = 0;
layout(constant_id = 29) const uint FORM_SUM = 0;

precise vec4 plus(vec4 values, Address base, uint form) {
    return form == UNUSED ? values : values + load_floats(base, form);
}

// From here on, `at` counts a row's vectors.
vec4 summed(uint at) {
    locate(at, 0, ROW_AXES);
    const vec4 two = plus(load_floats(arguments.x, FORM_X), arguments.x1, FORM_X1);
    const vec4 four = plus(plus(two, arguments.x2, FORM_X2), arguments.x3, FORM_X3);
    return plus(plus(four, arguments.x4, FORM_X4), arguments.x5, FORM_X5);
}

// After the first pass, a sum that is kept unrounded is cheaper to read back than to add up again.
vec4 summed_again(uint at) {
    locate(at, 0, ROW_AXES);
    return element_of(FORM_SUM) == FLOAT32 && has_row() ? reload_vector(arguments.sum, index_of(FORM_SUM), VECTOR_WIDTH) : summed(at);
}

float mean_of(Total total) { return divide(combine_team(sum_of(total), SUM).x, row_length); }

vec4 finished(uint at, float mean, float correction, float scale) {
    precise vec4 values = (summed_again(at) - mean - correction) * scale;
    // Without the bound, NVK for Pascal mixes this address's carry with that of x, and fails to build.
    if (FORM_WEIGHT != UNUSED) values *= load_floats(arguments.weight, bounded(index_of(FORM_WEIGHT)), FORM_WEIGHT);
    values = plus(values, arguments.term, FORM_TERM);
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) values[e] = activate(values[e], ACTIVATION, arguments.alpha, arguments.beta);
    return values;
}

void main() {
    const uint vectors = steps_in(0, ROW_AXES);
    rows = steps_in(ROW_AXES, AXES), row_length = vectors * VECTOR_WIDTH;
    locate(own_row(), ROW_AXES, AXES);
    Total total = NOTHING;
    FOR_OWN(0, vectors) {
        const vec4 values = summed(at);
        if (FORM_SUM != UNUSED && has_row()) store_floats(arguments.sum, FORM_SUM, values);
        precise const vec4 terms = CENTRED ? values : values * values;
        add(total, FRESH ? terms : vec4(0));
    }
    const float first_mean = mean_of(total), mean = CENTRED ? first_mean : 0;
    precise float correction = 0, variance = first_mean;
    if (CENTRED) {
        // A second pass keeps the variance exact where the mean is large. It also finds the mean's
        // own rounding error, which a flat row's tiny spread would magnify.
        Total squares = total = NOTHING;
        FOR_OWN(0, vectors) {
            const vec4 values = summed_again(at);
            precise const vec4 deviations = (FRESH ? values : vec4(mean)) - mean, squared = deviations * deviations;
            add(total, deviations);
            add(squares, squared);
        }
        correction = mean_of(total);
        variance = larger(multiply_add(-correction, correction, mean_of(squares)), 0);
    }
    precise const float scale = divide(1, square_root(variance + arguments.eps));

    if (!has_row()) return;
    FOR_BATCHES(0, vectors) {
        vec4 results[BATCH];
        FOR_PLACES(vectors) results[nth] = finished(at, mean, correction, scale);
        FOR_PLACES(vectors) locate(at, 0, ROW_AXES), store_floats(arguments.y, FORM_Y, results[nth]);
    }
}
