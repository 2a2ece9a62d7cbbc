// A dense layer on tensor cores, forwards or backwards, with `dense_epilogue`. Each warp takes 32
// rows by BLOCKS * 32 outputs, and needs no local memory.
//
// Both the inputs and the outputs of a block of 32 are permuted, so that what a lane holds of a
// row is eight neighbouring channels, which it loads or stores at once. The weights come permuted
// to match, as ready-made right operands:
//
//   weights  [32 outputs][32 inputs][8 outputs][lane][8 inputs]

#define EACH_BLOCK UNROLL for (int b = 0; b < BLOCKS; b++)
#define EACH_ROW UNROLL for (int r = 0; r < 4; r++)  // rows g, g + 8, g + 16 and g + 24

kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void dense(uint rows, uint inputs, uint outputs, global const Octet *restrict from, global const uint4 *restrict weights,
           uint weights_at, global const float8 *restrict parameters, uint biases_at, uint mode, uint function,
           global const Octet *operand, global Octet *result) {
    DECLARE_WARP(128);
    const uint lane = get_local_id(0) % 32, task = get_global_id(0) / 32, across = outputs / (32 * BLOCKS);
    const uint top = min(task / across * 32, rows - 32), block = task % across * BLOCKS, chunks = inputs / 32;
    const uint from_step = inputs, result_step = outputs;  // eight rows, in octets
    const uint at = (top + lane / 4) * (outputs / 8) + block * 4 + lane % 4;
    for (uint line = task % across * 32 + lane; line < inputs / 2; line += 32 * across) prefetch_l2(from + top * (inputs / 8) + 8 * line);
    if (mode) prefetch_l2(operand + (top + lane) * (outputs / 8) + block * 4);
    from += (top + lane / 4) * (inputs / 8) + lane % 4;
    weights += weights_at / 8 + block * chunks * 128 + lane;

    uint4 next[4];
    EACH_ROW next[r] = from[r * from_step];
    float sums[2][BLOCKS][4][4];
    EACH_BLOCK {
        const float8 biases = biases_at == NOWHERE ? 0.0f : parameters[biases_at / 8 + (block + b) * 4 + lane % 4];
        UNROLL for (int i = 0; i < 32; i++) sums[i / 16][b][i / 4 % 4][i % 4] = ((const float *)&biases)[i / 4 % 4 * 2 + i % 2];
    }
    NO_UNROLL for (uint chunk = 0; chunk < chunks; chunk++) {
        uint4 left[4], right[BLOCKS][4];
        EACH_BLOCK UNROLL for (int n = 0; n < 4; n++) right[b][n] = weights[((b * chunks + chunk) * 4 + n) * 32];
        EACH_ROW {
            left[r] = next[r];
            if (chunk + 1 < chunks) next[r] = from[r * from_step + 4 * chunk + 4];
        }
        EACH_BLOCK UNROLL for (int n = 0; n < 4; n++) UNROLL for (int m = 0; m < 2; m++) {
            const uint4 upper = left[2 * m], lower = left[2 * m + 1];
            mma(warp, sums[m][b][n], (uint4)(upper.x, lower.x, upper.y, lower.y), right[b][n].xy);
            mma(warp, sums[m][b][n], (uint4)(upper.z, lower.z, upper.w, lower.w), right[b][n].zw);
        }
    }

    if (task / across * 32 >= rows) return;
    Octet operands[4][BLOCKS];
    EACH_ROW EACH_BLOCK operands[r][b] = mode ? operand[at + r * result_step + 4 * b] : 0;
    EACH_ROW EACH_BLOCK {
        float values[8];
        UNROLL for (int i = 0; i < 8; i++) values[i] = sums[r / 2][b][i / 2][r % 2 * 2 + i % 2];
        result[at + r * result_step + 4 * b] = dense_epilogue(vload8(0, values), operands[r][b], mode, function);
    }
}
