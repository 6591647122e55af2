// An invocation's register tile of outputs: THREAD_K channels by THREAD_P neighbours in one row.
//
// With LANES = 1, the invocations of a workgroup have different tiles of the same channels. That
// suits GPUs, which then fetch each weight once for all of them. Or ACROSS neighbouring invocations
// have neighbouring channels of one tile, so that with channels last they read neighbours in x.
//
// With LANES > 1, the lanes have different channels of the same tile (lanes.glsl). An input is
// then one broadcast, and a weight one vector load.

#include "rows.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const bool CHANNELS_FIRST = false;  // Whether the grid's x and y are swapped.
layout(constant_id = 41) const uint THREAD_K = 4;
layout(constant_id = 46) const uint ACROSS = 1;
layout(constant_id = 47) const uint STEP_R = 1;  // Filter rows in one step: 1, or R if STEP_S is S.

const uint BLOCK_K = LANES * ACROSS * THREAD_K;

uvec2 workgroup = CHANNELS_FIRST ? gl_WorkGroupID.yx : gl_WorkGroupID.xy;  // Tiles, channels.
uint own_k;        // Its first channel within the block, if LANES is 1.
uint tile_start;  // The first of its pixels that no other tile has.
float accumulators[THREAD_K * THREAD_P];

// The last tile of a row moves left to be whole, and invocations past the end have no pixel.
void locate_tile() {
    own_k = gl_LocalInvocationID.x % ACROSS * THREAD_K;
    const uvec3 tiles = uvec3((extent.x + THREAD_P - 1) / THREAD_P, extent.yz);
    const uint index = LANES == 1 ? gl_GlobalInvocationID.x / ACROSS : workgroup.x;
    const uint count = N * tiles.x * tiles.y * tiles.z;
    tile = unravel(min(index, count - 1), tiles);
    const uint wanted = tile.x * THREAD_P;
    tile.x = min(wanted, extent.x - THREAD_P);
    tile_start = index < count ? wanted - tile.x : THREAD_P;
    [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) accumulators[i] = 0;
}

// The invocation's j-th channel within its group, as it is in lane i.
uint channel_of(uint j, uint i) { return workgroup.y * BLOCK_K + own_k + j * LANES + i; }

// The weight for channel j, from packed rows of BLOCK_K channels. `rows` points at channel own_k.
// They are bytes only if LANES is 1.
float load_weight(Address rows, uint row, uint j) {
    const uint first = row * BLOCK_K + j * LANES;
    if (OPTIONAL_W_IN_BYTES) {
        const uint e = THREAD_K % 4 == 0 ? j % 4 : 0;
        return centred_weight(load_bytes(rows, first - e), e, w_zero(gl_WorkGroupID.z * K + min(channel_of(j, 0), K - 1)));
    }
    if (LANES == 1 && THREAD_K % 4 == 0) return load_vector(rows, first / 4 * 4, 4, false)[j % 4];
    return load_lanes(rows, first, 1, LAST_LANE, false);
}

// One step of the main loop, which the kernel defines: some channels, STEP_R rows and STEP_S taps,
// less the first `skipped` of those.
void multiply_step(uint channel_step, uint first_row, uint first_s, uint skipped);

void take_step(uint channel_step, uint first_row, uint first_s, uint skipped) {
    float totals[THREAD_K * THREAD_P];
    if (EXACT) [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) totals[i] = accumulators[i], accumulators[i] = STEP_START;
    multiply_step(channel_step, first_row, first_s, skipped);
    if (EXACT) [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) accumulators[i] = carried(totals[i], accumulators[i]);
}

// The last step of a row moves left to be whole, and skips the taps that the one before it took.
// Where a row has only one whole step, the inner loop's condition is a constant, and the loop is gone.
void accumulate(uint channel_steps) {
    const uint ROW_STEPS = T * R / STEP_R;
    uint step = 0;
    do {
        const uint channel_step = step / ROW_STEPS, first_row = step % ROW_STEPS * STEP_R;
        uint first_s = 0;
        [[dont_unroll]] do {
            take_step(channel_step, first_row, first_s, 0);
        } while (2 * STEP_S <= S && (first_s += STEP_S) + STEP_S <= S);
        if (S % STEP_S > 0) take_step(channel_step, first_row, S - STEP_S, STEP_S - S % STEP_S);
    } while (++step < channel_steps * ROW_STEPS);
}

void finish_tile() {
    [[unroll]] for (uint j = 0; j < THREAD_K; j += Y_VECTOR_K) {
        const Output first = lane_output_at(tile, channel_of(j, 0));
        begin_channel(first);
        vec4 results[THREAD_P];
        [[unroll]] for (uint p = 0; p < THREAD_P; p += Y_VECTOR_P) {
            vec4 sums = vec4(0);
            [[unroll]] for (uint e = 0; e < Y_VECTOR_WIDTH; e++) {
                sums[e] = accumulators[(j + e % Y_VECTOR_K) * THREAD_P + p + e % Y_VECTOR_P];
            }
            results[p] = finished(sums, along_row(first, p));
        }
        if ((RAGGED_K && channel_of(j, lane) >= K) || (LANES == 1 && tile_start == THREAD_P)) continue;
        [[unroll]] for (uint p = 0; p < THREAD_P; p += Y_VECTOR_P) {
            // Where tiles overlap, both store the same bits. But a partial sum is added only once.
            if (!ACCUMULATES || p >= tile_start) store_output(along_row(first, p), results[p]);
        }
    }
}
