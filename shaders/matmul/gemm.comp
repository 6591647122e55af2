#version 460
// Direct convolution as an implicit GEMM: y[K × pixels] = w[K × CRS] · patches[CRS × pixels].
// The patch matrix is never stored. Each tile of it is gathered from x, and multiplied in float32.
//
// block.glsl maps workgroups to outputs, and quads.glsl invocations. Both operands move in quads of
// four channels or four pixels, so every read of shared memory is a whole vector.
//
// Limits: each tile divides the one above it, and X_TEAMS is a whole number that divides BLOCK_T.
// BLOCK_P is a power of 2, and at least 32.
//
// variants: HALF|BYTES SHUFFLE

#extension GL_GOOGLE_include_directive : require

#ifdef SHUFFLE
#include "subgroup.glsl"
#endif
#include "subproblem.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"
#include "block.glsl"
#include "patches.glsl"
#include "quads.glsl"
#include "quad_epilogue.glsl"
#include "multiply_floats.glsl"
#include "block_weights.glsl"

layout(constant_id = 61) const uint PAD = 0;      // Quads that put each team on banks of its own.
layout(constant_id = 62) const uint SHUFFLE_LANES = 0;  // The subgroup size, to decode by shuffle.
layout(constant_id = 63) const uint X_PIXELS = 4;

const uint K_QUADS = BLOCK_K / 4, P_QUADS = BLOCK_P / 4;
const uint X_VECTOR_T = X_CHANNELS_LAST ? X_VECTOR_WIDTH : 1, X_VECTOR_P = X_CHANNELS_LAST ? 1 : X_VECTOR_WIDTH;

// A quad has four neighbouring pixels. If y takes those one by one, they lie 8 apart instead, so that
// neighbouring invocations store neighbours.
const bool SPREAD = !Y_CHANNELS_LAST && Y_VECTOR_P == 1 && X_VECTOR_P == 1;

uint pixel_of(uint quad, uint i) { return SPREAD ? quad / 8 * 32 + quad % 8 + 8 * i : 4 * quad + i; }
uvec2 quad_of(uint pixel) { return SPREAD ? uvec2(pixel / 32 * 8 + pixel % 8, pixel / 8 % 4) : uvec2(pixel / 4, pixel % 4); }

// ---- The patch matrix. An invocation gathers X_PIXELS pixels, for X_INDICES indices in a row. They
// are a quad, except where planes are read element by element. There neighbouring invocations have
// neighbouring pixels.

const bool BY_QUADS = X_CHANNELS_LAST || X_VECTOR_P == 4;
const uint X_COLUMNS = BLOCK_P / X_PIXELS, X_TEAMS = INVOCATIONS / X_COLUMNS, X_INDICES = BLOCK_T / X_TEAMS;
const uint X_TILE = BLOCK_T * P_QUADS + X_TEAMS * PAD;

shared vec4 tile_x[STAGES * X_TILE];
Window windows[X_PIXELS];
uvec4 fetched_x[X_INDICES * X_PIXELS];
bool zeros_x[X_INDICES * X_PIXELS];
uint fetched_first;  // The invocation's first reduction index in the step that it has fetched.

uint x_column() { return X_CHANNELS_LAST ? gl_LocalInvocationID.x / X_TEAMS : gl_LocalInvocationID.x % X_COLUMNS; }
uint x_team() { return X_CHANNELS_LAST ? gl_LocalInvocationID.x % X_TEAMS : gl_LocalInvocationID.x / X_COLUMNS; }
uint x_pixel(uint i) { return BY_QUADS ? pixel_of(x_column(), i) : x_column() + i * X_COLUMNS; }
uint x_row(uint stage, uint t) { return stage * X_TILE + t * P_QUADS + t / X_INDICES * PAD; }

void locate_windows() {
    [[unroll]] for (uint i = 0; i < X_PIXELS; i += X_VECTOR_P) {
        windows[i] = locate_window(existing_pixel(first_pixel + x_pixel(i), X_VECTOR_P));
    }
}

#ifdef SHUFFLE
// The collective: each lane decodes one index of the step, and the others ask that lane for it.
// A subgroup with fewer lanes than the step has indices takes several rounds.
const uint ROUNDS = (BLOCK_T + SHUFFLE_LANES - 1) / (SHUFFLE_LANES > 0 ? SHUFFLE_LANES : 1);
Index decoded[ROUNDS];

void decode_step(uint first) {
    [[unroll]] for (uint i = 0; i < ROUNDS; i++) {
        decoded[i] = decode(first, i * SHUFFLE_LANES + subgroup_lane(), C * TAPS);
    }
}

Index index_of_step(uint first, uint t) {
    uvec2 index;
    [[unroll]] for (uint i = 0; i < ROUNDS; i++) {
        const uvec2 offered = shuffle(uvec2(decoded[i].offset, decoded[i].tap), t % SHUFFLE_LANES);
        if (i == 0 || i == t / SHUFFLE_LANES) index = offered;
    }
    return Index(index.x, index.y);
}
#else
void decode_step(uint first) {}
Index index_of_step(uint first, uint t) { return decode(first, t, C * TAPS); }
#endif

// No load is in a branch, where compilers wait for it or fill the gaps with no-ops. The address of
// a zero is clamped, and its value is dropped a step later.
void fetch_x(uint first) {
    decode_step(first);
    fetched_first = first + x_team() * X_INDICES;
    [[unroll]] for (uint j = 0; j < X_INDICES; j += X_VECTOR_T) {
        const Index index = index_of_step(first, x_team() * X_INDICES + j);
        [[unroll]] for (uint i = 0; i < X_PIXELS; i += X_VECTOR_P) {
            const Element at = locate_element(windows[i], index);
            zeros_x[X_PIXELS * j + i] = at.is_zero;
            fetched_x[X_PIXELS * j + i] = load_at(x, at.is_zero ? 0 : at.offset, X_BYTES * X_VECTOR_WIDTH);
        }
    }
}

float fetched_value(uint j, uint i) {
    const uint load = X_PIXELS * (j - j % X_VECTOR_T) + i - i % X_VECTOR_P;
    const bool masks_bits = !HAS_PROLOGUE && !EXACT;
    float value = x_values(masks_bits && zeros_x[load] ? uvec4(0) : fetched_x[load])[j % X_VECTOR_T + i % X_VECTOR_P];
    if (HAS_PROLOGUE) value = prepared(vec4(value), 1, windows[i - i % X_VECTOR_P].image, channel_of_index(fetched_first + j)).x;
    return !masks_bits && zeros_x[load] ? 0 : value;
}

void share_x(uint stage) {
    [[unroll]] for (uint j = 0; j < X_INDICES; j++) {
        const uint row = x_row(stage, x_team() * X_INDICES) + j * P_QUADS;
        vec4 values;
        [[unroll]] for (uint i = 0; i < X_PIXELS; i++) {
            values[i] = fetched_value(j, i);
            const uvec2 place = quad_of(x_column()) + quad_of(i * X_COLUMNS);
            if (!BY_QUADS) tile_x[row + place.x][place.y] = values[i];
        }
        if (BY_QUADS) tile_x[row + x_column()] = values;
    }
}

// ---- The weights, packed as [group][index][channel]. Invocations take quads in memory order.

const uint W_TILE = BLOCK_T * K_QUADS, W_LOADS = (W_TILE + INVOCATIONS - 1) / INVOCATIONS;

shared vec4 tile_w[STAGES * W_TILE];
uvec4 fetched_w[W_LOADS];

uint w_quad(uint i) { return gl_LocalInvocationID.x + i * INVOCATIONS; }
bool has_w_quad(uint i) { return W_TILE % INVOCATIONS == 0 || w_quad(i) < W_TILE; }
uint k_of_load(uint i) { return existing_k(first_k + w_quad(i) % K_QUADS * 4, 1); }

void fetch_w(uint first) {
    const uint count = C * TAPS;
    const Address step = advance(w, W_BYTES * (gl_WorkGroupID.z * count + first) * w_stride);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uint t = w_quad(i) / K_QUADS, quad = k_of_load(i) / 4;
        const bool in_tile = has_w_quad(i), in_reduction = !RAGGED_STEP || t < count - first;
        fetched_w[i] = in_tile && in_reduction ? load_at(step, W_BYTES * (t * w_stride + 4 * quad), 4 * W_BYTES) : uvec4(0);
    }
}

void share_w(uint stage) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        vec4 values = uintBitsToFloat(fetched_w[i]);
        if (EXACT) [[unroll]] for (uint e = 0; e < 4; e++) {
            values[e] = centred_weight(fetched_w[i].x, e, w_zero(gl_WorkGroupID.z * K + existing_k(k_of_load(i) + e, 1)));
        }
        if (has_w_quad(i)) tile_w[stage * W_TILE + w_quad(i)] = values;
    }
}

// ---- Quantized weights. The same count now stands for four indices of one channel.

uint pieces_first;  // The first index of the step that has been fetched.

uvec2 piece_at(uint i) { return uvec2(w_quad(i) % BLOCK_K, w_quad(i) / BLOCK_K * 4 % BLOCK_T); }

void fetch_pieces(uint first) {
    pieces_first = first;
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        fetched_w[i] = fetch_piece(existing_k(first_k + piece_at(i).x, 1), first, piece_at(i).y);
    }
}

void share_pieces(uint stage) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uint k = piece_at(i).x, t = piece_at(i).y;
        const vec4 values = dequantized(fetched_w[i], pieces_first, t, 0);
        [[unroll]] for (uint j = 0; j < 4; j++) {
            if (has_w_quad(i)) tile_w[stage * W_TILE + (t + j) * K_QUADS + k / 4][k % 4] = values[j];
        }
    }
}

// ---- The main loop.

void fetch(uint first_index) {
    if (IN_BLOCKS) fetch_pieces(first_index);
    else fetch_w(first_index);
    fetch_x(first_index);
}

void share(uint stage) {
    if (IN_BLOCKS) share_pieces(stage);
    else share_w(stage);
    share_x(stage);
}

vec4 read_w(uint stage, uint t, uint quad) { return tile_w[stage * W_TILE + t * K_QUADS + quad]; }
vec4 read_x(uint stage, uint t, uint quad) { return tile_x[x_row(stage, t) + quad]; }

void main() {
    locate_block();
    locate_windows();
    clear_accumulators();
    accumulate(C * TAPS);
    finish_accumulators();
}
