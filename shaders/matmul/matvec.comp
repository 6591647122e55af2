#version 460
// A few rows of x times a matrix whose weights stay as they are stored (matrix.glsl).
//
// Workgroup (x, y) has ROWS rows and BLOCK_K channels. An invocation has one channel, and one of
// SLICES interleaved slices of the chunks; the slices are added in order at the end. With LANES,
// the workgroup is one subgroup that loads as register_tile.glsl describes, for lavapipe.
//
// x is [image][C][pixel], so a row is a pixel; a linear layer has one to an image. y and the operands
// of the epilogue (chain.glsl) are strided over pixels, channels and images.
// With EXPERTS, row r takes matrix ids[r] and row r / picks of x.
// With GATED, x · up is the epilogue's second value.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_basic : require

#include "memory.glsl"
#include "integers.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    Address x, w, up, ids, y;
    uvec2 first;  // The workgroup at which the grid starts.
    uint rows, pixels, picks, experts;
    uint K, C, k_stride, c_stride, matrix_bytes;
    uint words[11];
};

layout(constant_id = 4) const bool INTERLEAVED = true;
layout(constant_id = 5) const bool LANES = false;
layout(constant_id = 6) const uint SLICES = 1;
layout(constant_id = 7) const uint ROWS = 1;
layout(constant_id = 8) const bool PIXELS = false;  // Whether an image has several pixels.
layout(constant_id = 9) const bool RAGGED = false;  // Whether 32 fails to divide C.
layout(constant_id = 10) const bool EXPERTS = false;
layout(constant_id = 11) const bool GATED = false;
layout(constant_id = 12) const bool X_HALF = false;
layout(constant_id = 13) const uint FORM_Y = 0;
layout(constant_id = 14) const uint IDS_ELEMENT = 0;

#include "matrix.glsl"
#include "strided.glsl"
#include "strided_chain.glsl"

const uint MATRICES = GATED ? 2 : 1;

// Neighbouring invocations read neighbouring memory in either layout.
uint lane() { return LANES ? gl_SubgroupInvocationID : INTERLEAVED ? gl_LocalInvocationID.x % BLOCK_K : gl_LocalInvocationID.x / SLICES; }
uint slice() { return SLICES == 1 ? 0 : INTERLEAVED ? gl_LocalInvocationID.x / BLOCK_K : gl_LocalInvocationID.x % SLICES; }
uint block() { return first.y + gl_WorkGroupID.y; }
uint channel() { return min(block() * BLOCK_K + lane(), K - 1); }
uint row_of(uint r) { return (first.x + gl_WorkGroupID.x) * ROWS + r; }

// The index of channel 0 of a row in x.
uint row_start(uint row) { return PIXELS ? row / pixels * C * pixels + row % pixels : row * C; }
uint channel_step() { return PIXELS ? pixels : 1; }

uint load_word(Address matrix, uint chunk, uint word) {
    if (!INTERLEAVED) return plain_word(matrix, channel(), chunk, word);
    if (!LANES) return Words(matrix).v[bounded(interleaved_index(block(), chunk) + lane()) + word * BLOCK_K];
    const Address words = advance(matrix, 4 * interleaved_index(block(), chunk));
    uint own;
    [[unroll]] for (uint i = 0; i < BLOCK_K; i++) {
        const uint other = Words(words).v[word * BLOCK_K + i];
        own = i == 0 || i == lane() ? other : own;
    }
    return own;
}

// Four of the chunk's weights, before their scale.
vec4 load_weights(Address matrix, uint chunk, uint quad, uvec2 header) {
    if (IN_BLOCKS) return centred(load_word(matrix, chunk, data_word(quad)), quad, header);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (WEIGHT_BITS == 32) values[i] = uintBitsToFloat(load_word(matrix, chunk, 4 * quad + i));
        else values[i] = unpackHalf2x16(load_word(matrix, chunk, 2 * quad + i / 2))[i % 2];
    }
    return values;
}

uvec2 load_header(Address matrix, uint chunk, uint quad) {
    const uint word = header_word(quad), first = load_word(matrix, chunk, word);
    return uvec2(first, HEADER_WORDS == 2 ? load_word(matrix, chunk, word + 1) : first);
}

vec4 load_inputs(uint start, uint chunk, uint quad) {
    if (!PIXELS && !RAGGED) {
        const uint first = start + 32 * chunk;
        if (SLICES > 1) return load_vector(x, first + 4 * quad, 4, X_HALF);
        return load_vector(advance(x, first * (X_HALF ? 2 : 4)), 4 * quad, 4, X_HALF);
    }
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        const uint c = 32 * chunk + 4 * quad + i;
        const float value = load(x, start + (RAGGED ? min(c, C - 1) : c) * channel_step(), X_HALF);
        values[i] = !RAGGED || c < C ? value : 0;
    }
    return values;
}

uint starts[ROWS];
float accumulators[MATRICES * ROWS];
shared float slices[MATRICES * ROWS * SLICES * BLOCK_K];

// Adds the products of the block that starts at this quad.
void add_block(Address matrix, uint chunk, uint first_quad, uint first_sum) {
    const uvec2 header = IN_BLOCKS ? load_header(matrix, chunk, first_quad) : uvec2(0);
    float parts[ROWS];
    [[unroll]] for (uint quad = 0; quad < 8 / CHUNK_BLOCKS; quad++) {
        const vec4 weights = load_weights(matrix, chunk, first_quad + quad, header);
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            const vec4 inputs = load_inputs(starts[r], chunk, first_quad + quad);
            parts[r] = quad == 0 ? weights.x * inputs.x : fma(weights.x, inputs.x, parts[r]);
            [[unroll]] for (uint i = 1; i < 4; i++) parts[r] = fma(weights[i], inputs[i], parts[r]);
        }
    }
    const float scale = IN_BLOCKS ? scale_of(header) : 1;
    [[unroll]] for (uint r = 0; r < ROWS; r++) accumulators[first_sum + r] += scale * parts[r];
}

void add_chunk(Address matrix, uint chunk, uint first_sum) {
    add_block(matrix, chunk, 0, first_sum);
    if (CHUNK_BLOCKS == 2) add_block(matrix, chunk, 4, first_sum);
}

void add_slices() {
    [[unroll]] for (uint i = 0; i < MATRICES * ROWS; i++) slices[(i * SLICES + slice()) * BLOCK_K + lane()] = accumulators[i];
    barrier();
    if (slice() > 0) return;
    [[unroll]] for (uint i = 0; i < MATRICES * ROWS; i++) {
        [[unroll]] for (uint s = 1; s < SLICES; s++) accumulators[i] += slices[(i * SLICES + s) * BLOCK_K + lane()];
    }
}

// An id that is out of range gives expert 0, so that no id reaches other memory.
uint expert_of(uint row) {
    const Long id = load_long(ids, row, IDS_ELEMENT);
    return id.y == 0 && id.x < experts ? id.x : 0;
}

void main() {
    [[unroll]] for (uint i = 0; i < MATRICES * ROWS; i++) accumulators[i] = 0;
    [[unroll]] for (uint r = 0; r < ROWS; r++) starts[r] = row_start(min(row_of(r), rows - 1) / (EXPERTS ? picks : 1));
    const uint expert = EXPERTS ? expert_of(row_of(0)) * matrix_bytes : 0;

    uint chunk = slice();
    if (SLICES == 1 || chunk < chunk_count()) {
        do {
            add_chunk(advance(w, expert), chunk, 0);
            if (GATED) add_chunk(advance(up, expert), chunk, (MATRICES - 1) * ROWS);
        } while ((chunk += SLICES) < chunk_count());
    }
    if (SLICES > 1) add_slices();

    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        const uint row = min(row_of(r), rows - 1), image = PIXELS ? row / pixels : row;
        places[0] = row - image * pixels, places[1] = channel(), places[2] = image;
        second_own = vec4(accumulators[(MATRICES - 1) * ROWS + r]);
        const vec4 result = evaluate_here(EPILOGUE, vec4(accumulators[r]));
        if (slice() == 0 && row == row_of(r) && block() * BLOCK_K + lane() < K) store_strided(y, FORM_Y, result);
    }
}
