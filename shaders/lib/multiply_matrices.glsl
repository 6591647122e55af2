// A step's products on matrix units.
//
// A subgroup multiplies SUBGROUP_K channels by SUBGROUP_P pixels, as MATRIX_M×MATRIX_N×MATRIX_T
// cooperative matrices. Both tiles have the indices along their rows, so no matrix is transposed as
// it loads.
//
// The includer defines PIXELS_FIRST, which says whether M runs over the pixels and N over the
// channels, or the other way. It also defines QUAD_GAP, for the order in which it writes the tiles.
//
// Limits: MATRIX_T divides BLOCK_T, and the workgroup is made of full subgroups, one for each tile.

layout(constant_id = 50) const uint SUBGROUP_K = 32;
layout(constant_id = 51) const uint SUBGROUP_P = 32;
layout(constant_id = 52) const uint MATRIX_M = 16;
layout(constant_id = 53) const uint MATRIX_N = 16;
layout(constant_id = 54) const uint MATRIX_T = 16;
layout(constant_id = 58) const bool NARROW_READS = false;  // Whether the driver reads 8 bytes at a time.

const uint SKEW_ROWS = 1;  // A matrix's rows must be evenly spaced.

#include "cooperative.glsl"
#include "narrow_tiles.glsl"

// A subgroup's matrices.
const uint OWN_M = (PIXELS_FIRST ? SUBGROUP_P : SUBGROUP_K) / MATRIX_M;
const uint OWN_N = (PIXELS_FIRST ? SUBGROUP_K : SUBGROUP_P) / MATRIX_N;

Accumulator accumulators[OWN_M * OWN_N];

// Which of the block's tiles is the subgroup's, as (channels, pixels). Neighbours lie along N.
uvec2 own_tile() {
    const uint ALONG_N = PIXELS_FIRST ? BLOCK_K / SUBGROUP_K : BLOCK_P / SUBGROUP_P;
    const uvec2 tile = uvec2(subgroup_index() / ALONG_N, subgroup_index() % ALONG_N);
    return PIXELS_FIRST ? tile.yx : tile;
}

uint own_k() { return own_tile().x * SUBGROUP_K; }
uint own_p() { return own_tile().y * SUBGROUP_P; }

// ---- Loading the matrices.
//
// coopMatLoad needs rows that are aligned to 16 bytes, so narrow reads reach only half of the banks
// at a time. On RDNA3 a lane holds one whole row of a tile. There each lane reads its row itself, from
// a layout in which one quad of 16 rows covers all banks.

bool by_lanes() { return NARROW_READS && OWN_COUNT(MatrixA) == MATRIX_T; }

uint quad_place(uint row, uint quad) {
    if (!by_lanes()) return row_start(row) + quad;
    const uint QUAD_PITCH = 16 + QUAD_GAP;
    return row / 16 * (2 * VECTORS * QUAD_PITCH + 2) + quad * QUAD_PITCH + row % 16;
}

uint lane_row_a, lane_row_b;

// Element i of a quad, and the bits of an element.
#ifdef INTEGER
#define ELEMENT_OF(quad, i) unpack8(int(quad[i / 4 % 2]))[i % 4]
#define BITS_OF(element) uint(element)
#else
#define ELEMENT_OF(quad, i) unpackFloat2x16(quad[i / 2 % 2])[i % 2]
#define BITS_OF(element) packFloat2x16(f16vec2(element, 0))
#endif

// The driver decides which row a lane holds, so the lanes load matrices whose rows start with their
// numbers.
void find_lane_rows() {
    const uint id = gl_LocalInvocationID.x;
    if (INVOCATIONS <= ALL_TILES || id < 16) tiles[2 * id].x = 0x3C00 + id;  // In the low bits of 1.0.
    barrier();
    MatrixA a;
    MatrixB b;
    coopMatLoad(a, tiles, 0, 2, ROW_MAJOR);
    coopMatLoad(b, tiles, 0, 2, COLUMN_MAJOR);
    lane_row_a = BITS_OF(OWN_VALUE(a, 0)) % 16;
    lane_row_b = BITS_OF(OWN_VALUE(b, 0)) % 16;
    barrier();
}

const uint ROW_PITCH = 2 * (VECTORS + 1);  // NVK loads whole matrices only with a pitch that is a constant.

#define LOAD_MATRIX(matrix, first, lane_row, order)                                  \
    if (by_lanes()) [[unroll]] for (uint i = 0; i < MATRIX_T; i++) {                 \
        const uvec2 quad = tiles[first + lane_row + quad_place(0, i / PER_QUAD)];    \
        OWN_VALUE(matrix, i) = ELEMENT_OF(quad, i);                                  \
    } else coopMatLoad(matrix, tiles, first, ROW_PITCH, order)

// ---- The products.

void prepare_matrices() {
    if (by_lanes()) find_lane_rows();
    [[unroll]] for (uint i = 0; i < OWN_M * OWN_N; i++) accumulators[i] = ZERO_ACCUMULATOR;
}

void multiply(uint stage) {
    const uint weights = w_tile(stage) + own_tile().x * quad_place(SUBGROUP_K, 0);
    const uint pixels = x_tile(stage) + own_tile().y * quad_place(SUBGROUP_P, 0);
    const uint first_a = PIXELS_FIRST ? pixels : weights, first_b = PIXELS_FIRST ? weights : pixels;
    [[unroll]] for (uint t = 0; t < BLOCK_T; t += MATRIX_T) {
        MatrixB b[OWN_N];
        [[unroll]] for (uint n = 0; n < OWN_N; n++) {
            LOAD_MATRIX(b[n], first_b + quad_place(n * MATRIX_N, t / PER_QUAD), lane_row_b, COLUMN_MAJOR);
        }
        [[unroll]] for (uint m = 0; m < OWN_M; m++) {
            MatrixA a;
            LOAD_MATRIX(a, first_a + quad_place(m * MATRIX_M, t / PER_QUAD), lane_row_a, ROW_MAJOR);
            [[unroll]] for (uint n = 0; n < OWN_N; n++) {
                accumulators[m * OWN_N + n] = coopMatMulAdd(a, b[n], accumulators[m * OWN_N + n]);
            }
        }
    }
}
