// A dense layer on feature maps, whose weights fit in a work-group's registers. Memory limits such a
// layer, so this does all that it can in one pass over the rows:
//
//   forwards   result = FUNCTION(norm(from) * weights + biases) + addend
//   BACKWARDS  result = `from` * weights, passed back through the norm or the FUNCTION that gave the
//              layer its `input`, + addend. With GRADIENT, also the gradients of the weights and biases.
//
// The RMS norm is there if NORMED, and the addend if ADDS. A work-group takes every `parts`-th run
// of ROWS rows, and copies them to local memory STAGES - 1 runs ahead. Each warp computes TILES * 8
// columns of all rows. Before and after that, eight neighbouring items share a row.
//
//   weights   [8 outputs][32 inputs][lane][8], as right operands
//   partials  [part][column of `from`][column of `input`] at `gradient_at`, and [part][column of `from`] at `biases_at`

#define WARPS (ITEMS / 32)
#define TILES (OUTPUTS / 8 / WARPS)
#define HEIGHT (TILES > 2 ? 1 : 2)  // the left operands that a warp multiplies side by side

// A row of a stage holds `from`, the input and the addend. The products follow the last stage.
#define INPUT_COLUMN (BACKWARDS ? INPUTS : 0)
#define INPUT_WIDTH (BACKWARDS ? OUTPUTS : INPUTS)
#define ADDEND_COLUMN (INPUTS + BACKWARDS * OUTPUTS)
#define PITCH (ADDEND_COLUMN + ADDS * OUTPUTS + 8)
#define STAGE (ROWS * PITCH)
#define PRODUCTS (STAGES * STAGE)
#define PRODUCT_PITCH (OUTPUTS + 8)

// The octets that an item copies, normalises and stores.
#define OWN_ROWS (ROWS * 8 / ITEMS)
#define EACH_OWN_ROW UNROLL for (int r = 0; r < OWN_ROWS; r++)
#define EACH_OWN_OCTET(width) UNROLL for (int o = 0; o < (width) / 64; o++)
#define OWN_ROW (r * (ITEMS / 8) + (uint)get_local_id(0) / 8)
#define LOCAL_OCTET(start, pitch) ((local Octet *)((start) + OWN_ROW * (pitch)) + (uint)get_local_id(0) % 8 + 8 * o)
#define GLOBAL_OCTET(tensor, width) ((tensor) + ((top + OWN_ROW) * ((width) / 8) + (uint)get_local_id(0) % 8) + 8 * o)

INLINE void copy_rows(local ushort *to, global const Octet *tensor, uint top, int width) {
    EACH_OWN_ROW EACH_OWN_OCTET(width) copy_async(LOCAL_OCTET(to, PITCH), GLOBAL_OCTET(tensor, width));
}

// The sum over the eight items that share a row.
INLINE float sum_own_row(Warp warp, float x) {
    x = sum_row(warp, x);
    return x + read_lane(warp, x, get_local_id(0) ^ 4);
}

INLINE float dot_octets(float8 a, float8 b, float sum) {
    UNROLL for (int i = 0; i < 8; i++) sum += ((const float *)&a)[i] * ((const float *)&b)[i];
    return sum;
}

// Applies the RMS norm in place, and gives each row's factor.
INLINE void normalise(Warp warp, local ushort *input, float inverse_channels, float *scales) {
    EACH_OWN_ROW {
        float8 x[INPUT_WIDTH / 64];
        float squares = 0.0f;
        EACH_OWN_OCTET(INPUT_WIDTH) {
            x[o] = widen_octet(*LOCAL_OCTET(input, PITCH));
            squares = dot_octets(x[o], x[o], squares);
        }
        scales[r] = rsqrt_fast(sum_own_row(warp, squares) * inverse_channels + RMS_EPSILON);
        EACH_OWN_OCTET(INPUT_WIDTH) *LOCAL_OCTET(input, PITCH) = narrow_octet(scales[r] * x[o]);
    }
}

INLINE void multiply(Warp warp, local ushort *memory, uint stage, uint4 (*weights)[INPUTS / 32], const float2 *biases) {
    const uint lane = get_local_id(0) % 32, first_column = get_local_id(0) / 32 * TILES * 8;
    UNROLL for (int top = 0; top < ROWS; top += 16 * HEIGHT) {
        float sums[HEIGHT][TILES][4];
        UNROLL for (int m = 0; m < HEIGHT; m++) UNROLL for (int t = 0; t < TILES; t++) vstore4(biases[t].xyxy, 0, sums[m][t]);
        UNROLL for (int k = 0; k < INPUTS / 16; k++) UNROLL for (int m = 0; m < HEIGHT; m++) {
            uint2 left[2];
            load_b_fragments(warp, left, memory, 2 * (stage + (top + m * 16 + lane % 16) * PITCH + k * 16 + lane / 16 * 8));
            UNROLL for (int t = 0; t < TILES; t++)
                mma(warp, sums[m][t], (uint4)(left[0], left[1]), k % 2 ? weights[t][k / 2].zw : weights[t][k / 2].xy);
        }
        local ushort *products = memory + PRODUCTS + (top + lane / 4) * PRODUCT_PITCH + first_column + lane % 4 * 2;
        UNROLL for (int h = 0; h < 2 * HEIGHT; h++) UNROLL for (int t = 0; t < TILES; t++) {
            const float *pair = sums[h / 2][t] + h % 2 * 2;
            const uint function = BACKWARDS ? LINEAR : FUNCTION;
            *(local uint *)(products + h * 8 * PRODUCT_PITCH + t * 8) = pack(activate(pair[0], function), activate(pair[1], function));
        }
    }
}

#define THROUGH_NORM (BACKWARDS && NORMED)
#define THROUGH_FUNCTION (BACKWARDS && FUNCTION != LINEAR)
#define LEAVES_NORMED (THROUGH_NORM && !GRADIENT)  // for `dense_gradient`

// Stores the products, and with LEAVES_NORMED the norm's output.
INLINE void store_rows(Warp warp, local ushort *memory, uint stage, uint top, float inverse_channels, const float *scales,
                       global Octet *normed, global Octet *result) {
    EACH_OWN_ROW {
        Octet products[OUTPUTS / 64], inputs[OUTPUTS / 64];
        float along = 0.0f;
        EACH_OWN_OCTET(OUTPUTS) {
            products[o] = *LOCAL_OCTET(memory + PRODUCTS, PRODUCT_PITCH);
            if (BACKWARDS) inputs[o] = *LOCAL_OCTET(memory + stage + INPUT_COLUMN, PITCH);
            if (THROUGH_NORM) along = dot_octets(widen_octet(products[o]), widen_octet(inputs[o]), along);
        }
        if (THROUGH_NORM) along = sum_own_row(warp, along) * inverse_channels;
        EACH_OWN_OCTET(OUTPUTS) {
            float8 x = widen_octet(products[o]);
            if (THROUGH_NORM) x = scales[r] * (x - along * widen_octet(inputs[o]));
            if (LEAVES_NORMED) *GLOBAL_OCTET(normed, OUTPUTS) = inputs[o];
            *GLOBAL_OCTET(result, OUTPUTS) =
                ADDS               ? dense_epilogue(x, *LOCAL_OCTET(memory + stage + ADDEND_COLUMN, PITCH), ADD, LINEAR)
                : THROUGH_FUNCTION ? dense_epilogue(x, inputs[o], BACKWARD, FUNCTION)
                : THROUGH_NORM     ? narrow_octet(x)
                                   : products[o];
        }
    }
}

// A warp's block of the gradient is DOWN * 16 columns of `from` by ACROSS * 8 of the input. One more
// tile, as if the input had columns of ones, sums the biases' gradient.
#define SPLIT (OUTPUTS > INPUTS ? 2 : 1)
#define DOWN (INPUTS * SPLIT / WARPS / 16)
#define ACROSS (OUTPUTS / SPLIT / 8)
#define BLOCK_ROW ((uint)get_local_id(0) / 32 / SPLIT * DOWN * 16)
#define BLOCK_COLUMN ((uint)get_local_id(0) / 32 % SPLIT * ACROSS * 8)
#define ONES 0x3f803f80u

typedef float Gradient[DOWN][ACROSS + 1][4];

INLINE void add_gradient(Warp warp, Gradient gradient, local const ushort *memory, uint stage) {
    const uint lane = get_local_id(0) % 32;
    UNROLL for (int k = 0; k < ROWS; k += 16) {
        uint4 left[DOWN];
        UNROLL for (int m = 0; m < DOWN; m++) {
            left[m] = load_transposed(warp, memory, 2 * (stage + (k + lane / 16 * 8 + lane % 8) * PITCH + BLOCK_ROW + m * 16 + lane / 8 % 2 * 8));
            mma(warp, gradient[m][ACROSS], left[m], (uint2)ONES);
        }
        UNROLL for (int n = 0; n < ACROSS; n += 2) {
            const uint4 right = load_transposed(warp, memory, 2 * (stage + (k + lane % 16) * PITCH + INPUT_COLUMN + BLOCK_COLUMN + (n + lane / 16) * 8));
            UNROLL for (int m = 0; m < DOWN; m++) {
                mma(warp, gradient[m][n], left[m], right.xy);
                mma(warp, gradient[m][n + 1], left[m], right.zw);
            }
        }
    }
}

INLINE void store_gradient(Gradient gradient, global float *partials, uint gradient_at, uint biases_at) {
    const uint lane = get_local_id(0) % 32, column = BLOCK_COLUMN + lane % 4 * 2;
    UNROLL for (int h = 0; h < 2 * DOWN; h++) {
        const uint row = get_group_id(0) * INPUTS + BLOCK_ROW + h * 8 + lane / 4;
        UNROLL for (int n = 0; n < ACROSS; n++)
            *(global float2 *)(partials + (gradient_at + row * OUTPUTS + column) + n * 8) = vload2(h % 2, gradient[h / 2][n]);
        if (biases_at != NOWHERE && column == 0) partials[biases_at + row] = gradient[h / 2][ACROSS][h % 2 * 2];
    }
}

// `floats` is the parameters, or with BACKWARDS the partials. `addend` may be `result`.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void dense_pipelined(uint runs, uint parts, uint descending, float inverse_channels, global const Octet *from, global const Octet *input,
                     global const Octet *addend, global const uint4 *restrict weights, uint weights_at, global float *floats,
                     uint biases_at, uint gradient_at, global Octet *normed, global Octet *result) {
    local ushort memory[PRODUCTS + ROWS * PRODUCT_PITCH] __attribute__((aligned(128)));
    DECLARE_WARP(ITEMS);
    const uint lane = get_local_id(0) % 32, first_tile = get_local_id(0) / 32 * TILES;

#define FETCH(run, stage)                                                                         \
    if ((run) < runs) {                                                                           \
        const uint top = IN_ORDER(run, runs) * ROWS;                                              \
        copy_rows(memory + (stage), from, top, INPUTS);                                           \
        if (BACKWARDS) copy_rows(memory + (stage) + INPUT_COLUMN, input, top, OUTPUTS);           \
        if (ADDS) copy_rows(memory + (stage) + ADDEND_COLUMN, addend, top, OUTPUTS);              \
    }                                                                                             \
    commit_copies()

    NO_UNROLL for (uint ahead = 0; ahead < STAGES - 1; ahead++) {
        FETCH(get_group_id(0) + ahead * parts, ahead * STAGE);
    }
    uint4 own_weights[TILES][INPUTS / 32];
    float2 biases[TILES];
    weights += weights_at / 8 + first_tile * INPUTS + lane;
    UNROLL for (int t = 0; t < TILES; t++) {
        UNROLL for (int k = 0; k < INPUTS / 32; k++) own_weights[t][k] = weights[t * INPUTS + k * 32];
        biases[t] = BACKWARDS || biases_at == NOWHERE ? 0.0f : vload2((first_tile + t) * 4 + lane % 4, floats + biases_at);
    }
    Gradient gradient;
    UNROLL for (int m = 0; m < DOWN; m++) UNROLL for (int n = 0; n <= ACROSS; n++) vstore4((float4)0.0f, 0, gradient[m][n]);

    uint stage = 0, spent_stage = PRODUCTS - STAGE;
    NO_UNROLL for (uint run = get_group_id(0); run < runs; run += parts) {
        float scales[OWN_ROWS];
        wait_for_copies(STAGES - 2);
        if (NORMED) normalise(warp, memory + stage + INPUT_COLUMN, inverse_channels, scales);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(run + (STAGES - 1) * parts, spent_stage);
        multiply(warp, memory, stage, own_weights, biases);
        barrier(CLK_LOCAL_MEM_FENCE);
        store_rows(warp, memory, stage, IN_ORDER(run, runs) * ROWS, inverse_channels, scales, normed, result);
        if (GRADIENT) add_gradient(warp, gradient, memory, stage);
        spent_stage = stage;
        stage = stage + STAGE == PRODUCTS ? 0 : stage + STAGE;
    }
    if (GRADIENT) store_gradient(gradient, floats, gradient_at, biases_at);
}
