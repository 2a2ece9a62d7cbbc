// Attention with both products on matrix units. A work-group runs one head of one board, and each
// of its four waves 16 queries. A head has HEAD channels, a multiple of 16. The logits are in base 2,
// for exp2, and stay in fp32 until the softmax is done.
//
//   projections  [square][query, key or value][head][HEAD]
//   to           [square][head][HEAD]

#define ITEMS (4 * LANES)
#define FOURS (LANE_COLUMNS / 4)
#define SHARERS (16 / LANE_COLUMNS)  // the lanes that hold parts of one row

#define EACH_JOB(count) UNROLL for (uint round = 0, job = get_local_id(0) % ITEMS; round < (count); round += ITEMS, job += ITEMS) \
    if ((count) % ITEMS == 0 || job < (count))

// A lane's logits, for the query `QUERY(r)` and four keys from `KEY(j, n)`.
typedef float4 Logits[LANE_ROWS][4][FOURS];
#define EACH_FOUR EACH(j, 4) EACH(n, FOURS)
#define FIRST_QUERY ((uint)get_local_id(0) / LANES % 4 * 16)
#define QUERY(r) (FIRST_QUERY + lane_row(wave, r))
#define KEY(j, n) (16 * (j) + lane_column(wave) + 4 * (n))

typedef struct {
    // The queries and the keys, and later the softmax's numerators.
    ushort scores[OPERAND_SIZE(64, HEAD < 32 ? 64 : 2 * HEAD)] ALIGNED;
    ushort values[OPERAND_SIZE(HEAD, 64)] ALIGNED;
    float maxima[SHARERS][64], totals[SHARERS][64];
} Head;

// Brings the work-group's head to local memory, and multiplies its queries and keys.
INLINE void multiply_keys(Wave wave, local Head *head, uint heads, global const uint4 *restrict projections, Logits logits) {
    const uint index = get_group_id(0), width = heads * (HEAD / 8);
    local ushort *queries = head->scores, *keys = head->scores + OPERAND_SIZE(64, HEAD);
    projections += index / heads * 64 * 3 * width + index % heads * (HEAD / 8);
    EACH_JOB(64 * HEAD / 8) {
        const uint square = job / (HEAD / 8), octet = job % (HEAD / 8);
        const uint4 query = projections[square * 3 * width + octet], key = projections[(square * 3 + 1) * width + octet];
        STORE_EIGHT(queries, 64, square, 8 * octet, query);
        STORE_EIGHT(keys, 64, B_LINE(square), 8 * octet, key);
    }
    // The values' lines run along the squares, so a work-item transposes two channels of a rank.
    EACH_JOB(8 * HEAD / 2) {
        const uint rank = job / (HEAD / 2), pair = job % (HEAD / 2);
        uint files[8];
        EACH(file, 8) files[file] = ((global const uint *)(projections + ((rank * 8 + file) * 3 + 2) * width))[pair];
        const uint4 even = (uint4)(files[0], files[2], files[4], files[6]), odd = (uint4)(files[1], files[3], files[5], files[7]);
        const uint4 first = (even & 0xffffu) | odd << 16, second = even >> 16 | (odd & 0xffff0000u);
        STORE_EIGHT(head->values, HEAD, B_LINE(2 * pair), 8 * rank, first);
        STORE_EIGHT(head->values, HEAD, B_LINE(2 * pair + 1), 8 * rank, second);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Accumulator acc[4] = {};
    EACH(step, HEAD / 16) {
        const AFragment a_frag = load_a(wave, queries + OPERAND_AT(64, FIRST_QUERY, 16 * step), 64);
        EACH(j, 4) mma(wave, &acc[j], a_frag, load_b(wave, keys + OPERAND_AT(64, 16 * j, 16 * step), 64));
    }
    EACH(r, LANE_ROWS) EACH_FOUR logits[r][j][n] = four_sums(&acc[j], r, n);
}

// Takes the softmax, and multiplies it by the values.
INLINE void mix_values(Wave wave, local Head *head, uint heads, Logits logits, global ushort4 *restrict to) {
    const uint index = get_group_id(0), sharer = lane_column(wave) / LANE_COLUMNS;
    EACH(r, LANE_ROWS) {
        float4 top = logits[r][0][0];
        EACH_FOUR top = fmax(top, logits[r][j][n]);
        head->maxima[sharer][QUERY(r)] = fmax(fmax(top.x, top.y), fmax(top.z, top.w));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(r, LANE_ROWS) {
        float top = head->maxima[0][QUERY(r)];
        EACH(other, SHARERS) top = fmax(top, head->maxima[other][QUERY(r)]);
        float4 total = 0.0f;
        EACH_FOUR {
            const float4 numerators = native_exp2(logits[r][j][n] - top);
            total += numerators;
            FOUR_AT(head->scores, 64, QUERY(r), KEY(j, n)) = as_uint2(NARROW(4, numerators));
        }
        head->totals[sharer][QUERY(r)] = (total.x + total.y) + (total.z + total.w);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Accumulator acc[HEAD / 16] = {};
    EACH(step, 4) {
        const AFragment a_frag = load_a(wave, head->scores + OPERAND_AT(64, FIRST_QUERY, 16 * step), 64);
        EACH(j, HEAD / 16) mma(wave, &acc[j], a_frag, load_b(wave, head->values + OPERAND_AT(HEAD, 16 * j, 16 * step), HEAD));
    }
    EACH(r, LANE_ROWS) {
        float total = 0.0f;
        EACH(other, SHARERS) total += head->totals[other][QUERY(r)];
        const float scale = native_recip(total);
        global ushort4 *row = to + ((index / heads * 64 + QUERY(r)) * heads + index % heads) * (HEAD / 4) + lane_column(wave) / 4;
        EACH(j, HEAD / 16) EACH(n, FOURS) row[4 * j + n] = NARROW(4, four_sums(&acc[j], r, n) * scale);
    }
}

#if RELATED
// As `attend_related` in ../hybrid/layers.cl.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) WAVE_ATTRIBUTE
void matrix_attend_related(Slice slice, uint heads, global const uint4 *restrict projections,
                           global const ulong4 *restrict relations, global const float *restrict biases, global ushort4 *restrict to) {
    local Head head;
    local float table[256];
    DECLARE_WAVE(ITEMS);
    const uint index = get_group_id(0);
    EACH_JOB(256) table[job] = biases[index % heads * 256 + job];
    Logits logits;
    multiply_keys(wave, &head, heads, projections, logits);
    EACH(r, LANE_ROWS) {
        const ulong4 related = relations[index / heads * 64 + QUERY(r)] >> (ulong)lane_column(wave);
        EACH_FOUR {
            // The product moves the bit of each of four keys to a byte of its own.
            const uint4 bits = (convert_uint4(related >> (ulong)(16 * j + 4 * n)) & 15u) * 0x204081u & 0x1010101u;
            const uint sets = bits.x | bits.y << 1 | bits.z << 2 | bits.w << 3;
            // The four keys are on one rank, and each one's offset is one less than its neighbour's.
            local const float *offsets = table + offset_index(QUERY(r), KEY(j, n) + 3), *weights = table + 240;
            logits[r][j][n] += (float4)(offsets[3], offsets[2], offsets[1], offsets[0])
                               + (float4)(weights[sets & 15], weights[sets >> 8 & 15], weights[sets >> 16 & 15], weights[sets >> 24]);
        }
    }
    mix_values(wave, &head, heads, logits, to);
}
#else
// As `attend_squares` in ../attention/layers.cl. Only with BIASED are there any `biases`.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) WAVE_ATTRIBUTE
void matrix_attend_squares(Slice slice, uint heads, global const uint4 *restrict projections,
                           global const ushort4 *restrict biases, global ushort4 *restrict to) {
    local Head head;
    DECLARE_WAVE(ITEMS);
    Logits logits;
    multiply_keys(wave, &head, heads, projections, logits);
    if (BIASED) EACH(r, LANE_ROWS) {
        global const ushort4 *row = biases + ((uint)get_group_id(0) * 64 + QUERY(r)) * 16 + lane_column(wave) / 4;
        EACH_FOUR logits[r][j][n] += WIDEN(4, row[4 * j + n]) * BIAS_SCALE;
    }
    mix_values(wave, &head, heads, logits, to);
}
#endif
