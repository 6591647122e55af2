// From the accumulators of quads.glsl to a weight gradient's partial sums.

void store_accumulators() {
    [[unroll]] for (uint j = 0; j < OWN_K; j++) [[unroll]] for (uint k = 0; k < 4; k++) {
        const uint row = w_row(4 * k_quad(j) + k);
        [[unroll]] for (uint i = 0; i < OWN_P; i++) {
            store_vector(w, row + 4 * p_quad(i), 4, accumulators[j * OWN_P + i][k], false);
        }
    }
}
