// Integers of every type as 64 bits in two words, the low one first. That needs no feature.
// In memory each type has its true size.

#ifndef INTEGERS_GLSL
#define INTEGERS_GLSL

#include "subwords.glsl"

#define Long uvec2

Long extended(int value) { return Long(value, value >> 31); }

Long long_add(Long a, Long b) {
    const uint low = a.x + b.x;
    return Long(low, a.y + b.y + uint(low < a.x));
}

Long long_negate(Long a) { return long_add(~a, Long(1, 0)); }

bool is_negative(Long a) { return int(a.y) < 0; }
Long long_abs(Long a) { return is_negative(a) ? long_negate(a) : a; }

// Shifts by up to 63 bits, which bring in zeros.
Long long_left(Long a, uint n) { return n < 32 ? Long(a.x << n, a.y << n | a.x >> 1 >> 31 - n) : Long(0, a.x << n - 32); }
Long long_right(Long a, uint n) { return n < 32 ? Long(a.x >> n | a.y << 1 << 31 - n, a.y >> n) : Long(a.y >> n - 32, 0); }

// The high word of a · b. For Metal, umulExtended() becomes a call of a function that is not optimized.
uint high_product(uint a, uint b) {
    const uvec2 u = uvec2(a & 0xFFFF, a >> 16), v = uvec2(b & 0xFFFF, b >> 16);
    const uint first = u.y * v.x + (u.x * v.x >> 16), second = u.x * v.y + (first & 0xFFFF);
    return u.y * v.y + (first >> 16) + (second >> 16);
}

Long long_multiply(Long a, Long b) { return Long(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x); }

bool long_less(Long a, Long b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }

// It may round twice, and so be one step off.
float to_float(Long a) {
    const Long size = long_abs(a);
    precise const float value = fma(float(size.y), 4294967296.0, float(size.x));
    return is_negative(a) ? -value : value;
}

// The highest 32 bits are kept, and the lowest of them also says whether any dropped bit was set.
float nearest_float(Long a) {
    const Long size = long_abs(a);
    const uint dropped = findMSB(size.y) + 1;
    const uint kept = long_right(size, dropped).x | uint(long_left(Long(size.x, 0), 32 - dropped).x != 0);
    precise const float value = float(kept) * uintBitsToFloat(127 + dropped << 23);
    return is_negative(a) ? -value : value;
}

// Rounds toward zero. A NaN gives 0.
Long to_long(float value) {
    const float size = isnan(value) ? 0 : min(abs(value), 9223372036854775808.0);
    precise const float high = floor(size * (1 / 4294967296.0)), low = fma(high, -4294967296.0, size);
    const Long whole = Long(low, high);
    return value < 0 ? long_negate(whole) : whole;
}

bool is_byte(uint element) { return element == INT8 || element == UINT8 || element == BOOL; }
uint bytes_of(uint element) { return is_byte(element) ? 1 : element == FLOAT16 ? 2 : element == INT64 ? 8 : 4; }

// The value of the lowest byte of `bits`. As in NumPy, every bool that is not 0 is true.
int from_byte(uint bits, uint element) {
    if (element == INT8) return int(bits << 24) >> 24;
    return int(element == BOOL ? min(bits & 255, 1) : bits & 255);
}

uint to_byte(Long value, uint element) { return element == BOOL ? uint(value != Long(0)) : value.x & 255; }

Long load_long(Address base, uint index, uint element) {
    if (is_byte(element)) return extended(from_byte(load_bytes(base, index), element));
    return element == INT64 ? Words2(base).v[index] : extended(int(Words(base).v[index]));
}

// A value that the type cannot hold wraps around.
void store_long(Address base, uint index, Long value, uint element) {
    if (is_byte(element)) store_byte(base, index, to_byte(value, element));
    else if (element == INT64) OutWords2(base).v[index] = value;
    else OutWords(base).v[index] = value.x;
}

#endif
