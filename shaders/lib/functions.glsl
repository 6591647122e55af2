// Functions of float32 that hold on their whole domain.

#include "activation.glsl"
#include "integers.glsl"
#include "rounded.glsl"

// GLSL leaves these undefined outside their domains, or inexact near 0 and 1.
float total_log(float v) { return v == 0 ? -INFINITY : v < 0 ? NAN : isnan(v) || isinf(v) ? v : v == 1 ? 0 : log(v); }
precise float total_exp(float v) { return abs(v) > 0 ? exp(v) : v + 1; }
float total_log1p(float v) { return abs(v) < 0.03 ? log1p(v) : total_log(1 + v); }
float expm1(float v) { return abs(v) < 0.03 ? v * (1 + v * (0.5 + v * (1. / 6 + v / 24))) : total_exp(v) - 1; }

float with_sign(float size, float of) {
    return uintBitsToFloat(floatBitsToUint(size) & 0x7FFFFFFF | floatBitsToUint(of) & 0x80000000u);
}

precise float power(float base, float exponent) {
    // A whole power is multiplied out, and so is exact where float32 can hold it. This is a real
    // branch, or every square would pay for a logarithm.
    [[dont_flatten]] if (abs(exponent) < 128 && fract(exponent) == 0) {
        float product = 1;
        [[unroll]] for (uint bit = 0; bit < 7; bit++, base *= base) {
            product *= (uint(abs(exponent)) >> bit & 1) == 1 ? base : 1;
        }
        return exponent < 0 ? divide(1, product) : product;
    }
    [[dont_flatten]] if (exponent == 0.5) return isinf(base) ? INFINITY : abs(square_root(base));
    if (abs(base) == 1 && (base > 0 || isinf(exponent))) return 1;
    const float size = total_exp(exponent * total_log(abs(base)));
    if (isinf(exponent)) return size;
    if (fract(exponent) != 0) return base < 0 && !isinf(base) ? NAN : size;
    return fract(exponent * 0.5) != 0 ? with_sign(size, base) : size;
}

float erf(float v) {
    const float v2 = v * v;
    const float series = 1.128379167 * v * (1 + v2 * (-1. / 3 + v2 * (0.1 + v2 * (-1. / 42 + v2 / 216))));
    return abs(v) < 0.4 || isnan(v) ? series : 2 * normal_cdf(v * sqrt(2.0)) - 1;
}

// Rounds the lowest bits of the significand away, with ties to even.
float without_bits(float v, uint count) {
    const uint bits = floatBitsToUint(v), under_half = (1u << count - 1) - 1;
    return isnan(v) ? v : uintBitsToFloat(bits + under_half + (bits >> count & 1) >> count << count);
}

// Below 2⁻¹⁴, float16 has the multiples of 2⁻²⁴.
precise float nearest_float16(float v) {
    const float small = roundEven(v * power_of_2(24)) * power_of_2(-24);
    return abs(v) >= 65520 ? with_sign(INFINITY, v) : abs(v) < power_of_2(-14) ? small : without_bits(v, 13);
}

// C's fmod, by long division, in which each step is exact.
precise float truncated_rest(float u, float v) {
    if (isnan(u) || isinf(u) || isnan(v) || v == 0) return NAN;
    float rest = abs(u);
    for (uint step = 0; step < 280 && rest >= abs(v); step++) {
        const float multiple = uintBitsToFloat(floatBitsToUint(rest) & 0x7F800000 | floatBitsToUint(v) & 0x7FFFFF);
        rest -= multiple > rest ? multiple * 0.5 : multiple;
    }
    return with_sign(rest, u);
}

precise float floored_rest(float u, float v) {
    const float rest = truncated_rest(u, v);
    return rest == 0 ? with_sign(0, v) : (rest < 0) != (v < 0) ? rest + v : rest;
}

// The floor of the exact quotient, as Python has it. The rounded quotient could be the next integer.
precise float floored_quotient(float u, float v) {
    const float rest = truncated_rest(u, v), quotient = divide(u, v);
    const float nearly = divide(u - rest, v) - float(rest != 0 && (rest < 0) != (v < 0));
    const float whole = floor(nearly) + float(nearly - floor(nearly) > 0.5);
    return v == 0 ? quotient : nearly == 0 ? with_sign(0, quotient) : whole;
}

// A power of 2 brings the squares into range, and rounds nothing.
precise float hypotenuse(float u, float v) {
    const float size = max(abs(u), abs(v));
    const int shift = size > 1e18 ? -70 : size < 1e-18 ? 90 : 0;
    const float a = u * power_of_2(shift), b = v * power_of_2(shift);
    return isinf(u) || isinf(v) ? INFINITY : square_root(multiply_add(a, a, b * b)) * power_of_2(-shift);
}

// An angle of 0 or more, as whole quarter turns and a rest of at most π/4.
precise float reduce_angle(float angle, out uint quarters) {
    [[dont_flatten]] if (angle > 8192) {
        // Payne and Hanek: only 64 bits of 1/2π matter to the fraction of a turn.
        const uint turn[7] = {0, 0x28BE60DB, 0x9391054Au, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410};
        const uint bits = floatBitsToUint(angle), first = min(bits >> 23, 254) - 118, at = first / 32, shift = first % 32;
        const Long window = Long(turn[at + 1], turn[at]) << shift | Long(turn[at + 2], turn[at + 1]) >> 1 >> 31 - shift;
        const Long turns = long_multiply(window, Long(bits & 0x7FFFFF | 0x800000, 0));
        quarters = turns.y + (1 << 29) >> 30;
        return isinf(angle) ? NAN : to_float(Long(turns.x, turns.y - (quarters << 30))) * 3.40612158e-19;
    }
    // Cody and Waite: π/2 in three parts, of which the first two have exact multiples.
    const float shifted = multiply_add(angle, 0.636619772, 8388608.0), count = shifted - 8388608.0;
    quarters = floatBitsToUint(shifted);
    const float rest = multiply_add(-count, 4.837512969970703125e-4, multiply_add(-count, 1.5703125, angle));
    return multiply_add(-count, 7.549789954891882e-8, rest);
}

// sin(v + more · π/2). Vulkan's own may be off by 2⁻¹¹, and by anything outside ±π.
float sine(float v, uint more) {
    uint quarters;
    const float r = reduce_angle(abs(v), quarters), r2 = r * r;
    quarters += more;
    const float odd = r + r * r2 * (-1. / 6 + r2 * (1. / 120 + r2 * (-1. / 5040 + r2 / 362880)));
    const float even = 1 + r2 * (-0.5 + r2 * (1. / 24 + r2 * (-1. / 720 + r2 / 40320)));
    const float value = quarters % 2 == 0 ? odd : even;
    return (quarters % 4 >= 2) != (v < 0) ? -value : value;
}

// Vulkan's own may be off by 4096 units in the last place. The series serves up to tan(π/8).
float arctangent(float v) {
    const float size = abs(v);
    const uint eighths = size > 2.41421356 ? 2 : uint(size > 0.41421356);
    const float r = eighths == 2 ? -1 / size : eighths == 1 ? (size - 1) / (size + 1) : size;
    float series = 0;
    [[unroll]] for (int n = 15; n > 0; n -= 2) series = 1. / n - r * r * series;
    return with_sign(eighths * 0.785398163 + r * series, v);
}

// C's atan2. The quotient of two zeros, or of two infinities, would be NaN.
float angle_of(float y, float x) {
    const float acute = arctangent(abs(y) == abs(x) ? float(y != 0) : divide(abs(y), abs(x)));
    return with_sign(floatBitsToInt(x) < 0 ? 3.14159265 - acute : acute, y);
}

// These two take 0 or more.
precise float hyperbolic_sine(float v) {
    const float e = expm1(v), root = total_exp(v / 2);
    return v > 16 ? root / 2 * root : (e + e / (e + 1)) / 2;
}

float area_sine(float v) {
    return v > 4096 ? total_log(v) + 0.693147181 : total_log1p(v + v * v / (1 + sqrt(1 + v * v)));
}
