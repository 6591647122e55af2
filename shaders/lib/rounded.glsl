// Division and the square root, rounded to nearest as IEEE 754 has them, on every driver.
//
// Vulkan's own may be several units in the last place off: GPUs divide as a · (1 / b), so that 61 / 61
// is not 1. Here the driver's result is only a guess, which its remainder corrects. The remainder is an
// integer, so it needs no fused multiply-add, and it is small, so 32 bits of each product are enough.

#ifndef ROUNDED_GLSL
#define ROUNDED_GLSL

// A CPU driver's own results are rounded already, and three times as fast. vkrt/pipelines.py sets this.
layout(constant_id = 98) const bool OPTIONAL_ON_CPU = false;

const int UNIT = 1 << 23;  // 1, as a whole significand.

int exponent_of(float v) { return (floatBitsToInt(v) >> 23 & 255) - 127; }
int whole_significand(float v) { return (floatBitsToInt(v) & (UNIT - 1)) | UNIT; }
float power_of_2(int exponent) { return intBitsToFloat((exponent + 127) << 23); }
bool is_normal(float v) { return uint(exponent_of(v) + 126) < 254; }

// v with an exponent of 0. A zero, an infinity and a NaN stay as they are.
float significand(float v) { return is_normal(v) ? intBitsToFloat(floatBitsToInt(v) - exponent_of(v) * UNIT) : v; }

// Conversions between floats from 1 to 2 and whole significands.
int to_units(float v) { return floatBitsToInt(clamp(v, 1, 2)) - 126 * UNIT; }
float from_units(int units) { return intBitsToFloat(units + 126 * UNIT); }

// The whole number nearest to remainder · inverse, or a neighbour of it. The remainder is small.
int steps_for(int rest, float inverse) { return floatBitsToInt(fma(float(rest), inverse, 1.5 * UNIT)) - 0x4B400000; }

precise float divide(float a, float b) {
    if (OPTIONAL_ON_CPU) return a / b;
    // This makes a denormal normal, if the device has them. The other operand can overflow only
    // if the quotient is 0 or infinite.
    const float lift = min(abs(a), abs(b)) < power_of_2(-126) ? 2.0 * UNIT : 1;
    a *= lift, b *= lift;
    const float inverse = 1 / significand(b), guess = significand(a) * inverse;

    const int divisor = whole_significand(b), doubled = int(whole_significand(a) < divisor);
    const int dividend = whole_significand(a) << (23 + doubled);
    int units = to_units(abs(guess) * power_of_2(doubled));
    units += steps_for(dividend - units * divisor, abs(inverse) * power_of_2(-23));
    const int rest = dividend - units * divisor;
    units += int(2 * rest > divisor) - int(2 * rest < -divisor);

    // Two factors reach from an underflow to an overflow.
    const int exponent = exponent_of(a) - exponent_of(b) - doubled, first = exponent >> 1;
    const float size = from_units(units) * power_of_2(first) * power_of_2(exponent - first);
    return all(bvec2(is_normal(a), is_normal(b))) ? (guess < 0 ? -size : size) : guess;
}

// GLSL leaves the root of a negative number undefined.
float total_sqrt(float v) { return v < 0 ? uintBitsToFloat(0x7FC00000u) : sqrt(v); }

precise float square_root(float v) {
    if (OPTIONAL_ON_CPU) return total_sqrt(v);
    const int odd = exponent_of(v) & 1, square = whole_significand(v) << (23 + odd);
    const float guess = sqrt(significand(v) * power_of_2(odd));
    int units = to_units(guess);
    units += steps_for(square - units * units, power_of_2(-24) / guess);
    const int rest = square - units * units;
    units += int(rest > units) - int(rest <= -units);

    const float root = from_units(units) * power_of_2(exponent_of(v) >> 1);
    return all(bvec2(is_normal(v), v > 0)) ? root : total_sqrt(v);
}

#endif
