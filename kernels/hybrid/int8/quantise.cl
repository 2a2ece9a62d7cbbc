// Turns activations into bytes.
//
// The trunk stays in map 0 in fp16. A layer's input is written to map 1 in int8, with one scale for each
// board, which follows from the board's largest magnitude. So nothing is calibrated, nothing is clipped,
// and a position's result does not depend on its batch. The weights have a scale for each output channel.
//
// The 16 bytes that hold an octet in fp16 now hold a tile, with channels g and g + 8 side by side as a
// lane has them. The host orders the weights to match. So a step of a GEMM is 32 channels deep, and
// map 1 has room for twice the tower's channels.

#define STEPS (CHANNELS / 32)
#define RELATION_CODES 256
// From a cell to another of its file. As a constant, it takes no register.
#define CELL_OFFSET(ranks, octets) (CELL(0, ranks, 0, octets, PITCH) - CELL(0, 0, 0, 0, PITCH))

// What the int8 layers keep in local memory besides the maps.
typedef struct __attribute__((aligned(16))) {
    // The relations' biases of the present layer; see attention.cl.
    uint tables[HEADS][RELATION_CODES];
    // The RMS norm's, as [pair of files][rank][file of the pair] in fp16.
    ushort factors[BOARDS][64];
    // The bits of the largest fp16 magnitude among each warp's own channels.
    uint maxima[BOARDS][CHANNEL_WARPS];
} Int8Memory;
typedef local Int8Memory *Int8Scratch;

// A warp's part of a map in fp16, by pairs of ranks as `pack_tile` gives them.
// NVIDIA's compiler wants `private` said of a pointer to one.
typedef uint4 Fragments[TILES][WARP_BOARDS][4];

#define EACH_FRAGMENT EACH_TILE EACH_BOARD UNROLL for (int f = 0; f < 4; f++)
#define EACH_WORD(function, a, b) (uint4)(function(a.x, b.x), function(a.y, b.y), function(a.z, b.z), function(a.w, b.w))

// The low byte of 1536 + x in fp16 is x rounded to an integer, for x from -128 to 127.
#define ROUNDER 0x66006600u
// 1408, which takes 128 from x, so that a square has all of a byte's range.
#define SQUARE_ROUNDER 0x65806580u
// What a board's largest magnitude becomes.
#define SIGNED_TOP 127.0f
// The same for what is squared afterwards. The square is 254, which leaves room for fp16's rounding.
#define ROOT_TOP 15.937f
// 1/128 in fp16. With a smaller maximum, the multiplier would overflow.
#define LEAST_MAXIMUM 0x2000u

// Both halves hold the fp16 number that brings a board's largest magnitude to `top`. It is no finite
// positive number if the board has overflowed, so the layer's outputs then show that too.
INLINE uint board_multiplier(Int8Scratch scratch, int board, float top) {
    uint largest = LEAST_MAXIMUM;
    UNROLL for (int w = 0; w < CHANNEL_WARPS; w++) largest = max(largest, scratch->maxima[board][w]);
    const float multiplier = divide_fast(top, unpack(largest).x);
    return pack(multiplier, multiplier);
}

// Stores four ranks of a tile, each as `interleave_low_bytes` gives it.
INLINE void store_bytes(Warp warp, local ushort *maps, int board, int rank, int tile, uint4 ranks) {
    const uint lane = get_local_id(0) % 32;
#if WARPGROUPS
    store_transposed(warp, maps, 2 * (MAP + CELL(board, rank + lane / 8, lane % 8, tile, PITCH)), ranks);
#else
    local uint *to = (local uint *)(maps + MAP + CELL(board, rank, lane / 4, tile, PITCH)) + lane % 4;
    to[0] = transpose(warp, ranks.x);
    to[4 * PITCH] = transpose(warp, ranks.y);
    to[8 * PITCH] = transpose(warp, ranks.z);
    to[12 * PITCH] = transpose(warp, ranks.w);
#endif
}

INLINE uint round_pair(uint pair, uint multiplier, bool squared) {
    if (!squared) return fma_pairs(pair, multiplier, ROUNDER);
    const uint root = multiply_pairs(pair, multiplier);
    return fma_pairs(root, root, SQUARE_ROUNDER);
}

// Writes `parts` maps of `values` side by side to map 1 as bytes, or with `squared` their squares less 128.
// `units` gets what 1 then stands for on each of the warp's boards. A barrier comes before the first write
// to the map, and another after the last.
INLINE void quantise(Warp warp, WarpWork work, private Fragments *values, int parts, bool squared, local ushort *maps,
                     Int8Scratch scratch, float *units) {
    uint largest[WARP_BOARDS];
    EACH_BOARD largest[b] = 0;
    UNROLL for (int part = 0; part < parts; part++) EACH_FRAGMENT {
        const uint4 x = values[part][t][b][f];
        largest[b] = max_magnitudes(largest[b], max_magnitudes(max_magnitudes(x.x, x.y), max_magnitudes(x.z, x.w)));
    }
    EACH_BOARD largest[b] = max_warp(warp, max(largest[b] & 0xffff, largest[b] >> 16));
    if (work.lane == 0) EACH_BOARD scratch->maxima[work.board + b][work.tile / TILES] = largest[b];
    barrier(CLK_LOCAL_MEM_FENCE);

    uint multipliers[WARP_BOARDS];
    EACH_BOARD {
        multipliers[b] = board_multiplier(scratch, work.board + b, squared ? ROOT_TOP : SIGNED_TOP);
        const float multiplier = unpack(multipliers[b]).x;
        units[b] = divide_fast(1.0f, squared ? multiplier * multiplier : multiplier);
    }
    UNROLL for (int part = 0; part < parts; part++) EACH_TILE EACH_BOARD EACH_HALF {
        uint ranks[4];
        UNROLL for (int r = 0; r < 4; r++) {
            const uint4 x = values[part][t][b][2 * h + r / 2];
            const uint2 rank = r % 2 ? x.zw : x.xy;
            ranks[r] = interleave_low_bytes(round_pair(rank.x, multipliers[b], squared), round_pair(rank.y, multipliers[b], squared));
        }
        store_bytes(warp, maps, work.board + b, 4 * h, part * CHUNKS + work.tile + t, (uint4)(ranks[0], ranks[1], ranks[2], ranks[3]));
    }
    sync_maps();
}

// Quantises the trunk, and writes the factors that make its RMS norm of the bytes over SIGNED_TOP. The host
// folds that divisor into the weights' scales, so that the sums fit fp16. A barrier must come before
// `load_factors`.
INLINE void quantise_with_norm(Warp warp, WarpWork work, private Fragments *trunk, local ushort *maps, Int8Scratch scratch) {
    float units[WARP_BOARDS];
    quantise(warp, work, trunk, 1, false, maps, scratch, units);
    UNROLL for (uint round = 0; round < BOARDS * 64; round += ITEMS) {
        const uint job = round + get_local_id(0), board = job / 64, rank = job / 8 % 8, file = job % 8;
        if (BOARDS * 64 % ITEMS && board >= BOARDS) break;
        local const ushort *square = maps + MAP + CELL(board, rank, file, 0, PITCH);
        int4 sums = 0;
        UNROLL for (int tile = 0; tile < CHUNKS; tile++) {
            const uint4 bytes = *(local const uint4 *)(square + CELL_OFFSET(0, tile));
            sums = (int4)(add_squares(sums.x, bytes.x), add_squares(sums.y, bytes.y), add_squares(sums.z, bytes.z), add_squares(sums.w, bytes.w));
        }
        const float multiplier = unpack(board_multiplier(scratch, board, SIGNED_TOP)).x;
        // The least sum but 0 is 1, and where all bytes are 0 any finite factor will do.
        const float mean = max(sums.x + sums.y + sums.z + sums.w, 1) * (1.0f / REAL_CHANNELS);
        const float factor = SIGNED_TOP * rsqrt_fast(mean + as_float(EPSILON_BITS) * multiplier * multiplier);
        scratch->factors[board][file / 2 * 16 + rank * 2 + file % 2] = pack(factor, factor);
    }
}

// The factors of a lane's squares, as `pack_tile` orders the pair of ranks `2 * f` and `2 * f + 1`.
INLINE uint4 load_factors(Int8Scratch scratch, int board, int f) {
    return ((local const uint2 *)scratch->factors[board] + (uint)get_local_id(0) % 4 * 4)[f].xxyy;
}

INLINE void pack_activated(Fragments values, Accumulators acc) {
    EACH_FRAGMENT {
        const float *first = acc[t][b][2 * f], *second = acc[t][b][2 * f + 1];
        values[t][b][f] = (uint4)(pack_relu(first[0], first[1]), pack_relu(first[2], first[3]),
                                  pack_relu(second[0], second[1]), pack_relu(second[2], second[3]));
    }
}

INLINE void store_trunk(Warp warp, WarpWork work, Fragments trunk, local ushort *maps) {
    EACH_FRAGMENT store_tile(warp, maps, 0, work.board + b, 2 * f, work.tile + t, trunk[t][b][f]);
}

// Adds the accumulators of the warp's tile `t` to the trunk in map 0, and leaves a copy in `trunk` for the next layer.
INLINE void add_to_trunk(Warp warp, WarpWork work, Fragments trunk, Accumulators acc, int t, local ushort *maps, bool relu) {
    EACH_BOARD {
        uint4 old[4];
        EACH_RANK_PAIR old[r / 2] = load_tile(warp, maps, 0, work.board + b, r, work.tile + t);
        EACH_RANK_PAIR {
            const uint4 x = pack_tile(acc[t][b] + r), y = old[r / 2];
            trunk[t][b][r / 2] = relu ? EACH_WORD(add_relu, x, y) : EACH_WORD(add_pairs, x, y);
            store_tile(warp, maps, 0, work.board + b, r, work.tile + t, trunk[t][b][r / 2]);
        }
    }
}
