#version 460
// One time step of a recurrent layer. An invocation has one hidden unit of one direction and one
// item of the batch. With LANES > 1 a subgroup has so many neighbouring units (lanes.glsl).
//
// ir/recurrent.py has the operands' shapes. `previous` and `y` are one step's states.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "activation.glsl"
#include "lanes.glsl"

layout(push_constant) uniform Arguments {
    Address x, r, extra, lengths, previous, gated, y;
    uint units, batch, count, first;
    uint times[2];  // For each direction.
    float bound, alphas[3], betas[3];
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint CELL = 0;
layout(constant_id = 2) const uint GATES = 1;
layout(constant_id = 3) const uint DIRECTIONS = 1;
layout(constant_id = 4) const bool HAS_EXTRA = false;
layout(constant_id = 5) const bool HAS_LENGTHS = false;
layout(constant_id = 6) const uint ACTIVATION_0 = 0;
layout(constant_id = 7) const uint ACTIVATION_1 = 0;
layout(constant_id = 8) const uint ACTIVATION_2 = 0;
layout(constant_id = 9) const bool ROUNDS_STATE = false;

const uint PARTS = CELL == LSTM ? 2 : 1;

// ONNX gives a cell more activations than an epilogue has.
float cell_function(float v, uint kind, float alpha, float beta) {
    if (kind == MULADD) return multiply_add(alpha, v, beta);
    if (kind == ELU) return v > 0 ? v : alpha * (exp(v) - 1);
    if (kind == SOFTPLUS) return larger(v, 0) + log1p(exp(-abs(v)));
    if (kind == SOFTSIGN) return v / (1 + abs(v));
    if (kind == THRESHOLDED_RELU) return v > alpha ? v : 0;
    if (kind == SCALED_TANH) return alpha * stable_tanh(beta * v);
    return activate(v, kind, alpha, beta);
}

float f(float v) { return cell_function(limit(v, -bound, bound), ACTIVATION_0, alphas[0], betas[0]); }
float g(float v) { return cell_function(limit(v, -bound, bound), ACTIVATION_1, alphas[1], betas[1]); }

float own(Address base, uint row, uint unit) { return load_lanes(base, bounded(row * units + unit), 1, LAST_LANE, false); }

// The scale and the zero point with which a byte spans one item's h and 0.
vec2 byte_steps(uint line) {
    float low = 0, high = 0;
    uint k = 0;
    do {
        const float value = Floats(previous).v[line * PARTS * units + k];
        low = min(low, value);
        high = max(high, value);
    } while (++k < units);
    const float scale = high > low ? (high - low) / 255 : 1;
    return vec2(scale, roundEven(-low / scale));
}

float rounded(float v, vec2 steps) { return limit(roundEven(v / steps.x), -steps.y, 255 - steps.y) * steps.x; }

void main() {
    if (LANES == 1 && gl_GlobalInvocationID.x >= count) return;
    const uint at = first + own_step(count), steps = (units + LANES - 1) / LANES;
    const uint line = at / steps, unit = min((at - line * steps) * LANES, units - LANES);
    const uint direction = uint(line >= batch), item = line - direction * batch, time = direction == 0 ? times[0] : times[1];

    vec4 given = vec4(0), recurrent = vec4(0), extras = vec4(0);
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) {
        given[gate] = own(x, ((time * batch + item) * DIRECTIONS + direction) * GATES + gate, unit);
        if (HAS_EXTRA && gate < 3) extras[gate] = own(extra, direction * 3 + gate, unit);
    }
    const float h = own(previous, line * PARTS, unit), c = own(previous, line * PARTS + PARTS - 1, unit);
    const vec2 rounding = ROUNDS_STATE ? byte_steps(line) : vec2(1, 0);
    uint k = 0;
    do {
        const float stored = Floats(previous).v[line * PARTS * units + k];
        const float value = ROUNDS_STATE ? rounded(stored, rounding) : stored;
        const float last = CELL == GRU_AFTER_RESET ? Floats(gated).v[line * units + k] : value;
        [[unroll]] for (uint gate = 0; gate < GATES; gate++) {
            recurrent[gate] += (gate == 2 ? last : value) * own(r, (direction * units + k) * GATES + gate, unit);
        }
    } while (++k < units);

    const vec4 sums = given + recurrent;
    vec2 state;
    if (CELL == RNN) state.x = f(sums.x);
    else if (CELL == GRU_RESET) state.x = f(sums.y) * h;
    else if (CELL == LSTM) {
        state.y = f(sums.z + extras.z * c) * c + f(sums.x + extras.x * c) * g(sums.w);
        state.x = f(sums.y + extras.y * state.y) * cell_function(state.y, ACTIVATION_2, alphas[2], betas[2]);
    } else {
        const float reset = CELL == GRU ? f(sums.y) : 1;
        state.x = (1 - f(sums.x)) * g(given.z + reset * (recurrent.z + extras.z)) + f(sums.x) * h;
    }
    if (HAS_LENGTHS && int(time) >= int(Words(lengths).v[item])) state = vec2(h, c);
    [[unroll]] for (uint part = 0; part < PARTS; part++) OutFloats(y).v[(line * PARTS + part) * units + unit + lane] = state[part];
}
