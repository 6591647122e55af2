#version 460
// Combines updates into y along one axis, once merge.comp has sorted them by their places. The updates
// of one place are then a *run* of `entries`, still in their order.
//
// An invocation has one entry, and if that starts a run it takes the whole run. So that a long run
// takes few steps, a first pass (OF_BLOCKS) gives the total of each block of entries that lies within
// a run. There an invocation has one block, and y is the totals.
//
// Every strided operand is the axis's first place. y is not float16.
//
// variants: BYTES

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address entries, updates, totals, y;
    uint first, length, updates_stride, y_stride;
    uint words[20];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint FORM_ENTRIES = 0;
layout(constant_id = 4) const uint FORM_UPDATES = 0;
layout(constant_id = 5) const uint FORM_TOTALS = 0;
layout(constant_id = 6) const uint FORM_Y = 0;
layout(constant_id = 7) const uint KIND = 0;
layout(constant_id = 8) const uint AXIS = 0;  // The box's axis along which entries and totals are neighbours.
layout(constant_id = 9) const uint BLOCK = 1;

const bool OF_BLOCKS = FORM_TOTALS == UNUSED;

uint place_at(uint at) { return Words2(entries).v[index_of(FORM_ENTRIES) + at].y; }

Long update_at(uint at) {
    const uint position = Words2(entries).v[index_of(FORM_ENTRIES) + at].x;
    return load_element(updates, index_of(FORM_UPDATES) + position * updates_stride, element_of(FORM_UPDATES));
}

bool is_in_run(uint at, uint place) { return at < length && place_at(min(at, length - 1)) == place; }

void total_block(uint block) {
    const uint start = block * BLOCK, element = element_of(FORM_Y);
    if (!is_in_run(start + BLOCK - 1, place_at(start))) return;
    Long total = update_at(start);
    for (uint at = start + 1; at < start + BLOCK; at++) total = combine(KIND, total, update_at(at), element);
    store_element(y, index_of(FORM_Y) + block, total, element);
}

void take_run(uint start) {
    const uint place = place_at(start), target = index_of(FORM_Y) + place * y_stride, element = element_of(FORM_Y);
    if (start > 0 && place_at(max(start, 1) - 1) == place) return;
    Long total = reload_element(y, target, element);
    for (uint at = start; is_in_run(at, place);) {
        const bool whole_block = at % BLOCK == 0 && is_in_run(at + BLOCK - 1, place);
        const Long next = whole_block ? load_element(totals, index_of(FORM_TOTALS) + at / BLOCK, element) : update_at(at);
        total = combine(KIND, total, next, element);
        at += whole_block ? BLOCK : 1;
    }
    store_element(y, target, total, element);
}

void main() {
    if (gl_GlobalInvocationID.x >= steps_in(0, AXES)) return;
    locate(gl_GlobalInvocationID.x, 0, AXES);
    if (OF_BLOCKS) total_block(first + places[AXIS]);
    else take_run(first + places[AXIS]);
}
