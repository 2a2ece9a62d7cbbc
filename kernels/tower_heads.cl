// The dense layers of the value and moves-left heads, after the fused tower. They have their own
// launch because their weights rival a small tower's, and here 16 boards share each pass over them.
// Work-group (x, y) takes boards 16x to 16x + 15 through head y.
//
//   sizes    [head]: first plane of its features, planes, outputs, first slot in the values
//   weights  [head][16 units][16 features][lane], each head with room for HEAD_PLANES planes
//   biases   [head][HIDDEN]
//   last     [slot][HIDDEN, then the bias]
//
// HIDDEN is a multiple of 128.

#define HEAD_ITEMS 256

kernel __attribute__((reqd_work_group_size(HEAD_ITEMS, 1, 1)))
void tower_heads(Slice slice, global const uint4 *restrict features, global const uint4 *restrict sizes,
                 global const uint4 *restrict weights, global const float *restrict biases,
                 global const float *restrict last, global float *restrict output) {
    local float hidden[16][HIDDEN + 4];
    DECLARE_WARP(HEAD_ITEMS);
    const uint item = get_local_id(0), lane = item % 32, head = get_group_id(1), first = get_group_id(0) * 16;
    const uint4 size = sizes[head];

    NO_UNROLL for (uint round = 0; round < HIDDEN / 16; round += HEAD_ITEMS / 32) {
        const uint tile = round + item / 32;
        global const uint4 *a_frags = weights + (head * (HIDDEN / 16) + tile) * (HEAD_PLANES * 4 * 32) + lane;
        global const uint4 *b_frags[2];
        float acc[2][2][4];
        EACH_HALF {
            b_frags[h] = features + (min(first + h * 8 + lane / 4, COUNT(slice) - 1) * HEAD_PLANES + size.x) * 8 + lane % 4;
            UNROLL for (int i = 0; i < 4; i++) acc[h][0][i] = acc[h][1][i] = 0.0f;
        }
        // Four planes a turn; the tower's planes and the weights are both padded.
        NO_UNROLL for (uint piece = 0; piece < size.y * 2; piece += 8) {
            uint4 a[16], b[8][2];
            UNROLL for (int i = 0; i < 16; i++) a[i] = a_frags[(piece * 2 + i) * 32];
            UNROLL for (int i = 0; i < 8; i++) EACH_HALF b[i][h] = b_frags[h][(piece + i) * 4];
            UNROLL for (int i = 0; i < 8; i++) EACH_HALF {
                mma(warp, acc[h][0], a[2 * i], b[i][h].xy);
                mma(warp, acc[h][1], a[2 * i + 1], b[i][h].zw);
            }
        }
        EACH_HALF UNROLL for (int i = 0; i < 4; i++) {
            const uint unit = tile * 16 + i / 2 * 8 + lane / 4;
            hidden[h * 8 + lane % 4 * 2 + i % 2][unit] = activate_fast(acc[h][0][i] + acc[h][1][i] + biases[head * HIDDEN + unit]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Four lanes share an output of a board.
    const uint board = item / 16, which = item / 4 % 4, slot = size.w + min(which, size.z - 1);
    float sum = 0.0f;
    UNROLL for (uint unit = 0; unit < HIDDEN; unit += 4) sum += hidden[board][unit + lane % 4] * last[slot * (HIDDEN + 1) + unit + lane % 4];
    sum = sum_row(warp, sum);
    if (lane % 4 == 0 && which < size.z && first + board < COUNT(slice))
        board_values(output, slice, first + board)[slot] = sum + last[slot * (HIDDEN + 1) + HIDDEN];
}
