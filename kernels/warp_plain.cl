// The plain twin of warp.cl, which lets tests run the fused kernels on any device. Lanes exchange data
// through local memory, so all warps of a work-group must make the same calls.

typedef local uint *Warp;  // [lane][8]
#define DECLARE_WARP(items) local uint exchange_memory[(items) * 8]; const Warp warp = exchange_memory + get_local_id(0) / 32 * 256
#define LANE (get_local_id(0) % 32)

// Unrolled barriers would take minutes to compile.
#undef UNROLL
#define UNROLL NO_UNROLL

// So would the arithmetic, copied into each of its callers.
#define OUTLINE __attribute__((noinline))

typedef uint MAY_ALIAS Pair;

OUTLINE uint pack(float low, float high) {
    Pair pair;
    const uint2 bits = as_uint2((float2)(low, high)), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (BFLOAT) return rounded.x | rounded.y << 16;
    vstore_half2((float2)(low, high), 0, (half *)&pair);
    return pair;
}

OUTLINE float2 unpack(Pair pair) {
    if (BFLOAT) return as_float2((uint2)(pair << 16, pair & 0xffff0000u));
    return vload_half2(0, (half *)&pair);
}

uint add_relu(uint a, uint b) {
    const float2 sum = unpack(a) + unpack(b);
    return pack(activate(sum.x, RELU), activate(sum.y, RELU));
}

void exchange(Warp warp, uint4 first, uint2 second) {
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore8((uint8)(first, second, 0, 0), LANE, warp);
    barrier(CLK_LOCAL_MEM_FENCE);
}

OUTLINE void accumulate_tile(Warp warp, uint lane, float *acc) {
    for (int k = 0; k < 8; k++) {
        local const uint *a_frag = warp + (lane / 4 * 4 + k % 4) * 8 + k / 4 * 2, *b_frag = warp + (lane % 4 * 8 + k % 4) * 8 + 4 + k / 4;
        const float2 rows[2] = {unpack(a_frag[0]), unpack(a_frag[1])}, columns[2] = {unpack(b_frag[0]), unpack(b_frag[32])};
        for (int i = 0; i < 4; i++) acc[i] += dot(rows[i / 2], columns[i % 2]);
    }
}

void mma(Warp warp, float *acc, uint4 a_frag, uint2 b_frag) {
    exchange(warp, a_frag, b_frag);
    accumulate_tile(warp, LANE, acc);
}

void mma_half_sums(Warp warp, uint *acc, uint4 a_frag, uint2 b_frag) {
    const float2 upper = unpack(acc[0]), lower = unpack(acc[1]);
    float sums[4] = {upper.x, upper.y, lower.x, lower.y};
    mma(warp, sums, a_frag, b_frag);
    acc[0] = pack(sums[0], sums[1]);
    acc[1] = pack(sums[2], sums[3]);
}

void load_b_fragments(Warp warp, uint2 *b_frag, local const ushort *memory, uint offset) {
    exchange(warp, *(local const uint4 *)(memory + offset / 2), 0);
    local const uint *word = warp + LANE / 4 * 8 + LANE % 4;
    b_frag[0] = (uint2)(word[0], word[64]);
    b_frag[1] = (uint2)(word[128], word[192]);
}

uint4 load_transposed(Warp warp, local const ushort *memory, uint offset) {
    exchange(warp, *(local const uint4 *)(memory + offset / 2), 0);
    local const ushort *column = (local const ushort *)warp + LANE % 4 * 32 + LANE / 4;
    return (uint4)(column[0], column[128], column[256], column[384])
           | (uint4)(column[16], column[144], column[272], column[400]) << 16;
}

uint transpose(Warp warp, uint pair) {
    exchange(warp, pair, 0);
    const uint from = LANE % 4 * 8 + LANE / 8, shift = LANE / 4 % 2 * 16;
    return (warp[from * 8] >> shift & 0xffff) | warp[(from + 4) * 8] >> shift << 16;
}

float sum_row(Warp warp, float x) {
    exchange(warp, as_uint(x), 0);
    local const uint *row = warp + LANE / 4 * 32;
    return (as_float(row[0]) + as_float(row[8])) + (as_float(row[16]) + as_float(row[24]));
}

float max_row(Warp warp, float x) {
    exchange(warp, as_uint(x), 0);
    local const uint *row = warp + LANE / 4 * 32;
    return fmax(fmax(as_float(row[0]), as_float(row[8])), fmax(as_float(row[16]), as_float(row[24])));
}

float read_lane(Warp warp, float x, uint lane) {
    exchange(warp, as_uint(x), 0);
    return as_float(warp[lane % 32 * 8]);
}

#define prefetch_l2(line)
#define copy_async(to, from) (*(to) = *(from))
#define commit_copies()
#define wait_for_copies(pending)
#define load_early(from) (*(from))
#define scheduling_barrier()
#define exp2_fast exp2
#define exp_fast exp
#define rsqrt_fast rsqrt
#define sqrt_fast sqrt
#define reciprocal_fast(x) (1.0f / (x))
#define divide_fast(a, b) ((a) / (b))

// The twin of warpgroup.cl. Here a wgmma is synchronous.

void wgmma_one_board(Warp warp, float (*acc)[4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                          uint octet_step, uint rank_step) {
    NO_UNROLL for (int rank = 0; rank < 8; rank++) {
        local const uint *word = (local const uint *)(memory + (offset + rank * rank_step) / 2) + LANE;
        for (int i = 0; i < 4; i++) acc[rank][i] = accumulate ? acc[rank][i] : 0.0f;
        mma(warp, acc[rank], a_frag, (uint2)(word[0], word[octet_step / 4]));
    }
}

void wgmma_two_boards(Warp warp, float (*acc)[8][4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                    uint octet_step, uint board_step) {
    NO_UNROLL for (int board = 0; board < 2; board++)
        wgmma_one_board(warp, acc[board], accumulate, a_frag, memory, offset + board * board_step, octet_step, 2 * board_step);
}

void wgmma_transposed(Warp warp, float (*acc)[4], uint4 a_frag, local const ushort *memory, uint offset, uint row_step, uint octet_step) {
    NO_UNROLL for (int octet = 0; octet < 8; octet++) {
        local const ushort *upper = memory + (offset + octet * octet_step) / 2 + LANE % 4 * 16 + LANE / 4, *lower = upper + row_step / 2;
        mma(warp, acc[octet], a_frag, (uint2)(upper[0], lower[0]) | (uint2)(upper[8], lower[8]) << 16);
    }
}

void store_transposed(Warp warp, local ushort *memory, uint offset, uint4 pairs) {
    exchange(warp, pairs, 0);
    local const ushort *column = (local const ushort *)(warp + LANE % 8 / 2 * 8 + LANE / 8) + LANE % 2;
    for (int i = 0; i < 8; i++) memory[offset / 2 + i] = column[i * 64];
}

#define wgmma_wait_one_board(acc)
#define wgmma_fence()
#define wgmma_commit()
#define wgmma_wait_two_boards(acc)
#define fence_async_proxy()
