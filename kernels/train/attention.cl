// Attention with offset and relation biases, for heads of any width, in OpenCL C 1.1. An item takes
// a square of one head of a board. `attention_tensor.cl` is the twin for tensor cores.
//
//   qkv            [board][square][query, key, value][pitch]
//   mixed          [board][square][pitch]
//   parameters     [head][225 offsets, 4 relations] at `biases_at`
//   probabilities  [board][head][key][query], and `d_logits` likewise

#define BIASES 229
#define EACH_SQUARE(name) for (uint name = 0; name < 64; name++)
#define EVERY_RANK for (uint rank = 0; rank < 8; rank++)
#define EVERY_FILE UNROLL for (uint file = 0; file < 8; file++)

#define LOCATE(i) \
    const uint square = i % 64, head = i / 64 % heads, board = i / 64 / heads; \
    const uint first = board * 64 * 3 * pitch + head * width, first_mixed = board * 64 * pitch + head * width; \
    const float scale = rsqrt((float)width)

// A head starts at any channel, so its octets are not aligned.
#if BFLOAT
#define LOAD_EIGHT(from) as_float8(convert_uint8(vload8(0, from)) << 16)
#else
#define LOAD_EIGHT(from) vload8(0, from)
#endif

// The sums of neighbouring pairs, first of `a` and then of `b`.
INLINE float8 pair_sums(float8 a, float8 b) {
    return (float8)(a.even, b.even) + (float8)(a.odd, b.odd);
}

// The products of `row` with each of 64 rows that lie `step` apart. Here and below, a vector holds
// the eight squares of a rank, because a CPU's compiler vectorises none of this by itself.
INLINE void row_products(float8 *products, global const Single *row, global const Single *rows, uint step, uint width) {
    for (uint rank = 0; rank < 8; rank++, rows += 8 * step) {
        float8 sums[8];
        EVERY_FILE sums[file] = 0.0f;
        uint c = 0;
        for (; c + 8 <= width; c += 8) EVERY_FILE sums[file] += LOAD_EIGHT(row + c) * LOAD_EIGHT(rows + file * step + c);
        for (; c < width; c++) EVERY_FILE sums[file].s0 += widen_single(row[c]) * widen_single(rows[file * step + c]);
        products[rank] = pair_sums(pair_sums(pair_sums(sums[0], sums[1]), pair_sums(sums[2], sums[3])),
                                   pair_sums(pair_sums(sums[4], sums[5]), pair_sums(sums[6], sums[7])));
    }
}

// Stores the weighted sum of 64 rows that lie `step` apart.
INLINE void mix_rows(global Single *to, const float8 *by_rank, float scale, global const Single *rows, uint step, uint width) {
    float weights[64];
    EVERY_RANK vstore8(scale * by_rank[rank], rank, weights);
    uint c = 0;
    for (; c + 8 <= width; c += 8) {
        float8 sums[4] = {(float8)0.0f, (float8)0.0f, (float8)0.0f, (float8)0.0f};
        EVERY_RANK EVERY_FILE sums[file % 4] += weights[rank * 8 + file] * LOAD_EIGHT(rows + (rank * 8 + file) * step + c);
        float sum[8];
        vstore8(sums[0] + sums[1] + sums[2] + sums[3], 0, sum);
        UNROLL for (int lane = 0; lane < 8; lane++) to[c + lane] = narrow_single(sum[lane]);
    }
    for (; c < width; c++) {
        float sum = 0.0f;
        EACH_SQUARE(s) sum += weights[s] * widen_single(rows[s * step + c]);
        to[c] = narrow_single(sum);
    }
}

// `bias` at those of a rank's squares that are in `squares`, and 0 at the others.
INLINE float8 bias_at(ulong squares, uint rank, float bias) {
    const uint8 bits = (uint8)((uint)(squares >> 8 * rank)) & (uint8)(1, 2, 4, 8, 16, 32, 64, 128);
    return select((float8)bias, (float8)0.0f, bits == (uint8)0);
}

// Turns the products of a query with the keys into its softmax.
INLINE void biased_softmax(float8 *weights, float scale, uint query, ulong4 related, global const float *biases) {
    const float4 relation = vload4(0, biases + 225);
    float8 tops = -INFINITY, sums = 0.0f;
    EVERY_RANK {
        weights[rank] = scale * weights[rank] + vload8(0, biases + offset_index(query, rank * 8 + 7)).s76543210
                        + bias_at(related.x, rank, relation.x) + bias_at(related.y, rank, relation.y)
                        + bias_at(related.z, rank, relation.z) + bias_at(related.w, rank, relation.w);
        tops = fmax(tops, weights[rank]);
    }
    const float4 four = fmax(tops.lo, tops.hi);
    const float top = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
    EVERY_RANK sums += weights[rank] = exp(weights[rank] - top);
    const float factor = 1.0f / sum_octet(sums);
    EVERY_RANK weights[rank] *= factor;
}

// Stores 64 floats as a column of a square matrix.
INLINE void store_column(global float *to, const float8 *by_rank) {
    float column[64];
    EVERY_RANK vstore8(by_rank[rank], rank, column);
    EACH_SQUARE(s) to[s * 64] = column[s];
}

kernel void attend(uint count, uint heads, uint width, uint pitch, global const Single *restrict qkv, global const ulong4 *restrict relations,
                   global const float *restrict parameters, uint biases_at, global Single *restrict mixed) {
    ITEM_OR_RETURN(i);
    LOCATE(i);
    float8 weights[8];
    row_products(weights, qkv + first + square * 3 * pitch, qkv + first + pitch, 3 * pitch, width);
    biased_softmax(weights, scale, square, relations[board * 64 + square], parameters + biases_at + head * BIASES);
    mix_rows(mixed + first_mixed + square * pitch, weights, 1.0f, qkv + first + 2 * pitch, 3 * pitch, width);
}

kernel void attend_queries_backward(uint count, uint heads, uint width, uint pitch, global const Single *restrict qkv,
                                    global const ulong4 *restrict relations, global const float *restrict parameters, uint biases_at,
                                    global const Single *restrict d_mixed, global Single *restrict d_qkv,
                                    global float *restrict probabilities, global float *restrict d_logits) {
    ITEM_OR_RETURN(i);
    LOCATE(i);
    float8 weights[8], slopes[8], weighted = 0.0f;
    row_products(weights, qkv + first + square * 3 * pitch, qkv + first + pitch, 3 * pitch, width);
    biased_softmax(weights, scale, square, relations[board * 64 + square], parameters + biases_at + head * BIASES);
    row_products(slopes, d_mixed + first_mixed + square * pitch, qkv + first + 2 * pitch, 3 * pitch, width);
    EVERY_RANK weighted += weights[rank] * slopes[rank];
    const float mean = sum_octet(weighted);
    EVERY_RANK slopes[rank] = weights[rank] * (slopes[rank] - mean);
    store_column(probabilities + (i - square) * 64 + square, weights);
    store_column(d_logits + (i - square) * 64 + square, slopes);
    mix_rows(d_qkv + first + square * 3 * pitch, slopes, scale, qkv + first + pitch, 3 * pitch, width);
}

kernel void attend_keys_backward(uint count, uint heads, uint width, uint pitch, global const Single *restrict qkv,
                                 global const Single *restrict d_mixed, global const float *restrict probabilities,
                                 global const float *restrict d_logits, global Single *restrict d_qkv) {
    ITEM_OR_RETURN(i);
    LOCATE(i);
    float8 weights[8];
    EVERY_RANK weights[rank] = vload8(rank, d_logits + i * 64);
    mix_rows(d_qkv + first + (square * 3 + 1) * pitch, weights, scale, qkv + first, 3 * pitch, width);
    EVERY_RANK weights[rank] = vload8(rank, probabilities + i * 64);
    mix_rows(d_qkv + first + (square * 3 + 2) * pitch, weights, 1.0f, d_mixed + first_mixed, pitch, width);
}

// Here an item takes one bias of one head, for every `parts`-th board.
kernel void attend_biases_backward(uint count, uint boards, uint heads, uint parts, global const ulong *restrict relations,
                                   global const float *restrict d_logits, global float *restrict partials, uint partials_at) {
    ITEM_OR_RETURN(i);
    const int bias = i % BIASES, head = i / BIASES % heads;
    // An offset's key lies this many ranks and files from its query.
    const int up = 7 - bias / 15, right = 7 - bias % 15;
    float sum = 0.0f;
    for (uint board = i / BIASES / heads; board < boards; board += parts) {
        global const float *matrix = d_logits + (board * heads + head) * 4096;
        if (bias < 225) {
            for (int rank = max(0, -up); rank < min(8, 8 - up); rank++)
                for (int query = 8 * rank + max(0, -right); query < 8 * rank + min(8, 8 - right); query++)
                    sum += matrix[(query + 8 * up + right) * 64 + query];
        } else EACH_SQUARE(query) {
            for (ulong keys = relations[(board * 64 + query) * 4 + bias - 225]; keys; keys &= keys - 1)
                sum += matrix[(63 - clz(keys & -keys)) * 64 + query];
        }
    }
    partials[partials_at + i] = sum;
}
