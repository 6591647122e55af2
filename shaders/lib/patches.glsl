// Where in x a block's patch matrix lies. An element's offset is that of its pixel's window plus that
// of its reduction index.

layout(constant_id = 43) const uint CHUNK = 1;  // Reduction indices go (c / CHUNK, t, r, s, c % CHUNK).
layout(constant_id = 48) const bool RAGGED_STEP = false;  // Whether the last step lacks some indices.
layout(constant_id = 49) const bool FLAT = false;  // Whether pixel i of y comes from pixel i of x alone.
layout(constant_id = 47) const bool ONE_ROW = false;  // With FLAT: whether all pixels make one row, or each image's do.

// With FLAT a block lies in at most two rows, so one division serves the whole workgroup.
uvec4 pixel_at(uint index) {
    if (!FLAT) return unravel(index, extent);
    if (ONE_ROW) return uvec4(index, 0, 0, 0);
    const uint image = first_pixel / extent.x, column = index - image * extent.x;
    return column < extent.x ? uvec4(column, 0, 0, image) : uvec4(column - extent.x, 0, 0, image + 1);
}

// With zero padding and a filter of ordinary size, one test of bits tells whether an element is a
// zero: a window has a bit for each of its columns, rows and slices that is padding, and an index has
// those of its own three.
bool by_bits() { return PADDING_MODE == ZEROS && S + R + T < 32; }
const uint PAST_THE_END = 1u << 31;  // Every window has this bit, and an index beyond the last.

struct Window {
    uint offset;  // In bytes.
    uint padding;
    ivec3 corner;
    uint image;
};

struct Index {
    uint offset;  // In bytes.
    uint tap;     // As bits if by_bits(), and else as a number.
};

struct Element {
    uint offset;  // In bytes. That of a zero may lie outside x.
    bool is_zero;
};

uint padding_bits(int first, int size, uint taps, int dilation, bool padded) {
    uint bits = 0;
    [[unroll]] for (int i = 0; i < (by_bits() && padded ? taps : 0); i++) {
        bits |= uint(!has_value(first + i * dilation, size, padded)) << i;
    }
    return bits;
}

Window locate_window(uint index) {
    const uvec4 pixel = pixel_at(index);
    // With FLAT, x points at the first pixel's window.
    const ivec3 corner = FLAT ? ivec3(pixel.xyz) : window_corner(pixel.xyz);
    const uint image = x_image(pixel.w) - (FLAT ? x_image(0) : 0);
    const uint start = image + x_channel(gl_WorkGroupID.z * C) + (by_bits() ? x_place(corner) : 0);
    const uint padding = padding_bits(corner.x, x_size.x, S, DILATION_W, PADDED_W)
                       | padding_bits(corner.y, x_size.y, R, DILATION_H, PADDED_H) << S % 32
                       | padding_bits(corner.z, x_size.z, T, DILATION_D, PADDED_D) << (S + R) % 32;
    return Window(start * X_BYTES, padding | PAST_THE_END, corner, pixel.w);
}

uint channel_of_index(uint index) { return TAPS == 1 ? index : index / (TAPS * CHUNK) * CHUNK + index % CHUNK; }

bool one_tap() { return TAPS == 1 || CHUNK % BLOCK_T == 0; }

// Reduction index `ahead` of the step that starts at `first`, of `count` in all. Where a step stays
// within one tap, all lanes decode its first index, which costs them no vector instruction.
Index decode(uint first, uint ahead, uint count) {
    const uint leader = one_tap() ? first : first + ahead, tap = leader / CHUNK % TAPS;
    const uint shared_part = x_channel(channel_of_index(leader)) + (by_bits() ? x_place(tap_shift(tap)) : 0);
    const uint offset = shared_part * X_BYTES + (one_tap() ? x_channel(ahead) * X_BYTES : 0);
    const uvec3 bits = uvec3(PADDED_W, PADDED_H, PADDED_D) << (by_bits() ? tap_place(tap) + uvec3(0, S, S + R) : uvec3(0));
    const uint beyond = RAGGED_STEP && first + ahead >= count ? PAST_THE_END : 0;
    return Index(offset, (by_bits() ? bits.x | bits.y | bits.z : tap) | beyond);
}

Element locate_element(Window window, Index index) {
    if (by_bits()) return Element(window.offset + index.offset, (window.padding & index.tap) != 0);
    const ivec3 at = window.corner + tap_shift(index.tap & ~PAST_THE_END);
    const uint offset = window.offset + index.offset + x_place(source(at)) * X_BYTES;
    return Element(offset, !has_value(at) || index.tap >= PAST_THE_END);
}
