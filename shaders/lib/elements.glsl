// An element of any type in two words: an integer, or the bits of a float32.

#include "activation.glsl"
#include "integers.glsl"

Long load_element(Address base, uint index, uint element) {
    if (element > FLOAT16) return load_long(base, index, element);
    return Long(floatBitsToUint(load(base, index, element == FLOAT16)), 0);
}

// From memory that this dispatch writes too. It is not float16.
Long reload_element(Address base, uint index, uint element) {
    if (is_byte(element)) return extended(from_byte(reload_byte(base, index), element));
    return element == INT64 ? OutWords2(base).v[index] : extended(int(OutWords(base).v[index]));
}

void store_element(Address base, uint index, Long value, uint element) {
    if (element > FLOAT16) store_long(base, index, value, element);
    else store(base, index, uintBitsToFloat(value.x), element == FLOAT16);
}

// `kind` is SUM, PRODUCT, MAXIMUM or MINIMUM.
Long combine(uint kind, Long a, Long b, uint element) {
    if (element > FLOAT16) {
        return kind == SUM ? long_add(a, b) : kind == PRODUCT ? long_multiply(a, b) : long_less(a, b) == (kind == MAXIMUM) ? b : a;
    }
    const float u = uintBitsToFloat(a.x), v = uintBitsToFloat(b.x);
    precise const float value = kind == SUM ? u + v : kind == PRODUCT ? u * v : kind == MAXIMUM ? larger(u, v) : smaller(u, v);
    return Long(floatBitsToUint(value), 0);
}

// An integer that sorts as the element does, with both zeros alike and every NaN last.
Long load_key(Address base, uint index, uint element) {
    const Long value = load_element(base, index, element);
    if (element > FLOAT16) return value;
    const int size = int(value.x & 0x7FFFFFFF);
    return extended(size > 0x7F800000 ? 0x7FFFFFFF : int(value.x) < 0 ? -size : size);
}

// The place that an index names on an axis. A negative one counts from the end. One that is outside
// gives place 0, so that no index reaches other memory.
uint place_of(Long index, uint size) {
    const Long place = is_negative(index) ? long_add(index, Long(size, 0)) : index;
    return place.y == 0 && place.x < size ? place.x : 0;
}
