#version 460
// Direct convolution as a CPU's matrix library would do it, for lavapipe (lanes.glsl).
//
// A workgroup is one subgroup, whose tile is THREAD_K vectors of channels by THREAD_P pixels. The
// pixels follow each other through rows and images. One step of the loop takes STEP_C channels of
// one tap: for each channel it loads a vector of weights, and broadcasts each pixel's input.
//
// lavapipe blends every value that a loop carries with its old one, which so needs a register too.
// Therefore each step starts fresh sums, which have the registers to themselves, and adds them to the
// tile's at its end. That is also where a tap in the padding is dropped, so no load needs a mask.
//
// Weights are packed as [group][channel block][index][channel].
// If they are bytes, a lane loads a word with four neighbouring channels, and its sums are sorted at the end.
// Limits: STEP_C is at most C. With weights in bytes, THREAD_K is 4.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "lane_loops.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const bool CHANNELS_FIRST = false;  // Whether the grid's x and y are swapped.
layout(constant_id = 41) const uint THREAD_K = 4;
layout(constant_id = 42) const uint THREAD_P = 6;
layout(constant_id = 43) const uint STEP_C = 16;
// The last step moves back to be whole. These are the channels that it shares with the one before.
layout(constant_id = 44) const uint OVERLAP = 0;
layout(constant_id = 45) const bool ONE_ROW = false;  // Whether all pixels follow each other evenly.
// A vector that would pass the last channel moves back, so that the epilogue loads whole vectors.
// If LANES does not divide K, its sums then change lanes. Only a K under LANES needs RAGGED_K.
layout(constant_id = 46) const bool MOVES_BACK = false;
layout(constant_id = 47) const bool CHANGES_LANES = false;

#include "lane_stores.glsl"

const uint BLOCK_K = LANES * THREAD_K;

// Each lane works out the addresses of one pixel, and a wide tile has several sets of lanes.
const uint SETS = (THREAD_P + LANES - 1) / LANES;
#define OF_PIXEL(values, p) subgroupBroadcast(values[(p) / LANES], (p) % LANES)

uvec2 workgroup = CHANNELS_FIRST ? gl_WorkGroupID.yx : gl_WorkGroupID.xy;  // Tiles, channels.
uvec4 pixels[SETS];
ivec3 corners[SETS];
uint corner_indices[SETS];
float accumulators[THREAD_K * THREAD_P];

// Past the end, a tile repeats the last pixel.
void locate_pixels() {
    [[unroll]] for (uint i = 0; i < SETS; i++) {
        const uint index = min(workgroup.x * THREAD_P + i * LANES + lane, pixel_count() - 1);
        const uint row = ONE_ROW ? 0 : quotient(index, extent.x), slice = ONE_ROW ? 0 : quotient(row, extent.y);
        const uint image = VOLUME ? quotient(slice, extent.z) : slice;
        pixels[i] = uvec4(index - row * extent.x, row - slice * extent.y, VOLUME ? slice - image * extent.z : 0, image);
        corners[i] = window_corner(pixels[i].xyz);
        corner_indices[i] = x_image(image) + x_place(corners[i]);
    }
}

int w_zeros[THREAD_K];

float load_weights(Address rows, uint row, uint j) {
    if (OPTIONAL_W_IN_BYTES) return centred_weight(floatBitsToUint(load_aligned_lanes(rows, row * LANES)), j, w_zeros[j]);
    return load_aligned_lanes(rows, row * BLOCK_K + j * LANES);
}

void multiply_step(uint first_new, uint tap) {
    const uint first_c = OVERLAP > 0 ? min(first_new, C - STEP_C) : first_new;
    const uint block = gl_WorkGroupID.z * gl_NumWorkGroups[CHANNELS_FIRST ? 0 : 1] + workgroup.y;
    const Address rows = past(w, W_BYTES * (block * w_stride + (first_c * TAPS + tap) * BLOCK_K));
    const Address channels = past(x, X_BYTES * x_channel(gl_WorkGroupID.z * C + first_c));

    uint offsets[SETS], masks[SETS];
    [[unroll]] for (uint i = 0; i < SETS; i++) {
        const ivec3 at = corners[i] + tap_shift(tap);
        masks[i] = has_value(at) ? ~0u : 0;
        offsets[i] = X_BYTES * (PADDING_MODE == ZEROS ? corner_indices[i] + x_place(tap_shift(tap)) & masks[i]
                                                      : x_image(pixels[i].w) + x_place(source(at)));
    }

    float sums[THREAD_K * THREAD_P];
    [[unroll]] for (uint c = 0; c < STEP_C; c++) {
        float weights[THREAD_K];
        [[unroll]] for (uint j = 0; j < THREAD_K; j++) weights[j] = load_weights(rows, c * TAPS, j);
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            float value = load_x(past(past(channels, X_BYTES * x_channel(c)), OF_PIXEL(offsets, p)), 0);
            if (HAS_PROLOGUE) value = prepared(vec4(value), 1, OF_PIXEL(pixels, p).w, first_c + c).x;
            [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
                const uint at = j * THREAD_P + p;
                sums[at] = c == 0 && !EXACT ? weights[j] * value : fma(weights[j], value, c == 0 ? STEP_START : sums[at]);
                if (c + 1 == OVERLAP) sums[at] = lane < (first_c == first_new ? ~0u : 0) ? sums[at] : EXACT ? STEP_START : 0;
            }
        }
    }
    [[unroll]] for (uint p = 0; p < THREAD_P; p++) [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
        const uint at = j * THREAD_P + p;
        const float total = EXACT ? carried(accumulators[at], sums[at]) : accumulators[at] + sums[at];
        accumulators[at] = lane < OF_PIXEL(masks, p) ? total : accumulators[at];
    }
}

void accumulate() {
    [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) accumulators[i] = 0;
    [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
        w_zeros[j] = w_zero(gl_WorkGroupID.z * K + min(workgroup.y * BLOCK_K + 4 * lane + j, K - 1));
    }
    const uint steps = (C + STEP_C - 1) / STEP_C * TAPS;
    uint counts = lane, step;
    do {
        step = next_turn(counts);
        multiply_step(step / TAPS * STEP_C, step % TAPS);
    } while (step + 1 < steps);
}

// From four neighbouring channels in each lane to neighbouring channels across the lanes.
void sort_sums() {
    float in_words[THREAD_K * THREAD_P];
    [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) in_words[i] = accumulators[i];
    [[unroll]] for (uint j = 0; j < THREAD_K; j++) [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        [[unroll]] for (uint e = 0; e < THREAD_K; e++) {
            const float offered = subgroupShuffle(in_words[e * THREAD_P + p], (j * LANES + lane) / 4);
            if (lane % 4 == e) accumulators[j * THREAD_P + p] = offered;
        }
    }
}

// A repeated pixel stores the same bits again. But a partial sum is added only once.
void finish_tile() {
    uint own_places[SETS];
    [[unroll]] for (uint i = 0; i < SETS; i++) own_places[i] = pixel_in_y(pixels[i]);
    [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
        const uint first_new = workgroup.y * BLOCK_K + j * LANES, first_k = MOVES_BACK ? min(first_new, K - LANES) : first_new;
        Output at = lane_output_at(uvec4(0), first_k);
        begin_channel(at);
        uint places[THREAD_P];
        float results[THREAD_P];
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            at.pixel = OF_PIXEL(pixels, p), at.place.x = places[p] = OF_PIXEL(own_places, p);
            float sum = accumulators[j * THREAD_P + p];
            if (CHANGES_LANES) sum = subgroupShuffle(sum, (first_k + lane - first_new) % LANES);
            results[p] = finished(vec4(sum), at).x;
        }
        if ((RAGGED_K && first_k + lane >= K) || (MOVES_BACK && first_k + lane < first_new)) continue;
        if (STORES_WORDS) store_in_words(places, at.place.y, results);
        else [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
            at.place.x = places[p];
            if (!ACCUMULATES || workgroup.x * THREAD_P + p < pixel_count()) store_output(at, vec4(results[p]));
        }
    }
}

void main() {
    locate_pixels();
    accumulate();
    if (OPTIONAL_W_IN_BYTES) sort_sums();
    finish_tile();
}
