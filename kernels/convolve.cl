// A 3x3 convolution on matrix units, of boards in local memory: [board][square][pitch] halves.
// The weights stream past as ready-made left operands; a right operand is 16 channels of one
// rank. Each warp sums TILES * 16 channels of WARP_BOARDS (1 or 2) boards.
//
//   weights  [tile][16 inputs][file offset][rank offset][lane], and one step to spare

#define EACH_TILE UNROLL for (int t = 0; t < TILES; t++)
#define EACH_BOARD UNROLL for (int b = 0; b < WARP_BOARDS; b++)
#define EACH_RANK UNROLL for (int r = 0; r < 8; r++)
#define EACH_HALF UNROLL for (int h = 0; h < 2; h++)  // rows g and g + 8 of a tile

typedef float Sums[TILES][WARP_BOARDS][8][4];

// A warp's share of the work.
typedef struct {
    int lane, tile, board;
} Share;

INLINE void start_sums(Share share, Sums sums, global const float *restrict biases) {
    EACH_TILE EACH_HALF {
        const float bias = biases[(share.tile + t) * 16 + share.lane / 4 + h * 8];
        EACH_BOARD EACH_RANK sums[t][b][r][2 * h] = sums[t][b][r][2 * h + 1] = bias;
    }
}

// Convolves the map at `source`. `zeros` is 64 halves, aligned to their size, that stand for
// squares off the board. It starts with a barrier, behind its first loads.
INLINE void convolve(Warp warp, Share share, Sums sums, local const ushort *maps, int source, int zeros,
                     int pitch, int chunks, global const uint4 *restrict weights, global const float *restrict biases) {
    const int lane = share.lane, tile_step = chunks * 9 * 32;
    weights += share.tile * tile_step + lane;
    uint4 left[TILES][3], next[TILES][3];
    EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++) next[t][dy] = weights[t * tile_step + dy * 32];
    start_sums(share, sums, biases);
    barrier(CLK_LOCAL_MEM_FENCE);

    NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int dx = 0; dx < 3; dx++) {
            weights += 3 * 32;
            EACH_TILE UNROLL for (int dy = 0; dy < 3; dy++) {
                left[t][dy] = next[t][dy];
                next[t][dy] = weights[t * tile_step + dy * 32];
            }
            const int file = lane % 8 + dx - 1;
            const uint inside = 2 * (source + (share.board * 64 + lane / 16 * 8 + file) * pitch + chunk * 16 + lane / 8 % 2 * 8);
            const uint outside = 2 * zeros + (inside & 112);  // in the banks that the square would use
            EACH_BOARD {
                uint2 ranks[8];  // each is loaded once and serves all three rank offsets
                UNROLL for (int r = 0; r < 8; r += 2)
                    load_operands(warp, ranks + r, maps, file >= 0 && file < 8 ? inside + 2 * (b * 64 + r * 8) * pitch : outside);
                UNROLL for (int dy = 0; dy < 3; dy++) EACH_TILE
                    UNROLL for (int r = dy == 0; r < 8 - (dy == 2); r++)
                        multiply(warp, sums[t][b][r], left[t][dy], ranks[r + dy - 1]);
            }
        }
    }
}
