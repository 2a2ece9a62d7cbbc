// Warp-level tensor core operations, as inline PTX for NVIDIA sm_80 and later, or with TURING for
// sm_75. warp_plain.cl has the same in plain OpenCL C, and docs/kernels.md shows how the fused
// kernels use them.
//
// `mma.sync.m16n8k16` computes C += A * B with all 32 lanes of a warp. Each lane holds a *fragment*
// of each matrix in its registers, two fp16 numbers to a uint. The PTX ISA fixes the layout, under
// "Matrix Fragments for mma.m16n8k16". With g = lane / 4 and p = 2 * (lane % 4), a lane holds:
//
//   A (16 x 16, a uint4)   x: row g, columns p and p + 1   y: row g + 8   z, w: the same at columns + 8
//   B (16 x 8, a uint2)    x: column g, rows p and p + 1   y: the same at rows + 8
//   C (16 x 8, 4 floats)   0, 1: row g, columns p and p + 1   2, 3: the same in row g + 8
//
// Comments in the other kernels use g and p in this sense. The `Warp` argument is empty here: it is
// the plain twin's scratch memory.

#if BFLOAT  // training takes bfloat16 for its range
#define MMA_TYPE "bf16"
#else
#define MMA_TYPE "f16"
#endif

typedef uint Warp;
#define DECLARE_WARP(items) const Warp warp = 0

#if TURING
// `m16n8k8` takes the fragments' halves: x and y of A with x of B, and then the rest.
INLINE void mma_k8(float *acc, uint2 a_frag, uint b_frag) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) : "r"(a_frag.x), "r"(a_frag.y), "r"(b_frag));
}

INLINE void mma_k8_half_sums(uint *acc, uint2 a_frag, uint b_frag) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1},{%2,%3},{%4},{%0,%1};"
                 : "+r"(acc[0]), "+r"(acc[1]) : "r"(a_frag.x), "r"(a_frag.y), "r"(b_frag));
}
#endif

// acc += a_frag * b_frag
INLINE void mma(Warp warp, float *acc, uint4 a_frag, uint2 b_frag) {
#if TURING
    mma_k8(acc, a_frag.lo, b_frag.x);
    mma_k8(acc, a_frag.hi, b_frag.y);
#else
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPE "." MMA_TYPE ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w), "r"(b_frag.x), "r"(b_frag.y));
#endif
}

// The same with C in fp16, a uint for row g and one for row g + 8. GeForce cards run it twice as fast.
INLINE void mma_half_sums(Warp warp, uint *acc, uint4 a_frag, uint2 b_frag) {
#if TURING
    mma_k8_half_sums(acc, a_frag.lo, b_frag.x);
    mma_k8_half_sums(acc, a_frag.hi, b_frag.y);
#else
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1},{%2,%3,%4,%5},{%6,%7},{%0,%1};"
                 : "+r"(acc[0]), "+r"(acc[1])
                 : "r"(a_frag.x), "r"(a_frag.y), "r"(a_frag.z), "r"(a_frag.w), "r"(b_frag.x), "r"(b_frag.y));
#endif
}

// Loads two B fragments with `ldmatrix`. Each lane's `offset`, in bytes, points at 8 rows of column
// lane % 8: lanes 0 to 7 at the first fragment's upper rows, 8 to 15 at its lower rows, and the
// rest likewise at the second's.
INLINE void load_b_fragments(Warp warp, uint2 *b_frag, local const ushort *memory, uint offset) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(ulong)memory + offset) : "memory");
    b_frag[0] = (uint2)(a, b);
    b_frag[1] = (uint2)(c, d);
}

// Loads four 8 x 8 matrices. Lane 8m + k names, in bytes, row k of matrix m; each lane gets
// column g, rows p and p + 1, of each.
INLINE uint4 load_transposed(Warp warp, local const ushort *memory, uint offset) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(ulong)memory + offset) : "memory");
    return (uint4)(a, b, c, d);
}

// Transposes an 8 x 8 matrix of which a lane holds row g, columns p and p + 1.
INLINE uint transpose(Warp warp, uint pair) {
    uint moved;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0,%1;" : "=r"(moved) : "r"(pair));
    return moved;
}

// The sum over the four lanes that share g.
INLINE float sum_row(Warp warp, float x) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0,%1,1,31,-1;" : "=f"(other) : "f"(x));
    x += other;
    asm volatile("shfl.sync.bfly.b32 %0,%1,2,31,-1;" : "=f"(other) : "f"(x));
    return x + other;
}

// The largest over the same lanes.
INLINE float max_row(Warp warp, float x) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0,%1,1,31,-1;" : "=f"(other) : "f"(x));
    x = fmax(x, other);
    asm volatile("shfl.sync.bfly.b32 %0,%1,2,31,-1;" : "=f"(other) : "f"(x));
    return fmax(x, other);
}

// The `x` of the lane that the low five bits of `lane` name.
INLINE float read_lane(Warp warp, float x, uint lane) {
    float other;
    asm volatile("shfl.sync.idx.b32 %0,%1,%2,31,-1;" : "=f"(other) : "f"(x), "r"(lane));
    return other;
}

// Starts 128 bytes on their way to the L2 cache.
INLINE void prefetch_l2(global const uint4 *line) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(line));
}

#if !TURING
// Starts a copy that bypasses the registers and the L1 cache.
INLINE void copy_async(local uint4 *to, global const uint4 *from) {
    asm volatile("cp.async.cg.shared.global [%0],[%1],16;" : : "r"((uint)(ulong)to), "l"(from) : "memory");
}

// Ends a group of copies.
#define commit_copies() asm volatile("cp.async.commit_group;" : : : "memory")
// Waits until no more than `pending` of this work-item's groups are incomplete.
#define wait_for_copies(pending) asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory")
#endif

// Left alone, the compilers move a load down to where its result is needed, and stall there. This
// one stays above the next barrier or `scheduling_barrier`.
INLINE uint4 load_early(global const uint4 *from) {
    uint a, b, c, d;
    asm volatile("ld.global.v4.u32 {%0,%1,%2,%3},[%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
    return (uint4)(a, b, c, d);
}

#define scheduling_barrier() asm volatile("bar.warp.sync -1;" : : : "memory")

// Rounds two floats to fp16 or bfloat16, and packs them in a uint.
INLINE uint pack(float low, float high) {
    uint pair;
#if TURING
    asm("{.reg .b16 l,h; cvt.rn.f16.f32 l,%1; cvt.rn.f16.f32 h,%2; mov.b32 %0,{l,h};}" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("cvt.rn." MMA_TYPE "x2.f32 %0,%2,%1;" : "=r"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}

INLINE float2 unpack(uint pair) {
    if (BFLOAT) return as_float2((uint2)(pair << 16, pair & 0xffff0000u));
    float low, high;
    asm("{.reg .b16 l,h; mov.b32 {l,h},%2; cvt.f32.f16 %0,l; cvt.f32.f16 %1,h;}" : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}

INLINE uint add_relu(uint a, uint b) {
    uint pair;
#if TURING
    // Masks out the sums that are neither positive nor NaN.
    asm("{.reg .b32 sum,mask; add.rn.f16x2 sum,%1,%2; set.gtu.u32.f16x2 mask,sum,%3; and.b32 %0,sum,mask;}"
        : "=r"(pair) : "r"(a), "r"(b), "r"(0u));
#else
    asm("fma.rn.relu.f16x2 %0,%1,%2,%3;" : "=r"(pair) : "r"(a), "r"(0x3c003c00u), "r"(b));
#endif
    return pair;
}

// Results that are rounded to fp16 have no use for the exact exponential and quotient.
#define exp_fast native_exp
#define divide_fast native_divide
#define rsqrt_fast native_rsqrt

INLINE float reciprocal_fast(float x) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0,%1;" : "=f"(reciprocal) : "f"(x));
    return reciprocal;
}

INLINE float8 sqrt_fast(float8 x) {
    UNROLL for (int i = 0; i < 8; i++) asm("sqrt.approx.ftz.f32 %0,%0;" : "+f"(((float *)&x)[i]));
    return x;
}

INLINE float exp2_fast(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0,%1;" : "=f"(power) : "f"(x));
    return power;
}
