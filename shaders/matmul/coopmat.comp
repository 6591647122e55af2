#version 460
// The implicit GEMM on matrix units: float16 operands and float32 accumulators, or with INTEGER bytes and int32.
//
// block.glsl maps workgroups to outputs, multiply_matrices.glsl subgroups, and narrow_operands.glsl
// moves the operands.
//
// Limits: those of the last two; a slab divides the subgroup's tile, and a run a matrix's row.
//
// variants: BYTES|INTEGER

#define HALF
#define HAS_INT64
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#ifdef INTEGER
#define BYTES
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#include "byte_dot.glsl"
#endif
#include "subgroup.glsl"
#include "subproblem.glsl"
#include "epilogue.glsl"
#include "prologue.glsl"
#include "block.glsl"
#include "patches.glsl"

#define PIXELS_FIRST Y_CHANNELS_LAST  // So the rows of an accumulator lie along y's memory.
const uint QUAD_GAP = 2;

#include "multiply_matrices.glsl"
#include "narrow_operands.glsl"

layout(constant_id = 55) const uint SLAB = 1;    // A subgroup's matrices in a slab.
layout(constant_id = 59) const uint TEAM = 1;    // Subgroups that share a slab. Above 1 only if SLAB is OWN_N.
layout(constant_id = 56) const uint RUN = 1;     // Neighbours in y that a lane stores at once: 1, 4, or 8 halves.
layout(constant_id = 57) const uint LANES = 32;  // The subgroup size.

// ---- The outputs. Which lane holds which sum is not known, so the accumulators leave through shared
// memory, a *slab* of matrices side by side at a time, in the room where the tiles were. A subgroup
// whose own rows are too short for whole stores teams up with its neighbours.

const uint SLAB_N = TEAM * SLAB * MATRIX_N, SLAB_RUNS = MATRIX_M * SLAB_N / RUN;
const uint TEAM_LANES = TEAM * LANES, OWN_RUNS = (SLAB_RUNS + TEAM_LANES - 1) / TEAM_LANES;
const uint RUN_VECTORS = RUN / Y_VECTOR_WIDTH;
const uint RUN_K = Y_CHANNELS_LAST ? RUN : 1, RUN_P = Y_CHANNELS_LAST ? 1 : RUN;

// In pairs of sums. The gap puts the rows of neighbouring matrices on different banks.
const uint MATRIX_PITCH = MATRIX_M * MATRIX_N / 2 + 2;

uint team_slab() { return subgroup_index() / TEAM * TEAM * SLAB * MATRIX_PITCH; }
uint team_lane() { return subgroup_index() % TEAM * LANES + subgroup_lane(); }

void team_barrier() {
    if (TEAM > 1) barrier();
    else subgroup_barrier();
}

// A run's first cell in the slab, as (row, column), and a cell's pair. Both add up as quad_place does.
uvec2 run_cell(uint run) { return uvec2(run / (SLAB_N / RUN), run % (SLAB_N / RUN) * RUN); }
uint pair_of(uvec2 cell) { return cell.y / MATRIX_N * MATRIX_PITCH + cell.x * (MATRIX_N / 2) + cell.y % MATRIX_N / 2; }

vec4 read_sums(uint pair, uint column) {
    if (RUN == 1) return vec4(uintBitsToFloat(tiles[pair][column % 2]));
    return uintBitsToFloat(uvec4(tiles[pair], tiles[pair + 1]));
}

shared uint y_places[FLAT ? 1 : BLOCK_P];  // Found once for the workgroup, since each takes two divisions.

uint locate_output(uint p) { return pixel_in_y(pixel_at(first_pixel + p)); }

void locate_outputs() {
    [[unroll]] for (uint first = 0; first < BLOCK_P; first += INVOCATIONS) {
        const uint p = first + gl_LocalInvocationID.x;
        if (!FLAT && p < BLOCK_P) y_places[p] = locate_output(p);
    }
}

// The slab starts at matrix (m, n) of the subgroup's tile.
void store_slab(uint m, uint n) {
    [[unroll]] for (uint i = 0; i < SLAB; i++) {
        coopMatStore(accumulators[m * OWN_N + n + i], tiles, (subgroup_index() * SLAB + i) * MATRIX_PITCH, MATRIX_N / 2, ROW_MAJOR);
    }
}

void store_halves(uint index, vec4 first, vec4 second) {
    const f16vec4 low = f16vec4(trapped(first)), high = f16vec4(trapped(second));
    const uvec4 words = uvec4(packFloat2x16(low.xy), packFloat2x16(low.zw), packFloat2x16(high.xy), packFloat2x16(high.zw));
    VECTOR_AT(OutWords4, y, index, 8, 2) = words;
}

// The output at a (channel, pixel) of the block. `ahead` is a constant, and so the same for all lanes.
Output output_in_block(uvec2 own, uvec2 ahead) {
    const uint channel = gl_WorkGroupID.z * K + first_k + own.x, p = own.y + ahead.y;
    uvec2 place = uvec2(FLAT ? locate_output(p) : y_places[p], channel_in_y(channel + ahead.x));
    if (ONE_ROW) place.x = locate_output(own.y) + pixel_in_y(pixel_at(ahead.y));
    if (CHANNEL_AXES == 1) place.y = channel_in_y(channel) + channel_in_y(ahead.x);
    return Output(pixel_at(first_pixel + p), channel + ahead.x, place, 0);
}

// A cell as (channel, pixel).
uvec2 in_block(uvec2 cell) { return PIXELS_FIRST ? cell.yx : cell; }

// The reads of the sums go backward, so that the wait for the first covers the others.
void finish_slab(uint m, uint n) {
    vec4 results[OWN_RUNS * RUN_VECTORS];
    uint places[OWN_RUNS];
    bool exists[OWN_RUNS];
    const uvec2 first = run_cell(TEAM_LANES <= SLAB_RUNS ? team_lane() : team_lane() % SLAB_RUNS);
    const uvec2 own = uvec2(own_k(), own_p()) + in_block(first - uvec2(0, subgroup_index() % TEAM * SLAB * MATRIX_N));
    const bool has_run = TEAM_LANES <= SLAB_RUNS || team_lane() < SLAB_RUNS;
    [[unroll]] for (uint i = OWN_RUNS; i-- > 0;) {
        const uvec2 turn = run_cell(i * TEAM_LANES), ahead = in_block(turn + uvec2(m * MATRIX_M, n * MATRIX_N));
        const uint k = first_k + own.x + ahead.x;
        exists[i] = all(bvec2(is_output(k, first_pixel + own.y + ahead.y), has_run));
        const Output at = output_in_block(own, ahead), origin = Output(uvec4(0), 0, uvec2(0), 0);
        const Output of_channel = output_at(uvec4(0), gl_WorkGroupID.z * K + existing_k(k, RUN_K));
        places[i] = at.place.x + at.place.y;
        [[unroll]] for (uint j = RUN_VECTORS; j-- > 0;) {
            vec4 sums = read_sums(team_slab() + pair_of(first) + (pair_of(turn) + 2 * j), first.y);
#ifdef INTEGER
            [[unroll]] for (uint e = 0; e < Y_VECTOR_WIDTH; e++) {
                const uvec2 cell = own + (ahead + in_block(uvec2(0, 4 * j + e)));
                sums[e] = corrected(sums[e], cell.x, cell.y);
            }
#endif
            begin_channel(along_run(of_channel, 4 * j));
            results[i * RUN_VECTORS + j] = finished(sums, along_run(exists[i] ? at : origin, 4 * j));
        }
    }
    [[unroll]] for (uint i = 0; i < OWN_RUNS; i++) if (exists[i]) {
        if (RUN_VECTORS == 1) store_at(places[i], results[i]);
        else store_halves(places[i], results[i * RUN_VECTORS], results[(i + 1) * RUN_VECTORS - 1]);
    }
}

void main() {
    locate_block();
    locate_windows();
    locate_outputs();
    prepare_matrices();
    accumulate_tiles();

    [[unroll]] for (uint n = 0; n < OWN_N; n += SLAB) {
        [[unroll]] for (uint m = 0; m < OWN_M; m++) {
            store_slab(m, n);
            team_barrier();
            finish_slab(m, n);
            team_barrier();
        }
    }
}
