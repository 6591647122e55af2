// A step's products on matrix units.
//
// A subgroup multiplies SUBGROUP_K channels by SUBGROUP_P pixels, as MATRIX_K×MATRIX_P×MATRIX_T
// cooperative matrices. Both tiles have the indices along their rows, so no matrix is transposed as
// it loads.
//
// Limits: MATRIX_T divides BLOCK_T, and the workgroup is made of full subgroups, one for each tile.

layout(constant_id = 50) const uint SUBGROUP_K = 32;
layout(constant_id = 51) const uint SUBGROUP_P = 32;
layout(constant_id = 52) const uint MATRIX_K = 16;
layout(constant_id = 53) const uint MATRIX_P = 16;
layout(constant_id = 54) const uint MATRIX_T = 16;

const uint SKEW_ROWS = 1;  // A matrix's rows must be evenly spaced.

#include "cooperative.glsl"
#include "half_tiles.glsl"

const uint OWN_K = SUBGROUP_K / MATRIX_K, OWN_P = SUBGROUP_P / MATRIX_P;  // A subgroup's matrices.

Accumulator accumulators[OWN_K * OWN_P];

// Where the subgroup's tile starts in the block.
uint own_k() { return subgroup_index() / (BLOCK_P / SUBGROUP_P) * SUBGROUP_K; }
uint own_p() { return subgroup_index() % (BLOCK_P / SUBGROUP_P) * SUBGROUP_P; }

void clear_accumulators() {
    [[unroll]] for (uint i = 0; i < OWN_K * OWN_P; i++) accumulators[i] = ZERO_ACCUMULATOR;
}

void multiply(uint stage) {
    const uint PITCH = VECTORS + 1;
    const uint first_w = w_tile(stage) + row_start(own_k()), first_x = x_tile(stage) + row_start(own_p());
    [[unroll]] for (uint t = 0; t < BLOCK_T; t += MATRIX_T) {
        MatrixB pixels[OWN_P];
        [[unroll]] for (uint i = 0; i < OWN_P; i++) {
            coopMatLoad(pixels[i], tiles, first_x + i * MATRIX_P * PITCH + t / 8, PITCH, COLUMN_MAJOR);
        }
        [[unroll]] for (uint j = 0; j < OWN_K; j++) {
            MatrixA weights;
            coopMatLoad(weights, tiles, first_w + j * MATRIX_K * PITCH + t / 8, PITCH, ROW_MAJOR);
            [[unroll]] for (uint i = 0; i < OWN_P; i++) {
                accumulators[j * OWN_P + i] = coopMatMulAdd(weights, pixels[i], accumulators[j * OWN_P + i]);
            }
        }
    }
}
