// convolve.cl for quartets, which read their right operands straight from local memory. A warp
// sums TILES * 16 channels of two boards, and a quartet's warps share their boards.
//
// A pair of boards is [8 channels][rank][board][file][8] halves. A cell of zeros lies before each
// rank of each board, and a rank of zeros before the first, so a tap is only an offset.
//
//   weights  as for convolve.cl, and two steps to spare

#if QUARTETS
#define BOARD_STEP 72
#define RANK_STEP (2 * BOARD_STEP)
#define OCTET_STEP (9 * RANK_STEP + 8)
#define PAIR_STEP ((2 * CHANNELS > INPUTS ? 2 * CHANNELS : INPUTS) / 8 * OCTET_STEP)
#define ORIGIN (RANK_STEP + 8)

// Convolves the map at `source`. It starts with a barrier, behind its first loads.
INLINE void convolve_quartets(Warp warp, Share share, Sums sums, local const ushort *maps, int source, int chunks,
                              global const uint4 *restrict weights, global const float *restrict biases) {
    const int tile_step = chunks * 9 * 32;
    weights += share.tile * tile_step + share.lane;
    uint4 left[3][TILES][3];
    UNROLL for (int dx = 0; dx < 2; dx++) EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++)
        left[dx][t][dy] = weights[t * tile_step + (dx * 3 + dy) * 32];
    start_sums(share, sums, biases);
    publish_writes();
    barrier(CLK_LOCAL_MEM_FENCE);

    maps += source + share.board / 2 * PAIR_STEP;
    NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int dx = 0; dx < 3; dx++) {
            open_run();
            UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
                start_products(warp, sums[t], true, left[dx][t][dy], maps, 2 * (dy * RANK_STEP + dx * 8), 2 * OCTET_STEP, 2 * BOARD_STEP);
            close_run();
            EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++)
                left[(dx + 2) % 3][t][dy] = weights[t * tile_step + ((dx + 2) * 3 + dy) * 32];
        }
        weights += 9 * 32;
        maps += 2 * OCTET_STEP;
    }
    EACH_TILE await_products(sums[t]);
}
#endif
