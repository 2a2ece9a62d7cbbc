// The dialect of AMD's RDNA3: `v_wmma_f32_16x16x16_f16` in waves of 32.
//
// Both halves of the wave hold all 16 lines of an operand, one to a lane. The instruction gives a
// lane part of a column, so it computes the transpose, with the operands swapped. The lower half
// of the wave gets the even lines of B, and the upper half the odd ones.

#define LANES 32
#define RUN 8
#define B_SLOT(column) ((column) % 8 * 2 + (column) / 8)
#define LANE_ROWS 1
#define LANE_COLUMNS 8
#define lane_row(wave, r) ((wave).lane % 16)
#define lane_column(wave) ((wave).lane / 16 * 8)

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef uint8 AFragment, BFragment;

typedef struct {
    float8 sums;
} Accumulator;

INLINE AFragment load_a(Wave wave, local const ushort *tile, uint lines) {
    return (uint8)(EIGHT_AT(tile, lines, wave.lane % 16, 0), EIGHT_AT(tile, lines, wave.lane % 16, 8));
}

#define load_b load_a

INLINE void mma(Wave wave, Accumulator *acc, AFragment a, BFragment b) {
    acc->sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(b), as_half16(a), acc->sums);
}

INLINE float4 four_sums(const Accumulator *acc, int r, int n) {
    return n ? acc->sums.hi : acc->sums.lo;
}
