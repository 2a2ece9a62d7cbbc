// The instructions of pipeline.cl, as inline PTX for sm_80 and later. pipeline_plain.cl is their plain twin.
//
// `mma_sums` is `mma` of warp.cl in any format of sums.cl. With int8 it is `m16n8k32`, whose fragments
// hold the same bytes as those of `m16n8k16` in fp16.

// `get_local_id(0)`, which the compiler cannot see through. Otherwise it would compute an epilogue's
// addresses before the main loop, and run out of registers.
INLINE uint item_anew() {
    uint item;
    asm volatile("mov.u32 %0,%%tid.x;" : "=r"(item));
    return item;
}

#if SUMS == FP16_SUMS
#define mma_sums mma_half_sums
#elif SUMS == INT32_SUMS
INLINE void mma_sums(Warp warp, Sum *acc, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
#define WGMMA_TYPES "k32.s32.s8.s8"
#define WGMMA_FLAGS "p"
#define SUM_REGISTER "+r"
#else
#define mma_sums mma
#define WGMMA_TYPES "k16.f32.f16.f16"
#define WGMMA_FLAGS "p,1,1,0,0"
#define SUM_REGISTER "+f"
#endif

#if WARPGROUPS
// An mbarrier's phase ends when its one arrival has come, and with it all the bytes that this announced.
INLINE void init_mbarrier(local ulong *mbarrier) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0],1;" : : "r"((uint)(ulong)mbarrier) : "memory");
}

// Arrives, and announces the bytes.
INLINE void expect_bytes(local ulong *mbarrier, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" : : "r"((uint)(ulong)mbarrier), "r"(bytes) : "memory");
}

INLINE void copy_bulk(local uint4 *to, global const uint4 *from, uint bytes, local ulong *mbarrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1],%2,[%3];"
                 : : "r"((uint)(ulong)to), "l"(from), "r"(bytes), "r"((uint)(ulong)mbarrier) : "memory");
}

// Waits for the end of the phase of this parity.
INLINE void wait_for_mbarrier(local ulong *mbarrier, uint parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p,[%0],%1; @!p bra again;}"
                 : : "r"((uint)(ulong)mbarrier), "r"(parity) : "memory");
}

// An instruction names each of its accumulators, so there is a list for each number of columns.
#define TILE_SUMS(t) SUM_REGISTER(acc[t][0]), SUM_REGISTER(acc[t][1]), SUM_REGISTER(acc[t][2]), SUM_REGISTER(acc[t][3])
#define CHUNK_SUMS(c) TILE_SUMS(4 * c), TILE_SUMS(4 * c + 1), TILE_SUMS(4 * c + 2), TILE_SUMS(4 * c + 3)
#define SUMS_32 CHUNK_SUMS(0)
#define SUMS_96 SUMS_32, CHUNK_SUMS(1), CHUNK_SUMS(2)
#define SUMS_128 SUMS_96, CHUNK_SUMS(3)
#define SUMS_192 SUMS_128, CHUNK_SUMS(4), CHUNK_SUMS(5)
#define SUMS_256 SUMS_192, CHUNK_SUMS(6), CHUNK_SUMS(7)
#define NAMES_32 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_96 NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34" \
                 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_128 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_192 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82" \
                  ",%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_256 NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114" \
                  ",%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define PASTE(a, b) a##b
#define FOR_COLUMNS(list, columns) PASTE(list, columns)
#define QUOTE(number) #number
#define AS_TEXT(number) QUOTE(number)

// Describes rows of 128 bytes in the 128-byte swizzle, eight of which lie 1,024 bytes apart.
INLINE ulong swizzled_descriptor(local const ushort *memory, uint offset) {
    return 1UL << 62 | matrix_descriptor(memory, offset, 16, 1024);
}

// Starts acc += A * B over 32 bytes of depth, or acc = A * B unless it `adds`. A has 64 rows and B has
// COLUMNS, at these offsets in bytes.
INLINE void wgmma_swizzled(Sum (*acc)[4], uint adds, local const ushort *memory, uint a_offset, uint b_offset) {
    // As outputs, the other operands come before the lists, whose numbers then do not depend on COLUMNS.
    ulong a = swizzled_descriptor(memory, a_offset), b = swizzled_descriptor(memory, b_offset);
    asm volatile(SM_90A "{.reg .pred p; setp.ne.b32 p,%2,0; wgmma.mma_async.sync.aligned.m64n" AS_TEXT(COLUMNS) WGMMA_TYPES
                 " {" FOR_COLUMNS(NAMES_, COLUMNS) "},%0,%1," WGMMA_FLAGS ";}"
                 : "+l"(a), "+l"(b), "+r"(adds), FOR_COLUMNS(SUMS_, COLUMNS));
}

// The two halves of `wgmma_commit`.
#define wgmma_end_group() asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" : : : "memory")
#define wgmma_wait_for_earlier() asm volatile(SM_90A "wgmma.wait_group.sync.aligned 1;" : : : "memory")

INLINE void wgmma_wait_swizzled(Sum (*acc)[4]) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : FOR_COLUMNS(SUMS_, COLUMNS) : : "memory");
}
#endif
