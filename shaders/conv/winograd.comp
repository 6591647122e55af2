#version 460
// The three transforms of Winograd's F(M×M, 3×3), for M = 2 or 4. Between those of the input and
// the output, a direct kernel multiplies: a 1×1 convolution with a group for each of the SIDE²
// points, and a pixel for each tile.
//
//   OF_WEIGHTS  w, plain          → y as [point][k][c]
//   OF_INPUT    x                 → y, the inputs
//   OF_OUTPUT   x, the products   → y, through the epilogue
//
// The inputs and the products are [tile][point][channel] with TILES_FIRST, and else
// [point][channel][tile]. `w_stride` is the number of tiles.
//
// An invocation has one tile of one channel, and ACROSS neighbouring invocations the same tile.
// Workgroup (x, y) has tiles x of channels y. With LANES > 1, ACROSS is LANES (lanes.glsl).
//
// variants: HALF

#extension GL_GOOGLE_include_directive : require

#include "subproblem.glsl"
#include "lanes.glsl"
#include "epilogue.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint STAGE = 0;
layout(constant_id = 41) const uint M = 4;
layout(constant_id = 42) const bool CHANNELS_FIRST = false;  // Whether the grid's x and y are swapped.
layout(constant_id = 43) const uint ACROSS = 1;
layout(constant_id = 45) const bool TILES_FIRST = false;
layout(constant_id = 44) const bool TRANSPOSED = false;  // Whether w is [c][k], and its taps are flipped.
layout(constant_id = 46) const float SCALE = 1;  // A power of 2 that multiplies the weights or the inputs.
layout(constant_id = 47) const bool EXCHANGE = false;  // Whether columns pass through shared memory. ACROSS must be 1.

const uint SIDE = M + 2;

// The points are 0, ±A, ±B and ∞, or for M = 2 they are 0, ±1 and ∞. These A and B are exact in
// binary, and lose about half as much precision as the usual 1 and 2.
const float A = 0.625, B = 1.5, A2 = A * A, B2 = B * B;

#define Line float[6]

Line weights_line(Line g) {
    if (M == 2) return Line(-g[0], (g[0] + g[2] + g[1]) / 2, (g[0] + g[2] - g[1]) / 2, g[2], 0, 0);
    const float even_a = g[0] + A2 * g[2], scale_a = 1 / (2 * A2 * (A2 - B2));
    const float even_b = g[0] + B2 * g[2], scale_b = 1 / (2 * B2 * (B2 - A2));
    return Line(g[0] * (1 / (A2 * B2)), (even_a + A * g[1]) * scale_a, (even_a - A * g[1]) * scale_a,
                (even_b + B * g[1]) * scale_b, (even_b - B * g[1]) * scale_b, g[2]);
}

Line input_line(Line d) {
    if (M == 2) return Line(d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1], 0, 0);
    const float even_a = d[4] - B2 * d[2], odd_a = A * (d[3] - B2 * d[1]);
    const float even_b = d[4] - A2 * d[2], odd_b = B * (d[3] - A2 * d[1]);
    return Line(A2 * B2 * d[0] - (A2 + B2) * d[2] + d[4], even_a + odd_a, even_a - odd_a,
                even_b + odd_b, even_b - odd_b, A2 * B2 * d[1] - (A2 + B2) * d[3] + d[5]);
}

Line output_line(Line m) {
    if (M == 2) return Line(m[0] + m[1] + m[2], m[1] - m[2] + m[3], 0, 0, 0, 0);
    const float even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return Line(m[0] + even_a + even_b, A * odd_a + B * odd_b, A2 * even_a + B2 * even_b,
                A2 * A * odd_a + B2 * B * odd_b + m[5], 0, 0);
}

float tile[6][6];

// Transform the rows and transpose; twice makes the 2D transform. What is not used costs nothing.
void transform() {
    [[unroll]] for (uint pass = 0; pass < 2; pass++) {
        const float old[6][6] = tile;
        [[unroll]] for (uint i = 0; i < 6; i++) {
            const Line line = STAGE == OF_WEIGHTS ? weights_line(old[i])
                            : STAGE == OF_INPUT   ? input_line(old[i]) : output_line(old[i]);
            [[unroll]] for (uint j = 0; j < 6; j++) tile[j][i] = line[j];
        }
    }
}

#define FOR_SQUARE(side) \
    [[unroll]] for (uint i = 0; i < side; i++) [[unroll]] for (uint j = 0; j < side; j++)

uvec2 workgroup = CHANNELS_FIRST ? gl_WorkGroupID.yx : gl_WorkGroupID.xy;  // Tiles, channels.

// The invocation's channel, or with LANES > 1 that of lane 0.
uint first_channel() { return workgroup.y * ACROSS + (LANES == 1 ? gl_LocalInvocationID.x % ACROSS : 0); }

// x[index + channel · step] for the invocation's channel, or else for the last one.
float load_own(uint index, uint step, uint count) {
    const uint first = RAGGED_K ? min(first_channel(), count - 1) : first_channel();
    return load_lanes(x, bounded(index + first * step), step, RAGGED_K ? count - 1 - first : LAST_LANE, X_HALF);
}

// Where the inputs or the products have channel 0 of a tile's point, and their next channel.
uint point_start(uint index, uint point, uint count) {
    return TILES_FIRST ? (index * SIDE * SIDE + point) * count : point * count * w_stride + index;
}
uint channel_step() { return TILES_FIRST ? 1 : w_stride; }

void transform_weights() {
    const uint filter_index = gl_WorkGroupID.y * C + gl_GlobalInvocationID.x;
    if (gl_GlobalInvocationID.x >= C) return;
    const uint first = 9 * (TRANSPOSED ? gl_GlobalInvocationID.x * K + gl_WorkGroupID.y : filter_index);
    FOR_SQUARE(3) tile[i][j] = load(w, first + (TRANSPOSED ? 8 - 3 * i - j : 3 * i + j), X_HALF);
    transform();
    FOR_SQUARE(SIDE) store(y, (i * SIDE + j) * K * C + filter_index, SCALE * tile[i][j], false);
}

// ---- With channels first, a GPU's neighbouring invocations should touch neighbouring columns, and not
// the same column of neighbouring tiles. So they take the columns of all the workgroup's tiles in
// order, and exchange them in shared memory.

const uint ROW_PITCH = gl_WorkGroupSize.x * SIDE + 32;

shared uvec4 tile_starts[EXCHANGE ? gl_WorkGroupSize.x : 1];
shared float exchanged[EXCHANGE ? ROW_PITCH * SIDE : 1];

// The tile and its column that an invocation moves in turn j, where a tile has `side` columns.
uvec2 moved_column(uint j, uint side) {
    const uint count = gl_LocalInvocationID.x + j * gl_WorkGroupSize.x;
    return uvec2(count / side, count % side);
}

// The pixel that it moves in turn j of row i.
uvec4 moved_pixel(uvec4 first, uint i, uint j, uint side) {
    if (!EXCHANGE) return first + uvec4(j, i, 0, 0);
    const uvec2 moved = moved_column(j, side);
    return tile_starts[moved.x] + uvec4(moved.y, i, 0, 0);
}

// A tile's inputs are read in pairs. With 4 columns, the second pairs lie apart, on other banks.
uint exchange_place(uint i, uvec2 column, uint side) {
    if (STAGE == OF_INPUT && side == 4) return i * ROW_PITCH + column.y / 2 * (ROW_PITCH / 2) + 2 * column.x + column.y % 2;
    return i * ROW_PITCH + column.x * side + column.y;
}

void exchange(uint side) {
    if (!EXCHANGE) return;
    FOR_SQUARE(side) {
        const uvec2 column = STAGE == OF_INPUT ? moved_column(j, side) : uvec2(gl_LocalInvocationID.x, j);
        exchanged[exchange_place(i, column, side)] = tile[i][j];
    }
    barrier();
    FOR_SQUARE(side) {
        const uvec2 column = STAGE == OF_INPUT ? uvec2(gl_LocalInvocationID.x, j) : moved_column(j, side);
        tile[i][j] = exchanged[exchange_place(i, column, side)];
    }
}

// ---- The transforms of a tile. Invocations past the last tile repeat it, and store the same bits.

void transform_input(uint index, uvec4 first) {
    FOR_SQUARE(SIDE) {
        // A tile that sticks out of the subproblem must not mix in what lies there.
        const uvec4 wanted = moved_pixel(first, i, j, SIDE);
        const uvec2 place = min(wanted.xy, extent.xy + 1);
        const ivec3 at = window_corner(uvec3(place, 0));
        const float value = load_own(x_image(wanted.w) + x_place(source(at)), x_channel(1), C);
        const bool needed = wanted.xy == place, inside = has_value(at);
        tile[i][j] = needed && inside ? value : 0;
    }
    exchange(SIDE);
    transform();
    const uint c = first_channel() + lane;
    if (c < C) FOR_SQUARE(SIDE) {
        store(y, point_start(index, i * SIDE + j, C) + c * channel_step(), SCALE * tile[i][j], Y_HALF);
    }
}

void transform_output(uint index, uvec4 first) {
    FOR_SQUARE(SIDE) tile[i][j] = load_own(point_start(index, i * SIDE + j, K), channel_step(), K);
    transform();
    exchange(M);

    begin_channel(lane_output_at(first, first_channel()));
    FOR_SQUARE(M) {
        const uvec4 pixel = moved_pixel(first, i, j, M), existing = uvec4(min(pixel.xy, extent.xy - 1), pixel.zw);
        tile[i][j] = finished(vec4(tile[i][j]), lane_output_at(existing, first_channel())).x;
    }
    FOR_SQUARE(M) {
        const uvec4 pixel = moved_pixel(first, i, j, M);
        const bool inside = all(lessThan(uvec3(pixel.xy, first_channel() + lane), uvec3(extent.xy, K)));
        if (inside) store_output(lane_output_at(pixel, first_channel()), vec4(tile[i][j]));
    }
}

void main() {
    FOR_SQUARE(6) tile[i][j] = 0;
    if (STAGE == OF_WEIGHTS) {
        transform_weights();
        return;
    }
    const uvec3 tiles = uvec3((extent.xy + M - 1) / M, 1);
    const uint index = LANES == 1 ? min(gl_GlobalInvocationID.x / ACROSS, N * tiles.x * tiles.y - 1) : workgroup.x;
    const uvec4 first = unravel(index, tiles) * uvec4(M, M, 1, 1);
    if (EXCHANGE) {
        tile_starts[gl_LocalInvocationID.x] = first;
        barrier();
    }
    if (STAGE == OF_INPUT) transform_input(index, first);
    else transform_output(index, first);
}
