// The epilogue that runs the heads, so that their inputs never reach global memory. The outputs are
// [head][query, key or value][32], a block is a board, and a row of `to` is [head][32].
//
// A warp keeps its queries, and gets the board's other keys and values through the tile's exchange,
// which is [block][head][keys or values][8 squares][lane]. A piece is a head. With `biased`,
// `generated` has the heads' biases, as for heads.cl.

#define HEADS (COLUMNS / 96)
#define PIECES (BLOCKS * HEADS)
// A barrier must follow the exchange.
#define FIRST_STEP 1
#define EXCHANGE (ROWS / 64 * HEADS * 512)

typedef struct {
    Chunk queries[BLOCKS * HEADS];
    uint4 biases[4];  // of the next head
} Held;

// Here `head` counts through a warp's blocks.
INLINE global const uint4 *biases_of(Output out, Tile tile, uint head) {
    const uint row = tile.top + own_row(head / HEADS), heads = out.width / 3;
    return out.generated + ((min(row, out.rows - 1) / 64 * heads + min(tile.left / 96 + head % HEADS, heads - 1)) * 512 + row / 16 % 4 * 128);
}

INLINE local uint4 *exchange_of(Tile tile, uint head) {
    return tile.exchange + (item_anew() / 128 * BLOCKS * HEADS + head) * 512 + item_anew() % 32;
}

INLINE void prefetch_tile(Output out, Tile tile) {
    if (out.biased) EACH(head, BLOCKS * HEADS) prefetch_l2(biases_of(out, tile, head) + item_anew() % 16 * 8);
}

INLINE void hold_biases(Held *held, Output out, Tile tile, uint head) {
    global const uint4 *from = biases_of(out, tile, head) + item_anew() % 32;
    EACH(step, 4) held->biases[step] = 0;
    if (out.biased) EACH(step, 4) held->biases[step] = load_early(from + step * 32);
}

INLINE void hold_tile(Warp warp, Held *held, Accumulators acc, Output out, Tile tile) {
    hold_biases(held, out, tile, 0);
    finish_products(acc);
    // Without warpgroups the exchange is the stage that has just been multiplied.
    if (!WARPGROUPS) barrier(CLK_LOCAL_MEM_FENCE);
    EACH(b, BLOCKS) EACH(h, HEADS) {
        const float2 factors = row_factors(tile, b);
        const Chunk keys = round_chunk(acc[b], tile, 3 * h + 1, factors), values = round_chunk(acc[b], tile, 3 * h + 2, factors);
        local uint4 *place = exchange_of(tile, b * HEADS + h) + item_anew() / 32 % 4 * 64;
        held->queries[b * HEADS + h] = round_chunk(acc[b], tile, 3 * h, factors);
        place[0] = keys.upper, place[32] = keys.lower;
        place[256] = transpose_row(warp, values.upper), place[288] = transpose_row(warp, values.lower);
    }
}

INLINE void finish_piece(Warp warp, Held *held, Output out, Tile tile, uint head) {
    const Chunk queries = take_chunk(held->queries, PIECES);
    uint4 keys[8], values[8];
    float logits[8][4], inverse_totals[2], output[4][4];
    EACH(n, 8) keys[n] = exchange_of(tile, head)[n * 32];
    start_logits(logits, held->biases);
    if (head + 1 < PIECES) hold_biases(held, out, tile, head + 1);
    multiply_keys(warp, logits, keys, a_fragment(queries, 0), a_fragment(queries, 1));
    exponentiate(warp, logits, inverse_totals);
    EACH(n, 8) values[n] = exchange_of(tile, head)[256 + n * 32];
    mix_values(warp, output, logits, inverse_totals, values);
    store_chunk(out, tile.top + own_row(head / HEADS), tile.left / 96 + head % HEADS, out.width / 3, pack_chunk(output));
}

INLINE void finish_tile(Warp warp, Held *held, Output out, Tile tile) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(head, PIECES) finish_piece(warp, held, out, tile, head);
}
