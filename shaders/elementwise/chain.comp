#version 460
// A chain of up to 8 elementwise steps on up to 4 strided operands. An invocation has one vector.
// With LANES > 1 a subgroup has VECTOR_WIDTH times LANES neighbours on axis 0, and all operands are floats.
//
// The chain is a program in specialization constants, so the driver compiles it to straight code.
// A step's bytes are its function and the registers of its three arguments. The registers are the
// operands, then the steps' results, then 12 numbers, which are the last of `words`.
// Integers and bools become float32 as they are loaded.
// Each step rounds to float32, in the program's order.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "activation.glsl"
#include "integers.glsl"
#include "rounded.glsl"
#include "functions.glsl"

layout(push_constant) uniform Arguments {
    Address a, b, c, d, y;
    uint words[22];
};

#define STEP_WIDTH (VECTOR_WIDTH * LANES)
#include "lanes.glsl"
#include "strided.glsl"

#define FOUR(id, type, p, q, r, s) \
    layout(constant_id = id) const type p = 0;     layout(constant_id = id + 1) const type q = 0; \
    layout(constant_id = id + 2) const type r = 0; layout(constant_id = id + 3) const type s = 0;

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint STEPS = 1;
layout(constant_id = 4) const uint FORM_Y = 0;
// The driver drops what these rule out before it unrolls the steps, and so compiles sooner. The
// remainder functions contain a loop, which stops Mesa from unrolling the chain: it is then ten times as slow.
layout(constant_id = 5) const bool HAS_RARE = false;
layout(constant_id = 6) const bool HAS_REST = false;
layout(constant_id = 7) const bool HAS_DIVISION = false;  // Or a root or a power, which are as long.
FOUR(10, uint, FORM_A, FORM_B, FORM_C, FORM_D)
FOUR(20, uint, STEP_0, STEP_1, STEP_2, STEP_3)
FOUR(30, uint, STEP_4, STEP_5, STEP_6, STEP_7)

precise float apply_rare(uint function, float u, float v) {
    switch (function) {
    case LOG1P: return total_log1p(u);
    case EXPM1: return expm1(u);
    case ROUND: return roundEven(u);
    case SIN: return sine(u, 0);
    case COS: return sine(abs(u), 1);
    case TAN: return sine(u, 0) / sine(abs(u), 1);
    case ASIN: return arctangent(u / total_sqrt((1 - u) * (1 + u)));
    case ACOS: return abs(u) > 1 ? NAN : 2 * arctangent(total_sqrt((1 - u) / (1 + u)));
    case ATAN: return arctangent(u);
    case ATAN2: return angle_of(u, v);
    case HYPOT: return hypotenuse(u, v);
    case SINH: return with_sign(hyperbolic_sine(abs(u)), u);
    case COSH: return hyperbolic_sine(abs(u)) + total_exp(-abs(u));
    case ASINH: return with_sign(area_sine(abs(u)), u);
    case ACOSH: return u > 4096 ? area_sine(u) : u < 1 ? NAN : area_sine(sqrt((u - 1) * (u + 1)));
    default: return abs(u) > 1 ? NAN : with_sign(total_log1p(2 * abs(u) / (1 - abs(u))) / 2, u);
    }
}

precise float apply(uint function, float u, float v, float w) {
    if (HAS_REST && function == FMOD) return truncated_rest(u, v);
    if (HAS_REST && function == MOD) return floored_rest(u, v);
    if (HAS_REST && function == FLOOR_DIVIDE) return floored_quotient(u, v);
    if (HAS_RARE && function >= LOG1P) return apply_rare(function, u, v);
    if (HAS_DIVISION && function == DIV) return divide(u, v);
    if (HAS_DIVISION && function == SQRT) return square_root(u);
    if (HAS_DIVISION && function == POW) return power(u, v);
    switch (function) {
    case ADD: return u + v;
    case SUB: return u - v;
    case MUL: return u * v;
    case MULADD: return multiply_add(u, v, w);
    case MAX: return larger(u, v);
    case MIN: return smaller(u, v);
    case ABS: return abs(u);
    case SIGN: return isnan(u) ? u : sign(u);
    case FLOOR: return floor(u);
    case CEIL: return ceil(u);
    case TRUNC: return trunc(u);
    case COPYSIGN: return with_sign(u, v);
    case ROUND_FLOAT16: return nearest_float16(u);
    case ROUND_BFLOAT16: return without_bits(u, 16);
    case EXP: return total_exp(u);
    case LOG: return total_log(u);
    case ERF: return erf(u);
    case ELU: return u > 0 ? u : v * expm1(u);
    case SOFTPLUS: return larger(u, 0) + log1p(exp(-abs(u)));
    case EQUAL: return float(u == v);
    case NOT_EQUAL: return float(!(u == v));
    case LESS: return float(u < v);
    case LESS_EQUAL: return float(u <= v);
    case WHERE: return u == 0 ? w : v;
    default: return activate(u, function, v, w);
    }
}

// The numbers stay out of this array. Apple's driver keeps one of over 256 bytes in memory.
vec4 registers[12];

vec4 read(uint i) { return i < 12 ? registers[i % 12] : vec4(uintBitsToFloat(words[21 - i % 12])); }

uint stride_on_0(uint form) {
    return access_of(form, 0) == STRIDED ? words[form >> 16 & 255] : uint(access_of(form, 0) == DENSE);
}

void fetch(uint i, Address base, uint form) {
    if (form == UNUSED) return;
    if (LANES > 1) [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        const uint stride = stride_on_0(form), first = bounded(index_of(form)) + e * LANES * stride;
        registers[i][e] = load_lanes(base, first, stride, LAST_LANE, element_of(form) == FLOAT16);
    } else if (element_of(form) <= FLOAT16) {
        registers[i] = load_floats(base, form);
    } else if (is_byte(element_of(form))) {
        const uint bytes = load_bytes(base, index_of(form)), step = access_of(form, 0) == BROADCAST ? 0 : 8;
        [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) registers[i][e] = from_byte(bytes >> e * step, element_of(form));
    } else [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        const uint index = index_of(form) + (access_of(form, 0) == BROADCAST ? 0 : e);
        const Long whole = load_long(base, index, element_of(form));
        registers[i][e] = element_of(form) == INT64 ? nearest_float(whole) : float(int(whole.x));
    }
}

Long to_integer(float value) { return element_of(FORM_Y) == BOOL ? Long(!(value == 0), 0) : to_long(value); }

void finish(vec4 values) {
    const uint element = element_of(FORM_Y);
#ifndef HALF
    if (element == FLOAT16) {  // The host gives such a chain no lanes.
        const uint index = index_of(FORM_Y);
        uvec4 bits;
        [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) bits[e] = half_bits(values[e]);
        if (VECTOR_WIDTH == 1) store_subword(y, 2 * index, bits.x, 0xFFFF);
        else OutWords2(y).v[index / 4] = bits.xz | bits.yw << 16;
        return;
    }
#endif
    if (LANES > 1) [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        store(y, index_of(FORM_Y) + (e * LANES + lane) * stride_on_0(FORM_Y), values[e], element == FLOAT16);
    } else if (element <= FLOAT16) {
        store_floats(y, FORM_Y, values);
    } else if (is_byte(element) && VECTOR_WIDTH == 4) {
        uint word = 0;
        [[unroll]] for (uint e = 0; e < 4; e++) word |= to_byte(to_integer(values[e]), element) << 8 * e;
        OutWords(y).v[index_of(FORM_Y) / 4] = word;
    } else [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        store_long(y, index_of(FORM_Y) + e, to_integer(values[e]), element);
    }
}

void execute(uint i, uint code) {
    const vec4 u = read(code >> 8 & 255), v = read(code >> 16 & 255), w = read(code >> 24);
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) registers[4 + i][e] = apply(code & 255, u[e], v[e], w[e]);
}

void main() {
    if (LANES == 1 && gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(own_step(steps_in(0, AXES)), 0, AXES);
    [[unroll]] for (uint i = 0; i < 12; i++) registers[i] = vec4(0);

    fetch(0, a, FORM_A), fetch(1, b, FORM_B), fetch(2, c, FORM_C), fetch(3, d, FORM_D);
    const uint steps[8] = {STEP_0, STEP_1, STEP_2, STEP_3, STEP_4, STEP_5, STEP_6, STEP_7};
    [[unroll]] for (uint i = 0; i < STEPS; i++) execute(i, steps[i]);
    finish(registers[3 + STEPS]);
}
