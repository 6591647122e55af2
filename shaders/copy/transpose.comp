#version 460
// Copies a box between two strided views, where y's neighbours in memory lie along axis 0 and a's
// along A_AXIS. A workgroup has one square tile of those two axes. It turns the tile in shared
// memory, so that neighbouring invocations both read and write neighbours.
//
// Limits: the workgroup's size is LINES · TILE, and LINES divides TILE.
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address a, y;
    uint words[28];
};

#include "strided.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 7) const uint FORM_A = 0;
layout(constant_id = 8) const uint FORM_Y = 0;
layout(constant_id = 4) const uint A_AXIS = 1;
layout(constant_id = 5) const uint TILE = 32;
layout(constant_id = 6) const uint LINES = 4;  // The lines of a tile that the workgroup moves at once.

// The padding spreads a column over all banks. Mesa would remove it from an array of arrays.
const uint PITCH = TILE + 1;
shared float tile[TILE * PITCH];

uvec2 corner;  // The tile's corner, on axis 0 and on A_AXIS.

// Returns whether the place exists. Past an edge it takes the last element, so that no load is in a branch.
bool move_to(uvec2 in_tile) {
    const uvec2 wanted = corner + in_tile, place = min(wanted, uvec2(word(0), word(A_AXIS)) - 1);
    places[0] = place.x, places[A_AXIS] = place.y;
    return place == wanted;
}

void main() {
    uint at = gl_WorkGroupID.x;
    [[unroll]] for (uint axis = 0; axis < AXES; axis++) {
        const uint step = axis == 0 || axis == A_AXIS ? TILE : 1, size = (word(axis) + step - 1) / step;
        const uint rest = axis + 1 == AXES ? 0 : quotient(at, size);
        places[axis] = (at - rest * size) * step;
        at = rest;
    }
    corner = uvec2(places[0], places[A_AXIS]);

    const uint along = gl_LocalInvocationID.x % TILE, first_line = gl_LocalInvocationID.x / TILE;
    float loaded[TILE / LINES];
    [[unroll]] for (uint i = 0; i < TILE; i += LINES) {
        move_to(uvec2(first_line + i, along));
        loaded[i / LINES] = load_floats(a, FORM_A).x;
    }
    [[unroll]] for (uint i = 0; i < TILE; i += LINES) tile[(first_line + i) * PITCH + along] = loaded[i / LINES];
    barrier();
    [[unroll]] for (uint i = 0; i < TILE; i += LINES) {
        if (move_to(uvec2(along, first_line + i))) store_floats(y, FORM_Y, vec4(tile[along * PITCH + first_line + i]));
    }
}
