// Training's feature maps: [board][square][channel], as floats or, with BFLOAT, as bfloat16.
// Each map has `sums` beside it, [board][channel] pairs, so that batch norm and SE never have to
// read it again: the sum over the squares, and the sum of products with a second map.

#if BFLOAT
typedef uint Pair;
typedef uint4 Octet;
INLINE float2 widen_pair(Pair pair) { return unpack(pair); }
INLINE Pair narrow_pair(float2 pair) { return pack(pair.x, pair.y); }
INLINE float8 widen_octet(Octet o) { return (float8)(unpack(o.x), unpack(o.y), unpack(o.z), unpack(o.w)); }
INLINE Octet narrow_octet(float8 o) { return (Octet)(pack(o.s0, o.s1), pack(o.s2, o.s3), pack(o.s4, o.s5), pack(o.s6, o.s7)); }
typedef ushort Single;
INLINE float widen_single(Single single) { return unpack(single).x; }
INLINE Single narrow_single(float single) { return pack(single, 0.0f); }
#else
typedef float2 Pair;
typedef float8 Octet;
typedef float Single;
#define widen_pair
#define narrow_pair
#define widen_octet
#define narrow_octet
#define widen_single
#define narrow_single
#endif

#define ADD 1       // add to what the result already holds
#define BACKWARD 2  // a gradient: zero it where `active` is, and multiply by `raw`, not by itself

#define RUN 16

// Stores two channels of RUN squares of a convolution's result, `step` pairs apart, and returns
// their sums.
INLINE float4 settle_run(const float2 *values, uint at, uint step, uint mode, global Pair *result,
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
