#version 460
// One elementwise function of up to 3 strided operands, on 64-bit integers. An invocation has one
// element.
//
// variants: BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "integers.glsl"

layout(push_constant) uniform Arguments {
    Address a, b, c, y;
    uint words[24];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FUNCTION = 0;
layout(constant_id = 4) const uint FORM_Y = 0;
layout(constant_id = 5) const uint FORM_A = 0;
layout(constant_id = 6) const uint FORM_B = 0;
layout(constant_id = 7) const uint FORM_C = 0;

const Long ZERO = Long(0), ONE = Long(1, 0);

// With a negative exponent, only 1 and −1 give anything but 0.
Long power(Long base, Long exponent) {
    if (is_negative(exponent) && base != ONE && base != extended(-1)) return ZERO;
    Long result = ONE;
    for (; exponent != ZERO; exponent = long_right(exponent, 1)) {
        if (exponent.x % 2 == 1) result = long_multiply(result, base);
        base = long_multiply(base, base);
    }
    return result;
}

// The quotient toward zero, and then the remainder. A divisor of 0 gives zeros.
uvec4 divide(Long u, Long v) {
    if (v == ZERO) return uvec4(0);
    const Long divisor = long_abs(v);
    Long whole = long_abs(u), rest = ZERO;
    if (whole.y == 0 && divisor.y == 0) {
        rest.x = whole.x % divisor.x;
        whole.x /= divisor.x;
    } else for (uint bit = 0; bit < 64; bit++) {
        rest = long_left(rest, 1) | Long(whole.y >> 31, 0);
        whole = long_left(whole, 1);
        if (rest.y == divisor.y ? rest.x < divisor.x : rest.y < divisor.y) continue;
        rest = long_add(rest, long_negate(divisor));
        whole.x |= 1;
    }
    return uvec4(is_negative(u) != is_negative(v) ? long_negate(whole) : whole, is_negative(u) ? long_negate(rest) : rest);
}

Long floored_rest(Long u, Long v) {
    const Long rest = divide(u, v).zw;
    return rest != ZERO && is_negative(rest) != is_negative(v) ? long_add(rest, v) : rest;
}

Long floored_quotient(Long u, Long v) {
    const uvec4 divided = divide(u, v);
    const bool was_rounded_up = divided.zw != ZERO && is_negative(u) != is_negative(v);
    return long_add(divided.xy, extended(-int(was_rounded_up)));
}

// 24 random bits for a place in the stream of a key, by SplitMix64.
Long random_bits(Long place, Long key) {
    Long z = long_add(key, long_multiply(place, Long(0x7F4A7C15, 0x9E3779B9u)));
    z = long_multiply(z ^ long_right(z, 30), Long(0x1CE4E5B9, 0xBF58476Du));
    z = long_multiply(z ^ long_right(z, 27), Long(0x133111EB, 0x94D049BBu));
    return long_right(z, 40);
}

Long apply(Long u, Long v, Long w) {
    const Long sign_bits = extended(-int(is_negative(u)));
    switch (FUNCTION) {
    case ADD: return long_add(u, v);
    case SUB: return long_add(u, long_negate(v));
    case MUL: return long_multiply(u, v);
    case MAX: return long_less(u, v) ? v : u;
    case MIN: return long_less(u, v) ? u : v;
    case POW: return power(u, v);
    case ABS: return long_abs(u);
    case SIGN: return extended(is_negative(u) ? -1 : int(u != ZERO));
    case QUOTIENT: return divide(u, v).xy;
    case FLOOR_DIVIDE: return floored_quotient(u, v);
    case FMOD: return divide(u, v).zw;
    case MOD: return floored_rest(u, v);
    case BIT_AND: return u & v;
    case BIT_OR: return u | v;
    case BIT_XOR: return u ^ v;
    case SHIFT_LEFT: return v.y == 0 && v.x < 64 ? long_left(u, v.x) : ZERO;
    case SHIFT_RIGHT: return long_right(u ^ sign_bits, v.y == 0 ? min(v.x, 63) : 63) ^ sign_bits;
    case RANDOM_BITS: return random_bits(long_add(u, v), w);
    case EQUAL: return Long(u == v, 0);
    case NOT_EQUAL: return Long(u != v, 0);
    case LESS: return Long(long_less(u, v), 0);
    case LESS_EQUAL: return Long(!long_less(v, u), 0);
    case WHERE: return u != ZERO ? v : w;
    default: return u;
    }
}

Long fetch(Address base, uint form) {
    return form == UNUSED ? ZERO : load_long(base, index_of(form), element_of(form));
}

void main() {
    if (gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(gl_GlobalInvocationID.x, 0, AXES);
    const Long value = apply(fetch(a, FORM_A), fetch(b, FORM_B), fetch(c, FORM_C));
    store_long(y, index_of(FORM_Y), value, element_of(FORM_Y));
}
