// A block's operands as float16 tiles in shared memory, for matrix units and packed dot products.
//
// A tile has a row for each channel or pixel, and a step's indices lie along the row in *vectors* of
// 16 bytes.
//
// The includer defines SKEW_ROWS: a gap of one vector follows every so many rows, which puts the
// rows that are read together on different banks.

layout(constant_id = 72) const uint LEAST_SHARED = 0;  // Vectors that the includer needs afterwards.

const uint VECTORS = BLOCK_T / 8;  // In a row.
const uint W_TILE = BLOCK_K * VECTORS + BLOCK_K / SKEW_ROWS, X_TILE = BLOCK_P * VECTORS + BLOCK_P / SKEW_ROWS;
const uint ALL_TILES = STAGES * (W_TILE + X_TILE);

shared uvec4 tiles[ALL_TILES > LEAST_SHARED ? ALL_TILES : LEAST_SHARED];

uint row_start(uint row) { return row * VECTORS + row / SKEW_ROWS; }
uint w_tile(uint stage) { return stage * (W_TILE + X_TILE); }
uint x_tile(uint stage) { return w_tile(stage) + W_TILE; }
