// Attention with offset and relation biases, for heads of any width, in OpenCL C 1.1. An item takes
// a square of one head of a board. `attention_tensor.cl` is the twin for tensor cores.
//
//   qkv            [board][square][query, key, value][pitch]
//   mixed          [board][square][pitch]
//   parameters     [head][225 offsets, 4 relations] at `biases_at`
//   probabilities  [board][head][key][query], and `d_logits` likewise

#define BIASES 229
#define EACH_SQUARE(name) for (uint name = 0; name < 64; name++)

#define LOCATE(i) \
    const uint square = i % 64, head = i / 64 % heads, board = i / 64 / heads; \
    const uint first = board * 64 * 3 * pitch + head * width, first_mixed = board * 64 * pitch + head * width; \
    const float scale = rsqrt((float)width)

// The products of `row` with each of 64 rows that lie `step` apart.
INLINE void row_products(float *products, global const Single *row, global const Single *rows, uint step, uint width) {
    EACH_SQUARE(s) products[s] = 0.0f;
    for (uint c = 0; c < width; c++) {
        const float factor = widen_single(row[c]);
        EACH_SQUARE(s) products[s] += factor * widen_single(rows[s * step + c]);
    }
}

// Stores the weighted sum of 64 rows that lie `step` apart.
INLINE void mix_rows(global Single *to, const float *weights, float scale, global const Single *rows, uint step, uint width) {
    for (uint c = 0; c < width; c++) {
        float sum = 0.0f;
        EACH_SQUARE(s) sum += weights[s] * widen_single(rows[s * step + c]);
        to[c] = narrow_single(scale * sum);
    }
}

// Turns the products of a query with the keys into its softmax.
INLINE void biased_softmax(float *weights, float scale, uint query, ulong4 related, global const float *biases) {
    float top = -INFINITY, sum = 0.0f;
    EACH_SQUARE(key) {
        const float4 holds = convert_float4(convert_uint4(related >> key) & 1);
        weights[key] = scale * weights[key] + biases[offset_index(query, key)] + dot(holds, vload4(0, biases + 225));
        top = fmax(top, weights[key]);
    }
    EACH_SQUARE(key) sum += weights[key] = exp(weights[key] - top);
    EACH_SQUARE(key) weights[key] /= sum;
}

kernel void attend(uint count, uint heads, uint width, uint pitch, global const Single *restrict qkv, global const ulong4 *restrict relations,
                   global const float *restrict parameters, uint biases_at, global Single *restrict mixed) {
    ITEM_OR_RETURN(i);
    LOCATE(i);
    float weights[64];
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
    float weights[64], slopes[64], mean = 0.0f;
    row_products(weights, qkv + first + square * 3 * pitch, qkv + first + pitch, 3 * pitch, width);
    biased_softmax(weights, scale, square, relations[board * 64 + square], parameters + biases_at + head * BIASES);
    row_products(slopes, d_mixed + first_mixed + square * pitch, qkv + first + 2 * pitch, 3 * pitch, width);
    EACH_SQUARE(key) mean += weights[key] * slopes[key];
    EACH_SQUARE(key) {
        const uint at = (i - square + key) * 64 + square;
        probabilities[at] = weights[key];
        d_logits[at] = slopes[key] = weights[key] * (slopes[key] - mean);
    }
    mix_rows(d_qkv + first + square * 3 * pitch, slopes, scale, qkv + first + pitch, 3 * pitch, width);
}

kernel void attend_keys_backward(uint count, uint heads, uint width, uint pitch, global const Single *restrict qkv,
                                 global const Single *restrict d_mixed, global const float *restrict probabilities,
                                 global const float *restrict d_logits, global Single *restrict d_qkv) {
    ITEM_OR_RETURN(i);
    LOCATE(i);
    float weights[64];
    EACH_SQUARE(query) weights[query] = d_logits[i * 64 + query];
    mix_rows(d_qkv + first + (square * 3 + 1) * pitch, weights, scale, qkv + first, 3 * pitch, width);
    EACH_SQUARE(query) weights[query] = probabilities[i * 64 + query];
    mix_rows(d_qkv + first + (square * 3 + 2) * pitch, weights, 1.0f, d_mixed + first_mixed, pitch, width);
}

// Here an item takes one bias of one head, for every `parts`-th board.
kernel void attend_biases_backward(uint count, uint boards, uint heads, uint parts, global const ulong *restrict relations,
                                   global const float *restrict d_logits, global float *restrict partials, uint partials_at) {
    ITEM_OR_RETURN(i);
    const int bias = i % BIASES, head = i / BIASES % heads;
    float sum = 0.0f;
    for (uint board = i / BIASES / heads; board < boards; board += parts) EACH_SQUARE(query) {
        global const float *column = d_logits + (board * heads + head) * 4096 + query;
        const uint rank = query / 8 + 7 - bias / 15, file = query % 8 + 7 - bias % 15;
        if (bias < 225) {
            if (rank < 8 && file < 8) sum += column[(rank * 8 + file) * 64];
        } else for (ulong keys = relations[(board * 64 + query) * 4 + bias - 225]; keys; keys &= keys - 1) {
            sum += column[(63 - clz(keys & -keys)) * 64];
        }
    }
    partials[partials_at + i] = sum;
}
