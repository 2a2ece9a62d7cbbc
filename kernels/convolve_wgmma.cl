// convolve.cl for warpgroups, which read B straight from local memory. A warp computes TILES tiles
// of two boards, and the four warps of a warpgroup have the same two.
//
// wgmma cannot mask squares off the board, so the map has its zero padding built in. A *cell* is
// eight channels (an *octet*) of one square, 16 bytes. For each octet, a pair of boards lies as:
//
//             board 0              board 1
//           . . . . . . . . .    . . . . . . . . .     a rank of zeros
//   rank 1  . a b c d e f g h    . a b c d e f g h     each . is a cell of zeros
//   ...
//   rank 8  . a b c d e f g h    . a b c d e f g h
//           .                                          and then the next octet
//
// Every neighbour of a square is then either the right square or zero, so a tap is only an offset.
//
//   weights  as for convolve.cl, and two steps to spare

#if WARPGROUPS
#define BOARD_STEP 72
#define RANK_STEP (2 * BOARD_STEP)
#define OCTET_STEP (9 * RANK_STEP + 8)
#define PAIR_STEP ((2 * CHANNELS > INPUTS ? 2 * CHANNELS : INPUTS) / 8 * OCTET_STEP)
#define ORIGIN (RANK_STEP + 8)

// Convolves the map at `source`. It starts with a barrier, after issuing its first loads.
INLINE void convolve_wgmma(Warp warp, WarpWork work, Accumulators acc, local const ushort *maps, int source, int chunks,
                              global const uint4 *restrict weights, global const float *restrict biases) {
    const int tile_step = chunks * 9 * 32;
    weights += work.tile * tile_step + work.lane;
    uint4 a_frag[3][TILES][3];
    UNROLL for (int dx = 0; dx < 2; dx++) EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++)
        a_frag[dx][t][dy] = weights[t * tile_step + (dx * 3 + dy) * 32];
    init_accumulators(work, acc, biases);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);

    maps += source + work.board / 2 * PAIR_STEP;
    NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int dx = 0; dx < 3; dx++) {
            wgmma_fence();
            UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
                wgmma_two_boards(warp, acc[t], true, a_frag[dx][t][dy], maps, 2 * (dy * RANK_STEP + dx * 8), 2 * OCTET_STEP, 2 * BOARD_STEP);
            wgmma_commit();
            EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++)
                a_frag[(dx + 2) % 3][t][dy] = weights[t * tile_step + ((dx + 2) * 3 + dy) * 32];
        }
        weights += 9 * 32;
        maps += 2 * OCTET_STEP;
    }
    EACH_TILE wgmma_wait_two_boards(acc[t]);
}
#endif
