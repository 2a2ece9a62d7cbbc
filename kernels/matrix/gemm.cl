// Batched GEMM on matrix units: c[z] = FUNCTION(a[z] * b[z] + bias), with everything in memory in fp16.
//
//   a  [row][z][depth]
//   b  [z][depth / 8][column][8], with zeros up to a depth that is a multiple of 64
//   c  [row][z][width]
//
// Depth and width are multiples of 16. A work-group computes TILE_ROWS x TILE_COLUMNS, and each of
// its waves WAVE_ROWS x WAVE_COLUMNS of that. The operands pass through local memory, STAGE steps of
// depth at a time, in pieces of 16 bytes. While one stage is multiplied, the next is on its way to
// the registers.

#define WAVES_ACROSS (TILE_COLUMNS / WAVE_COLUMNS)
#define ITEMS (LANES * WAVES_ACROSS * TILE_ROWS / WAVE_ROWS)
#define DOWN (WAVE_ROWS / 16)
#define ACROSS (WAVE_COLUMNS / 16)
#define OCTETS (STAGE / 8)
#define A_PIECES (TILE_ROWS * OCTETS)
#define B_PIECES (TILE_COLUMNS * OCTETS)
#define A_LOADS ((A_PIECES + ITEMS - 1) / ITEMS)
#define B_LOADS ((B_PIECES + ITEMS - 1) / ITEMS)

// Work-items past the last piece load an earlier one, and do not store it.
#define EACH_PIECE(loads) UNROLL for (uint l = 0, piece = item; l < (loads); l++, piece += ITEMS)

// Results that are rounded to fp16 have no use for the exact exponential and quotient.
INLINE float activate_rounded(float x) {
    const float e = native_exp(fmin(x, 20.0f)), n = e * (e + 2.0f);
    if (FUNCTION == MISH) return x * native_divide(n, n + 2.0f);
    if (FUNCTION == SWISH) return x * native_divide(e, e + 1.0f);
    return activate(x, FUNCTION);
}

// Reads past an edge are clamped. Those past the depth meet the zeros of b, and what the others yield is not stored.
#define LOAD_STAGE(first_octet) \
    EACH_PIECE(A_LOADS) a_next[l] = load_early(a + (a_at[l] + min((first_octet) + piece % OCTETS, octets - 1))); \
    EACH_PIECE(B_LOADS) b_next[l] = load_early(b + (b_at[l] + (first_octet) * width))

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) WAVE_ATTRIBUTE
void matrix_gemm(Slice slice, uint rows_per_board, uint depth, uint width, uint count, global const uint4 *restrict a,
                 global const uint4 *restrict b, global const ushort4 *restrict bias, global ushort4 *restrict c) {
    local ushort a_stage[OPERAND_SIZE(TILE_ROWS, STAGE)] ALIGNED, b_stage[OPERAND_SIZE(TILE_COLUMNS, STAGE)] ALIGNED;
    DECLARE_WAVE(ITEMS);
    const uint item = get_local_id(0) % ITEMS, z = get_group_id(1);
    const uint rows = COUNT(slice) * rows_per_board, octets = depth / 8;
    const uint tiles_across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const uint first_row = (uint)get_group_id(0) / tiles_across * TILE_ROWS;
    const uint first_column = (uint)get_group_id(0) % tiles_across * TILE_COLUMNS;
    const uint wave_row = item / LANES / WAVES_ACROSS * WAVE_ROWS, wave_column = item / LANES % WAVES_ACROSS * WAVE_COLUMNS;
    a += z * octets;
    b += z * ((octets + 7) / 8 * 8) * width;
    c += z * width / 4;

    uint a_at[A_LOADS], b_at[B_LOADS];
    uint4 a_next[A_LOADS], b_next[B_LOADS];
    EACH_PIECE(A_LOADS) a_at[l] = min(first_row + piece % A_PIECES / OCTETS, rows - 1) * count * octets;
    EACH_PIECE(B_LOADS) b_at[l] = piece % B_PIECES / TILE_COLUMNS * width + min(first_column + piece % TILE_COLUMNS, width - 1);
    LOAD_STAGE(0);

    Accumulator acc[DOWN][ACROSS] = {};
    NO_UNROLL for (uint done = 0; done < octets; done += OCTETS) {
        EACH_PIECE(A_LOADS) if (A_PIECES % ITEMS == 0 || piece < A_PIECES)
            STORE_EIGHT(a_stage, TILE_ROWS, piece / OCTETS, piece % OCTETS * 8, a_next[l]);
        EACH_PIECE(B_LOADS) if (B_PIECES % ITEMS == 0 || piece < B_PIECES)
            STORE_EIGHT(b_stage, TILE_COLUMNS, B_LINE(piece % TILE_COLUMNS), piece / TILE_COLUMNS * 8, b_next[l]);
        barrier(CLK_LOCAL_MEM_FENCE);

        // The last round loads its own stage again.
        const uint next = done + OCTETS < octets ? done + OCTETS : done;
        LOAD_STAGE(next);
        scheduling_barrier();
        EACH(step, STAGE / 16) {
            BFragment b_frags[ACROSS];
            EACH(j, ACROSS) b_frags[j] = load_b(wave, b_stage + OPERAND_AT(TILE_COLUMNS, wave_column + 16 * j, 16 * step), TILE_COLUMNS);
            EACH(i, DOWN) {
                const AFragment a_frag = load_a(wave, a_stage + OPERAND_AT(TILE_ROWS, wave_row + 16 * i, 16 * step), TILE_ROWS);
                EACH(j, ACROSS) mma(wave, &acc[i][j], a_frag, b_frags[j]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH(j, ACROSS) {
        const uint column = first_column + wave_column + 16 * j + lane_column(wave);
        float4 biases[LANE_COLUMNS / 4];
        EACH(n, LANE_COLUMNS / 4) biases[n] = WIDEN(4, bias[min(column, width - LANE_COLUMNS) / 4 + n]);
        EACH(i, DOWN) EACH(r, LANE_ROWS) {
            const uint row = first_row + wave_row + 16 * i + lane_row(wave, r);
            global ushort4 *to = c + (row * count * width + column) / 4;
            if (row < rows && column < width) EACH(n, LANE_COLUMNS / 4) {
                const float4 x = four_sums(&acc[i][j], r, n) + biases[n];
                to[n] = NARROW(4, (float4)(activate_rounded(x.x), activate_rounded(x.y), activate_rounded(x.z), activate_rounded(x.w)));
            }
        }
    }
}
