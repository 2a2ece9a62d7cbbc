// The dialect of AMD's CDNA: `v_mfma_f32_16x16x16f16` in waves of 64.
//
// Lanes n, n + 16, n + 32 and n + 48 each hold a quarter of line n. The instruction gives a lane a
// quarter of a column, so it computes the transpose, with the operands swapped.

#define LANES 64
#define RUN 4
#define B_SLOT(column) (column)
#define LANE_ROWS 1
#define LANE_COLUMNS 4
#define lane_row(wave, r) ((wave).lane % 16)
#define lane_column(wave) ((wave).lane / 16 * 4)

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef uint2 AFragment, BFragment;

typedef struct {
    float4 sums;
} Accumulator;

INLINE AFragment load_a(Wave wave, local const ushort *tile, uint lines) {
    return FOUR_AT(tile, lines, wave.lane % 16, wave.lane / 16 * 4);
}

#define load_b load_a

INLINE void mma(Wave wave, Accumulator *acc, AFragment a, BFragment b) {
    acc->sums = __builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(b), as_half4(a), acc->sums, 0, 0, 0);
}

INLINE float4 four_sums(const Accumulator *acc, int r, int n) {
    return acc->sums;
}
