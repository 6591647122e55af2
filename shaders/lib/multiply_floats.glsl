// A step's products in float32, into the accumulators of quads.glsl.

layout(constant_id = 60) const uint UNROLL = 16;  // Reduction indices multiplied in one stretch of code.

// A quad of each tile at reduction index t. The kernel defines them.
vec4 read_w(uint stage, uint t, uint quad);
vec4 read_x(uint stage, uint t, uint quad);

void multiply_index(uint stage, uint t) {
    vec4 pixels[OWN_P];
    [[unroll]] for (uint i = 0; i < OWN_P; i++) pixels[i] = read_x(stage, t, p_quad(i));
    [[unroll]] for (uint j = 0; j < OWN_K; j++) {
        const vec4 weights = read_w(stage, t, k_quad(j));
        [[unroll]] for (uint i = 0; i < OWN_P; i++) {
            [[unroll]] for (uint k = 0; k < 4; k++) {
                accumulators[j * OWN_P + i][k] = fma(vec4(weights[k]), pixels[i], accumulators[j * OWN_P + i][k]);
            }
        }
    }
}

void multiply_indices(uint stage) {
    if (UNROLL == BLOCK_T) {
        [[unroll]] for (uint t = 0; t < UNROLL; t++) multiply_index(stage, t);
    } else {
        [[dont_unroll]] for (uint first = 0; first < BLOCK_T; first += UNROLL) {
            [[unroll]] for (uint t = 0; t < UNROLL; t++) multiply_index(stage, first + t);
        }
    }
}

#define FOR_SUMS [[unroll]] for (uint i = 0; i < OWN_K * OWN_P; i++) [[unroll]] for (uint e = 0; e < 16; e++)
#define OWN_SUM(sums) sums[i][e / 4][e % 4]

void multiply(uint stage) {
    mat4 totals[OWN_K * OWN_P];
    if (EXACT) FOR_SUMS OWN_SUM(totals) = OWN_SUM(accumulators), OWN_SUM(accumulators) = STEP_START;
    multiply_indices(stage);
    if (EXACT) FOR_SUMS OWN_SUM(accumulators) = carried(OWN_SUM(totals), OWN_SUM(accumulators));
}
