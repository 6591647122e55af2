// Cooperative matrices. The tests replace this file to run shapes that lavapipe lacks (tests/shaders/).

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

const int ROW_MAJOR = gl_CooperativeMatrixLayoutRowMajor, COLUMN_MAJOR = gl_CooperativeMatrixLayoutColumnMajor;

#ifdef INTEGER
#define Factor int8_t
#define Sum int
#else
#define Factor float16_t
#define Sum float
#endif

// The includer declares MATRIX_M, MATRIX_N and MATRIX_T before this file.
#define MatrixA coopmat<Factor, gl_ScopeSubgroup, MATRIX_M, MATRIX_T, gl_MatrixUseA>
#define MatrixB coopmat<Factor, gl_ScopeSubgroup, MATRIX_T, MATRIX_N, gl_MatrixUseB>
#define Accumulator coopmat<Sum, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ZERO_ACCUMULATOR Accumulator(0)

// The values of a matrix that this lane holds.
#define OWN_COUNT(Matrix) Matrix(0).length()
#define OWN_VALUE(matrix, i) matrix[i]

// Multiplies each column of an accumulator by a float of shared memory. A stride of 0 repeats them in each row.
#define SCALE_COLUMNS(sums, memory, first)                      \
    do {                                                        \
        Accumulator repeated;                                   \
        coopMatLoad(repeated, memory, first, 0, ROW_MAJOR);     \
        sums *= repeated;                                       \
    } while (false)
