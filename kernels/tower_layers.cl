// What the fused towers share: the layout of their boards in local memory, the end of a
// convolution, squeeze and excitation, and the 1x1 convolutions of the scalar heads.
//
// The host defines CHANNELS (a multiple of 32); INPUTS, SE_CHANNELS and HEAD_PLANES (multiples of
// 16); and ACTIVATION.
//
//   maps  [2][board][square][PITCH] in fp16, or with WARPGROUPS as convolve_wgmma.cl lays them out.
//         The trunk is map 0. The input planes start out here too.

#define PITCH (CHANNELS + 8)  // the padding avoids bank conflicts
#define INPUT_PITCH (INPUTS + 8)
// CELL is the index at which eight channels (an octet) of a square begin.
#if WARPGROUPS
#define CELL(board, rank, file, octet, pitch) \
    (ORIGIN + (board) / 2 * PAIR_STEP + (board) % 2 * BOARD_STEP + (rank) * RANK_STEP + (file) * 8 + (octet) * OCTET_STEP)
#define MAP (CHANNELS / 8 * OCTET_STEP)
#define ZEROS 0
#define ALL_MAPS (BOARDS / 2 * PAIR_STEP + ORIGIN)
#define CONVOLVE(source, pitch, chunks, weights, biases) convolve_wgmma(warp, work, acc, maps, source, chunks, weights, biases)
#else
#define CELL(board, rank, file, octet, pitch) (((board) * 64 + (rank) * 8 + (file)) * (pitch) + (octet) * 8)
#define MAP (BOARDS * 64 * PITCH)
#define ZEROS (2 * PITCH > INPUT_PITCH ? 2 * MAP : BOARDS * 64 * INPUT_PITCH)
#define ALL_MAPS (ZEROS + 64)
#define CONVOLVE(source, pitch, chunks, weights, biases) convolve(warp, work, acc, maps, source, ZEROS, pitch, chunks, weights, biases)
#endif
#define CHUNKS (CHANNELS / 16)
#define CHANNEL_WARPS (CHUNKS / TILES)
#define WARPS (CHANNEL_WARPS * BOARDS / WARP_BOARDS)
#define ITEMS (32 * WARPS)

// The remainder tells the compiler the range, so that what all warps share stays in uniform registers.
INLINE uint warp_index() {
    return (uint)get_local_id(0) / 32 % WARPS;
}

INLINE WarpWork warp_work() {
    const WarpWork work = {get_local_id(0) % 32, warp_index() % CHANNEL_WARPS * TILES, warp_index() / CHANNEL_WARPS * WARP_BOARDS};
    return work;
}

INLINE float activate_fast(float x) {
    if (ACTIVATION == RELU) return activate(x, RELU);
    const float e = exp_fast(fmin(x, 20.0f)), n = e * (e + 2.0f);
    return x * divide_fast(n, n + 2.0f);
}

// Zeroes what stands for the squares off the board. The input planes may be written after it.
INLINE void clear_borders(local ushort *maps) {
#if WARPGROUPS
    for (int i = get_local_id(0); i < ALL_MAPS / 8; i += ITEMS) ((local uint4 *)maps)[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
#else
    for (int i = get_local_id(0); i < 64; i += ITEMS) maps[ZEROS + i] = 0;
#endif
}

// What the set squares of an input plane hold. Each tower defines it.
INLINE float plane_level(global const ulong *masks, uint plane);

// Writes the stem's input. `planes` names the plane that feeds each channel.
INLINE void unpack_planes(Slice slice, global const ulong *restrict input,
                          global const uchar *restrict planes, local ushort *maps) {
    clear_borders(maps);
    for (int i = get_local_id(0); i < BOARDS * INPUTS; i += ITEMS) {
        const int first = i % (INPUTS / 8) * 8, rank = i / (INPUTS / 8) % 8, board = i / INPUTS;
        global const ulong *masks = board_masks(input, slice, min((uint)get_group_id(0) * BOARDS + board, COUNT(slice) - 1));
        uint bits[4], values[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const uint low = planes[first + 2 * j], high = planes[first + 2 * j + 1];
            bits[j] = ((global const uchar *)(masks + low))[rank] | ((global const uchar *)(masks + high))[rank] << 16;
            values[j] = pack(plane_level(masks, low), plane_level(masks, high));
        }
        UNROLL for (int file = 0; file < 8; file++)
            *(local uint4 *)(maps + CELL(board, rank, file, first / 8, INPUT_PITCH)) =
                (vload4(0, bits) >> file & 0x10001u) * 0xffffu & vload4(0, values);
    }
}

// A lane's byte offset for `ldmatrix`, to load 16 channels, from `16 * tile`, of two ranks of a board.
#define FRAGMENT_AT(map, board, rank, tile, lane) \
    (2 * ((map) + CELL(board, (rank) + (lane) / 16, (lane) % 8, (tile) * 2 + (lane) / 8 % 2, PITCH)))

// Loads 16 channels of two ranks in the accumulators' layout: x and y are channels g and g + 8 of
// the first rank, and z and w those of the second.
INLINE uint4 load_tile(Warp warp, local const ushort *maps, int map, int board, int rank, int tile) {
    return load_transposed(warp, maps, FRAGMENT_AT(map, board, rank, tile, (uint)get_local_id(0) % 32));
}

// The inverse of `load_tile`.
INLINE void store_tile(Warp warp, local ushort *maps, int map, int board, int rank, int tile, uint4 pairs) {
    const uint lane = get_local_id(0) % 32;
#if WARPGROUPS
    store_transposed(warp, maps, FRAGMENT_AT(map, board, rank, tile, lane), pairs);
#else
    local uint *to = (local uint *)(maps + map + CELL(board, rank, lane / 4, tile * 2, PITCH)) + lane % 4;
    to[0] = transpose(warp, pairs.x);
    to[4] = transpose(warp, pairs.y);
    to[4 * PITCH] = transpose(warp, pairs.z);
    to[4 * PITCH + 4] = transpose(warp, pairs.w);
#endif
}

// Rounds the accumulators of two ranks to fp16, for `store_tile`.
INLINE uint4 pack_tile(float (*acc)[4]) {
    return (uint4)(pack(acc[0][0], acc[0][1]), pack(acc[0][2], acc[0][3]), pack(acc[1][0], acc[1][1]), pack(acc[1][2], acc[1][3]));
}

#define EACH_RANK_PAIR UNROLL for (int r = 0; r < 8; r += 2)

INLINE uint add_activate(uint a, uint b) {
    const float2 sum = unpack(a) + unpack(b);
    return ACTIVATION == RELU ? add_relu(a, b) : pack(activate_fast(sum.x), activate_fast(sum.y));
}

// Adds the skip connection, if any, activates, and writes the map at `map`.
INLINE void store_map(Warp warp, WarpWork work, Accumulators acc, local ushort *maps, int map, bool skip) {
    EACH_TILE EACH_BOARD {
        uint4 old[4];
        EACH_RANK_PAIR old[r / 2] = 0;
        if (skip) EACH_RANK_PAIR old[r / 2] = load_tile(warp, maps, map, work.board + b, r, work.tile + t);
        EACH_RANK_PAIR {
            const uint4 x = pack_tile(acc[t][b] + r), y = old[r / 2];
            store_tile(warp, maps, map, work.board + b, r, work.tile + t,
                       (uint4)(add_activate(x.x, y.x), add_activate(x.y, y.y), add_activate(x.z, y.z), add_activate(x.w, y.w)));
        }
    }
}

#if SE_CHANNELS
#define SE_TILES (SE_CHANNELS / 16)
#define EACH_SE_TILE UNROLL for (int u = 0; u < SE_TILES; u++)

// Squeeze and excitation (Hu et al., 2018). The columns of B alternate between the warp's boards, so
// every lane ends with the gates of the channels that it holds.
//
//   weights  [tile][squeeze, gate or offset][16 units][lane]
//   biases   [SE_CHANNELS], then [gate or offset][channel]
//   partial  [board][warp][SE_CHANNELS]: the squeeze layer over each warp's own channels
INLINE void squeeze_excite(Warp warp, WarpWork work, Accumulators acc, local float *partial,
                   global const uint4 *restrict weights, global const float *restrict biases) {
    const int lane = work.lane;
    uint4 a_frag[TILES][3][SE_TILES];
    float gates[TILES][2][4], squeezed[SE_TILES][4];
    float2 hidden[SE_TILES][2];
    EACH_TILE UNROLL for (int k = 0; k < 3; k++) EACH_SE_TILE
        a_frag[t][k][u] = weights[(((work.tile + t) * 3 + k) * SE_TILES + u) * 32 + lane];
    EACH_TILE UNROLL for (int k = 0; k < 2; k++) EACH_HALF
        gates[t][k][2 * h] = gates[t][k][2 * h + 1] = biases[SE_CHANNELS + k * CHANNELS + (work.tile + t) * 16 + lane / 4 + h * 8];
    EACH_SE_TILE EACH_HALF {
        hidden[u][h] = *(global const float2 *)(biases + u * 16 + h * 8 + lane % 4 * 2);
        squeezed[u][2 * h] = squeezed[u][2 * h + 1] = 0.0f;
    }

    EACH_TILE {
        uint b_frag[2];
        EACH_HALF {
            float means[WARP_BOARDS];
            EACH_BOARD {
                float sum = 0.0f;
                EACH_RANK sum += acc[t][b][r][2 * h] + acc[t][b][r][2 * h + 1];
                means[b] = sum_row(warp, sum) * (1.0f / 64);
            }
            b_frag[h] = transpose(warp, pack(means[0], means[WARP_BOARDS - 1]));
        }
        EACH_SE_TILE mma(warp, squeezed[u], a_frag[t][0][u], (uint2)(b_frag[0], b_frag[1]));
    }
    partial += work.board * CHANNEL_WARPS * SE_CHANNELS;
    if (lane % 4 == 0) EACH_BOARD EACH_SE_TILE EACH_HALF
        partial[(b * CHANNEL_WARPS + work.tile / TILES) * SE_CHANNELS + u * 16 + h * 8 + lane / 4] = squeezed[u][2 * h + b];
    barrier(CLK_LOCAL_MEM_FENCE);

    partial += lane / 4 % WARP_BOARDS * CHANNEL_WARPS * SE_CHANNELS + lane % 4 * 2;
    EACH_SE_TILE {
        uint b_frag[2];
        EACH_HALF {
            UNROLL for (int w = 0; w < CHANNEL_WARPS; w++) hidden[u][h] += *(local float2 *)(partial + w * SE_CHANNELS + u * 16 + h * 8);
            b_frag[h] = pack(activate_fast(hidden[u][h].x), activate_fast(hidden[u][h].y));
        }
        EACH_TILE UNROLL for (int k = 0; k < 2; k++) mma(warp, gates[t][k], a_frag[t][1 + k][u], (uint2)(b_frag[0], b_frag[1]));
    }
    EACH_TILE EACH_BOARD EACH_HALF {
        const float scale = divide_fast(1.0f, 1.0f + exp_fast(-gates[t][0][2 * h + b])), offset = gates[t][1][2 * h + b];
        EACH_RANK UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) acc[t][b][r][i] = scale * acc[t][b][r][i] + offset;
    }
}
#endif

// The 1x1 convolutions of the value and moves-left heads, a tile of a board for each warp.
//   weights [tile][16 inputs][lane]    features [board][plane][pair of files][rank][2]
INLINE void extract_features(Warp warp, Slice slice, local const ushort *maps, global const uint4 *restrict weights,
                             global const float *restrict biases, global uint4 *restrict features) {
    const int lane = get_local_id(0) % 32, tiles = HEAD_PLANES / 16;
    NO_UNROLL for (int round = 0; round < BOARDS * tiles; round += WARPS) {
        const int job = round + get_local_id(0) / 32, board = job / tiles % BOARDS, tile = job % tiles;
        float acc[8][4];
        EACH_HALF EACH_RANK acc[r][2 * h] = acc[r][2 * h + 1] = biases[tile * 16 + h * 8 + lane / 4];
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const uint4 a_frag = weights[(tile * CHUNKS + chunk) * 32 + lane];
            UNROLL for (int r = 0; r < 8; r += 2) {
                uint2 ranks[2];
                load_b_fragments(warp, ranks, maps, 2 * CELL(board, r + lane / 16, lane % 8, chunk * 2 + lane / 8 % 2, PITCH));
                mma(warp, acc[r], a_frag, ranks[0]);
                mma(warp, acc[r + 1], a_frag, ranks[1]);
            }
        }
        const uint index = get_group_id(0) * BOARDS + board;
        if (job < BOARDS * tiles && index < COUNT(slice)) EACH_HALF {
            uint pairs[8];
            EACH_RANK pairs[r] = pack(activate_fast(acc[r][2 * h]), activate_fast(acc[r][2 * h + 1]));
            global uint4 *to = features + (index * HEAD_PLANES + tile * 16 + h * 8) * 8 + lane * 2;
            to[0] = (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
            to[1] = (uint4)(pairs[4], pairs[5], pairs[6], pairs[7]);
        }
    }
}
