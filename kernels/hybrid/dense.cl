// The dense layers of the fused hybrid tower, on tensor cores. As in its convolutions, the weights
// are A and the boards in local memory are B, so an accumulator's rows are
// output channels and its columns are squares.
//
// These GEMMs are too short to hide the L2 cache's latency on their own. So those that follow one
// another share a stream of weights, which a warp prefetches into registers (software pipelining).
// A step is 16 input channels, and a GEMM takes CHUNKS of them. All loops over steps are unrolled,
// so only the steps in flight take registers.

// Defines `Name`, a stream of `length` steps for `tiles` tiles of 16 outputs each, loaded `ahead`
// steps early. `open_name` starts its first loads.
//
//   weights  [tile][GEMM][step][lane]
#define DEFINE_STREAM(Name, name, length, tiles, ahead) \
    typedef struct { \
        global const uint4 *weights; \
        uint4 steps[length][tiles]; \
    } Name; \
    INLINE void load_##name(Name *stream, int step) { \
        if (step < (length)) UNROLL for (int t = 0; t < (tiles); t++) \
            stream->steps[step][t] = load_early(stream->weights + (t * (length) + step) * 32); \
    } \
    INLINE void open_##name(Name *stream, global const uint4 *weights, int first_tile) { \
        stream->weights = weights + first_tile * ((length) * 32) + get_local_id(0) % 32; \
        UNROLL for (int step = 0; step < (ahead); step++) load_##name(stream, step); \
    }

INLINE void clear_accumulators(Accumulators acc) {
    EACH_TILE EACH_BOARD EACH_RANK UNROLL for (int i = 0; i < 4; i++) acc[t][b][r][i] = 0.0f;
}

// One step on mma.sync, for all of a warp's tiles and boards.
INLINE void mma_step(Warp warp, WarpWork work, Accumulators acc, const uint4 *a_frag, local const ushort *maps, int map, int chunk) {
    EACH_BOARD EACH_RANK_PAIR {
        uint2 ranks[2];
        load_b_fragments(warp, ranks, maps, FRAGMENT_AT(map, work.board + b, r, chunk, (uint)work.lane));
        EACH_TILE EACH_HALF mma(warp, acc[t][b][r + h], a_frag[t], ranks[h]);
    }
}

// Defines `gemm_name`, which adds the product of the stream's GEMM number `gemm` and the map at
// `map` to a warp's accumulators, or without `accumulate` replaces them with it.
#if WARPGROUPS
#define DEFINE_GEMM(Name, name, ahead) \
    INLINE void gemm_##name(Warp warp, WarpWork work, Accumulators acc, bool accumulate, Name *stream, int gemm, local const ushort *maps, int map) { \
        maps += map + CELL(work.board, 0, 0, 0, PITCH); \
        if (accumulate) EACH_TILE wgmma_wait_two_boards(acc[t]); /* keeps the accumulators' start above the fence */ \
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) { \
            const int step = gemm * CHUNKS + chunk; \
            wgmma_fence(); \
            EACH_TILE wgmma_two_boards(warp, acc[t], accumulate || chunk, stream->steps[step][t], maps, \
                                     4 * chunk * OCTET_STEP, 2 * OCTET_STEP, 2 * BOARD_STEP); \
            wgmma_commit(); \
            load_##name(stream, step + (ahead)); \
        } \
        EACH_TILE wgmma_wait_two_boards(acc[t]); \
    }
#else
#define DEFINE_GEMM(Name, name, ahead) \
    INLINE void gemm_##name(Warp warp, WarpWork work, Accumulators acc, bool accumulate, Name *stream, int gemm, local const ushort *maps, int map) { \
        if (!accumulate) clear_accumulators(acc); \
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) { \
            const int step = gemm * CHUNKS + chunk; \
            load_##name(stream, step + (ahead)); \
            scheduling_barrier(); \
            mma_step(warp, work, acc, stream->steps[step], maps, map, chunk); \
        } \
    }
#endif

// Waits until the whole work-group's writes to the maps can be read, by wgmma too.
INLINE void sync_maps() {
#if WARPGROUPS
    fence_async_proxy();
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The biases of a lane's channels. Loading them before a GEMM hides their latency behind it.
typedef float Biases[TILES][2];

INLINE void load_biases(WarpWork work, Biases own, global const float *restrict biases) {
    biases += work.tile * 16 + work.lane / 4;
    EACH_TILE EACH_HALF own[t][h] = biases[t * 16 + h * 8];
}

INLINE void add_biases(Accumulators acc, Biases own) {
    EACH_TILE EACH_BOARD EACH_RANK UNROLL for (int i = 0; i < 4; i++) acc[t][b][r][i] += own[t][i / 2];
}

// The inverse of `pack_tile`.
INLINE void unpack_tile(float (*acc)[4], uint4 pairs) {
    const float2 all[4] = {unpack(pairs.x), unpack(pairs.y), unpack(pairs.z), unpack(pairs.w)};
    UNROLL for (int i = 0; i < 4; i++) {
        acc[i / 2][i % 2 * 2] = all[i].x;
        acc[i / 2][i % 2 * 2 + 1] = all[i].y;
    }
}

// Writes the accumulators to the warp's own channels of the map at `map`, with no activation.
INLINE void store_accumulators(Warp warp, WarpWork work, Accumulators acc, local ushort *maps, int map) {
    EACH_TILE EACH_BOARD EACH_RANK_PAIR store_tile(warp, maps, map, work.board + b, r, work.tile + t, pack_tile(acc[t][b] + r));
}

// RMS norm has no gain here, so it is one factor for each square, which a layer applies to its
// outputs: the normalised map is never stored. This writes the trunk's factors, [board][square].
// The sums of squares are the diagonal of the trunk times its own transpose, in fp32.
INLINE void rms_norm_factors(Warp warp, local const ushort *maps, local float *factors) {
    const uint lane = get_local_id(0) % 32;
    sync_maps();
    UNROLL for (int round = 0; round < 4 * BOARDS; round += WARPS) {
        const uint unclamped = round + warp_index(), job = unclamped % (4 * BOARDS);
        float squares[2][4] = {{0.0f, 0.0f, 0.0f, 0.0f}, {0.0f, 0.0f, 0.0f, 0.0f}};
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            uint2 ranks[2];
            load_b_fragments(warp, ranks, maps, FRAGMENT_AT(0, job / 4, job % 4 * 2, chunk, lane));
            EACH_HALF mma(warp, squares[h], (uint4)(ranks[0].x, ranks[1].x, ranks[0].y, ranks[1].y), ranks[h]);
        }
        if (unclamped == job && lane % 4 == lane / 8) EACH_HALF {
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
