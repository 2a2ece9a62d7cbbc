// The number formats of the portable kernels, in OpenCL C 1.1. HALF chooses them:
//
//   0  fp32
//   1  fp16 in memory and fp32 in arithmetic, which needs no extension
//   2  fp16 in both
//
//   STORED, STOREDS(n)            one number in memory, and a vector of them
//   REAL, REALS(n)                the same in arithmetic
//   WIDEN(n, x), NARROW(n, x)     from memory to arithmetic, and back
//   TO_FLOAT(x), FROM_FLOAT(x)    between a REAL and a float
//   PART(four, x)                 component x, y, z or w of four REALS
//   ADD_SCALED(n, sum, four, x, vector)   adds that component times the vector
//   SUM(n, a, b)                  of two vectors

#define JOIN(a, b) a##b
#define SIZED(name, n) JOIN(name, n)

// The bits of fp16 numbers, which `vload_half` and `vstore_half` access as `half`.
typedef ushort MAY_ALIAS Bits;

#if HALF == 1
#define STORED ushort
#define REAL float
#define WIDEN(n, stored) SIZED(widen, n)(stored)
#define NARROW(n, real) SIZED(narrow, n)(real)
#define CONVERSIONS(n, suffix) \
    typedef ushort##suffix MAY_ALIAS Bits##n; \
    INLINE float##suffix widen##n(Bits##n stored) { return vload_half##suffix(0, (const half *)&stored); } \
    INLINE ushort##suffix narrow##n(float##suffix real) { \
        Bits##n stored; \
        vstore_half##suffix(real, 0, (half *)&stored); \
        return stored; \
    }
#ifdef __F16C__
// PoCL's own conversions of one number take a minute to compile into the transforms.
INLINE float widen1(Bits stored) { return __builtin_load_halff((const half *)&stored); }
INLINE ushort narrow1(float real) {
    Bits stored;
    __builtin_store_halff(real, (half *)&stored);
    return stored;
}
#else
CONVERSIONS(1, )
#endif
CONVERSIONS(2, 2)
CONVERSIONS(4, 4)
CONVERSIONS(8, 8)
CONVERSIONS(16, 16)
#else
#define WIDEN(n, stored) (stored)
#define NARROW(n, real) (real)
#endif

#if HALF == 2 && (defined(__NV_CL_C_VERSION) || !defined(cl_khr_fp16))
// NVIDIA's compiler fails on vectors of `half`. So a uint holds two, and PTX multiplies them.
#define HALF2_IN_UINT 1
#define STORED ushort
#define REAL ushort
#define WORDS_2 uint
#define WORDS_4 uint2
#define WORDS_8 uint4
#define WORDS_16 uint8
#define REALS(n) JOIN(WORDS_, n)
#define STOREDS(n) REALS(n)

INLINE float TO_FLOAT(Bits bits) {
    return vload_half(0, (const half *)&bits);
}

INLINE ushort FROM_FLOAT(float number) {
    Bits bits;
    vstore_half(number, 0, (half *)&bits);
    return bits;
}

INLINE uint splat2(ushort bits) {
    return as_uint((ushort2)(bits));
}

INLINE uint add_product2(uint a, uint b, uint sum) {
#if PLAIN  // the instruction's twin, for tests
    return FROM_FLOAT(TO_FLOAT(a) * TO_FLOAT(b) + TO_FLOAT(sum)) | FROM_FLOAT(TO_FLOAT(a >> 16) * TO_FLOAT(b >> 16) + TO_FLOAT(sum >> 16)) << 16;
#else
    __asm__("fma.rn.f16x2 %0,%1,%2,%0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#endif
}

#define LONGER_PRODUCT(n, half_n) INLINE REALS(n) add_product##n(uint a, REALS(n) b, REALS(n) sum) { \
        return (REALS(n))(add_product##half_n(a, b.lo, sum.lo), add_product##half_n(a, b.hi, sum.hi)); \
    }
LONGER_PRODUCT(4, 2)
LONGER_PRODUCT(8, 4)
LONGER_PRODUCT(16, 8)
#define PART(four, x) as_ushort4(four).x
#define ADD_SCALED(n, sum, four, x, vector) (sum = SIZED(add_product, n)(splat2(PART(four, x)), vector, sum))
#define SUM(n, a, b) SIZED(add_product, n)(0x3c003c00u, a, b)

#else
#if HALF == 2
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define STORED half
#define REAL half
#elif !HALF
#define STORED float
#define REAL float
#endif
#define REALS(n) SIZED(REAL, n)
#define STOREDS(n) SIZED(STORED, n)
#define TO_FLOAT(real) ((float)(real))
#define FROM_FLOAT(number) ((REAL)(number))
#define PART(four, x) (four).x
#define ADD_SCALED(n, sum, four, x, vector) (sum += (four).x * (vector))
#define SUM(n, a, b) ((a) + (b))
#endif
