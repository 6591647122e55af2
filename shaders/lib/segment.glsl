// A team's walk along its segment of a row (see kernels/reduce/rows.py).
//
// The box of strided.glsl has two groups of axes: those within a row, and those that count the rows.
// With ACROSS the rows come first. The grid's x picks the rows, and its y the segment.
// With LANES > 1 a subgroup is the team, and a step has STEP_WIDTH columns on every CPU.
//
// The includer declares `words`, the address x, and `arguments` with segment_steps and first_segment.

uint rows;

#define STEP_WIDTH (VECTOR_WIDTH * LANES)
#include "lanes.glsl"
#include "strided.glsl"
#include "strided_chain.glsl"
#include "team.glsl"

layout(constant_id = 3) const uint INNER_AXES = 1;  // The axes of the first group.
layout(constant_id = 20) const uint FORM_X = 0;

uint first_step, end_step;

void enter_segment() {
    const uint first = ACROSS ? 0 : INNER_AXES, last = ACROSS ? INNER_AXES : AXES;
    rows = steps_in(first, last);
    locate(LANES > 1 ? own_step(rows) : own_row(), first, last);
    first_step = (arguments.first_segment + gl_WorkGroupID.y) * arguments.segment_steps;
    end_step = min(first_step + arguments.segment_steps, ACROSS ? steps_in(INNER_AXES, AXES) : steps_in(0, INNER_AXES));
}

// Where element e of a vector lies, from the step's first place on axis 0.
uint column_of(uint e) { return e * LANES + lane; }

// The number of that element's row in the box.
uint row_of(uint e) {
    uint row = ACROSS ? column_of(e) : 0, count = 1;
    [[unroll]] for (uint axis = ACROSS ? 0 : INNER_AXES; axis < (ACROSS ? INNER_AXES : AXES); axis++) {
        row += count * places[axis];
        count *= word(axis);
    }
    return row;
}

// Whether this invocation stores what its team has found.
bool leads() { return LANES > 1 ? ACROSS || lane == 0 : member() == 0 && has_row(); }

// Moves to a member's nth step of a batch. Past the end it repeats the last step, and gives false.
bool step_to(uint batch, uint nth) {
    const uint at = batch + nth * MEMBERS + (LANES > 1 ? 0 : member());
    locate(min(at, end_step - 1), ACROSS ? INNER_AXES : 0, ACROSS ? AXES : INNER_AXES);
    return at < end_step;
}

// The elements of the present step that no earlier step had. A last step of lanes moves back.
bvec4 fresh_elements(bool is_inside) {
    if (LANES == 1 || ACROSS) return bvec4(is_inside);
    const uint repeated = is_inside ? -places[0] % STEP_WIDTH : STEP_WIDTH;
    return greaterThanEqual(uvec4(column_of(0), column_of(1), column_of(2), column_of(3)), uvec4(repeated));
}

// Whether to store at a step. A repeated step would store the same bits again. A GPU does so, since a
// branch would make each load of the batch wait for the one before.
bool stores(bool is_inside) { return LANES == 1 || is_inside; }

// As combine_team(). The columns of lanes meet in one order, whatever the subgroup's size.
vec4 combine_row(vec4 own, uint kind) {
#ifdef SHUFFLE
    if (LANES > 1 && !ACROSS) {
        if (VECTOR_WIDTH == 4) own = combine(own, own.zwxy, kind);
        if (VECTOR_WIDTH >= 2) own.x = combine(own.x, own.y, kind);
        [[unroll]] for (uint gap = LANES / 2; gap > 0; gap /= 2) own.x = combine(own.x, shuffle_xor(own.x, gap), kind);
        return own.xxxx;
    }
#endif
    return combine_team(own, kind);
}
