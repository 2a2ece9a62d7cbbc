// The numbers of the portable kernels, in OpenCL C 1.1. HALF chooses them:
//
//   0  floats
//   1  halves in memory and floats in arithmetic, which needs no extension
//   2  halves in both. No built-in function is used on them, since NVIDIA has none.
//
// STORED and REAL name the type in memory and in arithmetic. SIZED makes a vector of either, and
// WIDEN and NARROW convert so many of one to the other.

#define JOIN(a, b) a##b
#define SIZED(name, n) JOIN(name, n)

#if HALF == 1
#define STORED ushort
#define REAL float
#define WIDEN(n, stored) SIZED(widen, n)(stored)
#define NARROW(n, real) SIZED(narrow, n)(real)
#define CONVERSIONS(n, suffix) \
    INLINE float##suffix widen##n(ushort##suffix stored) { return vload_half##suffix(0, (const half *)&stored); } \
    INLINE ushort##suffix narrow##n(float##suffix real) { \
        ushort##suffix stored; \
        vstore_half##suffix(real, 0, (half *)&stored); \
        return stored; \
    }
#ifdef __F16C__
// PoCL's own conversions of one number take a minute to compile into the transforms.
INLINE float widen1(ushort stored) { return __builtin_load_halff((const half *)&stored); }
INLINE ushort narrow1(float real) {
    ushort stored;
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
#if HALF == 2
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define STORED half
#else
#define STORED float
#endif
#define REAL STORED
#define WIDEN(n, stored) (stored)
#define NARROW(n, real) (real)
#endif
