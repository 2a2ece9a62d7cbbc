// The dialect of NVIDIA's tensor cores. A tile is two `mma.sync.m16n8k16`, or with TURING four
// `m16n8k8`. With HALF_SUMS they accumulate in fp16, which GeForce cards do twice as fast.
//
// With g = lane / 4 and q = lane % 4, an instruction gives a lane its columns 2q and 2q + 1 in rows
// g and g + 8. B's columns are dealt to the two halves of the tile so that these make four neighbours.

#define LANES 32
#define RUN 8
#define B_SLOT(column) ((column) / 2 % 2 * 8 + (column) / 4 * 2 + (column) % 2)
#define LANE_ROWS 2
#define LANE_COLUMNS 4
#define lane_row(wave, r) ((wave).lane / 4 + 8 * (r))
#define lane_column(wave) ((wave).lane % 4 * 4)

typedef uint4 AFragment, BFragment;

#if HALF_SUMS
typedef uint2 Sums;
#define SUMS_OF_ROW(sums, r) WIDEN(2, as_ushort2((r) ? (sums).y : (sums).x))
#else
typedef float4 Sums;
#define SUMS_OF_ROW(sums, r) ((r) ? (sums).hi : (sums).lo)
#endif

typedef struct {
    Sums left, right;
} Accumulator;

#if !PLAIN
#undef load_early
INLINE uint4 load_early(global const uint4 *from) {
    uint a, b, c, d;
    __asm__ volatile("ld.global.v4.u32 {%0,%1,%2,%3},[%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
    return (uint4)(a, b, c, d);
}

#undef scheduling_barrier
#define scheduling_barrier() __asm__ volatile("bar.warp.sync -1;" : : : "memory")

INLINE uint4 ldmatrix_x4(Wave wave, local const ushort *line) {
    uint a, b, c, d;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(ulong)line) : "memory");
    return (uint4)(a, b, c, d);
}

#if HALF_SUMS
INLINE Sums mma_m16n8k8(Wave wave, uint2 a, uint b, Sums sums) {
    uint x = sums.x, y = sums.y;
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1},{%2,%3},{%4},{%0,%1};"
                     : "+r"(x), "+r"(y) : "r"(a.x), "r"(a.y), "r"(b));
    return (uint2)(x, y);
}

#if !TURING
INLINE Sums mma_m16n8k16(Wave wave, uint4 a, uint2 b, Sums sums) {
    uint x = sums.x, y = sums.y;
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1},{%2,%3,%4,%5},{%6,%7},{%0,%1};"
                     : "+r"(x), "+r"(y) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (uint2)(x, y);
}
#endif
#else
INLINE Sums mma_m16n8k8(Wave wave, uint2 a, uint b, Sums sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
                     : "+f"(x), "+f"(y), "+f"(z), "+f"(w) : "r"(a.x), "r"(a.y), "r"(b));
    return (float4)(x, y, z, w);
}

#if !TURING
INLINE Sums mma_m16n8k16(Wave wave, uint4 a, uint2 b, Sums sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                     : "+f"(x), "+f"(y), "+f"(z), "+f"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (float4)(x, y, z, w);
}
#endif
#endif
#endif

// x and y are the first eight numbers of lines 0 to 7 and 8 to 15, and z and w the rest.
INLINE AFragment load_a(Wave wave, local const ushort *tile, uint lines) {
    return ldmatrix_x4(wave, tile + OPERAND_AT(lines, wave.lane % 16, wave.lane / 16 * 8));
}

#define load_b load_a

INLINE void mma(Wave wave, Accumulator *acc, AFragment a, BFragment b) {
#if TURING
    acc->left = mma_m16n8k8(wave, a.lo, b.x, acc->left);
    acc->right = mma_m16n8k8(wave, a.lo, b.y, acc->right);
    acc->left = mma_m16n8k8(wave, a.hi, b.z, acc->left);
    acc->right = mma_m16n8k8(wave, a.hi, b.w, acc->right);
#else
    acc->left = mma_m16n8k16(wave, a, b.xz, acc->left);
    acc->right = mma_m16n8k16(wave, a, b.yw, acc->right);
#endif
}

INLINE float4 four_sums(const Accumulator *acc, int r, int n) {
    return (float4)(SUMS_OF_ROW(acc->left, r), SUMS_OF_ROW(acc->right, r));
}
