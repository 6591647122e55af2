// A workgroup's block of an implicit GEMM, and the main loop over its reduction.
//
// The block is BLOCK_K channels by BLOCK_P pixels, and the reduction goes BLOCK_T indices at a time. The
// grid has the pixel blocks on x, the channel blocks on y and the groups on z. In a weight gradient,
// the block's "pixels" are columns of the weights (gradient_tiles.glsl).

layout(local_size_x_id = 0) in;
layout(constant_id = 40) const uint BLOCK_K = 64;
layout(constant_id = 41) const uint BLOCK_P = 64;
layout(constant_id = 42) const uint BLOCK_T = 32;
layout(constant_id = 44) const uint X_VECTOR_WIDTH = 1;  // Neighbours in x that one load reads.
layout(constant_id = 45) const uint STAGES = 1;  // Copies of the tiles in shared memory: 1 or 2.
layout(constant_id = 46) const uint INVOCATIONS = 64;
layout(constant_id = 38) const bool ONE_BAND = false;  // With one band, the grid has its x and y swapped.
layout(constant_id = 39) const bool WHOLE_BLOCKS = false;  // Whether no block passes the last output.
layout(constant_id = 79) const bool OPTIONAL_EXIT_AT_TOP = false;  // Whether the main loop tests at its top: see Coopmat.

uint first_k, first_pixel;  // The block's first channel and pixel.

// Workgroups start in the order of the grid. Here that order passes through a band of channel
// blocks before it moves to the next pixels, so all but one of the band find their x in L2.
void locate_block() {
    const uint BAND = 8;
    const uint band_start = gl_WorkGroupID.y / BAND * BAND;
    const uint width = min(BAND, gl_NumWorkGroups.y - band_start);
    const uint turn = gl_WorkGroupID.y % BAND * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    first_k = (ONE_BAND ? gl_WorkGroupID.x : band_start + turn % width) * BLOCK_K;
    first_pixel = (ONE_BAND ? gl_WorkGroupID.y : turn / width) * BLOCK_P;
    // The last block moves back to be whole. Where two blocks overlap, both store the same bits.
    if (WHOLE_BLOCKS) first_pixel = min(first_pixel, pixel_count() - BLOCK_P);
}

// Past the end, the last `width` channels or pixels are repeated. Their accumulators are never stored.
uint existing_k(uint k, uint width) { return WHOLE_BLOCKS ? k : min(k, K - width); }
uint existing_pixel(uint pixel, uint width) { return WHOLE_BLOCKS ? pixel : min(pixel, pixel_count() - width); }
bool is_output(uint k, uint pixel) { return WHOLE_BLOCKS || all(lessThan(uvec2(k, pixel), uvec2(K, pixel_count()))); }

// ---- The main loop, over what the kernel defines.

void fetch(uint first_index);  // Loads a step's operands into registers, and does not use them.
void share(uint stage);       // Moves them to the tiles in shared memory.
void multiply(uint stage);

// Each step's loads are in flight while the one before is multiplied, and reach shared memory in
// the same turn of the loop, so no compiler keeps two copies of their registers. With two stages,
// a step writes the tiles that nobody reads, which saves a barrier. The loop ends on a barrier,
// and leaves the tiles free for other uses.
void accumulate(uint count) {
    const uint last = (count - 1) / BLOCK_T * BLOCK_T;
    fetch(0);
    share(0);
    barrier();
    for (uint first = 0; !OPTIONAL_EXIT_AT_TOP || first <= last;) {
        const uint stage = first / BLOCK_T % STAGES;
        fetch(min(first + BLOCK_T, last));
        multiply(stage);
        if (STAGES == 1) barrier();
        share(STAGES - 1 - stage);
        barrier();
        first += BLOCK_T;
        if (!OPTIONAL_EXIT_AT_TOP && first > last) break;
    }
}
