#version 460
// Depthwise convolution with channels last, for lavapipe (lanes.glsl).
//
// A workgroup is one subgroup. It has one register tile (register_tile.glsl) of pixels, and takes up
// to CHANNELS of their channels, a vector at a time. So it works out its addresses once, and passes
// over x and y in the order of their memory. The last vector moves back to be whole.
//
// The subproblem is given as one group with K channels, and the weights are packed as [tap][channel].
// A tap's channels are followed by as many zeros, which an input in the padding reads.
// Limits: K is at least LANES, THREAD_K is 1, and one step has the whole filter. Four channels of bytes
// fill a word of x.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "lane_loops.glsl"
#include "epilogue.glsl"
#include "register_tile.glsl"
#include "lane_stores.glsl"

layout(constant_id = 50) const uint CHANNELS = 256;

// The inputs that the tile reads from a row. Where its windows overlap, each is listed once.
const uint PER_PIXEL = DILATION_W > 1 ? S : uint(STRIDE_W) < S ? uint(STRIDE_W) : S;
const uint INPUTS = (THREAD_P - 1) * PER_PIXEL + S;

int column_of(uint i) {
    const uint p = min(i / PER_PIXEL, THREAD_P - 1);
    return column_of(p, i - p * PER_PIXEL);
}

// lavapipe moves nothing out of a loop, so all that the channels share is worked out here.
uint64_t input_starts[R * INPUTS], tap_starts[R * S];  // The addresses of channel 0.
int centres[R * INPUTS];  // The zero point of each input that is bytes. That of the zeros is 0.

void locate_inputs() {
    const uint64_t inputs = packUint2x32(x), weights = packUint2x32(w), zeros = weights + 4 * K;
    [[unroll]] for (uint r = 0; r < R; r++) {
        const Row row = locate_row(r, 0);
        [[unroll]] for (uint s = 0; s < S; s++) tap_starts[r * S + s] = weights + (r * S + s) * 8 * K;
        [[unroll]] for (uint i = 0; i < INPUTS; i++) {
            const uint64_t start = inputs + X_BYTES * input_index(row, 0, 0, column_of(i));
            input_starts[r * INPUTS + i] = has_value(row, column_of(i)) ? start : zeros;
            centres[r * INPUTS + i] = has_value(row, column_of(i)) ? x_centre : 0;
        }
    }
}

float load_channels(uint64_t start, bool is_half) {
    return load_lanes(unpackUint2x32(start + (is_half ? 2 : 4) * own_k), 0, 1, LAST_LANE, is_half);
}

float load_input(uint i) {
    if (EXACT) return float(from_byte(load_byte_lanes(unpackUint2x32(input_starts[i] + own_k), 0, LAST_LANE), X_BYTE) - centres[i]);
    return load_channels(input_starts[i], X_HALF);
}

void multiply_step(uint, uint, uint, uint) {
    [[unroll]] for (uint r = 0; r < R; r++) {
        float weights[S], inputs[INPUTS];
        [[unroll]] for (uint s = 0; s < S; s++) weights[s] = load_channels(tap_starts[r * S + s], false);
        [[unroll]] for (uint i = 0; i < INPUTS; i++) inputs[i] = load_input(r * INPUTS + i);
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) [[unroll]] for (uint s = 0; s < S; s++) {
            const float weight = weights[s], value = inputs[p * PER_PIXEL + s];
            accumulators[p] = r + s == 0 && !EXACT ? weight * value : fma(weight, value, r + s == 0 ? STEP_START : accumulators[p]);
        }
    }
}

void finish_in_words() {
    const Output first = lane_output_at(tile, own_k);
    begin_channel(first);
    uint places[THREAD_P];
    float results[THREAD_P];
    [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        places[p] = along_row(first, p).place.x, results[p] = finished(vec4(accumulators[p]), along_row(first, p)).x;
    }
    store_in_words(places, first.place.y, results);
}

void main() {
    const uint first = workgroup.y * CHANNELS, end = min(first + CHANNELS, K);
    workgroup.y = 0;  // own_k has all of the channel.
    locate_tile();
    locate_inputs();
    uint counts = lane, next;
    do {
        next = first + (next_turn(counts) + 1) * LANES;
        own_k = min(next, K) - LANES;
        multiply_step(0, 0, 0, 0);
        if (EXACT) [[unroll]] for (uint p = 0; p < THREAD_P; p++) accumulators[p] = carried(0, accumulators[p]);
        if (STORES_WORDS) finish_in_words();
        else finish_tile();
    } while (next < end);
}
