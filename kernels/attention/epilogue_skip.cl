// The epilogue that ends a branch: it adds the skip connection, in place. A piece is two chunks.
//
// `to` holds the tokens as they were before their layer norm, so it is applied here: the columns'
// scales are the norm's, and its offsets are part of the biases. The new tokens get no norm either,
// but their sums and sums of squares go to `new_moments`, which is [board][tile across][square].

#define PIECES (BLOCKS * CHUNKS / 2)
#define FIRST_STEP 0
#define EXCHANGE 0

typedef struct {
    Chunk chunks[BLOCKS * CHUNKS];
    Chunk skips[2];  // of the next piece
    float2 moments[2];
} Held;

INLINE void prefetch_tile(Output out, Tile tile) {
    EACH(pass, ROWS * COLUMNS / 64 / ITEMS) {
        const uint line = pass * ITEMS + item_anew(), row = tile.top + line % ROWS, column = tile.left / 32 + line / ROWS * 2;
        if (row < out.rows && column < out.width) prefetch_l2(out.to + chunk_at(row, column, out.width));
    }
}

INLINE Chunk load_skip(Output out, Tile tile, uint index) {
    const uint row = min(tile.top + own_row(index / CHUNKS), out.rows - 9), column = min(tile.left / 32 + index % CHUNKS, out.width - 1);
    global const uint4 *from = out.to + chunk_at(row, column, out.width);
    const Chunk skip = {load_early(from), load_early(from + eight_rows(TILED_TO, out.width * 4))};
    return skip;
}

INLINE void hold_tile(Warp warp, Held *held, Accumulators acc, Output out, Tile tile) {
    EACH(i, 2) held->skips[i] = load_skip(out, tile, i);
    held->moments[0] = held->moments[1] = 0.0f;
    finish_products(acc);
    EACH(b, BLOCKS) EACH(c, CHUNKS) held->chunks[b * CHUNKS + c] = round_chunk(acc[b], tile, c, 1.0f);
}

INLINE uint4 add_octet(uint4 branch, uint4 skip, Tile tile, uint row, float8 scales, float2 *moments) {
    const float8 standardised = unpack_octet(skip) * tile.terms->factors[row] + unpack(tile.terms->shifts[row]).x;
    const float8 x = standardised * scales + unpack_octet(branch);
    const float4 squares = x.lo * x.lo + x.hi * x.hi;
    *moments += (float2)(sum_four(x.lo + x.hi), sum_four(squares));
    return pack_octet(x);
}

INLINE void add_skip(Warp warp, Held *held, Output out, Tile tile, uint index, Chunk skip) {
    const uint row = own_row(index / CHUNKS), column = tile.left / 32 + index % CHUNKS;
    const Chunk branch = take_chunk(held->chunks, BLOCKS * CHUNKS);
    if (column < out.width) {
        const float8 scales = of_chunk(tile.terms->scales, index % CHUNKS);
        const Chunk sum = {add_octet(branch.upper, skip.upper, tile, row, scales, held->moments),
                           add_octet(branch.lower, skip.lower, tile, row + 8, scales, held->moments + 1)};
        store_chunk(out, tile.top + row, column, out.width, sum);
    }
    if (index % CHUNKS == CHUNKS - 1) EACH(h, 2) {
        const float2 moments = (float2)(sum_row(warp, held->moments[h].x), sum_row(warp, held->moments[h].y));
        const uint parts = (out.width + CHUNKS - 1) / CHUNKS, at = ((tile.top + row) / 64 * parts + tile.left / COLUMNS) * 64 + row % 64;
        if (item_anew() % 4 == 0 && tile.top + row < out.rows) out.new_moments[at + 8 * h] = moments;
        held->moments[h] = 0.0f;
    }
}

INLINE void finish_piece(Warp warp, Held *held, Output out, Tile tile, uint piece) {
    EACH(i, 2) add_skip(warp, held, out, tile, 2 * piece + i, held->skips[i]);
    if (piece + 1 < PIECES) EACH(i, 2) held->skips[i] = load_skip(out, tile, 2 * piece + 2 + i);
}

INLINE void finish_tile(Warp warp, Held *held, Output out, Tile tile) {
    Chunk skips[2 * PIECES];
    EACH(i, 2 * PIECES) skips[i] = i < 2 ? held->skips[i % 2] : load_skip(out, tile, i);
    EACH(i, 2 * PIECES) add_skip(warp, held, out, tile, i, skips[i]);
}
