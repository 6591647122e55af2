// shaders/lib/cooperative.glsl in plain GLSL, for matrices of any shape. They load from uvec2s.
//
// An accumulator is spread over the lanes, which have a few rows of one column each. A lane keeps
// those rows of A and that column of B, so no lane needs another. Lanes count backwards through
// the accumulator, since a kernel must not rely on which lane has which sum.
//
// Limits: MATRIX_N divides the subgroup size, MATRIX_T is at most MOST_T, and a lane has at most 8 sums.

#extension GL_EXT_control_flow_attributes : require

const int ROW_MAJOR = 0, COLUMN_MAJOR = 1;
const uint OWN_CELLS = (MATRIX_M * MATRIX_N + EMULATED_LANES - 1) / EMULATED_LANES;

#ifdef INTEGER
#define Sum int
#define FACTOR_IN(quad, i) bitfieldExtract(int(quad[i / 4 % 2]), int(i % 4 * 8), 8)
#define SUM_BITS uint
const uint MOST_T = 32, PACKED = 8;
#else
#define Sum float
#define FACTOR_IN(quad, i) unpackHalf2x16(quad[i / 2 % 2] >> i % 2 * 16).x
#define SUM_BITS floatBitsToUint
const uint MOST_T = 16, PACKED = 4;
#endif

// An array that is sized by a specialization constant could not be assigned.
struct MatrixA { Sum values[8 * MOST_T]; };
struct MatrixB { Sum values[MOST_T]; };
struct Accumulator { Sum values[8]; };

uint count_of(MatrixA matrix) { return OWN_CELLS * MATRIX_T; }
uint count_of(MatrixB matrix) { return MATRIX_T; }
uint count_of(Accumulator matrix) { return OWN_CELLS; }

// The (row, column) of a lane's i-th value in each kind of matrix.
uvec2 sum_cell(uint i) {
    const uint cell = (i * EMULATED_LANES + EMULATED_LANES - 1 - subgroup_lane()) % (MATRIX_M * MATRIX_N);
    return uvec2(cell / MATRIX_N, cell % MATRIX_N);
}
uvec2 cell_of(MatrixA matrix, uint i) { return uvec2(sum_cell(i / MATRIX_T).x, i % MATRIX_T); }
uvec2 cell_of(MatrixB matrix, uint i) { return uvec2(i, sum_cell(0).y); }

// A cell's index, where a vector holds `packed` values. `first` and `stride` count vectors.
uint cell_index(uvec2 cell, uint first, uint stride, int order, uint packed) {
    const uvec2 at = order == ROW_MAJOR ? cell : cell.yx;
    return (first + at.x * stride) * packed + at.y;
}

#define FOR_VALUES(matrix) [[dont_unroll]] for (uint value = 0; value < count_of(matrix); value++)

#define coopMatLoad(matrix, memory, first, stride, order)                                  \
    FOR_VALUES(matrix) {                                                                   \
        const uint at = cell_index(cell_of(matrix, value), first, stride, order, PACKED);  \
        matrix.values[value] = FACTOR_IN(memory[at / PACKED], at);                         \
    }

#define coopMatStore(matrix, memory, first, stride, order)                        \
    do FOR_VALUES(matrix) {                                                       \
        const uint words = memory[0].length();                                    \
        const uint at = cell_index(sum_cell(value), first, stride, order, words); \
        memory[at / words][at % words] = SUM_BITS(matrix.values[value]);          \
    } while (false)

Accumulator multiply_add(MatrixA a, MatrixB b, Accumulator sums) {
    FOR_VALUES(a) sums.values[value / MATRIX_T] += a.values[value] * b.values[value % MATRIX_T];
    return sums;
}
#define coopMatMulAdd multiply_add

Accumulator zero_accumulator() {
    Accumulator sums;
    FOR_VALUES(sums) sums.values[value] = 0;
    return sums;
}
#define ZERO_ACCUMULATOR zero_accumulator()

// No lane here holds a whole row of A, so the kernels load with coopMatLoad.
#define OWN_COUNT(Matrix) 0
#define OWN_VALUE(matrix, i) matrix.values[i]

#define SCALE_COLUMNS(sums, memory, first) FOR_VALUES(sums) sums.values[value] *= memory[first + sum_cell(value).y]
