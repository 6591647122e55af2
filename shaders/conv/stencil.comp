#version 460
// Direct convolution for few output channels, with filters of any size: a blur, a depthwise layer
// with channels first, or the last layer of an upscaler.
//
// A workgroup has a tile of TILE_H × TILE_W pixels for THREAD_K channels. It brings the tile's inputs
// into shared memory, a *stage* of the reduction at a time, with the padding filled in. So the main
// loop has no masks, and all its lanes use the same weights.
//
// An invocation accumulates THREAD_P neighbours in a row. That number is odd, which puts
// neighbouring invocations on different banks. Workgroup (x, y, z) has tile x and channel block y of
// group z. Weights are packed as [group][channel block][index][channel].
//
// Limits: STEP_R is 1, or it is R and STAGE_R. STAGE_S is a multiple of STEP_S.
//
// variants: HALF|BYTES

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "epilogue.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint THREAD_K = 1;
layout(constant_id = 41) const uint THREAD_P = 7;
layout(constant_id = 42) const uint ACROSS = 8;  // Invocations in a row of the tile.
layout(constant_id = 43) const uint TILE_H = 16;
layout(constant_id = 44) const uint STAGE_C = 1;  // The channels, filter rows and taps of a row in a stage.
layout(constant_id = 45) const uint STAGE_R = 1;
layout(constant_id = 46) const uint STAGE_S = 1;
layout(constant_id = 47) const uint STEP_R = 1;  // The same in one step of the main loop.
layout(constant_id = 48) const uint STEP_S = 1;
layout(constant_id = 49) const uint PITCH = 64;  // The floats from row to row of the inputs in shared memory.
layout(constant_id = 50) const uint X_VECTOR_WIDTH = 1;  // 4 only if whole rows of aligned vectors may be read.
layout(constant_id = 51) const uint LEAD = 0;    // Columns ahead of the first input, which align its vector.

const uint TILE_W = ACROSS * THREAD_P, INVOCATIONS = ACROSS * TILE_H;
const uint PLANE = ((TILE_H - 1) * STRIDE_H + (STAGE_R - 1) * DILATION_H + 1) * PITCH;
const uint INPUTS = STAGE_C * PLANE, OUTPUTS = THREAD_K * TILE_H * TILE_W;

// A row's remaining taps, which fill no step, belong to its last stage.
const uint STEPPED_S = S / STEP_S * STEP_S;
const uint S_STAGES = (STEPPED_S + STAGE_S - 1) / STAGE_S, R_STAGES = (R + STAGE_R - 1) / STAGE_R;

shared float tile[INPUTS > OUTPUTS ? INPUTS : OUTPUTS];

uvec4 first_pixel;
float accumulators[THREAD_K * THREAD_P];

// ---- The inputs.

// Where x has a place of the tile's planes, for channel 0, and whether that is no padding zero. Past the
// subproblem's last input, that one is repeated. Only outputs that are not stored use it.
bool locate_input(ivec3 corner, uint place, out uint index) {
    const ivec3 at = corner + ivec3(place % PITCH - LEAD, place / PITCH, 0);
    ivec3 from = source(min(at, window_corner(extent - 1) + tap_shift(TAPS - 1)));
    if (X_VECTOR_WIDTH > 1) from.x = clamp(at.x, 0, x_size.x - 4);
    index = x_image(first_pixel.w) + x_place(from);
    return has_value(at);
}

// A batch of about 8 loads is in flight at once.
void share_inputs(uint first_c, uvec3 first_tap) {
    const uint TURN = INVOCATIONS * X_VECTOR_WIDTH, TURNS = (PLANE + TURN - 1) / TURN;
    const uint MOST = (8 + STAGE_C - 1) / STAGE_C, BATCHES = (TURNS + MOST - 1) / MOST, BATCH = (TURNS + BATCHES - 1) / BATCHES;
    const ivec3 corner = window_corner(first_pixel.xyz) + shift_of(first_tap);
    [[dont_unroll]] for (uint batch = 0; batch < BATCHES; batch++) {
        const uint first = gl_LocalInvocationID.x * X_VECTOR_WIDTH + batch * BATCH * TURN;
        vec4 values[BATCH * STAGE_C];
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            uint index;
            const bool is_value = locate_input(corner, min(first + i * TURN, PLANE - X_VECTOR_WIDTH), index);
            [[unroll]] for (uint c = 0; c < STAGE_C; c++) {
                const uint channel = x_channel(gl_WorkGroupID.z * C + min(first_c + c, C - 1));
                values[i * STAGE_C + c] = load_or_zeros((index + channel) * X_BYTES, X_VECTOR_WIDTH, is_value);
            }
        }
        [[unroll]] for (uint i = 0; i < BATCH; i++) if (first + i * TURN < PLANE) {
            [[unroll]] for (uint c = 0; c < STAGE_C; c++) [[unroll]] for (uint e = 0; e < X_VECTOR_WIDTH; e++) {
                tile[first + (c * PLANE + i * TURN + e)] = values[i * STAGE_C + c][e];
            }
        }
    }
}

// ---- The products.

// Multiplies some taps of STEP_R rows. `first_input` is in the tile, and `first_index` in the reduction.
void multiply_step(uint first_input, uint first_index, uint taps) {
    const uint block = gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    const Address weights = advance(w, 4 * (block * w_stride + first_index * THREAD_K));
    [[unroll]] for (uint r = 0; r < STEP_R; r++) [[unroll]] for (uint s = 0; s < taps; s++) {
        [[unroll]] for (uint j = 0; j < THREAD_K; j++) {
            const float weight = load(weights, (r * S + s) * THREAD_K + j, false);
            [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
                const float value = tile[first_input + (r * DILATION_H * PITCH + s * DILATION_W + p * STRIDE_W)];
                accumulators[j * THREAD_P + p] = fma(weight, value, accumulators[j * THREAD_P + p]);
            }
        }
    }
}

// The part of a filter row that the stage has. Here and below, a loop's condition starts with a constant
// that removes the loop if it has only one turn.
void multiply_row(uint first_input, uint first_index, uint first_s) {
    const uint taps = S_STAGES == 1 ? STEPPED_S : min(STAGE_S, STEPPED_S - first_s);
    uint s = 0;
    [[dont_unroll]] do {
        multiply_step(first_input + s * DILATION_W, first_index + first_s + s, STEP_S);
    } while (STEP_S < STEPPED_S && (s += STEP_S) < taps);
    if (first_s + taps == STEPPED_S) multiply_step(first_input + taps * DILATION_W, first_index + STEPPED_S, S - STEPPED_S);
}

void multiply_stage(uint first_c, uvec3 first_tap) {
    const uvec2 own = uvec2(gl_LocalInvocationID.x % ACROSS * THREAD_P, gl_LocalInvocationID.x / ACROSS);
    const uint first_input = own.y * STRIDE_H * PITCH + own.x * STRIDE_W + LEAD;
    const uint channels = min(STAGE_C, C - first_c), rows = min(STAGE_R, R - first_tap.y);
    uint c = 0;
    do {
        uint r = 0;
        [[dont_unroll]] do {
            const uint row = ((first_c + c) * T + first_tap.z) * R + first_tap.y + r;
            multiply_row(first_input + c * PLANE + r * DILATION_H * PITCH, row * S, first_tap.x);
        } while (STEP_R < STAGE_R && ++r < rows);
    } while (STAGE_C > 1 && ++c < channels);
}

// ---- The outputs pass through shared memory in the order of y, so that neighbouring invocations store
// neighbours.

void share_outputs() {
    [[unroll]] for (uint j = 0; j < THREAD_K; j++) [[unroll]] for (uint p = 0; p < THREAD_P; p++) {
        const uint pixel = gl_LocalInvocationID.x * THREAD_P + p;
        tile[Y_CHANNELS_LAST ? pixel * THREAD_K + j : j * TILE_H * TILE_W + pixel] = accumulators[j * THREAD_P + p];
    }
}

void finish_outputs(uint first) {
    float results[THREAD_P];
    uint places[THREAD_P];
    bool exists[THREAD_P];
    [[unroll]] for (uint i = 0; i < THREAD_P; i++) {
        const uint place = gl_LocalInvocationID.x + (first * THREAD_P + i) * INVOCATIONS;
        const uint j = Y_CHANNELS_LAST ? place % THREAD_K : first;
        const uint pixel = Y_CHANNELS_LAST ? place / THREAD_K : gl_LocalInvocationID.x + i * INVOCATIONS;
        const uvec3 wanted = uvec3(first_pixel.xy + uvec2(pixel % TILE_W, pixel / TILE_W), gl_WorkGroupID.y * THREAD_K + j);
        const uvec3 at = min(wanted, uvec3(extent.xy, K) - 1);
        const Output own = output_at(uvec4(at.xy, first_pixel.zw), gl_WorkGroupID.z * K + at.z);
        begin_channel(own);
        results[i] = finished(vec4(tile[place]), own).x;
        exists[i] = at == wanted;
        places[i] = bounded(own.place.x + own.place.y);
    }
    [[unroll]] for (uint i = 0; i < THREAD_P; i++) if (exists[i]) store_at(places[i], vec4(results[i]));
}

void main() {
    const uvec2 size = uvec2(TILE_W, TILE_H);
    first_pixel = unravel(gl_WorkGroupID.x, uvec3((extent.xy + size - 1) / size, extent.z)) * uvec4(size, 1, 1);
    [[unroll]] for (uint i = 0; i < THREAD_K * THREAD_P; i++) accumulators[i] = 0;

    const uint FILTER_STAGES = T * R_STAGES * S_STAGES;
    uint stage = 0;
    do {
        const uint first_c = stage / FILTER_STAGES * STAGE_C;
        const uvec3 first_tap = uvec3(stage % S_STAGES * STAGE_S, stage / S_STAGES % R_STAGES * STAGE_R, stage / (S_STAGES * R_STAGES) % T);
        share_inputs(first_c, first_tap);
        barrier();
        multiply_stage(first_c, first_tap);
        barrier();
    } while (++stage < (C + STAGE_C - 1) / STAGE_C * FILTER_STAGES);

    share_outputs();
    barrier();
    [[unroll]] for (uint first = 0; first < THREAD_K; first++) finish_outputs(first);
}
