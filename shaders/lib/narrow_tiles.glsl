// A block's operands as tiles in shared memory, for matrix units and packed dot products. They hold
// float16, or bytes with the INTEGER macro.
//
// A tile has a row for each channel or pixel, and a step's indices lie along the row in *quads* of
// 8 bytes, which is four float16. Two quads make a *vector*.
//
// The includer defines SKEW_ROWS: a gap of one vector follows every so many rows, which puts the
// rows that are read together on different banks.

layout(constant_id = 72) const uint OPTIONAL_LEAST_SHARED = 0;  // Vectors that the includer needs afterwards.

#ifdef INTEGER
const uint PER_VECTOR = 16;
#else
const uint PER_VECTOR = 8;
#endif
const uint PER_QUAD = PER_VECTOR / 2;
const uint VECTORS = BLOCK_T / PER_VECTOR;  // The vectors in a row.
const uint W_TILE = BLOCK_K * VECTORS + BLOCK_K / SKEW_ROWS, X_TILE = BLOCK_P * VECTORS + BLOCK_P / SKEW_ROWS;
const uint ALL_TILES = STAGES * (W_TILE + X_TILE);

shared uvec2 tiles[2 * (ALL_TILES > OPTIONAL_LEAST_SHARED ? ALL_TILES : OPTIONAL_LEAST_SHARED)];

uint row_start(uint row) { return 2 * (row * VECTORS + row / SKEW_ROWS); }
uint w_tile(uint stage) { return 2 * stage * (W_TILE + X_TILE); }
uint x_tile(uint stage) { return w_tile(stage) + 2 * W_TILE; }

// Where a row's quad lies in its tile. The includer defines it so that places add up: that of a + b
// is that of a plus that of b, if a and b share no bits. Constant parts then become offsets in the
// instructions.
uint quad_place(uint row, uint quad);
