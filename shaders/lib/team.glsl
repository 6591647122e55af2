// A workgroup as teams, each of which works on one row (see reduce/teams.py).
//
// A team combines its members' values in pairs: by shuffles within a subgroup, and otherwise in
// shared memory. The pairs are the same either way. So a result does not depend on the subgroup
// size, and is the same on every run, neither of which subgroupAdd() promises.
//
// The includer declares VECTOR_WIDTH, the neighbours in memory that one access takes. With ACROSS they are in
// VECTOR_WIDTH rows, which a team works on side by side, and which count as one in `rows`.

#ifdef SHUFFLE
#include "subgroup.glsl"
#endif
#include "activation.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 10) const uint TEAMS = 1;       // A power of 2.
layout(constant_id = 11) const uint MEMBERS = 64;    // A power of 2.
layout(constant_id = 12) const bool ACROSS = false;  // Whether neighbours in memory are in different rows.
layout(constant_id = 14) const uint BATCH = 1;       // Loads that a member has in flight.
layout(constant_id = 15) const bool LONG = false;    // Whether a member's sum has several blocks.

// An invocation's place in the workgroup. Vulkan doesn't say which local IDs share a subgroup.
#ifdef SHUFFLE
layout(constant_id = 13) const uint SUBGROUP = 32;  // The host pins full subgroups of this size.
uint seat() { return subgroup_index() * SUBGROUP + subgroup_lane(); }
#else
uint seat() { return gl_LocalInvocationID.x; }
#endif

uint member() { return ACROSS ? seat() / TEAMS : seat() % MEMBERS; }
uint team() { return ACROSS ? seat() % TEAMS : seat() / MEMBERS; }

// A team past the last row has to reach the barriers too. It repeats that row, and stores nothing.
uint own_row() { return min(gl_WorkGroupID.x * TEAMS + team(), rows - 1); }
bool has_row() { return gl_WorkGroupID.x * TEAMS + team() < rows; }

// A member takes its places in [first, end) in batches, each a stretch of code without branches.
// Past the end a batch repeats its first place, which is then not FRESH.
#define FOR_BATCHES(first, end) for (uint batch = first + member(); batch < end; batch += BATCH * MEMBERS)
#define FOR_PLACES(end) [[unroll]] for (uint nth = 0, at = batch; nth < BATCH; at = place_in(batch, ++nth, end))
#define FOR_OWN(first, end) FOR_BATCHES(first, end) FOR_PLACES(end)
#define FRESH (nth == 0 || at != batch)

uint place_in(uint batch, uint nth, uint end) {
    const uint at = batch + nth * MEMBERS;
    return at < end ? at : batch;
}

float neutral(uint kind) { return kind == SUM ? 0 : kind == PRODUCT ? 1 : kind == MAXIMUM ? -INFINITY : INFINITY; }

precise float combine(float a, float b, uint kind) {
    return kind == SUM ? a + b : kind == PRODUCT ? a * b : kind == MAXIMUM ? larger(a, b) : smaller(a, b);
}

vec4 combine(vec4 a, vec4 b, uint kind) {
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) a[e] = combine(a[e], b[e], kind);
    return a;
}

// A member's sum. It goes in blocks, since adding like terms to one large total biases it.
struct Total {
    vec4 blocks, block;
    uint terms;
};
const Total NOTHING = Total(vec4(0), vec4(0), 0);

void add(inout Total total, vec4 values) {
    const bool full = LONG && ++total.terms % 64 == 0;
    precise const vec4 block = total.block + values, blocks = total.blocks + (full ? block : vec4(0));
    total.blocks = blocks;
    total.block = full ? vec4(0) : block;
}

precise vec4 sum_of(Total total) { return LONG ? total.blocks + total.block : total.block; }

const uint ROWS = ACROSS ? VECTOR_WIDTH : 1;

// The two halves take turns, so that one barrier also keeps the next write from an earlier read.
shared float meeting[2][ROWS][TEAMS * MEMBERS];
uint turn = 0;

// Swaps `count` values with the invocation whose seat differs in one bit.
vec4 exchange(vec4 values, uint count, uint bit) {
#ifdef SHUFFLE
    if (bit < SUBGROUP) {
        [[unroll]] for (uint e = 0; e < count; e++) values[e] = shuffle_xor(values[e], bit);
        return values;
    }
#endif
    turn ^= 1;
    [[unroll]] for (uint e = 0; e < count; e++) meeting[turn][e][seat()] = values[e];
    barrier();
    [[unroll]] for (uint e = 0; e < count; e++) values[e] = meeting[turn][e][seat() ^ bit];
    return values;
}

// Combines each of `count` values over `seats` seats that lie `apart`. The whole workgroup must call it.
vec4 combine_seats(vec4 own, uint kind, uint count, uint seats, uint apart) {
    [[unroll]] for (uint gap = 1; gap < seats; gap *= 2) own = combine(own, exchange(own, count, gap * apart), kind);
    return own;
}

// Gives each element of a vector the combination of all that the members have for its row. The whole
// workgroup must call it.
vec4 combine_team(vec4 own, uint kind) {
    [[unroll]] for (uint e = ROWS; e < VECTOR_WIDTH; e++) own.x = combine(own.x, own[e], kind);
    own = combine_seats(own, kind, ROWS, MEMBERS, ACROSS ? TEAMS : 1);
    return ACROSS ? own : own.xxxx;
}
