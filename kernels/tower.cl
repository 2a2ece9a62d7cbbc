// The fused tower: input planes, every residual block, the convolution policy and the heads'
// 1x1 convolutions in one launch, on matrix units. A work-group keeps BOARDS boards in local
// memory as halves, and runs convolve.cl on them layer after layer.
//
// The network gives CHANNELS (a multiple of 32); INPUTS, SQUEEZED and HEAD_PLANES (multiples of
// 16); BLOCKS, ACTIVATION, CLOCK_PLANE; and TRUNK_PITCH, which is 0 with a convolution policy
// and otherwise asks for the tower's output, for the portable policy head.
//
//   maps     [2][board][square][PITCH], or with QUARTETS as convolve_quartets.cl lays them out.
//            The trunk is map 0. The input planes start out here too.
//   weights  [layer], each as convolve.cl draws them

#define PITCH (CHANNELS + 8)  // the padding avoids bank conflicts
#define INPUT_PITCH (INPUTS + 8)
// CELL is where eight channels of a square begin.
#if QUARTETS
#define CELL(board, rank, file, octet, pitch) \
    (ORIGIN + (board) / 2 * PAIR_STEP + (board) % 2 * BOARD_STEP + (rank) * RANK_STEP + (file) * 8 + (octet) * OCTET_STEP)
#define MAP (CHANNELS / 8 * OCTET_STEP)
#define ZEROS 0
#define ALL_MAPS (BOARDS / 2 * PAIR_STEP + ORIGIN)
#define CONVOLVE(source, pitch, chunks, weights, biases) convolve_quartets(warp, share, sums, maps, source, chunks, weights, biases)
#else
#define CELL(board, rank, file, octet, pitch) (((board) * 64 + (rank) * 8 + (file)) * (pitch) + (octet) * 8)
#define MAP (BOARDS * 64 * PITCH)
#define ZEROS (2 * PITCH > INPUT_PITCH ? 2 * MAP : BOARDS * 64 * INPUT_PITCH)
#define ALL_MAPS (ZEROS + 64)
#define CONVOLVE(source, pitch, chunks, weights, biases) convolve(warp, share, sums, maps, source, ZEROS, pitch, chunks, weights, biases)
#endif
#define CHUNKS (CHANNELS / 16)
#define WARPS_DEEP (CHUNKS / TILES)
#define WARPS (WARPS_DEEP * BOARDS / WARP_BOARDS)
#define ITEMS (32 * WARPS)
#define LAYERS (2 * BLOCKS + (TRUNK_PITCH == 0))

INLINE float activate_fast(float x) {
    if (ACTIVATION == RELU) return activate(x, RELU);
    const float e = exp_fast(fmin(x, 20.0f)), n = e * (e + 2.0f);
    return x * divide_fast(n, n + 2.0f);
}

INLINE void expand_planes(Slice slice, global const ulong *restrict input,
                          global const uchar *restrict planes, local ushort *maps) {
#if QUARTETS
    for (int i = get_local_id(0); i < ALL_MAPS / 8; i += ITEMS) ((local uint4 *)maps)[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    for (int i = get_local_id(0); i < BOARDS * INPUTS; i += ITEMS) {
        const int first = i % (INPUTS / 8) * 8, rank = i / (INPUTS / 8) % 8, board = i / INPUTS;
        global const ulong *masks = board_masks(input, slice, min((uint)get_group_id(0) * BOARDS + board, COUNT(slice) - 1));
        const float clock = fmin(board_clock(masks), 60000.0f);
        uint bits[4], values[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const uint low = planes[first + 2 * j], high = planes[first + 2 * j + 1];
            bits[j] = ((global const uchar *)(masks + low))[rank] | ((global const uchar *)(masks + high))[rank] << 16;
            values[j] = pack(low == CLOCK_PLANE ? clock : 1.0f, high == CLOCK_PLANE ? clock : 1.0f);
        }
        UNROLL for (int file = 0; file < 8; file++)
            *(local uint4 *)(maps + CELL(board, rank, file, first / 8, INPUT_PITCH)) =
                (vload4(0, bits) >> file & 0x10001u) * 0xffffu & vload4(0, values);
    }
    if (!QUARTETS) for (int i = get_local_id(0); i < 64; i += ITEMS) maps[ZEROS + i] = 0;
}

// Adds the skip connection, if any, activates, and writes the map.
INLINE void store_map(Warp warp, Share share, Sums sums, local ushort *map, bool skip) {
    map += CELL(share.board, 0, share.lane / 4, share.tile * 2, PITCH) + share.lane % 4 * 2;
    EACH_TILE EACH_BOARD EACH_RANK EACH_HALF {
        local uint *at = (local uint *)(map + (CELL(b, r, 0, t * 2 + h, PITCH) - CELL(0, 0, 0, 0, PITCH)));
        const uint pair = transpose(warp, pack(sums[t][b][r][2 * h], sums[t][b][r][2 * h + 1])), old = skip ? *at : 0;
        const float2 sum = unpack(pair) + unpack(old);
        *at = ACTIVATION == RELU ? add_relu(pair, old) : pack(activate_fast(sum.x), activate_fast(sum.y));
    }
}

#if SQUEEZED
#define UNITS (SQUEEZED / 16)
#define EACH_UNIT UNROLL for (int u = 0; u < UNITS; u++)

// Squeeze and excitation. The right operands' columns alternate between the warp's boards, so
// every lane ends with the gates of the channels that it holds.
//
//   weights  [tile][squeeze, gate or offset][16 units][lane]
//   biases   [SQUEEZED], then [gate or offset][channel]
//   partial  [board][warp][SQUEEZED]: the squeeze layer over each warp's own channels
INLINE void excite(Warp warp, Share share, Sums sums, local float *partial,
                   global const uint4 *restrict weights, global const float *restrict biases) {
    const int lane = share.lane;
    uint4 left[TILES][3][UNITS];
    float gates[TILES][2][4], squeezed[UNITS][4];
    float2 hidden[UNITS][2];
    EACH_TILE UNROLL for (int k = 0; k < 3; k++) EACH_UNIT
        left[t][k][u] = weights[(((share.tile + t) * 3 + k) * UNITS + u) * 32 + lane];
    EACH_TILE UNROLL for (int k = 0; k < 2; k++) EACH_HALF
        gates[t][k][2 * h] = gates[t][k][2 * h + 1] = biases[SQUEEZED + k * CHANNELS + (share.tile + t) * 16 + lane / 4 + h * 8];
    EACH_UNIT EACH_HALF {
        hidden[u][h] = *(global const float2 *)(biases + u * 16 + h * 8 + lane % 4 * 2);
        squeezed[u][2 * h] = squeezed[u][2 * h + 1] = 0.0f;
    }

    EACH_TILE {
        uint right[2];
        EACH_HALF {
            float means[WARP_BOARDS];
            EACH_BOARD {
                float sum = 0.0f;
                EACH_RANK sum += sums[t][b][r][2 * h] + sums[t][b][r][2 * h + 1];
                means[b] = sum_row(warp, sum) * (1.0f / 64);
            }
            right[h] = transpose(warp, pack(means[0], means[WARP_BOARDS - 1]));
        }
        EACH_UNIT multiply(warp, squeezed[u], left[t][0][u], (uint2)(right[0], right[1]));
    }
    partial += share.board * WARPS_DEEP * SQUEEZED;
    if (lane % 4 == 0) EACH_BOARD EACH_UNIT EACH_HALF
        partial[(b * WARPS_DEEP + share.tile / TILES) * SQUEEZED + u * 16 + h * 8 + lane / 4] = squeezed[u][2 * h + b];
    barrier(CLK_LOCAL_MEM_FENCE);

    partial += lane / 4 % WARP_BOARDS * WARPS_DEEP * SQUEEZED + lane % 4 * 2;
    EACH_UNIT {
        uint right[2];
        EACH_HALF {
            UNROLL for (int w = 0; w < WARPS_DEEP; w++) hidden[u][h] += *(local float2 *)(partial + w * SQUEEZED + u * 16 + h * 8);
            right[h] = pack(activate_fast(hidden[u][h].x), activate_fast(hidden[u][h].y));
        }
        EACH_TILE UNROLL for (int k = 0; k < 2; k++) multiply(warp, gates[t][k], left[t][1 + k][u], (uint2)(right[0], right[1]));
    }
    EACH_TILE EACH_BOARD EACH_HALF {
        const float scale = divide_fast(1.0f, 1.0f + exp_fast(-gates[t][0][2 * h + b])), offset = gates[t][1][2 * h + b];
        EACH_RANK UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) sums[t][b][r][i] = scale * sums[t][b][r][i] + offset;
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
        float sums[8][4];
        EACH_HALF EACH_RANK sums[r][2 * h] = sums[r][2 * h + 1] = biases[tile * 16 + h * 8 + lane / 4];
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const uint4 left = weights[(tile * CHUNKS + chunk) * 32 + lane];
            UNROLL for (int r = 0; r < 8; r += 2) {
                uint2 ranks[2];
                load_operands(warp, ranks, maps, 2 * CELL(board, r + lane / 16, lane % 8, chunk * 2 + lane / 8 % 2, PITCH));
                multiply(warp, sums[r], left, ranks[0]);
                multiply(warp, sums[r + 1], left, ranks[1]);
            }
        }
        const uint index = get_group_id(0) * BOARDS + board;
        if (job < BOARDS * tiles && index < COUNT(slice)) EACH_HALF {
            uint pairs[8];
            EACH_RANK pairs[r] = pack(activate_fast(sums[r][2 * h]), activate_fast(sums[r][2 * h + 1]));
            global uint4 *to = features + (index * HEAD_PLANES + tile * 16 + h * 8) * 8 + lane * 2;
            to[0] = (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
            to[1] = (uint4)(pairs[4], pairs[5], pairs[6], pairs[7]);
        }
    }
}

// The last policy convolution, for the legal moves alone. Four lanes take a move, and the
// diagonal of a product holds eight moves' dot products.
//   weights [plane][rank offset][file offset][channel]
INLINE void score_moves(Warp warp, Slice slice, global const ulong *restrict input, local const ushort *maps,
                        global const uint4 *restrict weights, global const float *restrict biases, global float *restrict output) {
    const uint lane = get_local_id(0) % 32, first = get_group_id(0) * BOARDS;
    uint starts[BOARDS + 1];
    UNROLL for (int b = 0; b <= BOARDS; b++) starts[b] = move_starts(input, slice)[min(first + b, COUNT(slice))];
    NO_UNROLL for (uint round = starts[0]; round < starts[BOARDS]; round += ITEMS / 4) {
        const uint wanted = round + get_local_id(0) / 4, move = min(wanted, starts[BOARDS] - 1);
        const int offset = move_offsets(input, slice)[move], square = offset / 80, plane = offset % 80;
        int board = 0;
        UNROLL for (int b = 1; b < BOARDS; b++) board += move >= starts[b];
        float even[4] = {0.0f, 0.0f, 0.0f, 0.0f}, odd[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        UNROLL for (int tap = 0; tap < 9; tap++) {
            const int rank = square / 8 + tap / 3 - 1, file = square % 8 + tap % 3 - 1;
            const bool inside = rank >= 0 && rank < 8 && file >= 0 && file < 8;
            UNROLL for (int piece = 0; piece < CHANNELS / 8; piece += 4) {
                const uint4 left = weights[(plane * 9 + tap) * (CHANNELS / 8) + piece + lane % 4];
                const int at = MAP + CELL(board, rank, file, piece + lane % 4, PITCH);
                const uint4 right = *(local const uint4 *)(maps + (inside ? at : ZEROS));
                multiply(warp, even, left, right.xz);
                multiply(warp, odd, left, right.yw);
            }
        }
        if (wanted == move && lane % 4 == lane / 8)
            move_logits(output, slice)[move] = biases[plane] + (lane / 4 % 2 ? even[1] + odd[3] : even[0] + odd[2]);
    }
}

INLINE void export_trunk(Slice slice, local const ushort *maps, global float2 *restrict trunk) {
#if TRUNK_PITCH
    const uint first = get_group_id(0) * BOARDS, pairs = TRUNK_PITCH / 2;
    for (uint i = get_local_id(0); i < min((uint)BOARDS, COUNT(slice) - first) * 64 * pairs; i += ITEMS) {
        const uint square = i / pairs, cell = CELL(square / 64, square / 8 % 8, square % 8, i % pairs / 4, PITCH);
        trunk[first * 64 * pairs + i] = unpack(*(local const uint *)(maps + cell + i % 4 * 2));
    }
#endif
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void tower(Slice slice, global const ulong *restrict input, global const uchar *restrict planes,
           global const uint4 *restrict weights, global const float *restrict biases,
           global const uint4 *restrict se_weights, global const float *restrict se_biases,
           global const uint4 *restrict head_weights, global const float *restrict head_biases,
           global const uint4 *restrict policy_weights, global const float *restrict policy_biases,
           global uint4 *restrict features, global float2 *restrict trunk, global float *restrict output) {
    local ushort maps[ALL_MAPS] __attribute__((aligned(128)));
#if SQUEEZED
    local float partial[BOARDS * WARPS_DEEP * SQUEEZED] __attribute__((aligned(8)));
#endif
    DECLARE_WARP(ITEMS);
    const int item = get_local_id(0);
    const Share share = {item % 32, item / 32 % WARPS_DEEP * TILES, item / 32 / WARPS_DEEP * WARP_BOARDS};
    Sums sums;

    expand_planes(slice, input, planes, maps);
    CONVOLVE(0, INPUT_PITCH, INPUTS / 16, weights, biases);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_map(warp, share, sums, maps, false);
    weights += CHUNKS * (INPUTS / 16) * 9 * 32;

    // The policy head's hidden convolution is the first half of one more block.
    NO_UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        const bool second = layer % 2;
        CONVOLVE(second ? MAP : 0, PITCH, CHUNKS, weights + layer * (CHUNKS * CHUNKS * 9 * 32), biases + (layer + 1) * CHANNELS);
#if SQUEEZED
        if (second) excite(warp, share, sums, partial, se_weights + layer / 2 * (CHUNKS * 3 * UNITS * 32),
                           se_biases + layer / 2 * (SQUEEZED + 2 * CHANNELS));
#endif
        store_map(warp, share, sums, maps + (second ? 0 : MAP), second);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    extract_features(warp, slice, maps, head_weights, head_biases, features);
    if (TRUNK_PITCH) export_trunk(slice, maps, trunk);
    else score_moves(warp, slice, input, maps, policy_weights, policy_biases, output);
}
