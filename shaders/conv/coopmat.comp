#version 460
// The implicit GEMM of gemm.comp on matrix units: float16 operands and float32 sums.
//
// block.glsl gathers the operands and stores the outputs. A subgroup multiplies SUBGROUP_K channels
// by SUBGROUP_P pixels, as MATRIX_K×MATRIX_P×MATRIX_T cooperative matrices. Which lane holds which
// sum is not known, so the sums leave through shared memory, one row of matrices at a time.
//
// Limits: those of gemm.comp; the matrices divide the subgroup's tile and BLOCK_T; and the
// workgroup is made of full subgroups, one for each subgroup tile.

#define HALF
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "piece.glsl"
#include "epilogue.glsl"
#include "block.glsl"

layout(constant_id = 50) const uint SUBGROUP_K = 32;
layout(constant_id = 51) const uint SUBGROUP_P = 32;
layout(constant_id = 52) const uint MATRIX_K = 16;
layout(constant_id = 53) const uint MATRIX_P = 16;
layout(constant_id = 54) const uint MATRIX_T = 16;

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, gl_MatrixUse##use>
#define Sums Matrix(float, MATRIX_K, MATRIX_P, Accumulator)

const uint OWN_K = SUBGROUP_K / MATRIX_K, OWN_P = SUBGROUP_P / MATRIX_P;  // A subgroup's matrices.

// Rows are 16 bytes longer than their values, so that those of a matrix start on different banks.
const uint W_PITCH = K_QUADS + 2, X_PITCH = P_QUADS + 2;
shared f16vec4 tile_w[BLOCK_T * W_PITCH];
shared f16vec4 tile_x[BLOCK_T * X_PITCH];
shared vec4 tile_y[MATRIX_K * P_QUADS];

Sums sums[OWN_K * OWN_P];

uint subgroup_row() { return gl_SubgroupID / (BLOCK_P / SUBGROUP_P); }
uint k_quad(uint j) { return (subgroup_row() * SUBGROUP_K + j * MATRIX_K) / 4; }
uint p_quad(uint i) { return (gl_SubgroupID % (BLOCK_P / SUBGROUP_P) * SUBGROUP_P + i * MATRIX_P) / 4; }

void fetch(uint first_term) {
    fetch_w(first_term, true);
    fetch_x(first_term);
}

void share_fetched() {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        if (has_w_quad(i)) tile_w[w_quad(i) / K_QUADS * W_PITCH + w_quad(i) % K_QUADS] = f16vec4(fetched_w[i]);
    }
    [[unroll]] for (uint j = 0; j < X_TERMS; j++) {
        tile_x[(x_team() * X_TERMS + j) * X_PITCH + x_quad()] = f16vec4(fetched_x[j]);
    }
}

void multiply(uint t) {
    Matrix(float16_t, MATRIX_T, MATRIX_P, B) pixels[OWN_P];
    [[unroll]] for (uint i = 0; i < OWN_P; i++) {
        coopMatLoad(pixels[i], tile_x, t * X_PITCH + p_quad(i), X_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    }
    [[unroll]] for (uint j = 0; j < OWN_K; j++) {
        Matrix(float16_t, MATRIX_K, MATRIX_T, A) weights;
        coopMatLoad(weights, tile_w, t * W_PITCH + k_quad(j), W_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint i = 0; i < OWN_P; i++) {
            sums[j * OWN_P + i] = coopMatMulAdd(weights, pixels[i], sums[j * OWN_P + i]);
        }
    }
}

void finish() {
    const uint quad = gl_LocalInvocationID.x % P_QUADS, team = gl_LocalInvocationID.x / P_QUADS;
    const uvec4 places = locate_outputs(quad);
    for (uint row = 0; row < BLOCK_K / MATRIX_K; row++) {
        [[unroll]] for (uint j = 0; j < OWN_K; j++) {
            if (row != subgroup_row() * OWN_K + j) continue;
            [[unroll]] for (uint i = 0; i < OWN_P; i++) {
                coopMatStore(sums[j * OWN_P + i], tile_y, p_quad(i), P_QUADS, gl_CooperativeMatrixLayoutRowMajor);
            }
        }
        barrier();
        for (uint k = 4 * team; k < MATRIX_K; k += 4 * X_TEAMS) {
            mat4 own;
            [[unroll]] for (uint j = 0; j < 4; j++) own[j] = tile_y[(k + j) * P_QUADS + quad];
            finish_quads((row * MATRIX_K + k) / 4, places, own);
        }
        barrier();
    }
}

void main() {
    [[unroll]] for (uint i = 0; i < OWN_K * OWN_P; i++) sums[i] = Sums(0);
    locate_windows();

    fetch(0);
    for (uint term = 0; term < C * TAPS; term += BLOCK_T) {
        share_fetched();
        barrier();
        fetch(term + BLOCK_T);
        [[unroll]] for (uint t = 0; t < BLOCK_T; t += MATRIX_T) multiply(t);
        barrier();
    }
    finish();
}
