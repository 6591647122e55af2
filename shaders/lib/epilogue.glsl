// How finished sums become outputs (see epilogue.py):
//
//   y = GAIN · activation((sum + partial) · scale + bias + residual), or with the residual added
//   to all that, or multiplying it.
//
// `partial` holds the float32 sums of the earlier pieces of a long reduction. It and `residual`
// are laid out like y. With TABLE, `bias` has a bias, a scale and a slope for each channel.

#include "activation.glsl"

layout(constant_id = 27) const bool HAS_PARTIAL = false;
layout(constant_id = 28) const bool HAS_BIAS = false;
layout(constant_id = 29) const bool BIAS_HALF = false;
layout(constant_id = 30) const bool TABLE = false;
layout(constant_id = 31) const uint RESIDUAL = 0;
layout(constant_id = 32) const bool RESIDUAL_HALF = false;
layout(constant_id = 33) const uint ACTIVATION = 0;
layout(constant_id = 34) const float ALPHA = 0;
layout(constant_id = 35) const float BETA = 0;
layout(constant_id = 36) const float GAIN = 1;
layout(constant_id = 37) const uint Y_RUN = 1;  // Neighbours in y that one store writes: 1 or 4.

const uint BEFORE = 1, AFTER = 2, TIMES = 3;

// A run lies along the channels or along the pixels, whichever are neighbours in memory.
const uint Y_RUN_K = Y_CHANNELS_LAST ? Y_RUN : 1, Y_RUN_P = Y_CHANNELS_LAST ? 1 : Y_RUN;

// What each element of a run has from its channel.
struct Channels {
    vec4 bias, scale, slope;
};

Channels load_channels(uint first) {
    Channels own = Channels(vec4(0), vec4(1), vec4(0));
    [[unroll]] for (uint i = 0; i < Y_RUN; i++) {
        const uint k = first + i % Y_RUN_K;
        if (HAS_BIAS) own.bias[i] = load(bias, TABLE ? 3 * k : k, BIAS_HALF);
        if (TABLE) own.scale[i] = load(bias, 3 * k + 1, false);
        if (ACTIVATION == PRELU) own.slope[i] = load(bias, 3 * k + 2, false);
    }
    return own;
}

void finish_run(uint index, vec4 sums, Channels own) {
    const vec4 other = RESIDUAL == 0 ? vec4(0) : load_run(residual, index, Y_RUN, RESIDUAL_HALF);
    if (HAS_PARTIAL) sums += load_run(partial, index, Y_RUN, false);
    if (HAS_BIAS) sums = sums * own.scale + own.bias;
    if (RESIDUAL == BEFORE) sums += other;
    [[unroll]] for (uint i = 0; i < Y_RUN; i++) {
        sums[i] = GAIN * activate(sums[i], ACTIVATION, ACTIVATION == PRELU ? own.slope[i] : ALPHA, BETA);
    }
    if (RESIDUAL == AFTER) sums += other;
    if (RESIDUAL == TIMES) sums *= other;
    store_run(y, index, Y_RUN, sums, Y_HALF);
}
