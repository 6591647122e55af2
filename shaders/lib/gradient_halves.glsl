// Moves a weight gradient's float16 operands into the tiles of narrow_tiles.glsl.
//
// The tiles have the pixels along their rows, and memory may have the channels. So a slot is two
// pixels, which are paired in registers into one word for each channel. The multiplication then
// reads whole vectors, as the forward convolution's does.

const uint BUNDLE = 8, SLOT = 2;

#include "gradient_tiles.glsl"

// Channel c of both pixels, from the loads that hold it.
uint paired(uvec4 first, uvec4 second, uint c, bool first_is_zero, bool second_is_zero) {
    const f16vec2 of_first = unpackFloat2x16(first_is_zero ? 0 : first[c / 2]);
    const f16vec2 of_second = unpackFloat2x16(second_is_zero ? 0 : second[c / 2]);
    return packFloat2x16(f16vec2(of_first[c % 2], of_second[c % 2]));
}

void put(uint tile, uint i, uint c, uint pair) {
    const uint first = quad_place(own_bundle(0) * BUNDLE, own_slot() / 2);
    tiles[tile + first + quad_place(i * TEAMS * BUNDLE + c, 0)][own_slot() % 2] = pair;
}

void share(uint stage) {
    [[unroll]] for (uint i = 0; i < Y_LOADS; i++) if (has_bundle(i, Y_BUNDLES)) {
        [[unroll]] for (uint k = 0; k < BUNDLE; k++) {
            const uint within = k % Y_VECTOR_WIDTH, load = i * SLOT * BUNDLE + k - within;
            put(w_tile(stage), i, k, paired(fetched_y[load], fetched_y[load + BUNDLE], within, zeros_y[0], zeros_y[1]));
        }
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) if (has_bundle(i, X_BUNDLES)) {
        [[unroll]] for (uint c = 0; c < BUNDLE; c++) {
            const uint within = c % X_VECTOR_WIDTH, load = i * SLOT * BUNDLE + c - within;
            put(x_tile(stage), i, c, paired(fetched_x[load], fetched_x[load + BUNDLE], within, zeros_x[2 * i], zeros_x[2 * i + 1]));
        }
    }
}
