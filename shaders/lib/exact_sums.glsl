// A convolution of bytes, whose sums are exact in int32 (see `Integers` in matmul/problem.py).
//
// Such a sum travels as the bits of a float, so that one epilogue serves both kinds.
// The first words are addresses: of the zero point of x, of the weights' sums and of a table, where there are such.

#include "integers.glsl"
#include "words.glsl"

layout(constant_id = 92) const bool OPTIONAL_X_SIGNED = false;
layout(constant_id = 93) const bool OPTIONAL_HAS_X_ZERO = false;
layout(constant_id = 94) const bool OPTIONAL_HAS_W_ZERO = false;  // Only weights that are packed as bytes have one.
layout(constant_id = 95) const bool OPTIONAL_LOOKS_UP = false;  // Whether the table has the floats from -255 to 255.
layout(constant_id = 90) const bool OPTIONAL_HAS_W_SUMS = false;  // Whether they were packed with the weights.

#define X_SIGNED OPTIONAL_X_SIGNED
#define HAS_X_ZERO OPTIONAL_HAS_X_ZERO
#define HAS_W_ZERO OPTIONAL_HAS_W_ZERO

const uint X_BYTE = X_SIGNED ? INT8 : UINT8;
const uint ZERO_WORDS = (HAS_X_ZERO ? 2 : 0) + (OPTIONAL_HAS_W_SUMS ? 2 : 0) + (HAS_W_ZERO || OPTIONAL_LOOKS_UP ? 2 : 0);

int x_zero() {
    if (HAS_X_ZERO) return from_byte(load_bytes(address_at(0), 0), X_BYTE);
    return 0;
}

// `channel` counts through the subproblem's groups.
int w_zero(uint channel) {
    if (HAS_W_ZERO) return int(Words(address_at(ZERO_WORDS - 2)).v[channel]);
    return 0;
}

// `k` counts within the workgroup's group.
int packed_w_sum(uint k) { return int(Words(address_at(HAS_X_ZERO ? 2 : 0)).v[gl_WorkGroupID.z * w_stride + k]); }

// ---- For kernels that multiply in float32. Both factors are taken less their zero points.

int x_centre = x_zero();

// The element of x that is the lowest byte of `bits`.
float centred(uint bits) { return float(from_byte(bits, X_BYTE) - x_centre); }

layout(constant_id = 96) const bool OPTIONAL_W_IN_BYTES = false;  // Or else they are floats, and centred.
const uint W_BYTES = OPTIONAL_W_IN_BYTES ? 1 : 4;

// Byte `e` of a word of weights.
float centred_weight(uint bits, uint e, int zero) { return float((int(bits << 24 - 8 * e) >> 24) - zero); }

// What centred() gives, as a load, which on a CPU leaves the vector units to the products.
const int LEAST_BYTE = X_SIGNED ? -128 : 0;
Address byte_values = advance(address_at(max(ZERO_WORDS, 2) - 2), 4 * (255 + LEAST_BYTE - x_centre));
float looked_up(uint bits) { return Floats(byte_values).v[from_byte(bits, X_BYTE) - LEAST_BYTE]; }

// A step starts its sums here, and adds at most 64 products of up to 255². So they stay between 2²³ and
// 2²⁴, where a float's bits count in ones. A conversion would go lane by lane on lavapipe.
const float STEP_START = 12582912.0;

// The bits of an int32 total, after it has taken a step's sum.
float carried(float total, float sum) {
    return intBitsToFloat(floatBitsToInt(total) + (floatBitsToInt(sum) - floatBitsToInt(STEP_START)));
}
