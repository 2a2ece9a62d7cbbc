// The instructions of the int8 layers, as inline PTX for sm_80 and later. ops_plain.cl is their plain twin.
//
// The products are those of warp.cl and warpgroup.cl with twice the depth: their fragments hold the same
// bytes, each of which is now a signed number.

INLINE void mma_int8(Warp warp, int *sums, uint4 a_frag, uint2 b_frag) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w), "r"(b_frag.x), "r"(b_frag.y));
}

#if WARPGROUPS
#define FOUR_SUMS(sums) "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
#define RANK_SUMS(r) FOUR_SUMS(sums[0][r]), FOUR_SUMS(sums[1][r])
#define TWO_BOARDS_SUMS RANK_SUMS(0), RANK_SUMS(1), RANK_SUMS(2), RANK_SUMS(3), RANK_SUMS(4), RANK_SUMS(5), RANK_SUMS(6), RANK_SUMS(7)
#define ONE_BOARD_SUMS FOUR_SUMS(sums[0]), FOUR_SUMS(sums[1]), FOUR_SUMS(sums[2]), FOUR_SUMS(sums[3]), \
                       FOUR_SUMS(sums[4]), FOUR_SUMS(sums[5]), FOUR_SUMS(sums[6]), FOUR_SUMS(sums[7])

INLINE void wgmma_int8_two_boards(Warp warp, int (*sums)[8][4], bool accumulate, uint4 a_frag, local const ushort *memory,
                                  uint offset, uint octet_step, uint board_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%69,0; wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 "
                 "{" FIRST_32 "," SECOND_32 "},{%64,%65,%66,%67},%68,p;}"
                 : TWO_BOARDS_SUMS
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w),
                   "l"(matrix_descriptor(memory, offset, octet_step, board_step)), "r"((uint)accumulate));
}

INLINE void wgmma_int8_one_board(Warp warp, int (*sums)[4], bool accumulate, uint4 a_frag, local const ushort *memory,
                                 uint offset, uint octet_step, uint rank_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%37,0; wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "
                 "{" FIRST_32 "},{%32,%33,%34,%35},%36,p;}"
                 : ONE_BOARD_SUMS
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w),
                   "l"(matrix_descriptor(memory, offset, octet_step, rank_step)), "r"((uint)accumulate));
}

// Waits for the last group too.
#define wgmma_wait_for_all() asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : : : "memory")

// Keeps the compiler from reading a board's sums before the wait that precedes this.
INLINE void wgmma_release(int (*sums)[4]) {
    asm volatile("" : ONE_BOARD_SUMS : : "memory");
}
#endif

// NVIDIA's assembler moves arithmetic across barriers, and so may put off the work that frees registers.
// It keeps to the ends of a basic block, which this makes with a branch that is never taken, as no launch has a third dimension.
#define end_basic_block() \
    asm volatile("{.reg .pred p; .reg .u32 n; mov.u32 n,%%nctaid.z; setp.eq.u32 p,n,2; never: @p nanosleep.u32 0; @p bra.uni never;}" : : : "memory")

// `load_early` of warp.cl for a float.
INLINE float load_float_early(global const float *from) {
    float x;
    asm volatile("ld.global.f32 %0,[%1];" : "=f"(x) : "l"(from));
    return x;
}

// Arithmetic on pairs of fp16 numbers. A NaN passes through all of it.

INLINE uint add_pairs(uint a, uint b) {
    uint pair;
    asm("add.rn.f16x2 %0,%1,%2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

INLINE uint multiply_pairs(uint a, uint b) {
    uint pair;
    asm("mul.rn.f16x2 %0,%1,%2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

INLINE uint fma_pairs(uint a, uint b, uint c) {
    uint pair;
    asm("fma.rn.f16x2 %0,%1,%2,%3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

INLINE uint fma_relu_pairs(uint a, uint b, uint c) {
    uint pair;
    asm("fma.rn.relu.f16x2 %0,%1,%2,%3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

INLINE uint max_pairs(uint a, uint b) {
    uint pair;
    asm("max.NaN.f16x2 %0,%1,%2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

// `max_row` of warp.cl for each half.
INLINE uint max_row_pairs(Warp warp, uint x) {
    uint other;
    asm volatile("shfl.sync.bfly.b32 %0,%1,1,31,-1;" : "=r"(other) : "r"(x));
    x = max_pairs(x, other);
    asm volatile("shfl.sync.bfly.b32 %0,%1,2,31,-1;" : "=r"(other) : "r"(x));
    return max_pairs(x, other);
}

INLINE uint max_magnitudes(uint a, uint b) {
    uint pair;
    asm("{.reg .b32 a,b; abs.f16x2 a,%1; abs.f16x2 b,%2; max.NaN.f16x2 %0,a,b;}" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

INLINE uint pack_relu(float low, float high) {
    uint pair;
    asm("cvt.rn.relu.f16x2.f32 %0,%2,%1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

// The pair of the low halves of `a` and `b`.
INLINE uint low_halves(uint a, uint b) {
    uint pair;
    asm("{.reg .b16 a,b,c,d; mov.b32 {a,b},%1; mov.b32 {c,d},%2; mov.b32 %0,{a,c};}" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

INLINE uint high_halves(uint a, uint b) {
    uint pair;
    asm("{.reg .b16 a,b,c,d; mov.b32 {a,b},%1; mov.b32 {c,d},%2; mov.b32 %0,{b,d};}" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

// Byte 0 of `a`, byte 0 of `b`, byte 2 of `a` and byte 2 of `b`.
INLINE uint interleave_low_bytes(uint a, uint b) {
    uint bytes;
    asm("prmt.b32 %0,%1,%2,0x6240;" : "=r"(bytes) : "r"(a), "r"(b));
    return bytes;
}

// Adds the squares of four signed bytes to `sum`.
INLINE int add_squares(int sum, uint bytes) {
    asm("dp4a.s32.s32 %0,%1,%1,%0;" : "+r"(sum) : "r"(bytes));
    return sum;
}

// The entry of `table` that byte number `byte` of `indices` names. One dot product makes the address.
INLINE uint look_up(local const uint *table, uint indices, int byte) {
    uint entry;
    asm volatile("{.reg .b32 address; dp4a.u32.u32 address,%1,%2,%3; ld.shared.b32 %0,[address];}"
                 : "=r"(entry) : "r"(indices), "r"(4u << 8 * byte), "r"((uint)(ulong)table) : "memory");
    return entry;
}

// The largest `x` of all lanes.
INLINE uint max_warp(Warp warp, uint x) {
    asm volatile("redux.sync.max.u32 %0,%0,-1;" : "+r"(x));
    return x;
}
