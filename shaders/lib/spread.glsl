// An invocation with 4 outputs, a quarter of one axis apart. They share the
// work of finding their place, and neighbouring invocations still have neighbouring outputs.

layout(constant_id = 20) const uint SPREAD_AXIS = 0;
layout(constant_id = 21) const uint OUTPUTS = 1;  // An invocation's outputs: 1 or 4.

// The invocations along an axis of this size.
uint invocations_on(uint axis, uint size) { return axis == SPREAD_AXIS ? (size + OUTPUTS - 1) / OUTPUTS : size; }

// Each output's distance from the invocation's first, on SPREAD_AXIS. Past the end, the first is repeated.
uvec4 distances_from(uint place, uint size) {
    const uvec4 even = uvec4(0, 1, 2, 3) * invocations_on(SPREAD_AXIS, size);
    return mix(uvec4(0), even, lessThan(place + even, uvec4(size)));
}
