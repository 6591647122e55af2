#version 460
// Attention's sweep (sweep.glsl) in tiles of shared memory, for GPUs.
//
// sweep_tiles.glsl moves the operands, and a *unit* does the two products: sweep_matrices.glsl or
// sweep_quads.glsl. Between the products the scores pass through shared memory. There each own row
// belongs to PARTS invocations of its team, which turn its scores into weights.
//
// Limits: float16 tiles are for ATTEND alone, and PARTS divides a block's quads.
//
// variants: HALF|DOTS|MATRICES

#extension GL_GOOGLE_include_directive : require
#if defined(DOTS) || defined(MATRICES)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define HALF
#define HAS_INT64
#define HALF_TILES
#endif

#ifdef DOTS
#include "packed_dot.glsl"
#endif
#include "sweep.glsl"
#include "sweep_tiles.glsl"
#ifdef MATRICES
#include "subgroup.glsl"
#include "sweep_matrices.glsl"
#else
#include "sweep_quads.glsl"
#endif

const uint PARTS = INVOCATIONS / BLOCK_OWN, OWN_QUADS = OTHER_QUADS / PARTS;

#define FOR_QUADS [[unroll]] for (uint j = 0; j < OWN_QUADS; j++)
#define FOR_FOUR [[unroll]] for (uint i = 0; i < 4; i++)

vec4 scores[OWN_QUADS];
float top = LOWEST, sum = 0;  // The sum is that of the invocation's part.
shared float meeting[PARTS > 1 ? INVOCATIONS : 1];

uint own_row() { return seat / PARTS; }
uint own_quad(uint j) { return j * PARTS + seat % PARTS; }

float over_parts(float value, uint kind) {
    if (PARTS == 1) return value;
    meeting[seat] = value;
    team_barrier();
    value = meeting[own_row() * PARTS];
    [[unroll]] for (uint part = 1; part < PARTS; part++) {
        const float offer = meeting[own_row() * PARTS + part];
        value = kind == SUM ? value + offer : max(value, offer);
    }
    return value;
}

vec4 load_terms(Matrix term, uint first, uint j) {
    const uint row = min(first_own + own_row(), owns - 1), column = first + 4 * own_quad(j);
    if (element_of(term) != BOOL) return widened(load_four(term, index_in(term, row, 0), column, others), has_halves(term));
    vec4 four;
    FOR_FOUR four[i] = load_at(term, row, min(column + i, others - 1));
    return four;
}

// Leaves a · bᵀ in the scores' room.
void multiply_in_chunks(Matrix a, Matrix b, uint depth, uint first) {
    clear_scores();
    [[dont_unroll]] for (uint at = 0; at < depth; at += CHUNK) {
        fetch(own_tile(a, depth, at));
        barrier();
        stash(own_tile(a, depth, at));
        fetch(other_tile(b, depth, at, first));
        stash(other_tile(b, depth, at, first));
        barrier();
        multiply_scores();
    }
    barrier();
    write_scores();
    team_barrier();
}

// It starts the fetch of the values. With resident own rows, the other rows have been fetched.
void find_scores(uint first, bool is_edge) {
    if (RESIDENT) {
        team_barrier();
        stash(other_tile(other, DEPTH, 0, first));
        fetch(values_tile(first));
        barrier();
        clear_scores();
        multiply_scores();
        write_scores();
        team_barrier();
    } else multiply_in_chunks(own, other, DEPTH, first);

    FOR_QUADS {
        scores[j] = read_floats(score_place(own_row(), own_quad(j)));
        FOR_FOUR scores[j][i] = score_of(scores[j][i]);
        [[unroll]] for (uint m = 0; m < 3; m++) if (masks[m].form != ABSENT) {
            const vec4 terms = load_terms(masks[m], first, j);
            FOR_FOUR scores[j][i] = with_mask(scores[j][i], masks[m], terms[i]);
        }
        if (is_edge) FOR_FOUR scores[j][i] = sees(first_own + own_row(), first + 4 * own_quad(j) + i) ? scores[j][i] : -INFINITY;
    }
}

void update_softmax() {
    float new_top = top;
    FOR_QUADS FOR_FOUR new_top = max(new_top, scores[j][i]);
    new_top = over_parts(new_top, MAXIMUM);
    vec2 added = vec2(0);
    FOR_QUADS {
        FOR_FOUR scores[j][i] = weight_of(scores[j][i], new_top);
        added += scores[j].xy + scores[j].zw;
    }
    const float factor = weight_of(top, new_top);
    top = new_top, sum = fma(sum, factor, added.x + added.y);
    if (seat % PARTS == 0) factors[own_row()] = factor;
}

void find_gradient_weights(uint first) {
    if (DEPTH2 > 0) multiply_in_chunks(own2, other2, DEPTH2, first);
    FOR_QUADS {
        const vec4 slopes = DEPTH2 > 0 ? read_floats(score_place(own_row(), own_quad(j))) - load_terms(along, first, j) : vec4(0);
        const vec4 own_totals = load_terms(totals, first, j);
        FOR_FOUR scores[j][i] = gradient_weight(scores[j][i], own_totals[i], slopes[i]);
    }
}

// Only a block at an edge can have other rows that some own row does not see.
void sweep_block(uint first, bool is_edge) {
    find_scores(first, is_edge);
    if (PASS == ATTEND) update_softmax();
    else find_gradient_weights(first);
    FOR_QUADS tiles[weight_place(own_row(), own_quad(j))] = to_quad(scores[j]);

    if (!RESIDENT) fetch(values_tile(first));
    stash(values_tile(first));
    if (RESIDENT) fetch(other_tile(other, DEPTH, 0, first + BLOCK_OTHER));
    barrier();
    if (PASS == ATTEND) rescale_results();
    multiply_values();
}

void main() {
    locate_sweep();
    start_unit();
    if (RESIDENT) {
        fetch(own_tile(own, DEPTH, 0));
        stash(own_tile(own, DEPTH, 0));
        fetch(other_tile(other, DEPTH, 0, first_other));
        hold_own_rows();
    }

    uint first = first_other;
#ifdef MATRICES  // Beside other units' products, the tests at an edge cost too little for a loop without them.
    const int seen_by_all = CAUSAL ? min(int(end_other), int(first_own) + diagonal + 1) : int(end_other);
    for (; int(first + BLOCK_OTHER) <= seen_by_all; first += BLOCK_OTHER) sweep_block(first, false);
#endif
    for (; first < end_other; first += BLOCK_OTHER) sweep_block(first, true);

    barrier();
    if (PASS == ATTEND) sum = over_parts(sum, SUM);
    if (seat % PARTS == 0) {
        factors[own_row()] = sum;
        store_totals(first_own + own_row(), top, sum);
    }
    team_barrier();
    finish_results();
}
