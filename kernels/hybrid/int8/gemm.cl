// The products of the int8 layers, and the way back from their sums to floats.
//
// A dense layer goes one tile of outputs at a time. A warp starts the next tile before it works on the
// sums of the last, so on Hopper the tensor cores run meanwhile, and few sums are live at once.

// The tiles whose weights are in registers or on their way there: at least the two that have been started.
#define TILES_AHEAD (STEPS > 4 ? 2 : 3)

typedef int TileSums[WARP_BOARDS][8][4];

// A number for each of a lane's two channels of a tile, whose first is at `from`.
INLINE float2 load_channels(global const float *from) {
    return (float2)(load_float_early(from), load_float_early(from + 8));
}

// Starts the product of a tile's `steps` A fragments and the bytes in map 1, for `boards` boards from `first`.
// `is_shared` says that the four warps of a warpgroup have the same boards.
INLINE void start_tile(Warp warp, int (*sums)[8][4], uint4 (*a_frags)[1], int steps, local const ushort *maps,
                       int first, int boards, bool is_shared) {
    end_basic_block();
#if WARPGROUPS
    if (is_shared) {
        maps += MAP + CELL(first, 0, 0, 0, PITCH);
        wgmma_fence();
        UNROLL for (int step = 0; step < steps; step++) {
            const uint offset = 4 * step * OCTET_STEP;
            if (boards == 2) wgmma_int8_two_boards(warp, sums, step > 0, a_frags[step][0], maps, offset, 2 * OCTET_STEP, 2 * BOARD_STEP);
            else wgmma_int8_one_board(warp, sums[0], step > 0, a_frags[step][0], maps, offset, 2 * OCTET_STEP, 2 * RANK_STEP);
        }
        wgmma_commit();
        return;
    }
#endif
    UNROLL for (int b = 0; b < boards; b++) EACH_RANK UNROLL for (int i = 0; i < 4; i++) sums[b][r][i] = 0;
    UNROLL for (int step = 0; step < steps; step++) UNROLL for (int b = 0; b < boards; b++) EACH_RANK_PAIR {
        uint2 ranks[2];
        load_b_fragments(warp, ranks, maps, FRAGMENT_AT(MAP, first + b, r, step, (uint)get_local_id(0) % 32));
        EACH_HALF mma_int8(warp, sums[b][r + h], a_frags[step][0], ranks[h]);
    }
}

// Makes a tile's sums readable. Unless it `is_last`, the next tile must have been started.
INLINE void finish_tile(int (*sums)[8][4], int boards, bool is_last) {
    if (is_last) end_basic_block();
#if WARPGROUPS
    if (is_last) wgmma_wait_for_all();
    UNROLL for (int b = 0; b < boards; b++) wgmma_release(sums[b]);
#endif
}

#define TAPS_AHEAD 6
DEFINE_STREAM(Taps, taps, 9 * STEPS, TILES, TAPS_AHEAD)

// Convolves the bytes in map 1, as convolve.cl and convolve_wgmma.cl do in fp16.
INLINE void convolve_int8(Warp warp, WarpWork work, private TileSums *sums, Taps *stream, local const ushort *maps) {
#if WARPGROUPS
    maps += MAP + work.board / 2 * PAIR_STEP;
    UNROLL for (int first = 0; first < 9 * STEPS; first += 3) {
        const int chunk = first / 9, dx = first / 3 % 3;
        wgmma_fence();
        UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
            wgmma_int8_two_boards(warp, sums[t], first + dy > 0, stream->steps[first + dy][t], maps,
                                  2 * (2 * chunk * OCTET_STEP + dy * RANK_STEP + dx * 8), 2 * OCTET_STEP, 2 * BOARD_STEP);
        wgmma_commit();
        UNROLL for (int dy = 0; dy < 3; dy++) load_taps(stream, first + dy + TAPS_AHEAD);
    }
    EACH_TILE finish_tile(sums[t], 2, t == 0);
#else
    EACH_TILE EACH_BOARD EACH_RANK UNROLL for (int i = 0; i < 4; i++) sums[t][b][r][i] = 0;
    UNROLL for (int first = 0; first < 9 * STEPS; first += 3) {
        UNROLL for (int dy = 0; dy < 3; dy++) load_taps(stream, first + dy + TAPS_AHEAD);
        scheduling_barrier();
        EACH_BOARD {
            uint2 ranks[8];
            load_shifted_board(warp, ranks, maps, MAP, ZEROS, PITCH, work.board + b, first / 9, first / 3 % 3);
            UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
                UNROLL for (int r = dy == 0; r < 8 - (dy == 2); r++)
                    mma_int8(warp, sums[t][b][r], stream->steps[first + dy][t], ranks[r + dy - 1]);
        }
    }
#endif
}

// Two ranks of sums times their channels' `scales`, as `pack_tile` gives them.
INLINE uint4 scale_tile(int (*sums)[4], float2 scales) {
    float acc[2][4];
    UNROLL for (int i = 0; i < 8; i++) acc[i / 4][i % 4] = sums[i / 4][i % 4] * (i % 4 < 2 ? scales.x : scales.y);
    return pack_tile(acc);
}

// acc = sums * scales + biases, for a tile of a board.
INLINE void dequantise(float (*acc)[4], int (*sums)[4], float2 scales, float2 biases) {
    EACH_RANK UNROLL for (int i = 0; i < 4; i++)
        acc[r][i] = fma((float)sums[r][i], i < 2 ? scales.x : scales.y, i < 2 ? biases.x : biases.y);
}
