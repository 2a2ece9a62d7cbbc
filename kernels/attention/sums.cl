// The formats in which pipeline.cl may multiply. SUMS chooses one. A lane has four sums of each tile,
// in SUMS_EACH registers.

#define FP32_SUMS 0   // of fp16 operands
#define FP16_SUMS 1   // the same, which GeForce cards run twice as fast
#define INT32_SUMS 2  // of int8 operands

#if SUMS == FP16_SUMS
typedef uint Sum;
#define SUMS_EACH 2
#define sums_as_floats(acc) (float4)(unpack((acc)[0]), unpack((acc)[1]))
#else
#if SUMS == INT32_SUMS
typedef int Sum;
#else
typedef float Sum;
#endif
#define SUMS_EACH 4
#define sums_as_floats(acc) (float4)((float)(acc)[0], (float)(acc)[1], (float)(acc)[2], (float)(acc)[3])
#endif
