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
    uint segment_steps, first_segment, partial_count;
    uint group_rows, first_row;  // The box's first row counts from the start of its group.
    uint words[19];
} arguments;

// lavapipe would read a push constant again in each turn of a loop.
Address x = arguments.x, y = arguments.y;
uint words[19] = arguments.words;
float row_length = arguments.row_length;

#include "statistic.glsl"

layout(constant_id = 8) const bool HAS_PARTIALS = false;
layout(constant_id = 9) const bool MERGES = false;  // Otherwise reduce.comp has left each group's scaling.
layout(constant_id = 16) const uint GROUPS = 0;     // The most in a workgroup. With 0, it shares nothing.
layout(constant_id = 21) const uint FORM_Y = 0;

const uint SHARED_GROUPS = GROUPS == 0 ? 1 : GROUPS;
shared vec4 scalings[SHARED_GROUPS];

uint group_of(uint row) { return (arguments.first_row + row) / arguments.group_rows; }

// The invocations take new seats here, so that each partial is read once.
void share_scalings(uint first_group) {
    const uint last_group = group_of(rows * ROWS - 1), count = arguments.partial_count;
    if (MERGES) {
        const uint seats = TEAMS * MEMBERS / SHARED_GROUPS, group = min(first_group + seat() / seats, last_group);
        const Statistic all = merge(arguments.partials, group * count, count, seats);
        if (seat() % seats == 0) scalings[seat() / seats] = to_vector(scaling_of(all, arguments.eps));
    } else for (uint at = seat(); at < GROUPS; at += TEAMS * MEMBERS) {
        scalings[at] = Floats4(arguments.partials).v[min(first_group + at, last_group)];
    }
    barrier();
}

Scaling from_partials() {
    const uint first_group = group_of(gl_WorkGroupID.x * TEAMS * ROWS);
    if (GROUPS > 0) share_scalings(first_group);
    Scaling own;
    [[unroll]] for (uint e = 0; e < 4; e++) {
        const uint group = group_of(row_of(min(e, ROWS - 1)));
        const vec4 found = GROUPS > 0 ? scalings[group - first_group] : Floats4(arguments.partials).v[group];
        own.origin[e] = found.x, own.shift[e] = found.y, own.scale[e] = found.z;
    }
    return own;
}

precise vec4 normalized(vec4 v, Scaling s) {
    if (KIND == SQUARES) return v * s.scale;
    if (KIND == MOMENTS) return (v - s.origin - s.shift) * s.scale;
    return KIND == SOFTMAX ? weights_of(v - s.origin) * s.scale : v - s.origin - s.shift;
}

void main() {
    enter_segment();
    const Scaling scaling = HAS_PARTIALS ? from_partials() : scaling_of(gather(), arguments.eps);
    uint batch = first_step;
    do {
        if (!ONE_BATCH) load_batch(batch, false);
        [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
            if (!stores(step_to(batch, nth))) continue;
            const vec4 result = normalized(values[nth], scaling);
            store_strided(y, FORM_Y, HAS_EPILOGUE ? evaluate_here(EPILOGUE, result) : result);
            if (HAS_EPILOGUE) store_kept(EPILOGUE);
        }
    } while (!ONE_BATCH && (batch += BATCH * MEMBERS) < end_step);
}
