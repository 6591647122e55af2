#version 460
// The norms and softmax, with a prologue and an epilogue. By the statistic of its row (statistic.glsl),
// an element v becomes:
//
//   SQUARES      v / sqrt(mean(v²) + eps)
//   MOMENTS      (v − mean) / sqrt(variance + eps)
//   SOFTMAX      exp(v) / Σ exp(v), and for LOG_SOFTMAX the logarithm of that
//
// A team gathers the statistic of a short row itself. Otherwise reduce.comp has made partials, as
// [group][partial_count]. A *group* is `group_rows` neighbouring rows, which share their statistic.
//
// variants: HALF SHUFFLE

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, y, partials;
    float row_length, eps;
    uint segment_steps, partial_count;
    uint group_rows, first_row;  // The box's first row counts from the start of its group.
    uint words[20];
} arguments;

// lavapipe would read a push constant again in each turn of a loop.
Address x = arguments.x, y = arguments.y;
uint segment_steps = arguments.segment_steps, words[20] = arguments.words;
float row_length = arguments.row_length;

#include "statistic.glsl"

layout(constant_id = 8) const bool HAS_PARTIALS = false;
layout(constant_id = 9) const uint GROUPS = 0;  // A workgroup merges so many. With 0, each has one partial.
layout(constant_id = 21) const uint FORM_Y = 0;

const uint MERGED = GROUPS == 0 ? 1 : GROUPS;
shared vec4 merged[MERGED];

uint group_of(uint row) { return (arguments.first_row + row) / arguments.group_rows; }

// The invocations take new seats to merge the partials, so that each is read once.
Statistic from_partials() {
    const uint first_group = group_of(gl_WorkGroupID.x * TEAMS * ROWS), seats = TEAMS * MEMBERS / MERGED;
    if (GROUPS > 0) {
        const uint group = min(first_group + seat() / seats, group_of(rows * ROWS - 1)), count = arguments.partial_count;
        const Statistic all = merge(arguments.partials, group * count, count, seats);
        if (seat() % seats == 0) merged[seat() / seats] = partial_of(all, 0);
        barrier();
    }
    Statistic own = no_values();
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        const uint group = group_of(row_of(e));
        const vec4 partial = GROUPS > 0 ? merged[group - first_group] : Floats4(arguments.partials).v[group];
        own.origin[e] = partial.x, own.first[e] = partial.y, own.second[e] = partial.z;
    }
    return own;
}

// What is taken from each element after the origin.
vec4 shift_of(Statistic s) {
    if (KIND != LOG_SOFTMAX) return correction_of(s);
    precise vec4 rest = s.first + (s.second - 1);
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) rest[e] = rest[e] >= 0 ? log1p(rest[e]) : NAN;
    return rest;
}

vec4 scale_of(Statistic s) {
    if (IS_SOFTMAX) return over(vec4(1), s.first);
    precise vec4 spread = (KIND == MOMENTS ? variance_of(s) : over(s.first, vec4(row_length))) + arguments.eps;
    [[unroll]] for (uint e = 0; e < ROWS; e++) spread[e] = square_root(spread[e]);
    return over(vec4(1), spread);
}

precise vec4 normalized(vec4 v, vec4 origin, vec4 shift, vec4 scale) {
    if (KIND == SQUARES) return v * scale;
    if (KIND == MOMENTS) return (v - origin - shift) * scale;
    return KIND == SOFTMAX ? weights_of(v - origin) * scale : v - origin - shift;
}

void main() {
    enter_segment();
    const Statistic s = HAS_PARTIALS ? from_partials() : gather();
    const vec4 shift = shift_of(s), scale = scale_of(s);
    uint batch = first_step;
    do {
        if (!ONE_BATCH) load_batch(batch, false);
        [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
            if (!stores(step_to(batch, nth))) continue;
            store_strided(y, FORM_Y, evaluate_here(EPILOGUE, normalized(values[nth], s.origin, shift, scale)));
            store_kept(EPILOGUE);
        }
    } while (!ONE_BATCH && (batch += BATCH * MEMBERS) < end_step);
}
