// One 3x3 convolution from INPUTS to OUTPUTS channels on tensor cores, forwards or backwards,
// with `convolution_epilogue`. A work-group takes WARP_BOARDS boards.

#define ITEMS (32 * OUTPUTS / 16 / TILES)
#define INPUT_PITCH (INPUTS + 8)
#define OUTPUT_PITCH (OUTPUTS + 8)
#define ZEROS (WARP_BOARDS * 64 * (INPUTS > OUTPUTS ? INPUT_PITCH : OUTPUT_PITCH))
#define PIECES (WARP_BOARDS * 64 * INPUTS / 8)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void convolution(uint groups, uint descending, global const Octet *restrict from, global const uint4 *restrict filters, uint filters_at,
                 global const float *restrict no_biases, uint mode, global Pair *result,
                 global const Pair *restrict active, global const Pair *restrict raw, global float4 *restrict board_sums) {
    local ushort map[ZEROS + 64] __attribute__((aligned(128)));
    DECLARE_WARP(ITEMS);
    const int item = get_local_id(0), first_board = IN_ORDER(get_group_id(0), groups) * WARP_BOARDS;
    const WarpWork share = {item % 32, item / 32 * TILES, 0};

    from += first_board * (64 * INPUTS / 8);
    NO_UNROLL for (int round = item; round < PIECES; round += 16 * ITEMS) {
        Octet pieces[16];
        UNROLL for (int j = 0; j < 16; j++) pieces[j] = from[min(round + j * ITEMS, PIECES - 1)];
        UNROLL for (int j = 0; j < 16; j++) {
            const uint i = round + j * ITEMS;
            if (i < PIECES) *(local Octet *)(map + i / (INPUTS / 8) * INPUT_PITCH + i % (INPUTS / 8) * 8) = pieces[j];
        }
    }
    for (int i = item; i < 64; i += ITEMS) map[ZEROS + i] = 0;

    Accumulators sums;
    convolve(warp, share, sums, map, 0, ZEROS, INPUT_PITCH, INPUTS / 16, filters + filters_at / 8, no_biases);
    barrier(CLK_LOCAL_MEM_FENCE);
    local ushort *own = map + share.lane / 4 * OUTPUT_PITCH + share.tile * 16 + share.lane % 4 * 2;
    EACH_TILE EACH_BOARD EACH_RANK EACH_HALF
        *(local uint *)(own + (b * 64 + r * 8) * OUTPUT_PITCH + t * 16 + h * 8) =
            transpose(warp, pack(sums[t][b][r][2 * h], sums[t][b][r][2 * h + 1]));
    barrier(CLK_LOCAL_MEM_FENCE);

    const int board = item / (OUTPUTS / 2), pair = item % (OUTPUTS / 2);
    if (board >= WARP_BOARDS) return;
    float4 total = 0.0f;
    NO_UNROLL for (int first = board * 64; first < board * 64 + 64; first += RUN) {
        float2 values[RUN];
        UNROLL for (int s = 0; s < RUN; s++) values[s] = unpack(*(local uint *)(map + (first + s) * OUTPUT_PITCH + 2 * pair));
        total += convolution_epilogue(values, (first_board * 64 + first) * (OUTPUTS / 2) + pair, OUTPUTS / 2, mode, result, active, raw);
    }
    board_sums[first_board * (OUTPUTS / 2) + item] = total;
}
