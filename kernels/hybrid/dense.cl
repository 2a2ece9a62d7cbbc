// The dense layers of the fused hybrid tower, on tensor cores. As in its convolutions, the weights
// are the A operands and the boards in local memory the B operands, so an accumulator's rows are
// output channels and its columns are squares.
//
// These GEMMs are too short to hide the L2 cache's latency on their own. So those that follow one
// another share a stream of weights, which a warp loads some steps before it needs them. A step is
// 16 input channels, and a GEMM takes CHUNKS of them. All loops over steps are unrolled, so only
// the steps in flight take registers.

// Defines `Name`, a stream of `gemms` GEMMs with `tiles` tiles of 16 outputs each, loaded `ahead`
// steps early. `open_name` starts its first loads.
//
//   weights  [tile][GEMM][step][lane]
#define DEFINE_STREAM(Name, name, gemms, tiles, ahead) \
    typedef struct { \
        global const uint4 *weights; \
        uint4 steps[(gemms) * CHUNKS][tiles]; \
    } Name; \
    INLINE void load_##name(Name *stream, int step) { \
        if (step < (gemms) * CHUNKS) UNROLL for (int t = 0; t < (tiles); t++) \
            stream->steps[step][t] = load_now(stream->weights + (t * (gemms) * CHUNKS + step) * 32); \
    } \
    INLINE void open_##name(Name *stream, global const uint4 *weights, int first_tile) { \
        stream->weights = weights + first_tile * ((gemms) * CHUNKS * 32) + get_local_id(0) % 32; \
        UNROLL for (int step = 0; step < (ahead); step++) load_##name(stream, step); \
    }

INLINE void clear_sums(Sums sums) {
    EACH_TILE EACH_BOARD EACH_RANK UNROLL for (int i = 0; i < 4; i++) sums[t][b][r][i] = 0.0f;
}

// One step on mma.sync, for all of a warp's tiles and boards.
INLINE void multiply_step(Warp warp, Share share, Sums sums, const uint4 *left, local const ushort *maps, int map, int chunk) {
    EACH_BOARD EACH_RANK_PAIR {
        uint2 ranks[2];
        load_operands(warp, ranks, maps, OPERAND_AT(map, share.board + b, r, chunk, (uint)share.lane));
        EACH_TILE EACH_HALF multiply(warp, sums[t][b][r + h], left[t], ranks[h]);
    }
}

// Defines `multiply_name`, which adds the product of the stream's GEMM number `gemm` and the map at
// `map` to a warp's accumulators, or without `adds` replaces them with it.
#if QUARTETS
#define DEFINE_GEMM(Name, name, ahead) \
    INLINE void multiply_##name(Warp warp, Share share, Sums sums, bool adds, Name *stream, int gemm, local const ushort *maps, int map) { \
        maps += map + CELL(share.board, 0, 0, 0, PITCH); \
        if (adds) EACH_TILE await_products(sums[t]); /* keeps the accumulators' start above the fence */ \
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) { \
            const int step = gemm * CHUNKS + chunk; \
            open_run(); \
            EACH_TILE start_products(warp, sums[t], adds || chunk, stream->steps[step][t], maps, \
                                     4 * chunk * OCTET_STEP, 2 * OCTET_STEP, 2 * BOARD_STEP); \
            close_run(); \
            load_##name(stream, step + (ahead)); \
        } \
        EACH_TILE await_products(sums[t]); \
    }
#else
#define DEFINE_GEMM(Name, name, ahead) \
    INLINE void multiply_##name(Warp warp, Share share, Sums sums, bool adds, Name *stream, int gemm, local const ushort *maps, int map) { \
        if (!adds) clear_sums(sums); \
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) { \
            const int step = gemm * CHUNKS + chunk; \
            load_##name(stream, step + (ahead)); \
            keep_order(); \
            multiply_step(warp, share, sums, stream->steps[step], maps, map, chunk); \
        } \
    }
#endif

// Waits until the whole work-group's writes to the maps can be read, by wgmma too.
INLINE void share_maps() {
#if QUARTETS
    publish_writes();
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The biases of a lane's channels. Loading them before a GEMM hides their latency behind it.
typedef float Biases[TILES][2];

INLINE void load_biases(Share share, Biases own, global const float *restrict biases) {
    EACH_TILE EACH_HALF own[t][h] = biases[(share.tile + t) * 16 + h * 8 + share.lane / 4];
}

INLINE void add_biases(Sums sums, Biases own) {
    EACH_TILE EACH_BOARD EACH_RANK UNROLL for (int i = 0; i < 4; i++) sums[t][b][r][i] += own[t][i / 2];
}

// The inverse of `pack_tile`.
INLINE void unpack_tile(float (*sums)[4], uint4 pairs) {
    const float2 all[4] = {unpack(pairs.x), unpack(pairs.y), unpack(pairs.z), unpack(pairs.w)};
    UNROLL for (int i = 0; i < 4; i++) {
        sums[i / 2][i % 2 * 2] = all[i].x;
        sums[i / 2][i % 2 * 2 + 1] = all[i].y;
    }
}

// Writes the accumulators to the warp's own channels of the map at `map`, with no activation.
INLINE void store_sums(Warp warp, Share share, Sums sums, local ushort *maps, int map) {
    EACH_TILE EACH_BOARD EACH_RANK_PAIR store_tile(warp, maps, map, share.board + b, r, share.tile + t, pack_tile(sums[t][b] + r));
}

// RMS norm has no gain here, so it is one factor for each square, which a layer applies to its
// outputs: the normalised map is never stored. This writes the trunk's factors, [board][square].
// The sums of squares are the diagonal of the trunk times its own transpose, in fp32.
INLINE void measure_trunk(Warp warp, local const ushort *maps, local float *factors) {
    const uint lane = get_local_id(0) % 32;
    share_maps();
    UNROLL for (int round = 0; round < 4 * BOARDS; round += WARPS) {
        const uint wanted = round + warp_index(), job = wanted % (4 * BOARDS);
        float squares[2][4] = {{0.0f, 0.0f, 0.0f, 0.0f}, {0.0f, 0.0f, 0.0f, 0.0f}};
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            uint2 ranks[2];
            load_operands(warp, ranks, maps, OPERAND_AT(0, job / 4, job % 4 * 2, chunk, lane));
            EACH_HALF multiply(warp, squares[h], (uint4)(ranks[0].x, ranks[1].x, ranks[0].y, ranks[1].y), ranks[h]);
        }
        if (wanted == job && lane % 4 == lane / 8) EACH_HALF {
            const float sum = lane / 4 % 2 ? squares[h][2 * h + 1] : squares[h][2 * h];
            factors[job * 16 + h * 8 + lane / 4] = rsqrt_fast(sum * (1.0f / REAL_CHANNELS) + as_float(EPSILON_BITS));
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The factors of the two files of a rank that a lane's accumulators hold.
INLINE float2 norm_factors(local const float *factors, int board, int rank) {
    return ((local const float2 *)factors)[board * 32 + rank * 4 + get_local_id(0) % 4];
}
