// The small kernels around training's products: the input, epilogues that no product took over,
// RMS norm, and sums.

// Sums over a work-group of GROUP items.
INLINE float2 sum_group(float2 x, local float2 *shared) {
    const uint item = get_local_id(0);
    shared[item] = x;
    for (uint reach = GROUP / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < reach) shared[item] += shared[item + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[0];
}

kernel void clear(uint count, global uint4 *words) {
    ITEM_OR_RETURN(i);
    words[i] = 0;
}

// `planes` names the input plane of each channel. The clock plane is multiplied by `clock_scale`.
kernel void unpack_planes(uint count, uint octets, global const ulong *restrict input, global const uchar *restrict planes,
                          uint tactical, uint clock_plane, float clock_scale, global Octet *restrict result) {
    ITEM_OR_RETURN(i);
    global const ulong *masks = input + i / octets / 64 * RECORD;
    float values[8];
    UNROLL for (int j = 0; j < 8; j++) {
        const uint plane = planes[i % octets * 8 + j];
        const bool set = plane < MASKS && masks[plane] >> i / octets % 64 & 1;
        values[j] = !set ? 0.0f : tactical ? tactical_level(masks, plane) : plane == clock_plane ? board_clock(masks) * clock_scale : 1.0f;
    }
    result[i] = narrow_octet(vload8(0, values));
}

kernel void find_relations(uint count, global const ulong *restrict input, global ulong4 *restrict relations) {
    ITEM_OR_RETURN(i);
    relations[i] = square_relations(input + i / 64 * RECORD, i % 64);
}

kernel void finish_dense(uint count, global const Octet *from, uint mode, uint function, global const Octet *operand,
                         global Octet *result) {
    ITEM_OR_RETURN(i);
    result[i] = dense_epilogue(widen_octet(from[i]), mode ? operand[i] : (Octet)0, mode, function);
}

// An item takes two channels of a board.
kernel void finish_convolution(uint count, uint pairs, global const Pair *from, uint mode, global Pair *result,
                               global const Pair *restrict active, global const Pair *restrict raw,
                               global float4 *restrict board_sums) {
    ITEM_OR_RETURN(i);
    float4 total = 0.0f;
    NO_UNROLL for (uint first = 0; first < 64; first += RUN) {
        const uint at = (i / pairs * 64 + first) * pairs + i % pairs;
        float2 values[RUN];
        UNROLL for (int s = 0; s < RUN; s++) values[s] = widen_pair(from[at + s * pairs]);
        total += convolution_epilogue(values, at, pairs, mode, result, active, raw);
    }
    board_sums[i] = total;
}

// Sums every `parts`-th row of floats. An item takes a column of one part.
kernel void sum_columns(uint count, uint rows, uint columns, uint parts, global const float *restrict from,
                        global float *restrict partials, uint partials_at) {
    ITEM_OR_RETURN(i);
    float sum = 0.0f;
    _Pragma("unroll 4") for (uint at = i; at < rows * columns; at += parts * columns) sum += from[at];
    partials[partials_at + i] = sum;
}

// In RMS norm ROW_ITEMS neighbouring items share a token. With warps, their count fills all groups.
#if BFLOAT
#define ROW_ITEMS 4
#define START_ROW(name) DECLARE_WARP(128); const uint name = get_global_id(0)
#define SUM_ROW(x) sum_row(warp, x)
#else
#define ROW_ITEMS 1
#define START_ROW ITEM_OR_RETURN
#define SUM_ROW
#endif
#define EACH_OCTET _Pragma("unroll 4") for (uint at = i / ROW_ITEMS * octets + i % ROW_ITEMS; at < (i / ROW_ITEMS + 1) * octets; at += ROW_ITEMS)

INLINE float sum_octet(float8 x) {
    return dot(x.lo + x.hi, (float4)1.0f);
}

kernel void rms_norm(uint count, uint channels, uint octets, global const Octet *restrict from, global Octet *restrict result) {
    START_ROW(i);
    float8 squares = 0.0f;
    EACH_OCTET squares += widen_octet(from[at]) * widen_octet(from[at]);
    const float scale = rsqrt(SUM_ROW(sum_octet(squares)) / channels + RMS_EPSILON);
    EACH_OCTET result[at] = narrow_octet(scale * widen_octet(from[at]));
}

kernel void rms_norm_backward(uint count, uint channels, uint octets, global const Octet *restrict from,
                              global const Octet *restrict d_result, uint accumulate, global Octet *restrict d_from) {
    START_ROW(i);
    float8 squares = 0.0f, products = 0.0f;
    EACH_OCTET {
        const float8 x = widen_octet(from[at]);
        squares += x * x;
        products += x * widen_octet(d_result[at]);
    }
    const float scale = rsqrt(SUM_ROW(sum_octet(squares)) / channels + RMS_EPSILON);
    const float along = SUM_ROW(sum_octet(products)) / channels * scale * scale;
    EACH_OCTET {
        const float8 before = accumulate ? widen_octet(d_from[at]) : 0.0f;
        d_from[at] = narrow_octet(before + scale * (widen_octet(d_result[at]) - along * widen_octet(from[at])));
    }
}
