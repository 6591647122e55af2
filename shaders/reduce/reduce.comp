#version 460
// The statistic of each row (statistic.glsl), with a prologue and an epilogue. Long rows take two dispatches:
//
// - With no FORM_Y, y gets the partial of each segment, as [row][target_count].
// - With no FORM_X, x has `source_count` partials for each row, and the box has only the axes that count the rows.
// - With neither, y gets each row's scaling, for norm.comp.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    float row_length, eps;
    uint segment_steps, first_segment, source_count, target_count;
    uint words[22];
} arguments;

// lavapipe would read a push constant again in each turn of a loop.
Address x = arguments.x;
uint words[22] = arguments.words;
float row_length = arguments.row_length;

#include "statistic.glsl"

layout(constant_id = 8) const bool DIVIDES = false;
layout(constant_id = 21) const uint FORM_Y = 0;

void finish(Statistic s) {
    precise vec4 result = DIVIDES ? over(s.first, vec4(row_length)) : s.first;
    if (KIND == MOMENTS) result = mix(s.origin + correction_of(s), s.origin, isinf(s.origin));
    second_own = KIND == MOMENTS ? variance_of(s) : s.second;
    if (HAS_EPILOGUE) result = evaluate_here(EPILOGUE, result);
    if (!leads()) return;
    store_strided(arguments.y, FORM_Y, result);
    if (HAS_EPILOGUE) store_kept(EPILOGUE);
}

void main() {
    enter_segment();
    const uint count = arguments.source_count;
    const Statistic s = FORM_X == UNUSED ? merge(x, own_row() * count, count, MEMBERS) : gather();
    if (FORM_Y != UNUSED) finish(s);
    else if (leads()) [[unroll]] for (uint e = 0; e < ROWS; e++) {
        const vec4 found = FORM_X == UNUSED ? to_vector(scaling_of(s, arguments.eps)) : partial_of(s, e);
        OutFloats4(arguments.y).v[row_of(e) * arguments.target_count + gl_WorkGroupID.y] = found;
    }
}
