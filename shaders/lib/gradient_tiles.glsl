// The operands of a weight gradient's implicit GEMM: w[K × columns] = y[K × pixels] · patchesᵀ.
//
// The arguments are those of the forward subproblem. Here `y` holds the gradient of its outputs and
// is read, and `w` is written. A *column* is a (tap, channel) of the filter, with C filled up to a
// multiple of BUNDLE. The reduction runs over the pixels, in splits of `w_stride`. Grid z counts
// (split, group), and each has a matrix of whole blocks in w.
//
// An invocation keeps one *slot* of a step, which is SLOT neighbouring pixels. There it fetches a few
// *bundles* of BUNDLE neighbouring channels from each operand. It neither divides nor multiplies
// to find its pixels: it steps from one to the next, with carries.
//
// No load is in a branch. The address of a zero is clamped, and its value is dropped a step later.
// Past the last channel or column, the last is repeated, and its sums are never used.
//
// The includer defines BUNDLE, SLOT and across(). Limits: SLOTS divides INVOCATIONS.

layout(constant_id = 80) const uint Y_VECTOR_WIDTH = 1;  // Neighbours in y that one load reads.
layout(constant_id = 81) const bool RAGGED_C = false;    // Whether BUNDLE fails to divide C,
layout(constant_id = 82) const bool RAGGED_K = false;    // or K.

const uint Y_BYTES = Y_HALF ? 2 : 4;
const uint SLOTS = BLOCK_T / SLOT, TEAMS = INVOCATIONS / SLOTS;
const uint Y_BUNDLES = BLOCK_K / BUNDLE, Y_LOADS = (Y_BUNDLES + TEAMS - 1) / TEAMS;
const uint X_BUNDLES = BLOCK_P / BUNDLE, X_LOADS = (X_BUNDLES + TEAMS - 1) / TEAMS;

const bool CHANNELS_LAST = X_CHANNELS_LAST && Y_CHANNELS_LAST;

// How many neighbouring invocations share a slot, and so read neighbouring channels. It divides TEAMS.
uint across();

uint own_slot() { return gl_LocalInvocationID.x / across() % SLOTS; }

// A bundle's index within the block. A small block has fewer bundles than there are teams.
uint own_bundle(uint i) {
    return gl_LocalInvocationID.x % across() + gl_LocalInvocationID.x / (across() * SLOTS) * across() + i * TEAMS;
}
bool has_bundle(uint i, uint bundles) { return bundles % TEAMS == 0 || own_bundle(i) < bundles; }

struct Bundle {
    uint offset;  // In bytes.
    uint last;    // The last of its channels at which a load can start.
    ivec3 place;  // Where its tap lies in the first window.
};

Bundle bundles_y[Y_LOADS], bundles_x[X_LOADS];
uvec4 pixels[SLOT], step_ahead;
uvec2 offsets[SLOT];
int pixels_left;  // The split's pixels from the slot's first on.

// The bytes from the first pixel to another, in y and in x. This is linear in the pixel.
uvec2 distance_to(uvec4 pixel) {
    const uint in_x = x_image(pixel.w) - x_image(0) + x_place(window_corner(pixel.xyz) - origin);
    return uvec2(y_pixel(pixel) * Y_BYTES, in_x * X_BYTES);
}

uvec2 distance_of_carry(uint axis) {
    uvec4 change = uvec4(0);
    change[axis] = -extent[axis], change[axis_after(axis)] = 1;
    return distance_to(change);
}

// Returns the length of the split.
uint locate_operands() {
    const uint groups = gl_NumWorkGroups.z / ((pixel_count() + w_stride - 1) / w_stride);
    const uint group = gl_WorkGroupID.z % groups, first = gl_WorkGroupID.z / groups * w_stride;
    [[unroll]] for (uint i = 0; i < Y_LOADS; i++) {
        const uint k = min(first_k / BUNDLE + own_bundle(i), (K - 1) / BUNDLE) * BUNDLE;
        bundles_y[i] = Bundle(y_channel(group * K + k) * Y_BYTES, K - k - Y_VECTOR_WIDTH, ivec3(0));
    }
    const uint per_tap = (C + BUNDLE - 1) / BUNDLE;
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        const uint bundle = min(first_pixel / BUNDLE + own_bundle(i), TAPS * per_tap - 1);
        const uint tap = TAPS == 1 ? 0 : bundle / per_tap, c = (bundle - tap * per_tap) * BUNDLE;
        const uint index = x_image(0) + x_channel(group * C + c) + x_place(origin + tap_shift(tap));
        bundles_x[i] = Bundle(index * X_BYTES, C - c - X_VECTOR_WIDTH, origin + tap_shift(tap));
    }
    [[unroll]] for (uint p = 0; p < SLOT; p++) {
        pixels[p] = unravel(first + own_slot() * SLOT + p, extent);
        offsets[p] = distance_to(pixels[p]);
    }
    step_ahead = unravel(BLOCK_T, extent);
    const uint count = min(w_stride, pixel_count() - first);
    pixels_left = int(count - own_slot() * SLOT);
    return count;
}

uvec4 fetched_y[Y_LOADS * SLOT * BUNDLE], fetched_x[X_LOADS * SLOT * BUNDLE];  // Each load, at its first channel.
bool zeros_y[SLOT], zeros_x[X_LOADS * SLOT];

// The channel goes into the base where it can, which is the same for all lanes.
uvec4 load_channel(Address base, uint offset, bool is_zero, uint c, uint last, bool ragged, uint step, uint bytes) {
    if (ragged) return load_at(base, is_zero ? 0 : offset + min(c, last) * step, bytes);
    return load_at(advance(base, c * step), is_zero ? 0 : offset, bytes);
}

// Each call takes the next step, whatever its argument.
void fetch(uint first_index) {
    [[unroll]] for (uint p = 0; p < SLOT; p++) {
        zeros_y[p] = pixels_left <= int(p);
        [[unroll]] for (uint i = 0; i < Y_LOADS; i++) [[unroll]] for (uint k = 0; k < BUNDLE; k += Y_VECTOR_WIDTH) {
            const Bundle own = bundles_y[i];
            fetched_y[(i * SLOT + p) * BUNDLE + k] = load_channel(
                y, offsets[p][0] + own.offset, zeros_y[p], k, own.last, RAGGED_K, y_channel(1) * Y_BYTES, Y_VECTOR_WIDTH * Y_BYTES);
        }
        const ivec3 shift = window_corner(pixels[p].xyz) - origin;
        [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
            const Bundle own = bundles_x[i];
            const bool is_zero = bool(uint(zeros_y[p]) | uint(!has_value(own.place + shift)));
            zeros_x[i * SLOT + p] = is_zero;
            [[unroll]] for (uint c = 0; c < BUNDLE; c += X_VECTOR_WIDTH) {
                fetched_x[(i * SLOT + p) * BUNDLE + c] = load_channel(
                    x, offsets[p][1] + own.offset, is_zero, c, own.last, RAGGED_C, x_channel(1) * X_BYTES, X_VECTOR_WIDTH * X_BYTES);
            }
        }
        const bvec3 carries = move_on(pixels[p], step_ahead, extent);
        offsets[p] += distance_to(step_ahead);
        [[unroll]] for (uint axis = 0; axis < 3; axis++) offsets[p] += distance_of_carry(axis) & (carries[axis] ? ~0u : 0);
    }
    pixels_left -= int(BLOCK_T);
}

// Where the block's row k starts in w.
uint w_row(uint k) {
    const uint row = gl_WorkGroupID.z * gl_NumWorkGroups.y * BLOCK_K + first_k + k;
    return row * gl_NumWorkGroups.x * BLOCK_P + first_pixel;
}
