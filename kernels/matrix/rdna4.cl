// The dialect of AMD's RDNA4: `v_wmma_f32_16x16x16_f16` in waves of 32, with another layout than RDNA3's.
//
// Lanes n and n + 16 each hold half of line n. The instruction gives a lane half of a column, so
// it computes the transpose, with the operands swapped.

#define LANES 32
#define RUN 8
#define B_SLOT(column) (column)
#define LANE_ROWS 1
#define LANE_COLUMNS 8
#define lane_row(wave, r) ((wave).lane % 16)
#define lane_column(wave) ((wave).lane / 16 * 8)

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef uint4 AFragment, BFragment;

typedef struct {
    float8 sums;
} Accumulator;

INLINE AFragment load_a(Wave wave, local const ushort *tile, uint lines) {
    return EIGHT_AT(tile, lines, wave.lane % 16, wave.lane / 16 * 8);
}

#define load_b load_a

INLINE void mma(Wave wave, Accumulator *acc, AFragment a, BFragment b) {
    acc->sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(b), as_half8(a), acc->sums);
}

INLINE float4 four_sums(const Accumulator *acc, int r, int n) {
    return n ? acc->sums.hi : acc->sums.lo;
}
