// Stores of bytes on lavapipe's lanes (lanes.glsl). A store takes its lanes one by one, and costs the same for
// a word as for a byte. So four lanes trade their bytes of four vectors, and each stores a word of one.

#extension GL_KHR_shader_subgroup_shuffle : require

// A step in the transposition of four lanes' bytes: lanes that are `apart` swap groups of that many.
uint traded(uint own, uint apart, uint low_bytes) {
    const uint other = subgroupShuffle(own, lane ^ apart);
    const bool is_low = (lane & apart) == 0;
    const uint kept = is_low ? low_bytes : ~low_bytes;
    return own & kept | (is_low ? other << 8 * apart : other >> 8 * apart) & ~kept;
}

// `places` are the indices of lane 0's four values, and multiples of four.
void store_words(Address base, uvec4 places, vec4 values, uint element) {
    uint bytes = 0, place = places.x;
    [[unroll]] for (uint e = 0; e < 4; e++) {
        bytes |= to_byte(values[e], element) << 8 * e;
        place = lane % 4 == e ? places[e] : place;
    }
    OutWords(base).v[place / 4 + lane / 4] = traded(traded(bytes, 1, 0x00FF00FF), 2, 0x0000FFFF);
}
