// attention.cl on tensor cores, for heads of WIDTH 16 or 32 channels. Work-group (x, y) takes head x
// of every `parts`-th board from y on, and each of its four warps two ranks.
//
// A lane moves a quarter of a head's row to and from global memory at once. In registers and in
// local memory the channels are permuted to suit: word w of a lane's quarter belongs to matrix w.

#define WORDS (WIDTH / 8)
#define PITCH (WIDTH + 8)
#define TILE (64 * PITCH)  // a head's rows in local memory
#define BIASES 229
#define SCALE (WIDTH == 16 ? 0.25f : 0.17677670f)

#if WIDTH == 16
typedef uint2 Quarter;
#else
typedef uint4 Quarter;
#endif

#define EACH_HALF UNROLL for (int h = 0; h < 2; h++)  // rows g and g + 8, which are one file on two ranks
#define EACH_WORD UNROLL for (int w = 0; w < WORDS; w++)
#define EACH_LOGIT UNROLL for (int n = 0; n < 8; n++) UNROLL for (int i = 0; i < 4; i++)  // the key's rank; row and column
#define OWN_LANE (get_local_id(0) % 32)
#define OWN_ROW (get_local_id(0) / 32 * 16 + OWN_LANE / 4)

typedef uint Rows[2][WORDS];

// Where this lane's first quarter lies, in a tensor of `pitch` channels.
INLINE uint own_quarter(uint board, uint head, uint pitch) {
    return (board * 64 + OWN_ROW) * (pitch / (2 * WORDS)) + head * 4 + OWN_LANE % 4;
}

INLINE void load_rows(Rows rows, global const Quarter *from, uint pitch) {
    EACH_HALF {
        const Quarter quarter = from[h * 8 * pitch / (2 * WORDS)];
        EACH_WORD rows[h][w] = ((const uint *)&quarter)[w];
    }
}

INLINE void store_rows(global Quarter *to, uint pitch, float (*sums)[4], float scale) {
    EACH_HALF {
        Quarter quarter;
        EACH_WORD ((uint *)&quarter)[w] = pack(scale * sums[w][2 * h], scale * sums[w][2 * h + 1]);
        to[h * 8 * pitch / (2 * WORDS)] = quarter;
    }
}

INLINE void share_rows(local ushort *tile, Rows rows) {
    EACH_HALF EACH_WORD *(local uint *)(tile + (OWN_ROW + 8 * h) * PITCH + 8 * w + OWN_LANE % 4 * 2) = rows[h][w];
}

// Adds the products of the warp's rows with all rows of a tile.
INLINE void row_products(Warp warp, float (*sums)[4], Rows rows, local const ushort *memory, uint tile) {
    UNROLL for (int w = 0; w < WORDS; w += 2) UNROLL for (int n = 0; n < 8; n += 2) {
        uint2 right[2];
        load_b_fragments(warp, right, memory, 2 * (tile + (n * 8 + OWN_LANE / 16 * 8 + OWN_LANE % 8) * PITCH + (w + OWN_LANE / 8 % 2) * 8));
        EACH_HALF mma(warp, sums[n + h], (uint4)(rows[0][w], rows[1][w], rows[0][w + 1], rows[1][w + 1]), right[h]);
    }
}

// Stores weighted sums of a tile's rows. `weights` are four left operands, of 16 rows each.
INLINE void mix_rows(Warp warp, global Quarter *to, uint pitch, const uint4 *weights, float scale, local const ushort *memory, uint tile) {
    float sums[WORDS][4];
    EACH_WORD UNROLL for (int i = 0; i < 4; i++) sums[w][i] = 0.0f;
    UNROLL for (int k = 0; k < 4; k++) UNROLL for (int w = 0; w < WORDS; w += 2) {
        const uint4 right = load_transposed(warp, memory, 2 * (tile + (k * 16 + OWN_LANE % 16) * PITCH + (w + OWN_LANE / 16) * 8));
        mma(warp, sums[w], weights[k], right.xy);
        mma(warp, sums[w + 1], weights[k], right.zw);
    }
    store_rows(to, pitch, sums, scale);
}

INLINE void to_operands(uint4 *operands, float (*sums)[4]) {
    UNROLL for (int k = 0; k < 4; k++) {
        const float *a = sums[2 * k], *b = sums[2 * k + 1];
        operands[k] = (uint4)(pack(a[0], a[1]), pack(a[2], a[3]), pack(b[0], b[1]), pack(b[2], b[3]));
    }
}

// The relations of a lane's logits: word i has four bits for each rank n, at this place.
#define RELATIONS_AT(n) ((n) % 4 * 8 + (n) / 4 * 4)

// Works those out for all layers. A work-group takes a board.
kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void find_lane_relations(global const ulong *restrict input, global uint2 *restrict relations) {
    NO_UNROLL for (int h = 0; h < 2; h++) {
        const ulong4 all = square_relations(input + get_group_id(0) * RECORD, OWN_ROW + 8 * h) >> (ulong)(OWN_LANE % 4 * 2);
        uint words[2];
        UNROLL for (int file = 0; file < 2; file++) {
            const ulong4 bits = all >> (ulong)file & 0x0101010101010101UL;
            const ulong ranks = bits.x | bits.y << 1 | bits.z << 2 | bits.w << 3;
            words[file] = ranks | ranks >> 28;
        }
        relations[2 * get_global_id(0) + h] = vload2(0, words);
    }
}

// A lane's logits have 9 differences of rank by 2 of file.
#define LANE_OFFSETS 18
#define LANE_OFFSET(n, i) (((i) / 2 + 7 - (n)) * 2 + (i) % 2)

// What a lane keeps of a head's biases. The lanes' `relations` make a table, of the sum for each four bits.
typedef struct {
    float offsets[LANE_OFFSETS], relations;
} Biases;

INLINE void load_biases(Biases *own, global const float *restrict biases) {
    global const float *offsets = biases + offset_index(OWN_ROW, OWN_LANE % 4 * 2);
    UNROLL for (int b = 0; b < LANE_OFFSETS; b++) own->offsets[b] = M_LOG2E_F * offsets[(b / 2 - 7) * 15 - b % 2];
    own->relations = 0.0f;
    UNROLL for (int r = 0; r < 4; r++) if (OWN_LANE >> r & 1) own->relations += biases[225 + r] * (1.0f / SCALE);
}

// The softmax of the biased products of the warp's queries with the keys in a tile.
INLINE void find_probabilities(Warp warp, float (*logits)[4], Rows queries, uint4 related, const Biases *biases, local const ushort *memory, uint tile) {
    float top[2] = {-INFINITY, -INFINITY}, sum[2] = {0.0f, 0.0f};
    EACH_LOGIT logits[n][i] = read_lane(warp, biases->relations, ((const uint *)&related)[i] >> RELATIONS_AT(n));
    row_products(warp, logits, queries, memory, tile);
    EACH_LOGIT {
        logits[n][i] = M_LOG2E_F * SCALE * logits[n][i] + biases->offsets[LANE_OFFSET(n, i)];
        top[i / 2] = fmax(top[i / 2], logits[n][i]);
    }
    EACH_HALF top[h] = max_row(warp, top[h]);
    EACH_LOGIT sum[i / 2] += logits[n][i] = exp2_fast(logits[n][i] - top[i / 2]);
    EACH_HALF sum[h] = reciprocal_fast(sum_row(warp, sum[h]));
    EACH_LOGIT logits[n][i] *= sum[i / 2];
}

// Both kernels load a board's rows while they work on the one before.
#define BOARD_AT(turn) IN_ORDER(min(turn, boards - 1), boards)
#define LOAD_QKV(board)                                                                                               \
    UNROLL for (int t = 0; t < 3; t++) load_rows(rows[t], qkv + own_quarter(board, head, 3 * pitch) + t * third, 3 * pitch); \
    related = relations[(board) * 128 + get_local_id(0)]

kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void attention(uint boards, uint heads, uint pitch, uint parts, uint descending, global const Quarter *qkv, global const uint4 *relations,
               global const float *restrict parameters, uint biases_at, global Quarter *mixed) {
    local ushort memory[2 * TILE] __attribute__((aligned(128)));
    DECLARE_WARP(128);
    const uint head = get_group_id(0), part = get_group_id(1), third = pitch / (2 * WORDS);
    Rows rows[3];
    uint4 related;
    LOAD_QKV(BOARD_AT(part));
    Biases biases;
    load_biases(&biases, parameters + biases_at + head * BIASES);

    NO_UNROLL for (uint turn = part; turn < boards; turn += parts) {
        Rows queries;
        const uint4 own_related = related;
        EACH_HALF EACH_WORD queries[h][w] = rows[0][h][w];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int t = 1; t < 3; t++) share_rows(memory + (t - 1) * TILE, rows[t]);
        LOAD_QKV(BOARD_AT(turn + parts));
        barrier(CLK_LOCAL_MEM_FENCE);

        float probabilities[8][4];
        uint4 operands[4];
        find_probabilities(warp, probabilities, queries, own_related, &biases, memory, 0);
        to_operands(operands, probabilities);
        mix_rows(warp, mixed + own_quarter(BOARD_AT(turn), head, pitch), pitch, operands, 1.0f, memory, TILE);
    }
}

// In local memory the tiles of the queries, keys, values and the result's gradient are followed by
// two matrices [query][key]: the probabilities, and the logits' gradient.
#define SQUARE_PITCH 72
#define MATRIX(which) (4 * TILE + (which) * 64 * SQUARE_PITCH)

INLINE void share_operands(local ushort *matrix, const uint4 *operands) {
    UNROLL for (int k = 0; k < 4; k++) UNROLL for (int j = 0; j < 4; j++)
        *(local uint *)(matrix + (OWN_ROW + j % 2 * 8) * SQUARE_PITCH + k * 16 + j / 2 * 8 + OWN_LANE % 4 * 2) = ((const uint *)(operands + k))[j];
}

// Loads the columns of the warp's keys as left operands.
INLINE void load_columns(Warp warp, uint4 *operands, local const ushort *memory, uint matrix) {
    const uint column = get_local_id(0) / 32 * 16 + OWN_LANE / 8 % 2 * 8;
    UNROLL for (int k = 0; k < 4; k++)
        operands[k] = load_transposed(warp, memory, 2 * (matrix + (k * 16 + OWN_LANE / 16 * 8 + OWN_LANE % 8) * SQUARE_PITCH + column));
}

#define LANE_BIASES (LANE_OFFSETS + 4)
#define LOAD_ALL(board) LOAD_QKV(board); load_rows(rows[3], d_mixed + own_quarter(board, head, pitch), pitch)

kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void attention_backward(uint boards, uint heads, uint pitch, uint parts, uint descending, global const Quarter *qkv,
                        global const uint4 *relations, global const float *restrict parameters, uint biases_at,
                        global const Quarter *d_mixed, global Quarter *d_qkv, global float *restrict partials, uint partials_at) {
    local ushort memory[MATRIX(2)] __attribute__((aligned(128)));
    DECLARE_WARP(128);
    const uint head = get_group_id(0), part = get_group_id(1), third = pitch / (2 * WORDS);
    Rows rows[4];
    uint4 related;
    LOAD_ALL(BOARD_AT(part));
    Biases biases;
    load_biases(&biases, parameters + biases_at + head * BIASES);
    // In registers, these would cost a compute unit one of its three work-groups.
    local float offsets[LANE_OFFSETS][128];
    UNROLL for (int b = 0; b < LANE_OFFSETS; b++) offsets[b][get_local_id(0)] = biases.offsets[b];
    float d_biases[LANE_BIASES];
    UNROLL for (int b = 0; b < LANE_BIASES; b++) d_biases[b] = 0.0f;

    NO_UNROLL for (uint turn = part; turn < boards; turn += parts) {
        const uint own = own_quarter(BOARD_AT(turn), head, 3 * pitch);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int t = 0; t < 4; t++) share_rows(memory + t * TILE, rows[t]);
        barrier(CLK_LOCAL_MEM_FENCE);

        float probabilities[8][4], slopes[8][4], mean[2] = {0.0f, 0.0f};
        uint4 operands[4];
        UNROLL for (int b = 0; b < LANE_OFFSETS; b++) biases.offsets[b] = offsets[b][get_local_id(0)];
        find_probabilities(warp, probabilities, rows[0], related, &biases, memory, TILE);
        to_operands(operands, probabilities);
        share_operands(memory + MATRIX(0), operands);
        EACH_LOGIT slopes[n][i] = 0.0f;
        row_products(warp, slopes, rows[3], memory, 2 * TILE);
        EACH_LOGIT mean[i / 2] += probabilities[n][i] * slopes[n][i];
        EACH_HALF mean[h] = sum_row(warp, mean[h]);
        EACH_LOGIT {
            slopes[n][i] = probabilities[n][i] * (slopes[n][i] - mean[i / 2]);
            d_biases[LANE_OFFSET(n, i)] += slopes[n][i];
            UNROLL for (int r = 0; r < 4; r++) if (((const uint *)&related)[i] >> (RELATIONS_AT(n) + r) & 1) d_biases[LANE_OFFSETS + r] += slopes[n][i];
        }
        to_operands(operands, slopes);
        LOAD_ALL(BOARD_AT(turn + parts));
        share_operands(memory + MATRIX(1), operands);
        mix_rows(warp, d_qkv + own, 3 * pitch, operands, SCALE, memory, TILE);
        barrier(CLK_LOCAL_MEM_FENCE);

        load_columns(warp, operands, memory, MATRIX(1));
        mix_rows(warp, d_qkv + own + third, 3 * pitch, operands, SCALE, memory, 0);
        load_columns(warp, operands, memory, MATRIX(0));
        mix_rows(warp, d_qkv + own + 2 * third, 3 * pitch, operands, 1.0f, memory, 3 * TILE);
    }

    local float *lanes = (local float *)memory;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int b = 0; b < LANE_BIASES; b++) lanes[b * 128 + get_local_id(0)] = d_biases[b];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint bias = get_local_id(0); bias < BIASES; bias += 128) {
        float sum = 0.0f;
        if (bias >= 225) for (uint item = 0; item < 128; item++) sum += lanes[(bias - 225 + LANE_OFFSETS) * 128 + item];
        else for (uint row = 0; row < 32; row++) {
            const uint ranks = bias / 15 - row / 8 * 2, file = row % 8 + 7 - bias % 15;
            if (ranks < 9 && file < 8) sum += lanes[(ranks * 2 + file % 2) * 128 + row * 4 + file / 2];
        }
        partials[partials_at + (part * heads + head) * BIASES + bias] = sum;
    }
}
