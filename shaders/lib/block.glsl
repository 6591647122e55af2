// A workgroup's block of the implicit GEMM: gathering its operands, and storing its outputs.
//
// The block is BLOCK_K channels by BLOCK_P pixels, and the sum goes BLOCK_T terms at a time.
// Workgroup (x, y, z) has pixel block x and channel block y of group z. Both operands move in
// quads of four channels or four pixels, so every access to shared memory is a whole vector.

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint BLOCK_K = 64;
layout(constant_id = 41) const uint BLOCK_P = 64;
layout(constant_id = 42) const uint BLOCK_T = 16;
layout(constant_id = 43) const uint CHUNK = 1;  // Terms go (c / CHUNK, t, r, s, c % CHUNK).
layout(constant_id = 44) const uint X_RUN = 1;  // Neighbours in x that one load reads.
layout(constant_id = 45) const uint SHUFFLE_LANES = 0;  // The subgroup size, to decode by shuffle.
layout(constant_id = 46) const uint INVOCATIONS = 64;

const uint K_QUADS = BLOCK_K / 4, P_QUADS = BLOCK_P / 4;
const uint X_RUN_T = X_CHANNELS_LAST ? X_RUN : 1, X_RUN_P = X_CHANNELS_LAST ? 1 : X_RUN;

// Pixel i of a quad. Unless the four are loaded as one, they lie a quarter of the block apart, so
// that neighbouring invocations touch neighbouring pixels.
uint pixel_of(uint quad, uint i) {
    return gl_WorkGroupID.x * BLOCK_P + (X_RUN_P == 4 ? 4 * quad + i : quad + i * P_QUADS);
}

uint pixel_count() { return N * extent.x * extent.y * extent.z; }

// ---- The patch matrix. An invocation gathers one quad of pixels, for X_TERMS terms in a row.

const uint X_TEAMS = INVOCATIONS / P_QUADS, X_TERMS = BLOCK_T / X_TEAMS;

uint x_quad() { return X_CHANNELS_LAST ? gl_LocalInvocationID.x / X_TEAMS : gl_LocalInvocationID.x % P_QUADS; }
uint x_team() { return X_CHANNELS_LAST ? gl_LocalInvocationID.x % X_TEAMS : gl_LocalInvocationID.x / P_QUADS; }

ivec3 corners[4];
uint starts[4];
vec4 fetched_x[X_TERMS];

void locate_windows() {
    [[unroll]] for (uint i = 0; i < 4; i += X_RUN_P) {
        // Past the end, repeat the last pixels. Their sums are never stored.
        const uvec4 pixel = unravel(min(pixel_of(x_quad(), i), pixel_count() - X_RUN_P), extent);
        corners[i] = window_corner(pixel.xyz);
        starts[i] = x_image(pixel.w) + x_channel(gl_WorkGroupID.z * C);
        if (PADDING_MODE == ZEROS) starts[i] += x_place(corners[i]);
    }
}

// A term as its shift in the window (xyz), and what it adds to a window's start (w).
ivec4 decode(uint term) {
    const uint c = term / (TAPS * CHUNK) * CHUNK + term % CHUNK;
    const ivec3 shift = tap_shift(term / CHUNK % TAPS);
    return ivec4(shift, x_channel(c) + (PADDING_MODE == ZEROS ? x_place(shift) : 0));
}

#ifdef SHUFFLE
// The collective: each lane decodes one term of the step, and the others ask that lane for it.
// A subgroup with fewer lanes than the step has terms takes several rounds.
const uint ROUNDS = (BLOCK_T + SHUFFLE_LANES - 1) / (SHUFFLE_LANES > 0 ? SHUFFLE_LANES : 1);
ivec4 decoded[ROUNDS];

void decode_step(uint first) {
    [[unroll]] for (uint i = 0; i < ROUNDS; i++) {
        decoded[i] = decode(first + i * SHUFFLE_LANES + gl_SubgroupInvocationID);
    }
}

ivec4 term_of_step(uint first, uint t) {
    ivec4 term;
    [[unroll]] for (uint i = 0; i < ROUNDS; i++) {
        const ivec4 offered = subgroupShuffle(decoded[i], t % SHUFFLE_LANES);
        if (i == 0 || i == t / SHUFFLE_LANES) term = offered;
    }
    return term;
}
#else
void decode_step(uint first) {}
ivec4 term_of_step(uint first, uint t) { return decode(first + t); }
#endif

void fetch_x(uint first) {
    decode_step(first);
    [[unroll]] for (uint j = 0; j < X_TERMS; j += X_RUN_T) {
        const uint t = x_team() * X_TERMS + j;
        const ivec4 term = term_of_step(first, t);
        [[unroll]] for (uint i = 0; i < 4; i += X_RUN_P) {
            const ivec3 at = corners[i] + term.xyz;
            const uint index = starts[i] + uint(term.w) + (PADDING_MODE == ZEROS ? 0 : x_place(source(at)));
            const bool wanted = has_value(at);
            vec4 run = vec4(0);
            if (wanted && first + t < C * TAPS) run = load_run(x, index, X_RUN, X_HALF);
            [[unroll]] for (uint e = 0; e < X_RUN; e++) fetched_x[j + e % X_RUN_T][i + e % X_RUN_P] = run[e];
        }
    }
}

// ---- The weights, packed as [group][term][channel]. Invocations take quads in memory order.

const uint W_QUADS = BLOCK_T * K_QUADS, W_LOADS = (W_QUADS + INVOCATIONS - 1) / INVOCATIONS;
vec4 fetched_w[W_LOADS];

uint w_quad(uint i) { return gl_LocalInvocationID.x + i * INVOCATIONS; }
bool has_w_quad(uint i) { return W_QUADS % INVOCATIONS == 0 || w_quad(i) < W_QUADS; }

void fetch_w(uint first, bool is_half) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        const uint term = first + w_quad(i) / K_QUADS;
        const uint k = gl_WorkGroupID.y * BLOCK_K + w_quad(i) % K_QUADS * 4;
        const uint index = (gl_WorkGroupID.z * C * TAPS + term) * w_stride + k;
        fetched_w[i] = vec4(0);
        if (has_w_quad(i) && term < C * TAPS && k < K) fetched_w[i] = load_run(w, index, 4, is_half);
    }
}

// ---- The outputs.

const uint NO_PIXEL = ~0u;

// Where the pixels of a quad lie in y.
uvec4 locate_outputs(uint quad) {
    uvec4 places;
    [[unroll]] for (uint i = 0; i < 4; i += Y_RUN_P) {
        const uint pixel = pixel_of(quad, i);
        places[i] = pixel < pixel_count() ? y_pixel(unravel(pixel, extent)) : NO_PIXEL;
    }
    return places;
}

// Store sums[channel][pixel] for a quad of channels and a quad of pixels.
void finish_quads(uint k_quad, uvec4 places, mat4 sums) {
    [[unroll]] for (uint j = 0; j < 4; j += Y_RUN_K) {
        const uint k = gl_WorkGroupID.y * BLOCK_K + 4 * k_quad + j;
        if (k < K) {
            const uint channel = gl_WorkGroupID.z * K + min(k, K - Y_RUN_K);  // See strip.glsl.
            const vec4 biases = load_bias(channel);
            [[unroll]] for (uint i = 0; i < 4; i += Y_RUN_P) {
                vec4 run = vec4(0);
                [[unroll]] for (uint e = 0; e < Y_RUN; e++) run[e] = sums[j + e % Y_RUN_K][i + e % Y_RUN_P];
                if (places[i] != NO_PIXEL) finish_run(places[i] + y_channel(channel), run, biases);
            }
        }
    }
}
