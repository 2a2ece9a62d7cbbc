// The epilogue that applies FUNCTION and stores the outputs.

#define PIECE_CHUNKS (CHUNKS > 1 ? 2 : 1)
#define PIECES (BLOCKS * CHUNKS / PIECE_CHUNKS)
#define FIRST_STEP 0
#define EXCHANGE 0

typedef struct {
    Chunk chunks[BLOCKS * CHUNKS];
} Held;

#define prefetch_tile(out, tile)

INLINE void hold_tile(Warp warp, Held *held, Accumulators acc, Output out, Tile tile) {
    finish_products(acc);
    EACH(b, BLOCKS) EACH(c, CHUNKS) held->chunks[b * CHUNKS + c] = round_chunk(acc[b], tile, c, row_factors(tile, b));
}

INLINE uint activate_pair(uint pair) {
    const float2 x = unpack(pair);
    return FUNCTION == LINEAR ? pair : pack(activate_fast(x.x), activate_fast(x.y));
}

INLINE uint4 activate_octet(uint4 x) {
    return (uint4)(activate_pair(x.x), activate_pair(x.y), activate_pair(x.z), activate_pair(x.w));
}

INLINE void finish_piece(Warp warp, Held *held, Output out, Tile tile, uint piece) {
    EACH(i, PIECE_CHUNKS) {
        const uint index = piece * PIECE_CHUNKS + i;
        const Chunk x = take_chunk(held->chunks, BLOCKS * CHUNKS), y = {activate_octet(x.upper), activate_octet(x.lower)};
        store_chunk(out, tile.top + own_row(index / CHUNKS), tile.left / 32 + index % CHUNKS, out.width, y);
    }
}

INLINE void finish_tile(Warp warp, Held *held, Output out, Tile tile) {
    EACH(piece, PIECES) finish_piece(warp, held, out, tile, piece);
}
