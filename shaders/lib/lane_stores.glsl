// Stores of bytes on lavapipe's lanes (lanes.glsl). A store takes its lanes one by one, and costs the same for
// a word as for a byte. So four lanes trade their bytes of four pixels, and each stores one pixel's word.

#extension GL_KHR_shader_subgroup_shuffle : require

// Whether y has bytes, of which four channels fill a word. Four such lanes store or skip together.
layout(constant_id = 51) const bool STORES_WORDS = false;

// A step in the transposition of four lanes' bytes: lanes that are `apart` swap groups of that many.
uint traded(uint own, uint apart, uint low_bytes) {
    const uint other = subgroupShuffle(own, lane ^ apart);
    const bool is_low = (lane & apart) == 0;
    const uint kept = is_low ? low_bytes : ~low_bytes;
    return own & kept | (is_low ? other << 8 * apart : other >> 8 * apart) & ~kept;
}

// `places` are the indices in y of lane 0's four values.
void store_words(uvec4 places, vec4 values) {
    uint bytes = 0, place = places.x;
    [[unroll]] for (uint e = 0; e < 4; e++) {
        bytes |= to_byte(values[e], element_of(FORM_Y)) << 8 * e;
        place = lane % 4 == e ? places[e] : place;
    }
    OutWords(y).v[place / 4 + lane / 4] = traded(traded(bytes, 1, 0x00FF00FF), 2, 0x0000FFFF);
}

// Stores a vector of channels for each pixel. The last pixel fills up the last four.
void store_in_words(uint places[THREAD_P], uint channel_place, float results[THREAD_P]) {
    [[unroll]] for (uint first = 0; first < THREAD_P; first += 4) {
        uvec4 own_places;
        vec4 values;
        [[unroll]] for (uint e = 0; e < 4; e++) {
            const uint p = min(first + e, THREAD_P - 1);
            own_places[e] = places[p] + channel_place, values[e] = results[p];
        }
        store_words(own_places, values);
    }
}
