// The plain twin of ops.cl.

OUTLINE int dot_bytes(uint a, uint b) {
    const int4 terms = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return terms.x + terms.y + terms.z + terms.w;
}

// Adds the product of the warp's exchanged A and a B whose word `k` of column `n` is at `b[n * column_step + k / 4 * half_step + k % 4 * word_step]`.
OUTLINE void accumulate_int8(Warp warp, uint lane, int *sums, local const uint *b, uint column_step, uint half_step, uint word_step) {
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 8; k++)
            sums[i] += dot_bytes(warp[(lane / 4 * 4 + k % 4) * 8 + k / 4 * 2 + i / 2],
                                 b[(lane % 4 * 2 + i % 2) * column_step + k / 4 * half_step + k % 4 * word_step]);
}

void mma_int8(Warp warp, int *sums, uint4 a_frag, uint2 b_frag) {
    exchange(warp, a_frag, b_frag);
    accumulate_int8(warp, LANE, sums, warp + 4, 32, 1, 8);
}

OUTLINE void accumulate_board(Warp warp, uint lane, int (*sums)[4], bool accumulate, local const ushort *memory, uint offset,
                              uint octet_step, uint rank_step) {
    for (int rank = 0; rank < 8; rank++) {
        for (int i = 0; i < 4; i++) sums[rank][i] = accumulate ? sums[rank][i] : 0;
        accumulate_int8(warp, lane, sums[rank], (local const uint *)(memory + (offset + rank * rank_step) / 2), 4, octet_step / 4, 1);
    }
}

void wgmma_int8_one_board(Warp warp, int (*sums)[4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                          uint octet_step, uint rank_step) {
    exchange(warp, a_frag, 0);
    accumulate_board(warp, LANE, sums, accumulate, memory, offset, octet_step, rank_step);
}

void wgmma_int8_two_boards(Warp warp, int (*sums)[8][4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                           uint octet_step, uint board_step) {
    exchange(warp, a_frag, 0);
    accumulate_board(warp, LANE, sums[0], accumulate, memory, offset, octet_step, 2 * board_step);
    accumulate_board(warp, LANE, sums[1], accumulate, memory, offset + board_step, octet_step, 2 * board_step);
}

#define wgmma_wait_for_all()
#define end_basic_block()
#define wgmma_release(sums)
#define load_float_early(from) (*(from))

OUTLINE uint fma_pairs(uint a, uint b, uint c) {
    const float2 sum = unpack(a) * unpack(b) + unpack(c);
    return pack(sum.x, sum.y);
}

OUTLINE uint max_pairs(uint a, uint b) {
    const float2 larger = fmax(unpack(a), unpack(b));
    return pack(larger.x, larger.y);
}

uint max_row_pairs(Warp warp, uint x) {
    exchange(warp, x, 0);
    local const uint *row = warp + LANE / 4 * 32;
    return max_pairs(max_pairs(row[0], row[8]), max_pairs(row[16], row[24]));
}

#define low_halves(a, b) ((a) & 0xffff | (b) << 16)
#define high_halves(a, b) ((a) >> 16 | (b) & 0xffff0000u)
#define look_up(table, indices, byte) (table)[(indices) >> 8 * (byte) & 0xff]
#define add_pairs(a, b) fma_pairs(a, 0x3c003c00u, b)
#define multiply_pairs(a, b) fma_pairs(a, b, 0)
#define fma_relu_pairs(a, b, c) add_relu(fma_pairs(a, b, c), 0)
#define pack_relu(low, high) add_relu(pack(low, high), 0)
#define max_magnitudes(a, b) as_uint(max(as_ushort2((a) & 0x7fff7fffu), as_ushort2((b) & 0x7fff7fffu)))
#define interleave_low_bytes(a, b) ((a) & 0x00ff00ffu | ((b) & 0x00ff00ffu) << 8)
#define add_squares(sum, bytes) ((sum) + dot_bytes(bytes, bytes))

uint max_warp(Warp warp, uint x) {
    exchange(warp, x, 0);
    for (int lane = 0; lane < 32; lane++) x = max(x, warp[lane * 8]);
    return x;
}
