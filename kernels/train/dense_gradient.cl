// The gradients of a dense layer's weights and biases, on tensor cores: a product whose depth is
// all rows of the batch. Work-group (x, y) takes tile x of TILE_INPUTS by TILE_OUTPUTS, and every
// `parts`-th run of 32 rows from run y on. Each warp has 32 inputs by COLUMNS outputs.
//
//   partials  [part][input][output] at `weights_at`, and [part][output] at `biases_at`

#define COLUMNS (TILE_OUTPUTS % 64 ? 32 : 64)
#define ITEMS (TILE_INPUTS * TILE_OUTPUTS / COLUMNS)
#define PITCH (TILE_INPUTS + TILE_OUTPUTS + 8)  // a row of the input, then of the gradient
#define STAGE (32 * PITCH)

// The octets of a run that this item moves.
#define LOADS(width) ((4 * (width) + ITEMS - 1) / ITEMS)
#define EACH_LOAD(width) UNROLL for (int l = 0; l < LOADS(width); l++) if (4 * (width) % ITEMS == 0 || l * ITEMS + item < 4 * (width))
#define ROW(width) ((l * ITEMS + item) / ((width) / 8))
#define OCTET(width) (item % ((width) / 8))

#define FETCH(top)                                                                                             \
    EACH_LOAD(TILE_INPUTS) xs[l] = from[((top) + ROW(TILE_INPUTS)) * (inputs / 8) + OCTET(TILE_INPUTS)];       \
    EACH_LOAD(TILE_OUTPUTS) gs[l] = d_result[((top) + ROW(TILE_OUTPUTS)) * (outputs / 8) + OCTET(TILE_OUTPUTS)]

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void dense_gradient(uint rows, uint inputs, uint outputs, uint parts, uint descending, global const Octet *restrict from,
                    global const Octet *restrict d_result, global float *restrict partials, uint weights_at, uint biases_at) {
    local ushort runs[2 * STAGE] __attribute__((aligned(128)));
    DECLARE_WARP(ITEMS);
    const uint item = get_local_id(0), lane = item % 32, matrix = lane / 8, part = get_group_id(1);
    const uint across = outputs / TILE_OUTPUTS;
    const uint first_input = get_group_id(0) / across * TILE_INPUTS, first_output = get_group_id(0) % across * TILE_OUTPUTS;
    const uint own_input = item / 32 % (TILE_INPUTS / 32) * 32, own_output = item / TILE_INPUTS * COLUMNS;
    const bool sums_biases = biases_at != NOWHERE && first_input == 0;
    from += first_input / 8;
    d_result += first_output / 8;

    float sums[2][COLUMNS / 8][4];
    UNROLL for (int i = 0; i < COLUMNS; i++) sums[i % 2][i / 8][i / 2 % 4] = 0.0f;
    float8 bias_sums = 0.0f;
    Octet xs[LOADS(TILE_INPUTS)], gs[LOADS(TILE_OUTPUTS)];
    FETCH(32 * IN_ORDER(part, rows / 32));
    uint stage = 0;
    NO_UNROLL for (uint top = 32 * part; top < rows; top += 32 * parts) {
        EACH_LOAD(TILE_INPUTS) *(local Octet *)(runs + stage + ROW(TILE_INPUTS) * PITCH + 8 * OCTET(TILE_INPUTS)) = xs[l];
        EACH_LOAD(TILE_OUTPUTS) *(local Octet *)(runs + stage + ROW(TILE_OUTPUTS) * PITCH + TILE_INPUTS + 8 * OCTET(TILE_OUTPUTS)) = gs[l];
        if (sums_biases) EACH_LOAD(TILE_OUTPUTS) bias_sums += widen_octet(gs[l]);
        if (top + 32 * parts < rows) {
            FETCH(32 * IN_ORDER(top / 32 + parts, rows / 32));
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int k = 0; k < 32; k += 16) {
            uint4 left[2];
            UNROLL for (int m = 0; m < 2; m++)
                left[m] = load_transposed(warp, runs, 2 * (stage + (k + matrix / 2 * 8 + lane % 8) * PITCH + own_input + m * 16 + matrix % 2 * 8));
            UNROLL for (int n = 0; n < COLUMNS / 8; n += 2) {
                const uint column = TILE_INPUTS + own_output + (n + matrix / 2) * 8;
                const uint4 right = load_transposed(warp, runs, 2 * (stage + (k + matrix % 2 * 8 + lane % 8) * PITCH + column));
                UNROLL for (int m = 0; m < 2; m++) {
                    mma(warp, sums[m][n], left[m], right.xy);
                    mma(warp, sums[m][n + 1], left[m], right.zw);
                }
            }
        }
        stage = STAGE - stage;
    }

    UNROLL for (int r = 0; r < 4; r++) UNROLL for (int n = 0; n < COLUMNS / 8; n++) {
        const uint input = first_input + own_input + r * 8 + lane / 4, output = first_output + own_output + n * 8 + lane % 4 * 2;
        *(global float2 *)(partials + weights_at + (part * inputs + input) * outputs + output) = vload2(r % 2, sums[r / 2][n]);
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    ((local float8 *)runs)[item] = bias_sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (sums_biases) for (uint output = item; output < TILE_OUTPUTS; output += ITEMS) {
        float sum = 0.0f;
        for (uint at = output; at < 8 * ITEMS; at += TILE_OUTPUTS) sum += ((local float *)runs)[at];
        partials[biases_at + part * outputs + first_output + output] = sum;
    }
}
