// What every convolution shader is given: one subproblem of a convolution (see matmul/subproblem.py).
//
// N is the batch, C and K the input and output channels of a group, T×R×S the filter. In a
// vector, x runs along the width, y along the height and z along the depth. A *reduction index* is
// one (channel, tap) of the sum, and a *pixel* one output position of one image.
//
// Indices count elements from the addresses below, which point at the subproblem. They may wrap on
// the way, since the host only promises that the final index fits.

#include "memory.glsl"

layout(push_constant) uniform Arguments {
    Address x, w;
    ivec3 x_size;  // The whole tensors, which give the strides.
    uint x_channels;
    uvec3 y_size;
    uint y_channels;
    uvec3 extent;  // The subproblem's outputs.
    uint N;
    ivec3 origin;  // Where in x the first tap of the first output lies.
    uint x_skip;   // The index, within a plane, of the element that `x` points at.
    Address y;
    uint C, K;
    uint w_stride;  // Elements from one row or block of the packed weights to the next.
    uint words[7];  // For the prologue and the epilogue.
} arguments;

// lavapipe reads a push constant again, behind a test of its bounds, in each turn of a loop. So all
// are read once, here.
#define ARGUMENT(type, name) type name = arguments.name
ARGUMENT(Address, x); ARGUMENT(Address, w); ARGUMENT(Address, y);
ARGUMENT(ivec3, x_size); ARGUMENT(uint, x_channels); ARGUMENT(uint, x_skip);
ARGUMENT(uvec3, y_size); ARGUMENT(uint, y_channels);
ARGUMENT(uvec3, extent); ARGUMENT(ivec3, origin);
ARGUMENT(uint, N); ARGUMENT(uint, C); ARGUMENT(uint, K); ARGUMENT(uint, w_stride);
ARGUMENT(uint[7], words);

layout(constant_id = 1) const uint S = 1;
layout(constant_id = 2) const uint R = 1;
layout(constant_id = 3) const uint T = 1;
layout(constant_id = 4) const int STRIDE_W = 1;
layout(constant_id = 5) const int STRIDE_H = 1;
layout(constant_id = 6) const int STRIDE_D = 1;
layout(constant_id = 7) const int DILATION_W = 1;
layout(constant_id = 8) const int DILATION_H = 1;
layout(constant_id = 9) const int DILATION_D = 1;
layout(constant_id = 10) const uint Y_STEP_W = 1;  // Above 1 in a transposed convolution.
layout(constant_id = 11) const uint Y_STEP_H = 1;
layout(constant_id = 12) const uint Y_STEP_D = 1;
layout(constant_id = 13) const bool PADDED_W = false;  // Whether a tap can fall outside x.
layout(constant_id = 14) const bool PADDED_H = false;
layout(constant_id = 15) const bool PADDED_D = false;
layout(constant_id = 16) const uint PADDING_MODE = 0;
layout(constant_id = 17) const bool VOLUME = false;  // Whether the outputs have a depth.
layout(constant_id = 18) const bool X_CHANNELS_LAST = false;
layout(constant_id = 19) const bool Y_CHANNELS_LAST = false;
layout(constant_id = 20) const bool X_HALF = false;
layout(constant_id = 21) const bool Y_HALF = false;
// Whether all lanes share a base address: see Target.one_address.
layout(constant_id = 22) const bool OPTIONAL_ONE_ADDRESS = false;
layout(constant_id = 91) const bool OPTIONAL_EXACT = false;  // Whether x has bytes, and the sums are int32.

#define EXACT OPTIONAL_EXACT
const uint TAPS = T * R * S, X_BYTES = EXACT ? 1 : X_HALF ? 2 : 4;

#include "exact_sums.glsl"

uint pixel_count() { return N * extent.x * extent.y * (VOLUME ? extent.z : 1); }

// An index into a grid of `size` cells per image, as (column, row, slice, image).
uvec4 unravel(uint index, uvec3 size) {
    const uint row = index / size.x, slice = row / size.y, image = VOLUME ? slice / size.z : slice;
    return uvec4(index - row * size.x, row - slice * size.y, VOLUME ? slice - image * size.z : 0, image);
}

// The axis of such a cell that follows another.
uint axis_after(uint axis) { return VOLUME || axis == 0 ? axis + 1 : 3; }

// Adds another such index to a cell, with no division. Returns the axes that carried.
bvec3 move_on(inout uvec4 cell, uvec4 ahead, uvec3 size) {
    bvec3 carries = bvec3(false);
    cell += ahead;
    [[unroll]] for (uint axis = 0; axis < (VOLUME ? 3 : 2); axis++) {
        carries[axis] = cell[axis] >= size[axis];
        cell[axis] -= carries[axis] ? size[axis] : 0;
        cell[axis_after(axis)] += uint(carries[axis]);
    }
    if (!VOLUME) cell.z = 0;
    return carries;
}

// Where in x the window of an output starts.
ivec3 window_corner(uvec3 position) {
    return origin + ivec3(position) * ivec3(STRIDE_W, STRIDE_H, STRIDE_D);
}

// A tap as (s, r, t). The conditions spare a division where the answer is known.
uvec3 tap_place(uint tap) {
    const uint row = R * T == 1 ? 0 : tap / S, slice = T == 1 ? 0 : row / R;
    return uvec3(tap - row * S, row - slice * R, slice);
}

// How far a tap lies from the window's corner.
ivec3 shift_of(uvec3 place) { return ivec3(place) * ivec3(DILATION_W, DILATION_H, DILATION_D); }
ivec3 tap_shift(uint tap) { return shift_of(tap_place(tap)); }

// Whether a coordinate has a value in x, and not a padding zero.
bool has_value(int at, int size, bool padded) {
    return !padded || PADDING_MODE != ZEROS || uint(at) < uint(size);
}

bool has_value(ivec3 at) {
    // Bitwise, to keep this free of branches.
    return bool(uint(has_value(at.x, x_size.x, PADDED_W)) & uint(has_value(at.y, x_size.y, PADDED_H)) &
                uint(has_value(at.z, x_size.z, PADDED_D)));
}

// The coordinate that a padded one takes its value from. For a zero, the nearest one that exists.
int source(int at, int size, bool padded) {
    if (!padded) return at;
    if (PADDING_MODE == REFLECT) at = min(abs(at), 2 * (size - 1) - at);
    if (PADDING_MODE == SYMMETRIC) at = min(max(at, -1 - at), 2 * size - 1 - at);
    if (PADDING_MODE == CIRCULAR) at += at < 0 ? size : at >= size ? -size : 0;
    return clamp(at, 0, size - 1);
}

ivec3 source(ivec3 at) {
    return ivec3(source(at.x, x_size.x, PADDED_W), source(at.y, x_size.y, PADDED_H),
                 source(at.z, x_size.z, PADDED_D));
}

// An index into x is x_image() + x_channel() + x_place().
uint x_plane() { return uint(x_size.x) * uint(x_size.y) * uint(x_size.z); }
uint x_image(uint n) { return n * x_channels * x_plane() - x_skip; }
uint x_channel(uint c) { return X_CHANNELS_LAST ? c : c * x_plane(); }
uint x_place(ivec3 at) {
    const uint place = (uint(at.z) * uint(x_size.y) + uint(at.y)) * uint(x_size.x) + uint(at.x);
    return X_CHANNELS_LAST ? place * x_channels : place;
}

// The raw bits of 1, 2, 4, 8 or 16 bytes, at an offset that differs among lanes.
uvec4 load_at(Address base, uint offset, uint bytes) {
    return OPTIONAL_ONE_ADDRESS ? load_bits(base, offset, bytes) : load_bits(advance(base, offset), 0, bytes);
}

// The first four elements of x in such bits.
vec4 x_values(uvec4 bits) {
    if (EXACT) return vec4(centred(bits.x), centred(bits.x >> 8), centred(bits.x >> 16), centred(bits.x >> 24));
    return widened(bits, X_HALF);
}

float load_x(Address base, uint index) {
    if (OPTIONAL_LOOKS_UP) return looked_up(load_byte(base, index));
    if (EXACT) return centred(load_byte(base, index));
    return load(base, index, X_HALF);
}

// A vector of 1 or 4 elements of x, or zeros if it is padding. The load lies in no branch, so the offset
// in bytes must be in x either way.
vec4 load_or_zeros(uint offset, uint width, bool is_value) {
    const uvec4 bits = load_at(x, offset, width * X_BYTES);
    return x_values(is_value ? bits : uvec4((x_centre & 255) * 0x01010101u));
}

// An index into y is y_pixel() + y_channel().
uint y_plane() { return y_size.x * y_size.y * y_size.z; }
uint y_channel(uint k) { return Y_CHANNELS_LAST ? k : k * y_plane(); }
uint y_pixel(uvec4 pixel) {
    const uvec3 at = pixel.xyz * uvec3(Y_STEP_W, Y_STEP_H, Y_STEP_D);
    const uint place = (at.z * y_size.y + at.y) * y_size.x + at.x;
    return pixel.w * y_channels * y_plane() + (Y_CHANNELS_LAST ? place * y_channels : place);
}
