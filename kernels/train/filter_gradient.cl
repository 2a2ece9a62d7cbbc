// The gradient of a 3x3 convolution's filters, on tensor cores: a product whose depth is all
// squares of all boards. Work-group (x, y) sums every `parts`-th pair of boards, from y, for block x of
// 64 inputs by 64 outputs. Each four of its warps take one file offset, and each of those 16 inputs.
// One product's depth is two ranks that lie four apart, so six loads of the input serve all three
// rank offsets.
//
//   stage     [input, gradient][octet][the squares of two boards, and one of padding][8 channels]
//   partials  [y][tap][input][output]

#define STAGES (WARPGROUPS ? 3 : 2)
#define OCTET_STEP (129 * 8)
#define MAP (8 * OCTET_STEP)
#define STAGE (2 * MAP)
#define ZEROS (STAGES * STAGE)  // they stand for squares off the board, in the same banks
#define ZERO_COUNT (14 * 64)

// Channels past the last are left as they are: they reach only sums that are not stored.
INLINE void copy_pair(local ushort *to, global const Octet *map, uint channels, uint first, uint pair) {
    const uint item = get_local_id(0), channel = first + item % 8 * 8;
    if (item < 256 && channel < channels) UNROLL for (int square = 0; square < 128; square += 32)
        copy_async((local Octet *)(to + item % 8 * OCTET_STEP) + square + item / 8, map + ((pair * 128 + square + item / 8) * channels + channel) / 8);
}

// Starts to add the products of one of a stage's boards.
INLINE void add_board(Warp warp, float (*sums)[8][4], local const ushort *maps, uint stage, uint board) {
    const uint item = get_local_id(0), lane = item % 32, file = lane % 8 + item / 128 - 1, start = stage + board * 64 * 8;
    const uint place = (item / 32 % 4 * 2 + lane / 8 % 2) * OCTET_STEP + (lane / 16 * 32 - 8 + file) * 8;
    uint4 left[6];
    UNROLL for (int j = 0; j < 6; j++) {  // ranks j - 1 and j + 3
        const bool on_board = file < 8 && j != (lane < 16 ? 0 : 5);
        left[j] = load_transposed(warp, maps, 2 * ((on_board ? stage + place : ZEROS + place % 64) + (board * 8 + j) * 64));
    }
#if WARPGROUPS
    wgmma_fence();
    UNROLL for (int r = 0; r < 4; r++) UNROLL for (int dy = 0; dy < 3; dy++)
        wgmma_transposed(warp, sums[dy], left[r + dy], maps, 2 * (start + MAP + r * 64), 2 * 4 * 64, 2 * OCTET_STEP);
    wgmma_commit();
#else
    UNROLL for (int r = 0; r < 4; r++) UNROLL for (int n = 0; n < 8; n += 2) {
        const uint square = (r + lane / 8 % 2 * 4) * 8 + lane % 8;
        const uint4 right = load_transposed(warp, maps, 2 * (start + MAP + (n + lane / 16) * OCTET_STEP + square * 8));
        UNROLL for (int dy = 0; dy < 3; dy++) {
            mma(warp, sums[dy][n], left[r + dy], right.xy);
            mma(warp, sums[dy][n + 1], left[r + dy], right.zw);
        }
    }
#endif
}

INLINE void finish_board(float (*sums)[8][4]) {
#if WARPGROUPS
    UNROLL for (int dy = 0; dy < 3; dy++) wgmma_wait_one_board(sums[dy]);
#endif
}

kernel __attribute__((reqd_work_group_size(384, 1, 1)))
void filter_gradient(uint pairs, uint inputs, uint outputs, uint parts, uint descending, global const Octet *restrict from,
                     global const Octet *restrict d_result, global float2 *restrict partials, uint partials_at) {
    local ushort maps[ZEROS + ZERO_COUNT] __attribute__((aligned(128)));
    DECLARE_WARP(384);
    const uint item = get_local_id(0), lane = item % 32, part = get_group_id(1);
    const uint across = (outputs + 63) / 64, first_input = get_group_id(0) / across * 64, first_output = get_group_id(0) % across * 64;
    float sums[3][8][4];
    UNROLL for (int dy = 0; dy < 3; dy++) UNROLL for (int i = 0; i < 32; i++) sums[dy][i / 4][i % 4] = 0.0f;
    if (item < ZERO_COUNT / 8) ((local Octet *)(maps + ZEROS))[item] = 0;

#define FETCH(pair, stage)                                                                       \
    if ((pair) < pairs) {                                                                        \
        copy_pair(maps + (stage), from, inputs, first_input, IN_ORDER(pair, pairs));             \
        copy_pair(maps + (stage) + MAP, d_result, outputs, first_output, IN_ORDER(pair, pairs)); \
    }                                                                                            \
    commit_copies()

    NO_UNROLL for (uint ahead = 0; ahead < STAGES - 1; ahead++) {
        FETCH(part + ahead * parts, ahead * STAGE);
    }
    uint stage = 0, spent_stage = ZEROS - STAGE;
    NO_UNROLL for (uint pair = part; pair < pairs; pair += parts) {
        wait_for_copies(STAGES - 2);
#if WARPGROUPS
        fence_async_proxy();
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        add_board(warp, sums, maps, stage, 0);
        FETCH(pair + (STAGES - 1) * parts, spent_stage);
        finish_board(sums);
        add_board(warp, sums, maps, stage, 1);
        finish_board(sums);
        spent_stage = stage;
        stage = stage + STAGE == ZEROS ? 0 : stage + STAGE;
    }

    UNROLL for (int dy = 0; dy < 3; dy++) UNROLL for (int n = 0; n < 8; n++) UNROLL for (int h = 0; h < 2; h++) {
        const uint input = first_input + item / 32 % 4 * 16 + h * 8 + lane / 4, output = first_output + n * 8 + lane % 4 * 2;
        if (input < inputs && output < outputs)
            partials[(partials_at + ((part * 9 + dy * 3 + item / 128) * inputs + input) * outputs + output) / 2] = vload2(h, sums[dy][n]);
    }
}
