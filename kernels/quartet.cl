// What the fused tower asks of a quartet, which is four warps that multiply together with Hopper's
// wgmma. It follows warp.cl, and warp_plain.cl has its plain twin.
//
// OpenCL compiles for sm_90, which lacks these instructions. So they reach the PTX as comments,
// and `source::retarget` brings them to life.

#if QUARTETS
#define SM_90A "//sm_90a "

#define RANK_SUMS(r) "+f"(sums[0][r][0]), "+f"(sums[0][r][1]), "+f"(sums[0][r][2]), "+f"(sums[0][r][3]), \
                     "+f"(sums[1][r][0]), "+f"(sums[1][r][1]), "+f"(sums[1][r][2]), "+f"(sums[1][r][3])
#define ALL_SUMS RANK_SUMS(0), RANK_SUMS(1), RANK_SUMS(2), RANK_SUMS(3), RANK_SUMS(4), RANK_SUMS(5), RANK_SUMS(6), RANK_SUMS(7)

#define TILE_SUMS(r) "+f"(sums[r][0]), "+f"(sums[r][1]), "+f"(sums[r][2]), "+f"(sums[r][3])
#define BOARD_SUMS TILE_SUMS(0), TILE_SUMS(1), TILE_SUMS(2), TILE_SUMS(3), TILE_SUMS(4), TILE_SUMS(5), TILE_SUMS(6), TILE_SUMS(7)

#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SECOND_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// How wgmma is told of a B operand in local memory. All three numbers are in bytes.
INLINE ulong describe_operand(local const ushort *memory, uint offset, uint octet_step, uint column_step) {
    const uint address = ((uint)(ulong)memory & 0x3ffff) / 16 + offset / 16;
    return (ulong)(column_step / 16) << 32 | (address + (octet_step / 16 << 16));
}

// Starts sums[board][rank] += left * right for two boards, each warp with its own left operand.
// Without `adds`, the product replaces the sums.
// The right operands lie in local memory as 8 files of 8 channels. In bytes, the first is at
// `offset`, the next 8 channels lie `octet_step` further, and ranks `2 * board_step` apart.
INLINE void start_products(Warp warp, float (*sums)[8][4], bool adds, uint4 left, local const ushort *memory, uint offset,
                           uint octet_step, uint board_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%69,0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                 "{" FIRST_32 "," SECOND_32 "},{%64,%65,%66,%67},%68,p,1,1,0;}"
                 : ALL_SUMS
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w),
                   "l"(describe_operand(memory, offset, octet_step, board_step)), "r"((uint)adds));
}

// The same for one board, whose ranks lie `rank_step` apart.
INLINE void start_board_products(Warp warp, float (*sums)[4], bool adds, uint4 left, local const ushort *memory, uint offset,
                                 uint octet_step, uint rank_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%37,0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{" FIRST_32 "},{%32,%33,%34,%35},%36,p,1,1,0;}"
                 : BOARD_SUMS
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w),
                   "l"(describe_operand(memory, offset, octet_step, rank_step)), "r"((uint)adds));
}

// Products are started in runs, each between these two.
INLINE void open_run() {
    asm volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
}

// Waits for all runs before this one, whose left operands are then free.
INLINE void close_run() {
    asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

INLINE void await_products(float (*sums)[8][4]) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : ALL_SUMS :: "memory");
}

INLINE void await_board_products(float (*sums)[4]) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : BOARD_SUMS :: "memory");
}

// The inverse of `load_transposed`, which older cards lack.
INLINE void store_transposed(Warp warp, local ushort *memory, uint offset, uint4 pairs) {
    asm volatile(SM_90A "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0],{%1,%2,%3,%4};"
                 : : "r"((uint)(ulong)memory + offset), "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w) : "memory");
}

// Lets the products see this item's writes to local memory, after the next barrier.
INLINE void publish_writes() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
#endif
