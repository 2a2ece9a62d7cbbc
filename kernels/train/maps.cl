// What every training program starts with: the numbers of its tensors, and the epilogues that
// products apply as they store a result.
//
// A tensor is [board][square or nothing][channel], as floats or, with BFLOAT, as bfloat16. Its
// channels are padded with zeros. Kernels read parameters from packed copies, and write gradients
// to `partials`; an argument named `..._at` is a place in one of those buffers.

#if BFLOAT
typedef ushort Single;
typedef uint Pair;
typedef uint4 Octet;
INLINE float widen_single(Single single) { return unpack(single).x; }
INLINE Single narrow_single(float single) { return pack(single, 0.0f); }
INLINE float2 widen_pair(Pair pair) { return unpack(pair); }
INLINE Pair narrow_pair(float2 pair) { return pack(pair.x, pair.y); }
INLINE float8 widen_octet(Octet o) { return (float8)(unpack(o.x), unpack(o.y), unpack(o.z), unpack(o.w)); }
INLINE Octet narrow_octet(float8 o) { return (Octet)(pack(o.s0, o.s1), pack(o.s2, o.s3), pack(o.s4, o.s5), pack(o.s6, o.s7)); }
#else
typedef float Single;
typedef float2 Pair;
typedef float8 Octet;
#define widen_single
#define narrow_single
#define widen_pair
#define narrow_pair
#define widen_octet
#define narrow_octet
#define sqrt_fast native_sqrt
#endif

#define NOWHERE 0xffffffffu
#define RMS_EPSILON 1e-5f

// Large kernels go through the batch in ascending and `descending` order by turns, so that each starts
// with what the last has left in the L2 cache.
#define IN_ORDER(index, count) (descending ? (count) - 1 - (index) : (index))

// For a kernel of `count` independent work-items.
#define ITEM_OR_RETURN(name) const uint name = get_global_id(0); if (name >= count) return

// The start of the targets' buffer: what changes from step to step.
typedef struct {
    float training, learning_rate, ema_weight, m_correction, v_correction, padding[3];
} Controls;

// The bits of an epilogue's `mode`.
#define ADD 1       // add another tensor
#define BACKWARD 2  // the result is a gradient, and passes back through an activation

// A dense layer's epilogue. `operand` is the tensor to add, or else the activation's output.
// `function` is LINEAR, RELU or RELU_SQUARED.
INLINE Octet dense_epilogue(float8 x, Octet operand, uint mode, uint function) {
    const float8 other = widen_octet(operand);
    if (mode == ADD) {
        x += other;
    } else if (mode == BACKWARD) {
        x = function == RELU ? select((float8)0.0f, x, other > 0.0f) : 2.0f * x * sqrt_fast(other);
    } else if (function != LINEAR) {
        x = select(x, (float8)0.0f, x < 0.0f);
        if (function == RELU_SQUARED) x *= x;
    }
    return narrow_octet(x);
}

#define RUN 16

// A convolution's epilogue, for two channels of RUN squares that lie `step` pairs apart. ADD adds
// what `result` holds, and BACKWARD passes through the ReLU that gave `active`.
//
// It returns two sums for each channel, so that batch norm and SE never read the tensor again:
// of the results, and of their products with themselves or, with BACKWARD, with `raw`.
INLINE float4 convolution_epilogue(const float2 *values, uint at, uint step, uint mode, global Pair *result,
                                   global const Pair *restrict active, global const Pair *restrict raw) {
    Pair before[RUN], activations[RUN], factors[RUN];
    if (mode & ADD) UNROLL for (int s = 0; s < RUN; s++) before[s] = result[at + s * step];
    if (mode & BACKWARD) UNROLL for (int s = 0; s < RUN; s++) {
        activations[s] = active[at + s * step];
        factors[s] = raw[at + s * step];
    }
    float4 sums = 0.0f;
    UNROLL for (int s = 0; s < RUN; s++) {
        float2 value = values[s];
        if (mode & ADD) value += widen_pair(before[s]);
        if (mode & BACKWARD) value = select((float2)0.0f, value, widen_pair(activations[s]) > 0.0f);
        result[at + s * step] = narrow_pair(value);
        sums.even += value;
        sums.odd += value * (mode & BACKWARD ? widen_pair(factors[s]) : value);
    }
    return sums;
}
