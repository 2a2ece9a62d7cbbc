// The plain twin of every vendor's matrix instruction, on which tests run the dialects on any device.
// It is written from the vendors' documents, and uses nothing of a dialect but its number of lanes.
// Lanes exchange their registers through local memory, so all waves must make the same calls.
//
// Each instruction computes D[i][j] = C[i][j] + the sum over k of A[i][k] * B[k][j].

#define PLAIN 1

typedef struct {
    uint lane;
    local uint *registers;  // [lane][A or B][8]
} Wave;
#define DECLARE_WAVE(items) \
    local uint all_registers[(items) * 16]; \
    const Wave wave = {get_local_id(0) % LANES, all_registers + get_local_id(0) / LANES * LANES * 16}

// Unrolled barriers would take minutes to compile.
#undef UNROLL
#define UNROLL NO_UNROLL

enum { NVIDIA_K8, NVIDIA_K16, RDNA3, RDNA4, CDNA, XMX_8, XMX_16 };

// Where an element lies: its lane, and its place among that lane's fp16 numbers.
//
//   NVIDIA  the PTX ISA, "Matrix Fragments for mma.m16n8k8" and "for mma.m16n8k16"
//   AMD     the Matrix Instruction Calculator's "matrix element to register mapping". RDNA3 needs
//           its operands twice, and here each half of the wave reads its own copy.
//   Intel   the specification of cl_intel_subgroup_matrix_multiply_accumulate
uint2 place_in_a(int kind, uint reader, uint i, uint k) {
    switch (kind) {
    case RDNA3: return (uint2)(i + reader / 16 * 16, k);
    case RDNA4: return (uint2)(16 * (k / 4 % 2) + i, 2 * (2 * (k / 8) + k / 2 % 2) + k % 2);
    case CDNA: return (uint2)(16 * (k / 4) + i, k % 4);
    case XMX_8: return (uint2)(k / 2, 2 * i + k % 2);
    case XMX_16: return (uint2)(k, i);
    default: return (uint2)(4 * (i % 8) + k % 8 / 2, 4 * (k / 8) + 2 * (i / 8) + k % 2);
    }
}

uint2 place_in_b(int kind, uint reader, uint k, uint j) {
    switch (kind) {
    case RDNA3: return (uint2)(j + reader / 16 * 16, k);
    case RDNA4: return (uint2)(16 * (k / 4 % 2) + j, 2 * (2 * (k / 8) + k / 2 % 2) + k % 2);
    case CDNA: return (uint2)(16 * (k / 4) + j, k % 4);
    case XMX_8:
    case XMX_16: return (uint2)(j, k);
    default: return (uint2)(4 * j + k % 8 / 2, 2 * (k / 8) + k % 2);
    }
}

// The i and j of a lane's sum.
uint2 element_of_d(int kind, uint lane, uint sum) {
    switch (kind) {
    case RDNA3: return (uint2)(2 * sum + lane / 16, lane % 16);
    case RDNA4: return (uint2)(8 * (lane / 16) + sum, lane % 16);
    case CDNA: return (uint2)(4 * (lane / 16) + sum, lane % 16);
    case XMX_8:
    case XMX_16: return (uint2)(sum, lane);
    default: return (uint2)(lane / 4 + 8 * (sum / 2), lane % 4 * 2 + sum % 2);
    }
}

// Copied into each of its callers, the arithmetic would take long to compile.
__attribute__((noinline)) float product_at(local const uint *registers, int kind, uint lane, uint sum) {
    const uint2 at = element_of_d(kind, lane, sum);
    float total = 0.0f;
    for (uint k = 0; k < (kind == NVIDIA_K8 ? 8 : 16); k++) {
        const uint2 a = place_in_a(kind, lane, at.x, k), b = place_in_b(kind, lane, k, at.y);
        total += WIDEN(1, registers[16 * a.x + a.y / 2] >> a.y % 2 * 16) * WIDEN(1, registers[16 * b.x + 8 + b.y / 2] >> b.y % 2 * 16);
    }
    return total;
}

void exchange(Wave wave, uint8 a, uint8 b) {
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore16((uint16)(a, b), wave.lane, wave.registers);
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Gives a lane's `count` sums, without C.
float8 product(Wave wave, int kind, uint count, uint8 a, uint8 b) {
    float sums[8] = {0.0f};
    exchange(wave, a, b);
    for (uint sum = 0; sum < count; sum++) sums[sum] = product_at(wave.registers, kind, wave.lane, sum);
    return vload8(0, sums);
}

#define FROM_4(words) (uint8)(words, (uint4)0)
#define FROM_2(words) (uint8)(words, (uint2)0, (uint4)0)

// A device may lack vectors of `half`, so the operands stay words.
#undef as_half4
#undef as_half8
#undef as_half16
#define as_half4 FROM_2
#define as_half8 FROM_4
#define as_half16(words) (words)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) ((c) + product(wave, RDNA3, 8, a, b))
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) ((c) + product(wave, RDNA4, 8, a, b))
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, cbsz, abid, blgp) ((c) + product(wave, CDNA, 4, a, b).lo)

#if SUB_GROUP == 8
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) ((c) + product(wave, XMX_8, 8, as_uint8(a), as_uint8(b)))
#else
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) ((c) + product(wave, XMX_16, 8, FROM_4(as_uint4(a)), as_uint8(b)))
#endif

// cl_intel_subgroups: component n of a block read is p[lane + n * lanes].
#define BLOCK(p, n) (p)[wave.lane + (n) * LANES]
#define BLOCK_8(p) (BLOCK(p, 0), BLOCK(p, 1), BLOCK(p, 2), BLOCK(p, 3), BLOCK(p, 4), BLOCK(p, 5), BLOCK(p, 6), BLOCK(p, 7))
typedef uint MAY_ALIAS Word;
#define intel_sub_group_block_read8(p) (uint8)BLOCK_8((local const Word *)(p))
#define intel_sub_group_block_read_us8(p) (ushort8)BLOCK_8(p)

#if HALF_SUMS
#define ADD_SUMS(c, more) as_uint2(NARROW(4, WIDEN(4, as_ushort4(c)) + (more)))
#else
#define ADD_SUMS(c, more) ((c) + (more))
#endif
#define mma_m16n8k8(wave, a, b, c) ADD_SUMS(c, product(wave, NVIDIA_K8, 4, FROM_2(a), FROM_2((uint2)(b, 0))).lo)
#define mma_m16n8k16(wave, a, b, c) ADD_SUMS(c, product(wave, NVIDIA_K16, 4, FROM_4(a), FROM_2(b)).lo)

// Lane 8m + n names row n of matrix m, and four lanes share each row.
uint4 ldmatrix_x4(Wave wave, local const ushort *row) {
    exchange(wave, FROM_4(as_uint4(vload8(0, row))), 0);
    local const uint *word = wave.registers + wave.lane / 4 * 16 + wave.lane % 4;
    return (uint4)(word[0], word[128], word[256], word[384]);
}
