// Elements that are smaller than a 32-bit word: bytes, and float16 without the HALF macro.
//
// A load takes the element's whole word, and needs no feature. With the BYTES macro a byte is stored
// directly. Without it, a store replaces the element's part of its word atomically, since other
// invocations may be writing the other parts.

#ifndef SUBWORDS_GLSL
#define SUBWORDS_GLSL

// The word that holds the byte at `offset`, and that byte's lowest bit in the word.
#define WORD_AT(Type, base, offset) Type(Address(base.x & ~3u, base.y)).v[(base.x % 4 + offset) / 4]
uint shift_in_word(Address base, uint offset) { return (base.x + offset) % 4 * 8; }

// The byte at `offset` in the lowest bits, with the rest of its word above it.
uint load_bytes(Address base, uint offset) { return WORD_AT(Words, base, offset) >> shift_in_word(base, offset); }

// As load_bytes, where only the one byte is wanted.
uint load_byte(Address base, uint offset) {
#ifdef BYTES
    return uint(VECTOR_AT(Bytes, base, offset, 1, 1));
#else
    return load_bytes(base, offset);
#endif
}

// As load_bytes, from memory that this dispatch writes too.
uint reload_byte(Address base, uint offset) {
#ifdef BYTES
    return uint(OutBytes(base).v[offset]);
#else
    return atomicOr(WORD_AT(OutWords, base, offset), 0) >> shift_in_word(base, offset);
#endif
}

// Replaces the bits under `mask`, which is 0xFF or 0xFFFF, at an offset in bytes.
void store_subword(Address base, uint offset, uint bits, uint mask) {
    const uint shift = shift_in_word(base, offset);
    uint found = 0, expected;
    do {
        expected = found;
        found = atomicCompSwap(WORD_AT(OutWords, base, offset), expected, expected & ~(mask << shift) | bits << shift);
    } while (found != expected);
}

void store_byte(Address base, uint offset, uint bits) {
#ifdef BYTES
    OutBytes(base).v[offset] = uint8_t(bits);
#else
    store_subword(base, offset, bits, 0xFF);
#endif
}

// The bits of the nearest float16, with ties to even. packHalf2x16 truncates on RADV and NVK, and
// a device without 16-bit features has no mode that asks for anything else.
uint half_bits(float value) {
    const uint bits = floatBitsToUint(trapped(value)), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000) return sign | 0x7E00;
    const uint exponent = magnitude >> 23, rebias = 127 - 15;
    const bool normal = exponent > rebias;
    const uint exact = normal ? magnitude - (rebias << 23) : (magnitude & 0x7FFFFF) | 0x800000;
    const uint lost = normal ? 13 : min(rebias + 14 - exponent, 25);
    const uint under_half = (1u << (lost - 1)) - 1, odd = (exact >> lost) & 1;
    return sign | min((exact + under_half + odd) >> lost, 0x7C00);
}

#endif
