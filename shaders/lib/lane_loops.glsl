// What makes a loop on lavapipe's lanes (lanes.glsl) fast. It takes features that other devices lack.

#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

// Unlike `advance`, this leaves LLVM an addition that it puts into the load.
Address past(Address base, uint bytes) { return unpackUint2x32(packUint2x32(base) + bytes); }

// Counts a loop's turns from 0, in a variable that starts as `lane`. Of a count that the lanes share,
// lavapipe would take the first active lane's, which is a long way through memory.
uint next_turn(inout uint counts) {
    const uint turn = subgroupBroadcast(counts, 0);
    counts = turn + 1 + lane;
    return turn;
}
