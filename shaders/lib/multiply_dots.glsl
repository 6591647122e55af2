// A step's products as packed dot products, into the accumulators of quads.glsl.

const uint SKEW_ROWS = 4;  // Neighbouring lanes read neighbouring quads of rows.

#include "narrow_tiles.glsl"

uint quad_place(uint row, uint quad) { return row_start(row) + quad; }

// A vector of row i in a quad of rows.
uvec4 read_vector(uint tile, uint rows, uint i, uint vector) {
    const uint first = tile + rows * row_start(4) + quad_place(i, 2 * vector);
    return uvec4(tiles[first], tiles[first + 1]);
}

#ifdef INTEGER  // An accumulator holds the bits of an int.
float add_products(uvec4 a, uvec4 b, float sum) { return intBitsToFloat(add_products(a, b, floatBitsToInt(sum))); }
#else
float add_products(uvec4 a, uvec4 b, float sum) {
    [[unroll]] for (uint pair = 0; pair < 4; pair++) {
        sum = packed_dot(unpackFloat2x16(a[pair]), unpackFloat2x16(b[pair]), sum);
    }
    return sum;
}
#endif

void multiply(uint stage) {
    [[unroll]] for (uint vector = 0; vector < VECTORS; vector++) {
        uvec4 pixels[THREAD_P];
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            pixels[p] = read_vector(x_tile(stage), p_quad(p / 4), p % 4, vector);
        }
        [[unroll]] for (uint k = 0; k < THREAD_K; k++) {
            const uvec4 weights = read_vector(w_tile(stage), k_quad(k / 4), k % 4, vector);
            [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
                const uint quads = k / 4 * OWN_P + p / 4;
                accumulators[quads][k % 4][p % 4] = add_products(weights, pixels[p], accumulators[quads][k % 4][p % 4]);
            }
        }
    }
}
