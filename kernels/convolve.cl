// A direct 3x3 convolution on tensor cores, as an implicit GEMM over boards in local memory.
//
// For one tap and 16 input channels (a *chunk*), one mma is:
//
//   A  16 output channels (a *tile*) x 16 input channels   weights, ready-made fragments in global memory
//   B  16 input channels x the 8 files of one rank          the input map, shifted by the tap
//   C  16 output channels x the 8 files of one rank         acc[tile][board][rank]
//
// A tap's file offset shifts the rows that `ldmatrix` reads, and its rank offset only changes which
// accumulator a B fragment goes into, so each is loaded once for three taps. A warp computes TILES
// tiles of WARP_BOARDS (1 or 2) boards, and loads its weights one step before it needs them.
// With HALF_SUMS, the products are summed in fp16.
//
//   maps     [board][square][pitch] in fp16
//   weights  [tile][chunk][file offset][rank offset][lane], and one step to spare

#define EACH_TILE UNROLL for (int t = 0; t < TILES; t++)
#define EACH_BOARD UNROLL for (int b = 0; b < WARP_BOARDS; b++)
#define EACH_RANK UNROLL for (int r = 0; r < 8; r++)
#define EACH_HALF UNROLL for (int h = 0; h < 2; h++)  // rows g and g + 8 of a tile

typedef float Accumulators[TILES][WARP_BOARDS][8][4];

// A lane's number, and the first tile and board that its warp computes.
typedef struct {
    int lane, tile, board;
} WarpWork;

INLINE void init_accumulators(WarpWork work, Accumulators acc, global const float *restrict biases) {
    EACH_TILE EACH_HALF {
        const float bias = biases[(work.tile + t) * 16 + work.lane / 4 + h * 8];
        EACH_BOARD EACH_RANK acc[t][b][r][2 * h] = acc[t][b][r][2 * h + 1] = bias;
    }
}

// Loads the B fragments of a chunk for all ranks of a board in the map at `source`, shifted by `dx - 1` files.
// `zeros` is where 64 fp16 zeros lie, aligned to their size, which stand for squares off the board.
INLINE void load_shifted_board(Warp warp, uint2 *ranks, local const ushort *maps, int source, int zeros, int pitch, int board, int chunk, int dx) {
    const int lane = get_local_id(0) % 32, file = lane % 8 + dx - 1;
    const uint inside = 2 * (source + (lane / 16 * 8 + file) * pitch + chunk * 16 + lane / 8 % 2 * 8);
    const uint outside = 2 * zeros + (inside & 112);  // in the banks that the square would use
    UNROLL for (int r = 0; r < 8; r += 2)
        load_b_fragments(warp, ranks + r, maps, file >= 0 && file < 8 ? inside + 2 * (board * 64 + r * 8) * pitch : outside);
}

// Convolves the map at `source`. It starts with a barrier, after issuing its first loads.
INLINE void convolve(Warp warp, WarpWork work, Accumulators acc, local const ushort *maps, int source, int zeros,
                     int pitch, int chunks, global const uint4 *restrict weights, global const float *restrict biases) {
    const int lane = work.lane, tile_step = chunks * 9 * 32;
    weights += work.tile * tile_step + lane;
    uint4 a_frag[TILES][3], next[TILES][3];
    EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++) next[t][dy] = weights[t * tile_step + dy * 32];
#if HALF_SUMS
    uint sums[TILES][WARP_BOARDS][8][2];
    EACH_TILE EACH_BOARD EACH_RANK EACH_HALF sums[t][b][r][h] = 0;
#define ACCUMULATE(t, b, r, a_frag, b_frag) mma_half_sums(warp, sums[t][b][r], a_frag, b_frag)
#else
    init_accumulators(work, acc, biases);
#define ACCUMULATE(t, b, r, a_frag, b_frag) mma(warp, acc[t][b][r], a_frag, b_frag)
#endif
    barrier(CLK_LOCAL_MEM_FENCE);

    NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int dx = 0; dx < 3; dx++) {
            weights += 3 * 32;
            EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++) {
                a_frag[t][dy] = next[t][dy];
                next[t][dy] = weights[t * tile_step + dy * 32];
            }
            EACH_BOARD {
                uint2 ranks[8];  // each is loaded once and serves all three rank offsets
                load_shifted_board(warp, ranks, maps, source, zeros, pitch, work.board + b, chunk, dx);
                UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
                    UNROLL for (int r = dy == 0; r < 8 - (dy == 2); r++)
                        ACCUMULATE(t, b, r, a_frag[t][dy], ranks[r + dy - 1]);
            }
        }
    }
#if HALF_SUMS
    init_accumulators(work, acc, biases);
    EACH_TILE EACH_BOARD EACH_RANK EACH_HALF {
        const float2 pair = unpack(sums[t][b][r][h]);
        acc[t][b][r][2 * h] += pair.x;
        acc[t][b][r][2 * h + 1] += pair.y;
    }
#endif
}
