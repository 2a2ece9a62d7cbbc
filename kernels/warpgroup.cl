// Hopper's `wgmma`, with which a warpgroup (four warps) runs one asynchronous GEMM: each warp brings
// 16 rows of A in registers, and all read B straight from local memory. See "Asynchronous Warpgroup
// Level Matrix Multiply-Accumulate" in the PTX ISA. This follows warp.cl, and warp_plain.cl has its
// plain twin.
//
// OpenCL compiles for sm_90, and these instructions need sm_90a. So they reach the PTX as comments,
// which `retarget` in src/gpu/source.rs uncomments before the driver assembles the PTX again.

#if WARPGROUPS
#define SM_90A "//sm_90a "

#define RANK_ACC(r) "+f"(acc[0][r][0]), "+f"(acc[0][r][1]), "+f"(acc[0][r][2]), "+f"(acc[0][r][3]), \
                     "+f"(acc[1][r][0]), "+f"(acc[1][r][1]), "+f"(acc[1][r][2]), "+f"(acc[1][r][3])
#define TWO_BOARDS_ACC RANK_ACC(0), RANK_ACC(1), RANK_ACC(2), RANK_ACC(3), RANK_ACC(4), RANK_ACC(5), RANK_ACC(6), RANK_ACC(7)

#define TILE_ACC(r) "+f"(acc[r][0]), "+f"(acc[r][1]), "+f"(acc[r][2]), "+f"(acc[r][3])
#define ONE_BOARD_ACC TILE_ACC(0), TILE_ACC(1), TILE_ACC(2), TILE_ACC(3), TILE_ACC(4), TILE_ACC(5), TILE_ACC(6), TILE_ACC(7)

#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SECOND_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// Describes B in local memory, without swizzling: its address, and its leading-dimension and
// stride offsets. All three are in bytes.
INLINE ulong matrix_descriptor(local const ushort *memory, uint offset, uint octet_step, uint column_step) {
    const uint address = ((uint)(ulong)memory & 0x3ffff) / 16 + offset / 16;
    return (ulong)(column_step / 16) << 32 | (address + (octet_step / 16 << 16));
}

// Starts acc[board][rank] += A * B for two boards, each warp with its own A fragment. Without
// `accumulate`, the result replaces the accumulators.
// B lies in local memory as core matrices of 8 files by 8 channels. In bytes, the first is at
// `offset`, the next 8 channels lie `octet_step` further, and ranks `2 * board_step` apart.
INLINE void wgmma_two_boards(Warp warp, float (*acc)[8][4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                           uint octet_step, uint board_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%69,0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                 "{" FIRST_32 "," SECOND_32 "},{%64,%65,%66,%67},%68,p,1,1,0;}"
                 : TWO_BOARDS_ACC
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w),
                   "l"(matrix_descriptor(memory, offset, octet_step, board_step)), "r"((uint)accumulate));
}

// The same for one board, whose ranks lie `rank_step` apart.
INLINE void wgmma_one_board(Warp warp, float (*acc)[4], bool accumulate, uint4 a_frag, local const ushort *memory, uint offset,
                                 uint octet_step, uint rank_step) {
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%37,0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{" FIRST_32 "},{%32,%33,%34,%35},%36,p,1,1,0;}"
                 : ONE_BOARD_ACC
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w),
                   "l"(matrix_descriptor(memory, offset, octet_step, rank_step)), "r"((uint)accumulate));
}

// Starts acc += A * B for a B of 64 columns that is stored by rows, as core matrices of 8 rows by 8
// columns. In bytes, the next 8 rows lie `row_step` further, and the next 8 columns `octet_step`.
INLINE void wgmma_transposed(Warp warp, float (*acc)[4], uint4 a_frag, local const ushort *memory, uint offset, uint row_step, uint octet_step) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n64k16.f32." MMA_TYPE "." MMA_TYPE " {" FIRST_32 "},{%32,%33,%34,%35},%36,1,1,1,1;"
                 : ONE_BOARD_ACC
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w), "l"(matrix_descriptor(memory, offset, row_step, octet_step)));
}

// Each group of wgmma instructions stands between these two.
INLINE void wgmma_fence() {
    asm volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
}

// Also waits for all groups before this one, whose A fragments may then be overwritten.
INLINE void wgmma_commit() {
    asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

INLINE void wgmma_wait_two_boards(float (*acc)[8][4]) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : TWO_BOARDS_ACC :: "memory");
}

INLINE void wgmma_wait_one_board(float (*acc)[4]) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : ONE_BOARD_ACC :: "memory");
}

// The inverse of `load_transposed`, which older cards lack.
INLINE void store_transposed(Warp warp, local ushort *memory, uint offset, uint4 pairs) {
    asm volatile(SM_90A "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0],{%1,%2,%3,%4};"
                 : : "r"((uint)(ulong)memory + offset), "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w) : "memory");
}

// Lets wgmma see this work-item's writes to local memory, after the next barrier.
INLINE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
#endif
