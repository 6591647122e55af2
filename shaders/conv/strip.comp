#version 460
// Depthwise convolution with channels last, for lavapipe (lanes.glsl).
//
// A workgroup is one subgroup. It has one register tile (register_tile.glsl) of pixels, and takes up
// to CHANNELS of their channels, a vector at a time. So it works out its addresses once, and passes
// over x and y in the order of their memory. The last vector moves back to be whole.
//
// The subproblem is given as one group with K channels, and the weights are packed as [tap][channel].
// Limits: K is at least LANES, THREAD_K is 1, and one step has the whole filter.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "lane_loops.glsl"
#include "epilogue.glsl"
#include "register_tile.glsl"

layout(constant_id = 50) const uint CHANNELS = 256;

// The inputs that the tile reads from a row. Where its windows overlap, each is listed once.
const uint PER_PIXEL = DILATION_W > 1 ? S : uint(STRIDE_W) < S ? uint(STRIDE_W) : S;
const uint INPUTS = (THREAD_P - 1) * PER_PIXEL + S;

int column_of(uint i) {
    const uint p = min(i / PER_PIXEL, THREAD_P - 1);
    return column_of(p, i - p * PER_PIXEL);
}

// lavapipe moves nothing out of a loop, so all that the channels share is worked out here.
Address row_starts[R], tap_starts[R * S];
int distances[INPUTS];  // In bytes, from a row's first input.
bool has_values[R * INPUTS];

void locate_inputs() {
    [[unroll]] for (uint r = 0; r < R; r++) {
        const Row row = locate_row(r, 0);
        const uint first = input_index(row, 0, 0, 0);
        row_starts[r] = past(x, X_BYTES * first);
        [[unroll]] for (uint s = 0; s < S; s++) tap_starts[r * S + s] = past(w, 4 * (r * S + s) * K);
        [[unroll]] for (uint i = 0; i < INPUTS; i++) {
            if (r == 0) distances[i] = int(X_BYTES * (input_index(row, 0, 0, column_of(i)) - first));
            has_values[r * INPUTS + i] = has_value(row, column_of(i));
        }
    }
}

void multiply_step(uint, uint, uint, uint) {
    [[unroll]] for (uint r = 0; r < R; r++) {
        const Address start = past(row_starts[r], X_BYTES * own_k);
        float weights[S], inputs[INPUTS];
        [[unroll]] for (uint s = 0; s < S; s++) {
            weights[s] = load_lanes(past(tap_starts[r * S + s], 4 * own_k), 0, 1, LAST_LANE, false);
        }
        [[unroll]] for (uint i = 0; i < INPUTS; i++) {
            const float value = load_lanes(past(start, distances[i]), 0, 1, LAST_LANE, X_HALF);
            inputs[i] = has_values[r * INPUTS + i] ? value : 0;
        }
        [[unroll]] for (uint p = 0; p < THREAD_P; p++) [[unroll]] for (uint s = 0; s < S; s++) {
            const float weight = weights[s], value = inputs[p * PER_PIXEL + s];
            accumulators[p] = r + s == 0 ? weight * value : fma(weight, value, accumulators[p]);
        }
    }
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
        finish_tile();
    } while (next < end);
}
