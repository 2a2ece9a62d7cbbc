// The plain twin of pipeline_ops.cl. Here copies and wgmma are synchronous.

#define item_anew() ((uint)get_local_id(0))
#define copy_bulk(to, from, bytes, mbarrier) for (uint cell = 0; cell < (bytes) / 16; cell++) (to)[cell] = (from)[cell]
#define init_mbarrier(mbarrier) (*(mbarrier) = 0)
#define expect_bytes(mbarrier, bytes)
#define wait_for_mbarrier(mbarrier, parity)
#define wgmma_end_group()
#define wgmma_wait_for_earlier()
#define wgmma_wait_swizzled(acc)

OUTLINE float dot_words(uint a, uint b) {
    return SUMS == INT32_SUMS ? dot(convert_float4(as_char4(a)), convert_float4(as_char4(b))) : dot(unpack(a), unpack(b));
}

OUTLINE void add_sums(Sum *acc, const float *terms) {
#if SUMS == FP16_SUMS
    for (int i = 0; i < 2; i++) acc[i] = pack(unpack(acc[i]).x + terms[2 * i], unpack(acc[i]).y + terms[2 * i + 1]);
#else
    for (int i = 0; i < 4; i++) acc[i] += (Sum)terms[i];
#endif
}

OUTLINE void accumulate_sums(Warp warp, uint lane, Sum *acc) {
    float terms[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 8; k++)
            terms[i] += dot_words(warp[(lane / 4 * 4 + k % 4) * 8 + k / 4 * 2 + i / 2], warp[((lane % 4 * 2 + i % 2) * 4 + k % 4) * 8 + 4 + k / 4]);
    add_sums(acc, terms);
}

void mma_sums(Warp warp, Sum *acc, uint4 a, uint2 b) {
    exchange(warp, a, b);
    accumulate_sums(warp, LANE, acc);
}

// The 128-byte swizzle flips bits 4 to 6 of an address by its bits 7 to 9.
OUTLINE uint swizzled_word(local const ushort *memory, uint address) {
    return *(local const uint *)(memory + (address ^ (address >> 3 & 0x70)) / 2);
}

OUTLINE void accumulate_swizzled(uint item, Sum (*acc)[SUMS_EACH], uint adds, local const ushort *memory, uint a_offset, uint b_offset) {
    for (int tile = 0; tile < COLUMNS / 8; tile++) {
        float terms[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        for (int i = 0; i < 4; i++) {
            const uint row = item / 32 * 16 + item % 32 / 4 + i / 2 * 8, column = tile * 8 + item % 4 * 2 + i % 2;
            for (int k = 0; k < 32; k += 4)
                terms[i] += dot_words(swizzled_word(memory, a_offset + row * 128 + k), swizzled_word(memory, b_offset + column * 128 + k));
        }
        for (int i = 0; i < SUMS_EACH; i++) acc[tile][i] = adds ? acc[tile][i] : 0;
        add_sums(acc[tile], terms);
    }
}

#define wgmma_swizzled(acc, adds, memory, a_offset, b_offset) accumulate_swizzled(get_local_id(0) % 128, acc, adds, memory, a_offset, b_offset)
