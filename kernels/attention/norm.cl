// Copies tokens into or out of the tiled layout, through a layer norm over `count` channels unless that is
// zero. A warp keeps a row of OCTETS octets in its registers. `affine` is [scale or offset][channel].
//
// With QUANTISES it writes the row as int8, scaled so that its largest number is 127, and the factor
// that undoes that.

#define WARPS 4
#define PASSES ((OCTETS + 31) / 32)

INLINE float sum_warp(Warp warp, float8 x) {
    float sum = sum_four(x.lo + x.hi);
    EACH(bit, 5) sum += read_lane(warp, sum, get_local_id(0) ^ 1 << bit);
    return sum;
}

INLINE float max_warp(Warp warp, float8 x) {
    const float4 four = fmax(x.lo, x.hi);
    float top = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
    EACH(bit, 5) top = fmax(top, read_lane(warp, top, get_local_id(0) ^ 1 << bit));
    return top;
}

// Adding 1.5 * 2^23 rounds a float to an integer, whose two's complement is then its lowest byte.
INLINE uint pack_bytes(float4 x) {
    const uint4 bits = as_uint4(x + 12582912.0f) & 0xff;
    return bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24;
}

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void copy_tokens(Slice slice, uint count, uint epsilon_bits, global const uint4 *restrict from, global const float8 *restrict affine,
                 global uint4 *restrict to, global float *restrict scales) {
    DECLARE_WARP(32 * WARPS);
    const uint lane = get_local_id(0) % 32, row = get_global_id(0) / 32;
#define EACH_OCTET EACH(i, PASSES) if (32 * i + 32 <= OCTETS || 32 * i + lane < OCTETS)
    float8 x[PASSES], sums = 0.0f, squares = 0.0f, largest = 0.0f;
    EACH_OCTET {
        x[i] = unpack_octet(from[cell_at(TILED_FROM, row, 32 * i + lane, OCTETS)]);
        sums += x[i];
        squares += x[i] * x[i];
    }
    const float mean = divide_fast(sum_warp(warp, sums), (float)count);
    const float factor = rsqrt_fast(fabs(divide_fast(sum_warp(warp, squares), (float)count) - mean * mean) + as_float(epsilon_bits));
    if (count) EACH_OCTET x[i] = (x[i] - mean) * factor * affine[32 * i + lane] + affine[OCTETS + 32 * i + lane];
#if QUANTISES
    EACH_OCTET largest = fmax(largest, fabs(x[i]));
    const float scale = fmax(max_warp(warp, largest), 1e-20f) * (1.0f / 127.0f), inverse = divide_fast(1.0f, scale);
    EACH_OCTET {
        global uint2 *cell = (global uint2 *)(to + cell_at(TILED_TO, row, 16 * i + lane / 2, OCTETS / 2));
        cell[lane % 2] = (uint2)(pack_bytes(x[i].lo * inverse), pack_bytes(x[i].hi * inverse));
    }
    if (lane == 0) scales[row] = scale;
#else
    EACH_OCTET to[cell_at(TILED_TO, row, 32 * i + lane, OCTETS)] = pack_octet(x[i]);
#endif
}
