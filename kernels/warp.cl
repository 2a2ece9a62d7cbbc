// What the fused kernels ask of a warp of 32 lanes, in PTX for NVIDIA sm_80 and later.
// warp_plain.cl says the same in plain OpenCL C.
//
// A uint holds two halves. With g = lane / 4 and p = 2 * (lane % 4), a lane holds:
//   left operand (16 x 16)   x: row g, columns p and p + 1   y: row g + 8   z, w: columns + 8
//   right operand (16 x 8)   x: column g, rows p and p + 1   y: rows + 8
//   sums (16 x 8)            0, 1: row g, columns p and p + 1   2, 3: row g + 8

#if BFLOAT  // training takes bfloat16 for its range
#define HALF "bf16"
#else
#define HALF "f16"
#endif

typedef uint Warp;
#define DECLARE_WARP(items) const Warp warp = 0

// sums += left * right
INLINE void multiply(Warp warp, float *sums, uint4 left, uint2 right) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
}

// Loads two right operands. Each lane names, in bytes, 8 rows of column lane % 8: lanes 0 to 7
// the upper rows of the first operand, 8 to 15 its lower rows, and the rest the second's.
INLINE void load_operands(Warp warp, uint2 *right, local const ushort *memory, uint offset) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(ulong)memory + offset) : "memory");
    right[0] = (uint2)(a, b);
    right[1] = (uint2)(c, d);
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
INLINE void fetch_line(global const uint4 *line) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(line));
}

// Left alone, the compilers move a load down to where its result is needed, and stall there. This
// one stays above the next barrier or `keep_order`.
INLINE uint4 load_now(global const uint4 *from) {
    uint a, b, c, d;
    asm volatile("ld.global.v4.u32 {%0,%1,%2,%3},[%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
    return (uint4)(a, b, c, d);
}

#define keep_order() asm volatile("bar.warp.sync -1;" : : : "memory")

INLINE uint pack(float low, float high) {
    uint pair;
    asm("cvt.rn." HALF "x2.f32 %0,%2,%1;" : "=r"(pair) : "f"(low), "f"(high));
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
    asm("fma.rn.relu.f16x2 %0,%1,%2,%3;" : "=r"(pair) : "r"(a), "r"(0x3c003c00u), "r"(b));
    return pair;
}

// Half precision has no use for the exact exponential and quotient.
#define exp_fast native_exp
#define divide_fast native_divide
#define rsqrt_fast native_rsqrt

INLINE float exp2_fast(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0,%1;" : "=f"(power) : "f"(x));
    return power;
}
