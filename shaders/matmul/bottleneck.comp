#version 460
// Two linear layers with at most TEAMS values between them: y = epilogue(prologue(x · inner) · w).
//
// Workgroup (x, y) has an output for each invocation, in row y. It works out all the hidden values
// itself, each by a team (team.glsl), which takes less time than a barrier between two dispatches.
// The chains' operands and y are strided over the hidden values, the outputs and the rows.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, inner, w, y;
    uint C, K;
    uvec2 inner_strides, w_strides;  // Along the layer's inputs, and along its outputs.
    uint words[18];
};

layout(constant_id = 3) const uint FORM_Y = 0;
layout(constant_id = 4) const uint HIDDEN = 1;
layout(constant_id = 5) const uint C_WIDTH = 1;       // The neighbours that one load takes, of a layer's inputs.
layout(constant_id = 6) const uint HIDDEN_WIDTH = 1;
layout(constant_id = 7) const bool X_HALF = false;
layout(constant_id = 8) const bool INNER_HALF = false;
layout(constant_id = 9) const bool W_HALF = false;

#define rows HIDDEN

#include "strided.glsl"
#include "strided_chain.glsl"
#include "team.glsl"

shared float hidden[TEAMS];

float add_products(float sum, vec4 a, vec4 b, uint width) {
    [[unroll]] for (uint e = 0; e < width; e++) sum = fma(a[e], b[e], sum);
    return sum;
}

float first_layer(uint h) {
    float sum = 0;
    FOR_OWN(0, C / C_WIDTH) {
        const vec4 values = load_vector(x, gl_WorkGroupID.y * C + at * C_WIDTH, C_WIDTH, X_HALF);
        const vec4 weights = load_vector(inner, at * C_WIDTH * inner_strides.x + h * inner_strides.y, C_WIDTH, INNER_HALF);
        const float more = add_products(sum, values, weights, C_WIDTH);
        sum = FRESH ? more : sum;
    }
    return combine_team(vec4(sum), SUM).x;
}

float second_layer(uint k) {
    float sum = 0;
    [[unroll]] for (uint h = 0; h < HIDDEN; h += HIDDEN_WIDTH) {
        vec4 values = vec4(0);
        [[unroll]] for (uint e = 0; e < HIDDEN_WIDTH; e++) values[e] = hidden[h + e];
        sum = add_products(sum, values, load_vector(w, h * w_strides.x + k * w_strides.y, HIDDEN_WIDTH, W_HALF), HIDDEN_WIDTH);
    }
    return sum;
}

void main() {
    const uint k = gl_WorkGroupID.x * gl_WorkGroupSize.x + seat();
    places[0] = min(team(), HIDDEN - 1), places[1] = min(k, K - 1), places[2] = gl_WorkGroupID.y;

    const float own = evaluate_here(PROLOGUE, vec4(first_layer(places[0]))).x;
    if (member() == 0) hidden[team()] = own;
    barrier();

    const vec4 result = evaluate_here(EPILOGUE, vec4(second_layer(places[1])));
    if (k < K) store_strided(y, FORM_Y, result);
}
