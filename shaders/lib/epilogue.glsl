// How finished accumulators become outputs (see epilogue.py):
//
//   y = gain · activation(sum · scale + bias + residual), or with the residual added
//   to all that, or multiplying it.
//
// With ACCUMULATES, y is float32 and already holds the sum of a long reduction's earlier subproblems.
// `residual` is laid out like y. With TABLE, `bias` has a bias, a scale and a slope for each channel.

#include "activation.glsl"

layout(constant_id = 27) const bool ACCUMULATES = false;
layout(constant_id = 28) const bool HAS_BIAS = false;
layout(constant_id = 29) const bool BIAS_HALF = false;
layout(constant_id = 30) const bool TABLE = false;
layout(constant_id = 31) const uint RESIDUAL = 0;
layout(constant_id = 32) const bool RESIDUAL_HALF = false;
layout(constant_id = 33) const uint ACTIVATION = 0;
layout(constant_id = 34) const bool HAS_GAIN = false;
layout(constant_id = 37) const uint Y_VECTOR_WIDTH = 1;  // Neighbours in y that one store writes: 1 or 4.

// If the residual and y are slices of tensors with different numbers of channels, those numbers.
layout(constant_id = 35) const uint Y_PITCH = 0;
layout(constant_id = 36) const uint RESIDUAL_PITCH = 0;

// A vector lies along the channels or along the pixels, whichever are neighbours in memory.
const uint Y_VECTOR_K = Y_CHANNELS_LAST ? Y_VECTOR_WIDTH : 1, Y_VECTOR_P = Y_CHANNELS_LAST ? 1 : Y_VECTOR_WIDTH;

// What each element of a vector has from its channel.
struct Channels {
    vec4 bias, scale, slope;
};

Channels load_channels(uint first) {
    Channels own = Channels(vec4(0), vec4(1), vec4(0));
    [[unroll]] for (uint i = 0; i < Y_VECTOR_WIDTH; i++) {
        const uint k = first + i % Y_VECTOR_K;
        if (HAS_BIAS) own.bias[i] = load(bias, TABLE ? 3 * k : k, BIAS_HALF);
        if (TABLE) own.scale[i] = load(bias, 3 * k + 1, false);
        if (ACTIVATION == PRELU) own.slope[i] = load(bias, 3 * k + 2, false);
    }
    return own;
}

vec4 finished(vec4 accumulators, Channels own, vec4 other) {
    precise vec4 values = accumulators;
    if (HAS_BIAS) values = TABLE ? fma(values, own.scale, own.bias) : values + own.bias;
    if (RESIDUAL == BEFORE) values += other;
    [[unroll]] for (uint i = 0; i < Y_VECTOR_WIDTH; i++) {
        values[i] = activate(values[i], ACTIVATION, ACTIVATION == PRELU ? own.slope[i] : alpha, beta);
    }
    if (HAS_GAIN) values *= gain;
    if (RESIDUAL == AFTER) values += other;
    if (RESIDUAL == TIMES) values *= other;
    return values;
}

// The residual's index, given that of y.
uint residual_index(uint index) {
    if (Y_PITCH == 0) return index;
    const uint unit = Y_CHANNELS_LAST ? 1 : y_plane();
    return index + index / (Y_PITCH * unit) * (RESIDUAL_PITCH - Y_PITCH) * unit;
}

vec4 load_residual(uint index) {
    return RESIDUAL == NO_RESIDUAL ? vec4(0) : load_vector(residual, residual_index(index), Y_VECTOR_WIDTH, RESIDUAL_HALF);
}

// The caller loads `own` and `other`, so that it can have the loads of many vectors in flight at once.
void finish_vector(uint index, vec4 accumulators, Channels own, vec4 other) {
    if (ACCUMULATES) accumulators += reload_vector(y, index, Y_VECTOR_WIDTH);
    store_vector(y, index, Y_VECTOR_WIDTH, finished(accumulators, own, other), Y_HALF);
}
