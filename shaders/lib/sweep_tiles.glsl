// A sweep's tiles in shared memory, and the loader that fills them.
//
// Each tile has its product's reduction, the *depth*, along its rows, in *quads* of 4 elements. They are
// float16 with HALF_TILES. The loader moves *patches* of 4 × 4 elements, and turns those whose neighbours
// in memory lie across the rows, as the values' do.

layout(constant_id = 40) const uint BLOCK_OTHER = 32;
layout(constant_id = 41) const uint CHUNK = 32;  // The depth of a tile of own or other rows.
layout(constant_id = 42) const uint INVOCATIONS = 128;

// Whether the own rows are loaded only once.
const bool RESIDENT = CHUNK >= DEPTH && DEPTH2 == 0;

#ifdef HALF_TILES
#define Quad uvec2
const uint FLOAT_QUADS = 2;  // The room that 4 floats take.
#else
#define Quad uvec4
const uint FLOAT_QUADS = 1;
#endif

// A matrix's rows must be evenly spaced, and aligned to 16 bytes. Otherwise the gaps put both neighbouring
// rows and rows that are 4 apart on different banks.
#ifdef MATRICES
#define ROW_START(row, quads) ((row) * ((quads) + 2))
#else
#define ROW_START(row, quads) ((row) * ((quads) + 1) + (row) / 4)
#endif
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

const uint CHUNK_QUADS = CHUNK / 4, OTHER_QUADS = BLOCK_OTHER / 4, SCORE_QUADS = OTHER_QUADS * FLOAT_QUADS;
const uint OWN_SIZE = ROW_START(BLOCK_OWN, CHUNK_QUADS), OTHER_SIZE = ROW_START(BLOCK_OTHER, CHUNK_QUADS);
const uint SCORES_SIZE = ROW_START(BLOCK_OWN, SCORE_QUADS), VALUES_SIZE = ROW_START(SLICE, OTHER_QUADS);

// The weights replace the scores, which replace the own rows unless those have to stay. Matrix units keep
// them in registers, and give the values room of their own to save two barriers.
const uint OTHER_TILE = 0;
#ifdef MATRICES
const uint VALUES_TILE = OTHER_SIZE, SCORES_TILE = VALUES_TILE + VALUES_SIZE, OWN_TILE = SCORES_TILE;
#else
const uint VALUES_TILE = 0, SCORES_TILE = LARGER(OTHER_SIZE, VALUES_SIZE), OWN_TILE = SCORES_TILE + (RESIDENT ? SCORES_SIZE : 0);
#endif
shared Quad tiles[LARGER(SCORES_TILE + SCORES_SIZE, OWN_TILE + OWN_SIZE)];

// For each own row: what its results so far are multiplied by, and at the end its weights' sum.
shared float factors[BLOCK_OWN];

uint seat;  // The invocation's place in the workgroup.

uint score_place(uint row, uint quad) { return SCORES_TILE + ROW_START(row, SCORE_QUADS) + quad * FLOAT_QUADS; }
uint weight_place(uint row, uint quad) { return SCORES_TILE + ROW_START(row, SCORE_QUADS) + quad; }

#ifdef HALF_TILES
vec4 read_floats(uint place) { return uintBitsToFloat(uvec4(tiles[place], tiles[place + 1])); }
void write_floats(uint place, vec4 four) { tiles[place] = floatBitsToUint(four.xy), tiles[place + 1] = floatBitsToUint(four.zw); }

Quad to_quad(vec4 four) { return Quad(packFloat2x16(f16vec2(four.xy)), packFloat2x16(f16vec2(four.zw))); }
Quad to_quad(uvec4 bits, bool is_half) { return is_half ? bits.xy : to_quad(trapped(uintBitsToFloat(bits))); }
uint pair_of(uint low, uint high, uint which) { return which == 0 ? low & 0xFFFF | high << 16 : low >> 16 | high & 0xFFFF0000; }
Quad across(Quad a, Quad b, Quad c, Quad d, uint i) { return Quad(pair_of(a[i / 2], b[i / 2], i % 2), pair_of(c[i / 2], d[i / 2], i % 2)); }
Quad bits_of(uvec4 masks) { return masks.xz & 0xFFFF | masks.yw & 0xFFFF0000; }
#else
vec4 read_floats(uint place) { return uintBitsToFloat(tiles[place]); }
void write_floats(uint place, vec4 four) { tiles[place] = floatBitsToUint(four); }

Quad to_quad(vec4 four) { return floatBitsToUint(four); }
Quad to_quad(uvec4 bits, bool is_half) { return floatBitsToUint(widened(bits, is_half)); }
Quad across(Quad a, Quad b, Quad c, Quad d, uint i) { return Quad(a[i], b[i], c[i], d[i]); }
Quad bits_of(uvec4 masks) { return masks; }
#endif

// ---- The loader. Past a matrix's end it repeats the last row or vector.

Matrix transposed(Matrix matrix) {
    const uint form = matrix.form & 0xF00F | matrix.form >> 4 & 0xF0 | matrix.form << 4 & 0xF00;
    return Matrix(matrix.base, form, matrix.first, matrix.column_stride, matrix.row_stride);
}

uvec4 bits_at(Matrix matrix, uint offset, uint bytes) {
#ifdef HAS_INT64
    return load_bits(advance(matrix.base, offset), 0, bytes);
#else
    return load_bits(matrix.base, offset, bytes);
#endif
}

// The bits of 4 neighbours in the row of `length` elements that starts at `start`, packed as in memory.
uvec4 load_four(Matrix matrix, uint start, uint column, uint length) {
    const uint width = has_dense_rows(matrix) ? 1 : vector_width(matrix), size = has_halves(matrix) ? 2 : 4;
    const uvec4 offsets = size * (start + min(column + uvec4(0, 1, 2, 3), length - width) * matrix.column_stride);
    const uvec4 first = bits_at(matrix, offsets.x, width * size);
    if (width == 4) return first;
    const uvec4 third = bits_at(matrix, offsets.z, width * size);
    if (width == 2) return size == 2 ? uvec4(first.x, third.x, 0, 0) : uvec4(first.xy, third.xy);
    const uvec4 four = uvec4(first.x, bits_at(matrix, offsets.y, size).x, third.x, bits_at(matrix, offsets.w, size).x);
    return size == 2 ? uvec4(four.xz | four.yw << 16, 0, 0) : four;
}

// A tile of a matrix. Pairs are (rows, depth).
struct Tile {
    Matrix matrix;
    uvec2 extent, corner, size;
    uint place;
    bool is_padded;  // Whether it has zeros past the matrix's depth.
};

const uint OWN_PATCHES = BLOCK_OWN * CHUNK / 16, OTHER_PATCHES = BLOCK_OTHER * LARGER(CHUNK, SLICE) / 16;
uvec4 fetched[4 * ((LARGER(OWN_PATCHES, OTHER_PATCHES) + INVOCATIONS - 1) / INVOCATIONS)];

uint patches_of(Tile tile) { return tile.size.x * tile.size.y / 16; }
uint turns_of(Tile tile) { return (patches_of(tile) + INVOCATIONS - 1) / INVOCATIONS; }
uvec2 patch_corner(Tile tile, uint which) { return 4 * uvec2(which / (tile.size.y / 4), which % (tile.size.y / 4)); }

void fetch(Tile tile) {
    const bool is_turned = has_dense_rows(tile.matrix);
    const Matrix lines = is_turned ? transposed(tile.matrix) : tile.matrix;
    const uvec2 extent = is_turned ? tile.extent.yx : tile.extent;
    [[unroll]] for (uint p = 0; p < turns_of(tile); p++) {
        const uvec2 corner = tile.corner + patch_corner(tile, p * INVOCATIONS + seat), at = is_turned ? corner.yx : corner;
        const uint start = index_in(lines, min(at.x, extent.x - 1), 0), last = index_in(lines, extent.x - 1, 0);
        [[unroll]] for (uint i = 0; i < 4; i++) fetched[4 * p + i] = load_four(lines, min(start + i * lines.row_stride, last), at.y, extent.y);
    }
}

void stash(Tile tile) {
    [[unroll]] for (uint p = 0; p < turns_of(tile); p++) {
        const uvec2 at = patch_corner(tile, p * INVOCATIONS + seat);
        const bvec4 exist = lessThan(tile.corner.y + at.y + uvec4(0, 1, 2, 3), tile.extent.yyyy);
        const Quad kept = tile.is_padded ? bits_of(-uvec4(exist)) : ~Quad(0);
        Quad lines[4];
        [[unroll]] for (uint i = 0; i < 4; i++) lines[i] = to_quad(fetched[4 * p + i], has_halves(tile.matrix));
        if ((p + 1) * INVOCATIONS > patches_of(tile) && at.x >= tile.size.x) continue;
        const uint first = tile.place + ROW_START(at.x, tile.size.y / 4) + at.y / 4;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            const Quad quad = has_dense_rows(tile.matrix) ? across(lines[0], lines[1], lines[2], lines[3], i) : lines[i];
            tiles[first + ROW_START(i, tile.size.y / 4)] = quad & kept;
        }
    }
}

Tile own_tile(Matrix matrix, uint depth, uint at) {
    return Tile(matrix, uvec2(owns, depth), uvec2(first_own, at), uvec2(BLOCK_OWN, CHUNK), OWN_TILE, depth % CHUNK != 0);
}

Tile other_tile(Matrix matrix, uint depth, uint at, uint first) {
    return Tile(matrix, uvec2(others, depth), uvec2(first, at), uvec2(BLOCK_OTHER, CHUNK), OTHER_TILE, depth % CHUNK != 0);
}

// It needs no zeros, since the weights have them.
Tile values_tile(uint first) {
    return Tile(transposed(values), uvec2(COLUMNS, others), uvec2(slice * SLICE, first), uvec2(SLICE, BLOCK_OTHER), VALUES_TILE, false);
}

// ---- The results. The row and the column count within the workgroup's block.

void store_results(uint row, uint column, vec4 results) {
    const uint width = has_dense_rows(y) ? 1 : vector_width(y), first = slice * SLICE + column;
    const vec4 four = finished(results, factors[row]);
    if (first_own + row >= owns) return;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (i % width != 0 || (COLUMNS % SLICE != 0 && first + i >= COLUMNS)) continue;
        store_vector(y.base, index_in(y, first_own + row, first + i), width, width == 4 ? four : vec4(four[i]), has_halves(y));
    }
}
