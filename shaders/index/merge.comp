#version 460
// One pass of a merge sort that keeps only each run's best k. A row of `length` elements comes in
// sorted runs that stand for `run` elements each, and pairs of runs are merged.
//
// An invocation has one entry. Its new place is its old one, plus the entries of the other run that
// come before it. Between passes an entry is four words: a 64-bit key, and its place in the row.
//
// With OF_INDICES, x has indices into an axis of `size`. The places that they name are the keys, and
// each result has its key as its high word.

#extension GL_GOOGLE_include_directive : require

#include "memory.glsl"
#include "elements.glsl"

layout(push_constant) uniform Arguments {
    Address x, y;
    uint count, width, first;  // The entries in all and in each row, and the first of a row.
    uint length, run, k;
    uint x_stride, y_stride, size;
};

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint X_ELEMENT = 0;
layout(constant_id = 2) const bool LARGEST = true;
layout(constant_id = 3) const bool FIRST_PASS = true;
layout(constant_id = 4) const bool LAST_PASS = true;
layout(constant_id = 5) const bool OF_INDICES = false;

uvec4 fetch(uint row, uint at) {
    if (!FIRST_PASS) return Words4(x).v[row * x_stride + at];
    const Long key = load_key(x, row * x_stride + at, X_ELEMENT);
    if (OF_INDICES) return uvec4(place_of(key, size), 0, at, 0);
    return uvec4(LARGEST ? ~key : key, at, 0);
}

bool comes_before(uvec4 a, uvec4 b) { return a.xy == b.xy ? a.z < b.z : long_less(a.xy, b.xy); }

void main() {
    if (gl_GlobalInvocationID.x >= count) return;
    const uint row = quotient(gl_GlobalInvocationID.x, width), at = first + gl_GlobalInvocationID.x - row * width;
    const uint kept = min(run, k), own = at / kept, other = own ^ 1;
    const uvec4 entry = fetch(row, at);

    uint low = 0, high = min(kept, length - min(other * run, length));
    while (low < high) {
        const uint middle = (low + high) / 2;
        if (comes_before(fetch(row, other * kept + middle), entry)) low = middle + 1;
        else high = middle;
    }
    const uint place = at - own * kept + low;
    if (place >= k) return;
    const uint target = row * y_stride + own / 2 * min(2 * run, k) + place;
    if (LAST_PASS) OutWords2(y).v[target] = Long(entry.z, OF_INDICES ? entry.x : 0);
    else OutWords4(y).v[target] = entry;
}
