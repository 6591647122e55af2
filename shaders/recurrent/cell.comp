#version 460
// One time step of a recurrent layer. A team (team.glsl) has one hidden unit of one direction and one
// item of the batch, and its members share the product with h.
//
// With LANES > 1 a subgroup has so many neighbouring units (lanes.glsl), and r is packed as
// [direction][step][k][gate][lane]. ir/recurrent.py has the other shapes. `previous` and `y` are one step's states.
//
// variants: SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "lanes.glsl"

layout(push_constant) uniform Arguments {
    Address x, r, extra, lengths, previous, gated, y;
    uint units, batch, rows, first;
    uint times[2];  // For each direction.
    float bound, alphas[3], betas[3];
};

layout(constant_id = 16) const uint VECTOR_WIDTH = 1;  // The places of h in one access.

#include "team.glsl"

layout(constant_id = 1) const uint CELL = 0;
layout(constant_id = 2) const uint GATES = 1;
layout(constant_id = 3) const uint DIRECTIONS = 1;
layout(constant_id = 4) const bool HAS_EXTRA = false;
layout(constant_id = 5) const bool HAS_LENGTHS = false;
layout(constant_id = 6) const uint ACTIVATION_0 = 0;
layout(constant_id = 7) const uint ACTIVATION_1 = 0;
layout(constant_id = 8) const uint ACTIVATION_2 = 0;
layout(constant_id = 9) const bool ROUNDS_STATE = false;
layout(constant_id = 20) const uint UNROLL = 1;  // The vectors of h in a turn of the loop. Above 1, a team has one member.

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

vec4 vector_at(Address base, uint row, uint at) { return load_vector(base, row * units + at * VECTOR_WIDTH, VECTOR_WIDTH, false); }

// The scale and the zero point with which a byte spans one item's h and 0.
vec2 byte_steps(uint line) {
    const uint vectors = units / VECTOR_WIDTH;
    vec4 lows = vec4(0), highs = vec4(0);
    uint at = member();
    do {
        const vec4 values = vector_at(previous, line * PARTS, at);
        lows = min(lows, values);
        highs = max(highs, values);
    } while ((at += MEMBERS) < vectors);
    const float low = combine_team(lows, MINIMUM).x, high = combine_team(highs, MAXIMUM).x;
    const float scale = high > low ? (high - low) / 255 : 1;
    return vec2(scale, roundEven(-low / scale));
}

vec4 rounded(vec4 v, vec2 steps) {
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) v[e] = limit(roundEven(v[e] / steps.x), -steps.y, 255 - steps.y) * steps.x;
    return v;
}

// The weights of one vector of h. `block` counts the steps of lanes in both directions.
vec4 weights_at(uint block, uint direction, uint unit, uint gate, uint at) {
    if (LANES == 1) return vector_at(r, (direction * GATES + gate) * units + unit, at);
    const uint first = bounded((block * units + at * VECTOR_WIDTH) * GATES * LANES);
    vec4 weights = vec4(0);
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) weights[e] = load_lanes(r, first + (e * GATES + gate) * LANES, 1, LAST_LANE, false);
    return weights;
}

// What h adds to each gate of a unit. No team has more members than h has vectors.
vec4 products(uint line, uint block, uint direction, uint unit) {
    const uint vectors = units / VECTOR_WIDTH;
    const vec2 rounding = ROUNDS_STATE ? byte_steps(line) : vec2(1, 0);
    vec4 sums[4] = vec4[](vec4(0), vec4(0), vec4(0), vec4(0));
    uint at = member();
    do [[unroll]] for (uint i = 0; i < UNROLL; i++, at += MEMBERS) {
        const vec4 stored = vector_at(previous, line * PARTS, at);
        const vec4 values = ROUNDS_STATE ? rounded(stored, rounding) : stored;
        const vec4 last = CELL == GRU_AFTER_RESET ? vector_at(gated, line, at) : values;
        [[unroll]] for (uint gate = 0; gate < GATES; gate++) {
            sums[gate] += (gate == 2 ? last : values) * weights_at(block, direction, unit, gate, at);
        }
    } while (at < vectors);
    vec4 totals = vec4(0);
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) totals[gate] = combine_team(sums[gate], SUM).x;
    return totals;
}

void main() {
    const uint at = first + (LANES > 1 ? own_step(rows) : own_row()), steps = (units + LANES - 1) / LANES;
    const uint line = at / steps, unit = min((at - line * steps) * LANES, units - LANES);
    const uint direction = uint(line >= batch), item = line - direction * batch, time = direction == 0 ? times[0] : times[1];

    vec4 given = vec4(0), extras = vec4(0);
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) {
        given[gate] = own(x, ((time * batch + item) * DIRECTIONS + direction) * GATES + gate, unit);
        if (HAS_EXTRA && gate < 3) extras[gate] = own(extra, direction * 3 + gate, unit);
    }
    const float h = own(previous, line * PARTS, unit), c = own(previous, line * PARTS + PARTS - 1, unit);
    const uint block = direction * steps + at - line * steps;
    const vec4 recurrent = products(line, block, direction, unit), sums = given + recurrent;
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
    if (LANES == 1 && (member() > 0 || !has_row())) return;
    [[unroll]] for (uint part = 0; part < PARTS; part++) OutFloats(y).v[(line * PARTS + part) * units + unit + lane] = state[part];
}
