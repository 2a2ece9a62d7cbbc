// The dialect of Intel's XMX, by cl_intel_subgroup_matrix_multiply_accumulate. SUB_GROUP is the
// device's smallest: 8 on Arc A, and 16 from Xe2 on and on Data Center GPU Max.
//
// An instruction multiplies eight lines, each spread across the lanes as a block read leaves it,
// by one whole line for each lane. The former are B's, so that a lane gets whole rows of C.

#define LANES SUB_GROUP
#define RUN 16
#define B_SLOT(column) (column)
#define LANE_ROWS (16 / LANES)
#define LANE_COLUMNS 16
#define lane_row(wave, r) ((wave).lane + LANES * (r))
#define lane_column(wave) 0

#if SUB_GROUP == 8
typedef int8 EightLines;
#define READ_EIGHT_LINES(first) as_int8(intel_sub_group_block_read8((local const uint *)(first)))
#else
typedef short8 EightLines;
#define READ_EIGHT_LINES(first) as_short8(intel_sub_group_block_read_us8(first))
#endif

#if !PLAIN
#undef WAVE_ATTRIBUTE
#define WAVE_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(LANES)))

// Not every driver declares them.
uint8 __attribute__((overloadable)) intel_sub_group_block_read8(local const uint *words);
ushort8 __attribute__((overloadable)) intel_sub_group_block_read_us8(local const ushort *numbers);
float8 __attribute__((overloadable)) intel_sub_group_f16_f16_matrix_mad_k16(EightLines a, int8 b, float8 sums);
#endif

typedef struct {
    int8 rows[LANE_ROWS];
} AFragment;

typedef struct {
    EightLines halves[2];
} BFragment;

typedef struct {
    float8 sums[LANE_ROWS][2];
} Accumulator;

INLINE AFragment load_a(Wave wave, local const ushort *tile, uint lines) {
    AFragment a;
    EACH(r, LANE_ROWS) a.rows[r] = as_int8((uint8)(EIGHT_AT(tile, lines, lane_row(wave, r), 0), EIGHT_AT(tile, lines, lane_row(wave, r), 8)));
    return a;
}

INLINE BFragment load_b(Wave wave, local const ushort *tile, uint lines) {
    BFragment b;
    EACH(h, 2) b.halves[h] = READ_EIGHT_LINES(tile + OPERAND_AT(lines, 8 * h, 0));
    return b;
}

INLINE void mma(Wave wave, Accumulator *acc, AFragment a, BFragment b) {
    EACH(r, LANE_ROWS) EACH(h, 2) acc->sums[r][h] = intel_sub_group_f16_f16_matrix_mad_k16(b.halves[h], a.rows[r], acc->sums[r][h]);
}

INLINE float4 four_sums(const Accumulator *acc, int r, int n) {
    return n % 2 ? acc->sums[r][n / 2].hi : acc->sums[r][n / 2].lo;
}
