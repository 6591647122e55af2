// Operands that are broadcast over up to 8 axes (see elementwise/broadcast.py).
//
// Axis 0 is the innermost. The includer declares their sizes, as `inner_sizes` and `outer_sizes`.
// An operand is described by a form: a bit for each axis that it has, and HALF_FORM for float16.

layout(constant_id = 1) const uint AXES = 1;
layout(constant_id = 2) const uint RUN = 1;  // Neighbours on axis 0 in one access: 1 or 4.

const uint HALF_FORM = 256;

uint size_of(uint axis) { return axis < 4 ? inner_sizes[axis % 4] : outer_sizes[axis % 4]; }

// What position `at` of the grid of axes [first, last) adds to an operand's index.
uint index_of(uint at, uint first, uint last, uint form) {
    const uint all_axes = (1u << last) - (1u << first);
    const bool has_all = (form & all_axes) == all_axes;
    uint index = 0, stride = 1;
    [[unroll]] for (uint axis = 0; axis < last; axis++) {
        const bool has = (form >> axis & 1) != 0;
        if (axis >= first) {
            const uint rest = has_all || axis + 1 == last ? 0 : at / size_of(axis);
            if (has) index += (at - rest * size_of(axis)) * stride;
            at = rest;
        }
        if (has) stride *= size_of(axis);
    }
    return index;
}

vec4 load_operand(Address base, uint index, uint form) {
    const bool is_half = (form & HALF_FORM) != 0;
    return RUN == 4 && (form & 1) != 0 ? load_run(base, index, 4, is_half) : vec4(load(base, index, is_half));
}
