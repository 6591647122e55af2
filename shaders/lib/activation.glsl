// The activations. None overflows on a finite input, and each passes a NaN on.
//
// A `precise` function's arithmetic is neither reordered nor merged with the steps around it. Metal
// merges within a statement, so a precise product that is added to has a statement of its own.

#ifndef ACTIVATION_GLSL
#define ACTIVATION_GLSL

#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

// Unlike clamp(), keeps a NaN.
float limit(float v, float low, float high) {
    const float raised = v < low ? low : v;
    return raised > high ? high : raised;
}

// Unlike max() and min(), these keep a NaN. With ||, some compilers would branch.
float larger(float a, float b) { return any(bvec2(a > b, isnan(a))) ? a : b; }
float smaller(float a, float b) { return any(bvec2(a < b, isnan(a))) ? a : b; }

// Unlike fma(), rounds the product.
precise float multiply_add(float a, float b, float c) {
    const float product = a * b;
    return product + c;
}

// log(1 + v) for v > −0.03, which stays exact near 0.
float log1p(float v) { return v < 0.03 ? v * (1 + v * (-0.5 + v * (1. / 3 - v / 4))) : log(1 + v); }

// Taking the tail from 1 saturates at 1 exactly, however a driver divides.
float sigmoid(float v) {
    const float e = exp(-abs(v)), tail = e / (1 + e);
    return abs(v) > 0 ? (v < 0 ? tail : 1 - tail) : v + 0.5;
}

// The built-in overflows on some drivers, and is inexact near 0 on others.
float stable_tanh(float v) {
    const float e = exp(-2 * abs(v)), v2 = v * v;
    const float series = v * (1 + v2 * (-1. / 3 + v2 * (2. / 15 + v2 * (-17. / 315))));
    const float inverse = 1 / (1 + e), size = e < 0.25 ? 1 - 2 * e * inverse : (1 - e) * inverse;
    return abs(v) < 0.2 || isnan(v) ? series : sign(v) * size;
}

// The normal distribution function. The polynomial is a minimax fit to the logarithm of its tail on [0, 7],
// which gives the tail within 1e-9. It keeps falling after that.
float normal_cdf(float v) {
    const float a = min(abs(v), 20);
    const float high = -3.12768368e-4 + a * (8.93644167e-5 + a * (-1.38095302e-5 + a * (1.18524142e-6 - a * 4.38706085e-8)));
    const float slope = -1.15110418 + a * (-0.459222933 + a * (-0.0524262764 + a * (6.90828715e-3 + a * (4.83844287e-5 + a * high))));
    const float tail = 0.5 * exp2(a * slope);
    return v < 0 ? tail : 1 - tail;
}

precise float activate(float v, uint kind, float alpha, float beta) {
    if (kind == RELU) return v < 0 ? 0 : v;
    if (kind == RELU6) return limit(v, 0, 6);
    if (kind == LEAKY_RELU || kind == PRELU) return v < 0 ? alpha * v : v;
    if (kind == SILU) return v * sigmoid(v);
    if (kind == GELU) return v * normal_cdf(v);
    if (kind == SIGMOID) return sigmoid(v);
    if (kind == TANH) return stable_tanh(v);
    if (kind == HARDSWISH) return v * (limit(v + 3, 0, 6) * (1. / 6));
    if (kind == CLIP) return smaller(larger(v, alpha), beta);
    if (kind == HARDSIGMOID) return limit(multiply_add(alpha, v, beta), 0, 1);
    return v;
}

#endif
