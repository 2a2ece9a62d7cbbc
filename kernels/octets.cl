// Channels in vectors of eight, for the portable kernels of networks with attention.

typedef SIZED(STORED, 8) Octet;

INLINE float dot_octets(float8 a, float8 b, float sum) {
    return sum + a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3 + a.s4 * b.s4 + a.s5 * b.s5 + a.s6 * b.s6 + a.s7 * b.s7;
}

// sums += factor * x. As one vector operation, it makes AMD's compiler keep eight copies of each factor.
INLINE void add_scaled_octet(float *sums, float factor, float8 x) {
    const float parts[8] = {x.s0, x.s1, x.s2, x.s3, x.s4, x.s5, x.s6, x.s7};
    UNROLL for (int i = 0; i < 8; i++) sums[i] += factor * parts[i];
}
