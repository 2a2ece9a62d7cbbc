// The gradient of a 3x3 convolution's filters, on tensor cores: a product whose depth is all
// squares of all boards. Work-group (x, y) sums every `parts`-th board, from x, for block y of 64
// inputs by 64 outputs; each of its warps has 16 by 32 of those, at all nine taps. One product's
// depth is two ranks that lie four apart, so six loads of the input serve all three rank offsets.
//
//   partials  [x][tap][input][output]

#define PITCH 72
#define MAP (64 * PITCH)
#define ZEROS (4 * MAP)  // after [two stages][input, gradient]

INLINE void fetch(uint4 *pieces, global const uint4 *restrict map, uint channels, uint first, uint board) {
    const uint item = get_local_id(0), channel = first + item % 8 * 8;
    UNROLL for (int h = 0; h < 2; h++)
        pieces[h] = channel < channels ? map[((board * 64 + h * 32 + item / 8) * channels + channel) / 8] : (uint4)0;
}

kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void filter_gradient(uint boards, uint inputs, uint outputs, uint parts, global const uint4 *restrict from,
                     global const uint4 *restrict d_result, global float2 *restrict partials, uint partials_at) {
    local ushort maps[ZEROS + 64] __attribute__((aligned(128)));
    DECLARE_WARP(256);
    const int item = get_local_id(0), lane = item % 32, matrix = lane / 8;
    const uint across = (outputs + 63) / 64, first_input = get_group_id(1) / across * 64, first_output = get_group_id(1) % across * 64;
    const int own_input = item / 32 % 4 * 16, own_output = item / 128 * 32;
    float sums[9][4][4];
    UNROLL for (int tap = 0; tap < 9; tap++) UNROLL for (int i = 0; i < 16; i++) sums[tap][i / 4][i % 4] = 0.0f;
    if (item < 64) maps[ZEROS + item] = 0;

    uint4 pieces[4];
    fetch(pieces, from, inputs, first_input, get_group_id(0));
    fetch(pieces + 2, d_result, outputs, first_output, get_group_id(0));
    int stage = 0;
    NO_UNROLL for (uint board = get_group_id(0); board < boards; board += parts) {
        UNROLL for (int i = 0; i < 4; i++) *(local uint4 *)(maps + stage + (i * 32 + item / 8) * PITCH + item % 8 * 8) = pieces[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint next = min(board + parts, boards - 1);
        fetch(pieces, from, inputs, first_input, next);
        fetch(pieces + 2, d_result, outputs, first_output, next);

        uint2 right[4][4];
        UNROLL for (int r = 0; r < 4; r++) UNROLL for (int n = 0; n < 4; n += 2) {
            const int square = (r + matrix % 2 * 4) * 8 + lane % 8;
            const uint4 both = load_transposed(warp, maps, 2 * (stage + MAP + square * PITCH + own_output + (n + matrix / 2) * 8));
            right[r][n] = both.xy;
            right[r][n + 1] = both.zw;
        }
        UNROLL for (int dx = 0; dx < 3; dx++) UNROLL for (int j = 0; j < 6; j++) {
            const int rank = j - 1 + matrix / 2 * 4, file = lane % 8 + dx - 1;
            const uint inside = 2 * (stage + (rank * 8 + file) * PITCH + own_input + matrix % 2 * 8);
            const bool on_board = rank >= 0 && rank < 8 && file >= 0 && file < 8;
            const uint4 left = load_transposed(warp, maps, on_board ? inside : 2 * ZEROS + (inside & 112));
            UNROLL for (int dy = j > 3 ? j - 3 : 0; dy < (j < 2 ? j + 1 : 3); dy++) UNROLL for (int n = 0; n < 4; n++)
                mma(warp, sums[dy * 3 + dx][n], left, right[j - dy][n]);
        }
        stage = 2 * MAP - stage;
    }

    UNROLL for (int tap = 0; tap < 9; tap++) UNROLL for (int n = 0; n < 4; n++) UNROLL for (int h = 0; h < 2; h++) {
        const uint input = first_input + own_input + h * 8 + lane / 4, output = first_output + own_output + n * 8 + lane % 4 * 2;
        if (input < inputs && output < outputs)
            partials[(partials_at + ((get_group_id(0) * 9 + tap) * inputs + input) * outputs + output) / 2] = (float2)(sums[tap][n][2 * h], sums[tap][n][2 * h + 1]);
    }
}
