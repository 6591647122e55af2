// Tensors are reached by device address, and hold float32 or float16. Which of the two is a
// specialization constant, so the choices below cost nothing once the pipeline is built.
//
// Without the HALF macro no 16-bit feature is used: float16 can be read, but not written.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#ifdef HALF
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef BYTES
#extension GL_EXT_shader_8bit_storage : require
#endif
#ifdef HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif

#include "enums.glsl"

#define Address uvec2

// No dispatch writes what it loads. Saying so lets a compiler move loads past stores and barriers,
// and use the caches for constant data.
#define INPUT(name, type, bytes) \
    layout(buffer_reference, buffer_reference_align = bytes) restrict readonly buffer name { type v[]; }
#define OUTPUT(name, type, bytes) \
    layout(buffer_reference, buffer_reference_align = bytes) buffer name { type v[]; }

INPUT(Floats, float, 4);
INPUT(Floats2, vec2, 8);
INPUT(Floats4, vec4, 16);
INPUT(Words, uint, 4);
INPUT(Words2, uvec2, 8);
INPUT(Words4, uvec4, 16);
OUTPUT(OutFloats, float, 4);
OUTPUT(OutFloats4, vec4, 16);
OUTPUT(OutWords, uint, 4);
OUTPUT(OutWords2, uvec2, 8);
OUTPUT(OutWords4, uvec4, 16);
#ifdef HALF
INPUT(Halves, float16_t, 2);
INPUT(Shorts, uint16_t, 2);
OUTPUT(OutHalves, float16_t, 2);
OUTPUT(OutHalves4, f16vec4, 8);
#endif
#ifdef BYTES
INPUT(Bytes, uint8_t, 1);
OUTPUT(OutBytes, uint8_t, 1);
#endif
#undef INPUT
#undef OUTPUT

Address advance(Address base, uint bytes) {
#ifdef HAS_INT64  // Compilers know this form, and put the addition into the load.
    return unpackUint2x32(packUint2x32(base) + bytes);
#else
    uint carry;
    base.x = uaddCarry(base.x, bytes, carry);
    return Address(base.x, base.y + carry);
#endif
}

// The vector of `width` elements that starts at element `index`, where an element has `size` bytes.
#ifdef HAS_INT64
#define VECTOR_AT(Type, base, index, width, size) Type(advance(base, (index) * size)).v[0]
#else
#define VECTOR_AT(Type, base, index, width, size) Type(base).v[(index) / width]
#endif

// No index is larger than this, and saying so lets a compiler fold a constant that is added to it.
uint bounded(uint index) { return index & 0x3FFFFFFF; }

// at / size, for at < 2²² or a quotient up to 2²⁰. No device divides integers in one step, and lavapipe
// does it lane by lane.
uint quotient(uint at, uint size) {
    // Adding 2²³ leaves the rounded quotient in the low bits. A conversion would go lane by lane too.
    const int guess = floatBitsToInt(fma(float(int(at)), 1 / float(int(size)), 8388608.0)) & 0x7FFFFF;
    const int rest = int(at) - guess * int(size);
    return uint(guess + int(rest >= int(size)) - int(rest < 0));
}

float load(Address base, uint index, bool is_half) {
    if (!is_half) return VECTOR_AT(Floats, base, index, 1, 4);
#ifdef HALF
    return float(VECTOR_AT(Halves, base, index, 1, 2));
#else
    index += base.x / 2 % 2;
    const uint pair = Words(Address(base.x & ~3u, base.y)).v[index / 2];
    return unpackHalf2x16(pair >> index % 2 * 16).x;
#endif
}

// A vector of 1, 2 or 4 elements in one access. The address and the index are aligned to the vector.
vec4 load_vector(Address base, uint index, uint width, bool is_half) {
    if (width == 1) return vec4(load(base, index, is_half), 0, 0, 0);
    if (width == 2) {
        if (is_half) return vec4(unpackHalf2x16(Words(base).v[index / 2]), 0, 0);
        return vec4(Floats2(base).v[index / 2], 0, 0);
    }
    if (!is_half) return VECTOR_AT(Floats4, base, index, 4, 4);
    const uvec2 pairs = VECTOR_AT(Words2, base, index, 4, 2);
    return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
}

// The raw bits of 1, 2, 4, 8 or 16 bytes, at an offset in bytes that is aligned to them. Nothing is
// done to the bits, so nothing waits for the load until they are used.
uvec4 load_bits(Address base, uint offset, uint bytes) {
    if (bytes == 16) return Words4(base).v[offset / 16];
    if (bytes == 8) return uvec4(Words2(base).v[offset / 8], 0, 0);
    if (bytes == 4) return uvec4(Words(base).v[offset / 4], 0, 0, 0);
#ifdef HALF
    if (bytes == 2) return uvec4(uint(Shorts(base).v[offset / 2]), 0, 0, 0);
#endif
#ifdef BYTES
    if (bytes == 1) return uvec4(uint(Bytes(base).v[offset]), 0, 0, 0);
#endif
    offset += base.x % 4;
    return uvec4(Words(Address(base.x & ~3u, base.y)).v[offset / 4] >> offset % 4 * 8 & (bytes == 1 ? 0xFF : 0xFFFF), 0, 0, 0);
}

// The first four elements in such bits.
vec4 widened(uvec4 bits, bool is_half) {
    return is_half ? vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)) : uintBitsToFloat(bits);
}

// A float32 vector of 1 or 4 elements, from memory that this dispatch writes too.
vec4 reload_vector(Address base, uint index, uint width) {
    return width == 1 ? vec4(OutFloats(base).v[index], 0, 0, 0) : OutFloats4(base).v[index / 4];
}

layout(constant_id = 99) const bool OPTIONAL_TRAPS_OVERFLOW = false;  // See Op.traps_overflow.

float trapped(float value) {
    return OPTIONAL_TRAPS_OVERFLOW && abs(value) >= 65520 ? uintBitsToFloat(0x7FC00000u) : value;
}

vec4 trapped(vec4 values) { return vec4(trapped(values.x), trapped(values.y), trapped(values.z), trapped(values.w)); }

void store(Address base, uint index, float value, bool is_half) {
    if (!is_half) VECTOR_AT(OutFloats, base, index, 1, 4) = value;
#ifdef HALF
    else VECTOR_AT(OutHalves, base, index, 1, 2) = float16_t(trapped(value));
#endif
}

// A vector of 1 or 4 elements.
void store_vector(Address base, uint index, uint width, vec4 values, bool is_half) {
    if (width == 1) store(base, index, values.x, is_half);
    else if (!is_half) VECTOR_AT(OutFloats4, base, index, 4, 4) = values;
#ifdef HALF
    else VECTOR_AT(OutHalves4, base, index, 4, 2) = f16vec4(trapped(values));
#endif
}
