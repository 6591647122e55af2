// How finished sums become outputs: y = activation(sum + partial + bias + residual).
//
// `partial` holds the float32 sums of the earlier pieces of a long reduction. It and `residual`
// are laid out like y.

#include "activation.glsl"

layout(constant_id = 30) const bool HAS_PARTIAL = false;
layout(constant_id = 31) const bool HAS_BIAS = false;
layout(constant_id = 32) const bool BIAS_HALF = false;
layout(constant_id = 33) const bool HAS_RESIDUAL = false;
layout(constant_id = 34) const bool RESIDUAL_HALF = false;
layout(constant_id = 35) const uint ACTIVATION = 0;
layout(constant_id = 36) const float SLOPE = 0;
layout(constant_id = 37) const uint Y_RUN = 1;  // Neighbours in y that one store writes: 1 or 4.

// A run lies along the channels or along the pixels, whichever are neighbours in memory.
const uint Y_RUN_K = Y_CHANNELS_LAST ? Y_RUN : 1, Y_RUN_P = Y_CHANNELS_LAST ? 1 : Y_RUN;

// The bias of each element of a run that starts at channel k.
vec4 load_bias(uint k) {
    vec4 values = vec4(0);
    if (HAS_BIAS) {
        [[unroll]] for (uint i = 0; i < Y_RUN; i++) values[i] = load(bias, k + i % Y_RUN_K, BIAS_HALF);
    }
    return values;
}

void finish_run(uint index, vec4 sums, vec4 biases) {
    if (HAS_PARTIAL) sums += load_run(partial, index, Y_RUN, false);
    if (HAS_BIAS) sums += biases;
    if (HAS_RESIDUAL) sums += load_run(residual, index, Y_RUN, RESIDUAL_HALF);
    [[unroll]] for (uint i = 0; i < Y_RUN; i++) sums[i] = activate(sums[i], ACTIVATION, SLOPE);
    store_run(y, index, Y_RUN, sums, Y_HALF);
}
