// What the epilogues of pipeline.cl share. An epilogue first rounds a tile's accumulators to fp16,
// which frees them for the next tile, and then does the rest in PIECES pieces. Each defines:
//
//   Held            what a work-item keeps of a tile
//   prefetch_tile   starts what the pieces will read on its way to the L2 cache
//   hold_tile       waits for the products, and rounds them
//   finish_piece    does the next piece; none may run before step FIRST_STEP of the next tile
//   finish_tile     does all the pieces at once

#define ITEMS (128 * GROUPS)
#define BLOCKS (ROWS / 64 / GROUPS)
#define TILES (COLUMNS / 8)
#define CHUNKS (COLUMNS / 32)

typedef Sum Accumulators[BLOCKS][TILES][SUMS_EACH];

// The factors and terms of a tile's columns and rows. A row is standardised as x * factor + shift.
typedef struct {
    float4 biases[COLUMNS / 4], scales[COLUMNS / 4];
    float factors[ROWS];
    ushort shifts[ROWS];  // in fp16, so that the largest tile fits an RTX card
} Terms;

// The kernel's arguments of these names.
typedef struct {
    global uint4 *to;
    global float2 *new_moments;
    global const uint4 *generated;
    uint rows, width, biased;
} Output;

typedef struct {
    uint top, left;
    local const Terms *terms;
    local uint4 *exchange;  // 8 KB for each head of each block
} Tile;

// The upper of a lane's two rows in a block, within the tile.
INLINE uint own_row(uint block) {
    const uint item = item_anew();
    return (item / 128 * BLOCKS + block) * 64 + item / 32 % 4 * 16 + item % 32 / 4;
}

INLINE float2 row_factors(Tile tile, uint block) {
    return (float2)(tile.terms->factors[own_row(block)], tile.terms->factors[own_row(block) + 8]);
}

// A lane's eight numbers for chunk `c`.
INLINE float8 of_chunk(local const float4 *columns, uint c) {
    columns += c * 8 + item_anew() % 4 * 2;
    return (float8)(columns[0], columns[1]);
}

INLINE void finish_products(Accumulators acc) {
#if WARPGROUPS
    EACH(b, BLOCKS) wgmma_wait_swizzled(acc[b]);
#endif
}

// Chunk `c` of a block's products, times its rows' `factors` and with its biases.
INLINE Chunk round_chunk(Sum (*acc)[SUMS_EACH], Tile tile, int c, float2 factors) {
    float4 sums[4];
    EACH(t, 4) sums[t] = sums_as_floats(acc[4 * c + t]);
    const float8 scales = SUMS == INT32_SUMS ? of_chunk(tile.terms->scales, c) : 1.0f, biases = of_chunk(tile.terms->biases, c);
    const Chunk chunk = {pack_octet((float8)(sums[0].lo, sums[1].lo, sums[2].lo, sums[3].lo) * scales * factors.x + biases),
                         pack_octet((float8)(sums[0].hi, sums[1].hi, sums[2].hi, sums[3].hi) * scales * factors.y + biases)};
    return chunk;
}

// A lane's upper cell in a matrix that is `width` chunks wide.
INLINE uint chunk_at(uint row, uint column, uint width) {
    return cell_at(TILED_TO, row, column * 4 + item_anew() % 4, width * 4);
}

INLINE void store_chunk(Output out, uint row, uint column, uint width, Chunk chunk) {
    global uint4 *to = out.to + chunk_at(row, column, width);
    if (column < width && row < out.rows) to[0] = chunk.upper;
    if (column < width && row + 8 < out.rows) to[eight_rows(TILED_TO, width * 4)] = chunk.lower;
}

// Takes the first of `count` chunks, and moves the others up: registers have no variable index.
INLINE Chunk take_chunk(Chunk *chunks, int count) {
    const Chunk first = chunks[0];
    EACH(i, CHUNKS * BLOCKS - 1) if (i + 1 < count) chunks[i] = chunks[i + 1];
    return first;
}
