// Batched GEMM in OpenCL C 1.1: c[z] = activation(a[z] * b[z] + bias), all row-major and all in
// the formats of precision.cl.
//
//   a[z * a_step + row * a_pitch + i]   rows x depth; with TRANSPOSED, a[z * a_step + i * a_pitch + row]
//   b[b_start + (z * depth + i) * width + column]   depth x width
//   c[z * c_step + row * c_pitch + column]
//
// Depth, width, starts, pitches, steps and transposed rows are multiples of 16. A work-group
// computes a tile of TILE_ROWS x TILE_COLUMNS, and each of its items ITEM_ROWS x ITEM_COLUMNS of that, in
// vectors of VECTOR columns. With STAGE > 0 the operands pass through local memory, STAGE
// steps of depth at a time.
//
// The error of a sum in fp16 grows with its number of terms. So with fp16 arithmetic the products are
// summed in blocks of BLOCK, and then the blocks (blocked summation).

typedef REALS(VECTOR) Vector;
typedef REALS(4) Four;
typedef STOREDS(VECTOR) StoredVector;
typedef STOREDS(4) StoredFour;
typedef REAL MAY_ALIAS RealNumber;
typedef STORED MAY_ALIAS StoredNumber;

#define ITEMS_DOWN (TILE_ROWS / ITEM_ROWS)
#define ITEMS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
#define ITEMS (ITEMS_DOWN * ITEMS_ACROSS)
#define VECTORS (ITEM_COLUMNS / VECTOR)
#define TILE_VECTORS (TILE_COLUMNS / VECTOR)

// An item's rows come in runs of four and its vectors are strided, so that neighbours read
// neighbouring local memory.
#define ROW(i) (((i) / 4 * ITEMS_DOWN + down) * 4 + (i) % 4)
#define COLUMN(j) ((j) * ITEMS_ACROSS + across)

#if STAGE
#define A_PIECES (TILE_ROWS * STAGE / 4)
#define B_PIECES (TILE_VECTORS * STAGE)
#define A_LOADS ((A_PIECES + ITEMS - 1) / ITEMS)
#define B_LOADS ((B_PIECES + ITEMS - 1) / ITEMS)
#define A_PITCH (TILE_ROWS + 4)
#endif

#define EACH_SUM UNROLL for (uint i = 0; i < ITEM_ROWS; i++) UNROLL for (uint j = 0; j < VECTORS; j++)

#if HALF == 2
#define BLOCK 64
#define END_BLOCK(done) \
    if ((done) % BLOCK == 0) EACH_SUM { \
        blocks[i][j] = SUM(VECTOR, blocks[i][j], acc[i][j]); \
        acc[i][j] = (Vector)0; \
    }
#else
#define END_BLOCK(done)
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(Slice slice, uint rows_per_board, uint depth, uint width,
          global const STORED *restrict a, uint a_pitch, uint a_step,
          global const StoredVector *restrict b, uint b_start,
          global STORED *restrict c, uint c_pitch, uint c_step,
          global const StoredVector *restrict bias, uint bias_start, uint activation) {
    const uint item = get_local_id(0), down = item / ITEMS_ACROSS, across = item % ITEMS_ACROSS;
    const uint rows = COUNT(slice) * rows_per_board, vectors = width / VECTOR;
    const uint tiles_across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const uint first_row = get_group_id(0) / tiles_across * TILE_ROWS;
    const uint first_vector = get_group_id(0) % tiles_across * TILE_VECTORS;
    const uint z = get_group_id(1);
    a += z * a_step;
    b += b_start / VECTOR + z * depth * vectors;
    bias += bias_start / VECTOR;
    c += z * c_step;

    // Reads past an edge are clamped, and what they yield is not stored.
    Vector acc[ITEM_ROWS][VECTORS];
    UNROLL for (uint j = 0; j < VECTORS; j++) {
        const Vector start = WIDEN(VECTOR, bias[min(first_vector + COLUMN(j), vectors - 1)]);
        UNROLL for (uint i = 0; i < ITEM_ROWS; i++) acc[i][j] = start;
    }
#if HALF == 2
    Vector blocks[ITEM_ROWS][VECTORS];
    EACH_SUM blocks[i][j] = (Vector)0;
#endif

#if STAGE
    local Four a_fours[STAGE * A_PITCH / 4];  // [depth][row]
    local Vector b_tile[B_PIECES];            // [depth][vector]
    StoredFour a_next[A_LOADS];
    StoredVector b_next[B_LOADS];
    uint a_at[A_LOADS], b_at[B_LOADS];
    UNROLL for (uint l = 0; l < A_LOADS; l++) {
        const uint piece = (l * ITEMS + item) % A_PIECES;
        a_at[l] = TRANSPOSED ? piece / (TILE_ROWS / 4) * a_pitch + min(first_row + piece % (TILE_ROWS / 4) * 4, rows - 4)
                             : min(first_row + piece / (STAGE / 4), rows - 1) * a_pitch + piece % (STAGE / 4) * 4;
        a_next[l] = *(global const StoredFour *)(a + a_at[l]);
    }
    UNROLL for (uint l = 0; l < B_LOADS; l++) {
        const uint piece = (l * ITEMS + item) % B_PIECES;
        b_at[l] = piece / TILE_VECTORS * vectors + min(first_vector + piece % TILE_VECTORS, vectors - 1);
        b_next[l] = b[b_at[l]];
    }
    for (uint done = 0; done < depth; done += STAGE) {
        UNROLL for (uint l = 0; l < A_LOADS; l++) {
            const uint piece = l * ITEMS + item;
            const Four four = WIDEN(4, a_next[l]);
            local RealNumber *to = (local RealNumber *)a_fours + piece % (STAGE / 4) * 4 * A_PITCH + piece / (STAGE / 4);
            if (A_PIECES % ITEMS != 0 && piece >= A_PIECES) continue;
            if (TRANSPOSED) {
                a_fours[piece / (TILE_ROWS / 4) * (A_PITCH / 4) + piece % (TILE_ROWS / 4)] = four;
            } else {
                to[0] = PART(four, x);
                to[A_PITCH] = PART(four, y);
                to[2 * A_PITCH] = PART(four, z);
                to[3 * A_PITCH] = PART(four, w);
            }
        }
        UNROLL for (uint l = 0; l < B_LOADS; l++)
            if (B_PIECES % ITEMS == 0 || l * ITEMS + item < B_PIECES) b_tile[l * ITEMS + item] = WIDEN(VECTOR, b_next[l]);
        barrier(CLK_LOCAL_MEM_FENCE);

        // The next stage loads while this one is multiplied.
        const uint next = min(done + STAGE, depth - STAGE);
        UNROLL for (uint l = 0; l < A_LOADS; l++) a_next[l] = *(global const StoredFour *)(a + a_at[l] + next * (TRANSPOSED ? a_pitch : 1));
        UNROLL for (uint l = 0; l < B_LOADS; l++) b_next[l] = b[b_at[l] + next * vectors];

        UNROLL for (uint k = 0; k < STAGE; k++) {
            Vector b_row[VECTORS];
            UNROLL for (uint j = 0; j < VECTORS; j++) b_row[j] = b_tile[k * TILE_VECTORS + COLUMN(j)];
            UNROLL for (uint i = 0; i < ITEM_ROWS; i += 4) {
                const Four four = a_fours[(k * A_PITCH + ROW(i)) / 4];
                UNROLL for (uint j = 0; j < VECTORS; j++) {
                    ADD_SCALED(VECTOR, acc[i][j], four, x, b_row[j]);
                    ADD_SCALED(VECTOR, acc[i + 1][j], four, y, b_row[j]);
                    ADD_SCALED(VECTOR, acc[i + 2][j], four, z, b_row[j]);
                    ADD_SCALED(VECTOR, acc[i + 3][j], four, w, b_row[j]);
                }
            }
        }
        END_BLOCK(done + STAGE);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    if (first_row + ROW(0) >= rows) return;
    for (uint k = 0; k < depth; k += 4) {
        Four fours[ITEM_ROWS];
        UNROLL for (uint i = 0; i < ITEM_ROWS; i++) {
            const uint row = min(first_row + ROW(i), rows - 1);
#if TRANSPOSED
            global const STORED *at = a + k * a_pitch + row;
            fours[i] = WIDEN(4, (StoredFour)(at[0], at[a_pitch], at[2 * a_pitch], at[3 * a_pitch]));
#else
            fours[i] = WIDEN(4, *(global const StoredFour *)(a + row * a_pitch + k));
#endif
        }
        UNROLL for (uint j = 0; j < VECTORS; j++) {
            global const StoredVector *column = b + k * vectors + min(first_vector + COLUMN(j), vectors - 1);
            const Vector b0 = WIDEN(VECTOR, column[0]), b1 = WIDEN(VECTOR, column[vectors]);
            const Vector b2 = WIDEN(VECTOR, column[2 * vectors]), b3 = WIDEN(VECTOR, column[3 * vectors]);
            UNROLL for (uint i = 0; i < ITEM_ROWS; i++) {
                ADD_SCALED(VECTOR, acc[i][j], fours[i], x, b0);
                ADD_SCALED(VECTOR, acc[i][j], fours[i], y, b1);
                ADD_SCALED(VECTOR, acc[i][j], fours[i], z, b2);
                ADD_SCALED(VECTOR, acc[i][j], fours[i], w, b3);
            }
        }
        END_BLOCK(k + 4);
    }
#endif

#if HALF == 2
    EACH_SUM acc[i][j] = SUM(VECTOR, blocks[i][j], acc[i][j]);
#endif
    EACH_SUM if (first_row + ROW(i) < rows && first_vector + COLUMN(j) < vectors)
        ((global StoredVector *)(c + (first_row + ROW(i)) * c_pitch))[first_vector + COLUMN(j)] = NARROW(VECTOR, acc[i][j]);
    if (activation == LINEAR) return;
    // Only the small layers have an activation. A rolled second pass keeps the program short.
    NO_UNROLL for (uint i = 0; i < ITEM_ROWS; i++) NO_UNROLL for (uint j = 0; j < VECTORS; j++)
        if (first_row + ROW(i) < rows && first_vector + COLUMN(j) < vectors) {
            global StoredNumber *at = c + (first_row + ROW(i)) * c_pitch + (first_vector + COLUMN(j)) * VECTOR;
            UNROLL for (uint v = 0; v < VECTOR; v++) at[v] = NARROW(1, FROM_FLOAT(activate(TO_FLOAT(WIDEN(1, at[v])), activation)));
        }
}
