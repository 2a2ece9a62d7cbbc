// What the attention kernels on tensor cores share. Unlike in the towers, the activations are A and
// the weights are B. Accumulators are fp32, and everything in memory is fp16.
//
// A warp's accumulators are *blocks* of 16 rows by 8 *tiles* of 8 columns. The host permutes the
// weights' rows and columns so that, with g = lane / 4 and q = lane % 4, a lane holds channels 8q to
// 8q + 7 of each *chunk* of 32 channels, in rows g and g + 8. So rows in their plain order are loaded
// and stored 16 bytes at a time, and one GEMM's accumulators are the next one's A fragments, without
// any exchange between lanes.
//
//   weights  [panel of 64 outputs][step of 16 inputs][pair of tiles][lane]

#define EACH(name, count) UNROLL for (int name = 0; name < (count); name++)

// A lane's part of a chunk of 16 rows by 32 channels.
typedef struct {
    uint4 upper, lower;
} Chunk;

INLINE uint4 a_fragment(Chunk chunk, int step) {
    return step ? (uint4)(chunk.upper.z, chunk.lower.z, chunk.upper.w, chunk.lower.w)
                : (uint4)(chunk.upper.x, chunk.lower.x, chunk.upper.y, chunk.lower.y);
}

// Two tiles as one A fragment.
INLINE uint4 pack_a_fragment(float (*tiles)[4]) {
    return (uint4)(pack(tiles[0][0], tiles[0][1]), pack(tiles[0][2], tiles[0][3]),
                   pack(tiles[1][0], tiles[1][1]), pack(tiles[1][2], tiles[1][3]));
}

INLINE void add_a_fragment(float (*tiles)[4], uint4 operand) {
    const uint words[4] = {operand.x, operand.y, operand.z, operand.w};
    EACH(i, 4) {
        const float2 pair = unpack(words[i]);
        tiles[i / 2][i % 2 * 2] += pair.x;
        tiles[i / 2][i % 2 * 2 + 1] += pair.y;
    }
}

// Four tiles as a chunk.
INLINE Chunk pack_chunk(float (*tiles)[4]) {
    const uint4 first = pack_a_fragment(tiles), second = pack_a_fragment(tiles + 2);
    const Chunk chunk = {(uint4)(first.xz, second.xz), (uint4)(first.yw, second.yw)};
    return chunk;
}

// A lane's eight channels of one row.
INLINE float8 unpack_octet(uint4 words) {
    return (float8)(unpack(words.x), unpack(words.y), unpack(words.z), unpack(words.w));
}

INLINE uint4 pack_octet(float8 x) {
    return (uint4)(pack(x.s0, x.s1), pack(x.s2, x.s3), pack(x.s4, x.s5), pack(x.s6, x.s7));
}

INLINE float sum_four(float4 x) {
    return (x.x + x.y) + (x.z + x.w);
}

// Starts four tiles at a lane's eight biases.
INLINE void start_tiles(float (*tiles)[4], uint4 biases) {
    const uint words[4] = {biases.x, biases.y, biases.z, biases.w};
    EACH(t, 4) {
        const float2 pair = unpack(words[t]);
        tiles[t][0] = tiles[t][2] = pair.x;
        tiles[t][1] = tiles[t][3] = pair.y;
    }
}

INLINE void mma_pair(Warp warp, float (*tiles)[4], uint4 a_frag, uint4 weights) {
    mma(warp, tiles[0], a_frag, weights.xy);
    mma(warp, tiles[1], a_frag, weights.zw);
}

// A power that overflows has the reciprocal zero, which is right.
INLINE float activate_fast(float x) {
    if (FUNCTION == SWISH) return x * reciprocal_fast(1.0f + exp2_fast(x * -M_LOG2E_F));
    if (FUNCTION != MISH) return activate(x, FUNCTION);
    // tanh(ln(1 + e)) = 1 - 1 / (1 + e + e e / 2)
    const float e = exp2_fast(x * M_LOG2E_F);
    return x - x * reciprocal_fast(1.0f + e * (1.0f + 0.5f * e));
}

INLINE void activate_tiles(float (*tiles)[4]) {
    EACH(t, 8) EACH(i, 4) tiles[t][i] = activate_fast(tiles[t][i]);
}

// One head of 32 channels. Its keys and values are [8 squares], a lane's part of a row each.
typedef struct {
    uint4 keys[8], values[8];
    global const uint4 *source;  // [16 queries][16 keys][lane], as A fragments; null without biases
    uint4 biases[4];             // those of the next block of queries
} Head;

INLINE void load_biases(Head *head, int block) {
    if (head->source) EACH(step, 4) head->biases[step] = head->source[(block * 4 + step) * 32];
}

// Turns eight squares' values into B fragments.
INLINE uint4 transpose_row(Warp warp, uint4 row) {
    return (uint4)(transpose(warp, row.x), transpose(warp, row.y), transpose(warp, row.z), transpose(warp, row.w));
}

// Starts on the biases, if there are any, and turns the values into B fragments.
INLINE void open_head(Warp warp, Head *head, uint biased, global const uint4 *restrict biases) {
    head->source = biased ? biases : 0;
    EACH(step, 4) head->biases[step] = 0;
    load_biases(head, 0);
    EACH(n, 8) head->values[n] = transpose_row(warp, head->values[n]);
}

// Starts the logits of 16 queries at their biases. They are in base 2, and stay in fp32 until the softmax is done.
INLINE void start_logits(float (*logits)[4], const uint4 *biases) {
    EACH(n, 8) EACH(i, 4) logits[n][i] = -0.0f;
    EACH(step, 4) add_a_fragment(logits + 2 * step, biases[step]);
    EACH(n, 8) EACH(i, 4) logits[n][i] *= BIAS_SCALE;
}

// `first` and `second` are the queries' two steps.
INLINE void multiply_keys(Warp warp, float (*logits)[4], const uint4 *keys, uint4 first, uint4 second) {
    EACH(n, 8) mma(warp, logits[n], first, keys[n].xy);
    EACH(n, 8) mma(warp, logits[n], second, keys[n].zw);
}

// Turns the logits into the softmax's numerators.
INLINE void exponentiate(Warp warp, float (*logits)[4], float *inverse_totals) {
    EACH(row, 2) {
        float maxima[2] = {logits[0][2 * row], logits[0][2 * row + 1]}, totals[2] = {-0.0f, -0.0f};
        EACH(n, 7) EACH(i, 2) maxima[i] = fmax(maxima[i], logits[n + 1][2 * row + i]);
        const float row_max = max_row(warp, fmax(maxima[0], maxima[1]));
        EACH(n, 8) EACH(i, 2) totals[i] += logits[n][2 * row + i] = exp2_fast(logits[n][2 * row + i] - row_max);
        inverse_totals[row] = reciprocal_fast(sum_row(warp, totals[0] + totals[1]));
    }
}

INLINE void mix_values(Warp warp, float (*output)[4], float (*numerators)[4], const float *inverse_totals, const uint4 *values) {
    EACH(t, 4) EACH(i, 4) output[t][i] = 0.0f;
    EACH(step, 4) {
        const uint4 a_frag = pack_a_fragment(numerators + 2 * step), a = values[2 * step], b = values[2 * step + 1];
        mma_pair(warp, output, a_frag, (uint4)(a.x, b.x, a.y, b.y));
        mma_pair(warp, output + 2, a_frag, (uint4)(a.z, b.z, a.w, b.w));
    }
    EACH(t, 4) EACH(i, 4) output[t][i] *= inverse_totals[i / 2];
}

// Sets four tiles to the head's output for a block of 16 queries.
INLINE void attend_block(Warp warp, float (*output)[4], Head *head, int block, uint4 first, uint4 second) {
    float logits[8][4], inverse_totals[2];
    start_logits(logits, head->biases);
    if (block < 3) load_biases(head, block + 1);
    multiply_keys(warp, logits, head->keys, first, second);
    exponentiate(warp, logits, inverse_totals);
    mix_values(warp, output, logits, inverse_totals, head->values);
}
