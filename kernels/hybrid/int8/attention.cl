// The heads of an attention layer in the int8 tower. As in hybrid/attention.cl, a warp takes one head
// of one board at a time. The queries, keys and values come from bytes, whose rounding is far coarser
// than fp16's, so here the logits and all sums are fp16 too, two to an instruction.
//
//   weights    [head][query, key or value][tile of the head][step][lane]
//   biases     [head][HEAD_WORDS] pairs of fp16, then [query, key or value][channel] the weights' scales.
//              A head has its offset biases as [row / 4][lane][row % 4], with the rows of hybrid/attention.cl,
//              and then the relations' biases of two neighbouring keys, for each of their codes.
//   relations  [board][query][lane % 4]: the code of the lane's two keys on each rank, a byte

#define HEAD_WORDS (16 * 32 + RELATION_CODES)

// Turns the sets of relations of pairs of keys, four bits each, into their codes. No set exceeds 11, since
// no two squares share both kinds of line, and this factor puts the common codes in different banks.
INLINE ulong relation_codes(ulong sets) {
    return (sets & 0x0f0f0f0f0f0f0f0fUL) + 19 * (sets >> 4 & 0x0f0f0f0f0f0f0f0fUL);
}

#define PROJECTION_TILES (3 * HEAD_TILES)
#define PROJECTION_AHEAD (TILES_AHEAD * STEPS)

DEFINE_STREAM(Int8Projections, int8_projections, PROJECTION_TILES * STEPS, 1, PROJECTION_AHEAD)
// The GEMM that reads the heads' outputs, in fp16.
#define OUTPUT_AHEAD (PROJECTION_AHEAD / TILES < CHUNKS ? PROJECTION_AHEAD / TILES : CHUNKS)
DEFINE_STREAM(Outputs, outputs, CHUNKS, TILES, OUTPUT_AHEAD)
DEFINE_GEMM(Outputs, outputs, OUTPUT_AHEAD)

// Softmax's powers are interpolated linearly between those of whole numbers (Schraudolph, 1999), as on
// the CPU. The bits of a subnormal fp16 number are its multiple of 2^-24. So those of 2^-17 * (x + 14),
// times 8, are an exponent and a mantissa that stand for about 2^(x - 1).
#define TO_SUBNORMAL 0x00800080u
#define FOURTEEN_SUBNORMAL 0x07000700u

// What `softmax_power` adds for a row whose largest logit is `top`.
INLINE uint softmax_shift(uint top) {
    return fma_pairs(top, TO_SUBNORMAL | 0x80008000u, FOURTEEN_SUBNORMAL);
}

INLINE uint softmax_power(uint logits, uint shift) {
    return fma_relu_pairs(logits, TO_SUBNORMAL, shift) * 8;
}

// `attend_ranks` in fp16. `offsets` are the lane's 15 rows, and `table` is the head's.
INLINE void attend_ranks_fp16(Warp warp, const Head *head, int rank, const uint *offsets, local const uint *table,
                              local const uint2 *relations, local ushort *maps, uint board, uint index) {
    const uint lane = get_local_id(0) % 32;
    uint logits[8][2];
    EACH_HALF {
        const uint2 codes = (relations + (board * 256 + lane))[(rank + h) * 32];
        EACH_RANK logits[r][h] = add_pairs(offsets[r - rank - h + 7], look_up(table, r < 4 ? codes.x : codes.y, r % 4));
    }
    EACH_HEAD_TILE EACH_RANK_PAIR {
        mma_half_sums(warp, logits[r], head->queries[d][rank / 2], head->keys[d][r / 2].xy);
        mma_half_sums(warp, logits[r + 1], head->queries[d][rank / 2], head->keys[d][r / 2].zw);
    }
    uint tops[2];
    EACH_HALF {
        tops[h] = max_pairs(max_pairs(logits[0][h], logits[1][h]), max_pairs(logits[2][h], logits[3][h]));
        tops[h] = max_pairs(tops[h], max_pairs(max_pairs(logits[4][h], logits[5][h]), max_pairs(logits[6][h], logits[7][h])));
    }
    // One pair holds both rows' from here on.
    const uint shifts = softmax_shift(max_row_pairs(warp, max_pairs(low_halves(tops[0], tops[1]), high_halves(tops[0], tops[1]))));
    EACH_RANK EACH_HALF logits[r][h] = softmax_power(logits[r][h], h ? high_halves(shifts, shifts) : low_halves(shifts, shifts));

    // Multiplying by a matrix of ones gives softmax's denominators.
    uint totals[2] = {0, 0}, output[HEAD_TILES][2][2];
    EACH_HEAD_TILE UNROLL for (int i = 0; i < 4; i++) output[d][i / 2][i % 2] = 0;
    EACH_RANK_PAIR {
        const uint4 weights = (uint4)(logits[r][0], logits[r][1], logits[r + 1][0], logits[r + 1][1]);
        mma_half_sums(warp, totals, weights, (uint2)0x3c003c00u);
        EACH_HEAD_TILE {
            mma_half_sums(warp, output[d][0], weights, head->values[d][r / 2].xy);
            mma_half_sums(warp, output[d][1], weights, head->values[d][r / 2].zw);
        }
    }
    local ushort *to = maps + MAP + CELL(board, 0, lane / 4, index * 2 * HEAD_TILES, PITCH) + lane % 4 * 2;
    EACH_HALF {
        const float scale = divide_fast(1.0f, unpack(totals[h]).x);
        EACH_HEAD_TILE UNROLL for (int octet = 0; octet < 2; octet++)
            *(local uint *)(to + CELL_OFFSET(rank + h, 2 * d + octet)) = multiply_pairs(output[d][octet][h], pack(scale, scale));
    }
}

// Computes a head's queries, keys and values from the bytes of a board. Barriers come after its first
// product starts, for the norm's factors, and after its last ends, so that the bytes may be replaced.
INLINE void project_int8_head(Warp warp, Head *head, Int8Projections *stream, const float2 *scales, local const ushort *maps,
                              Int8Scratch scratch, int board) {
    int sums[PROJECTION_TILES][1][8][4];
    start_tile(warp, sums[0], stream->steps, STEPS, maps, board, 1, HEADS % 4 == 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint4 norms[4];
    UNROLL for (int f = 0; f < 4; f++) norms[f] = load_factors(scratch, board, f);
    UNROLL for (int tile = 0; tile < PROJECTION_TILES; tile++) {
        const int next = tile + 1, d = tile % HEAD_TILES;
        if (next < PROJECTION_TILES) start_tile(warp, sums[next], stream->steps + next * STEPS, STEPS, maps, board, 1, HEADS % 4 == 0);
        finish_tile(sums[tile], 1, next == PROJECTION_TILES);
        UNROLL for (int step = tile * STEPS; step < next * STEPS; step++) load_int8_projections(stream, step + PROJECTION_AHEAD);
        if (next == PROJECTION_TILES) barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int f = 0; f < 4; f++) {
            const uint4 x = scale_tile(sums[tile][0] + 2 * f, scales[tile]), normed = EACH_WORD(multiply_pairs, x, norms[f]);
            if (tile < HEAD_TILES) head->queries[d][f] = transpose_tile(warp, normed).xzyw;
            else if (tile < 2 * HEAD_TILES) head->keys[d][f] = transpose_tile(warp, normed);
            else head->values[d][f] = normed.xzyw;
        }
    }
}

// Writes all heads' outputs to map 1 in fp16. They replace the bytes that they came from, so each round
// must take all heads of its boards: WARPS is a multiple of HEADS. It also opens `outputs`.
INLINE void attend_int8(Warp warp, WarpWork work, private Fragments *trunk, Outputs *outputs, local ushort *maps, Int8Scratch scratch,
                        local const uint2 *relations, global const uint4 *restrict weights, global const float *restrict biases) {
    const uint lane = work.lane, index = warp_index() % HEADS;
    global const uint4 *head_biases = (global const uint4 *)(biases + index * HEAD_WORDS) + lane;
    const uint4 codes[2] = {load_early(head_biases + 4 * 32), load_early(head_biases + 5 * 32)};
    Int8Projections stream;
    open_int8_projections(&stream, weights, index);
    global const float *own_scales = biases + HEADS * HEAD_WORDS + (index * HEAD_TILES * 16 + lane / 4);
    float2 scales[PROJECTION_TILES];
    EACH_PROJECTION EACH_HEAD_TILE scales[t * HEAD_TILES + d] = load_channels(own_scales + t * CHANNELS + d * 16);
    uint offsets[16];
    UNROLL for (int i = 0; i < 4; i++) {
        const uint4 rows = load_early(head_biases + i * 32);
        offsets[4 * i] = rows.x, offsets[4 * i + 1] = rows.y, offsets[4 * i + 2] = rows.z, offsets[4 * i + 3] = rows.w;
    }
    quantise_with_norm(warp, work, trunk, maps, scratch);
    local uint *table = scratch->tables[index];
    if (warp_index() < HEADS) EACH_HALF ((local uint4 *)table + lane)[h * 32] = codes[h];

    NO_UNROLL for (int round = 0; round < BOARDS; round += WARPS / HEADS) {
        const uint board = round + warp_index() / HEADS;
        Head head;
        project_int8_head(warp, &head, &stream, scales, maps, scratch, board);
        EACH_RANK_PAIR {
            if (r == 4) {
                // Half the queries are done, so there is room for the next weights. Either kind takes the same registers.
                if (round + WARPS / HEADS < BOARDS) {
                    open_int8_projections(&stream, weights, index);
                } else {
                    open_outputs(outputs, weights + 3 * CHUNKS * STEPS * 32, work.tile);
                    UNROLL for (int i = 0; i < PROJECTION_AHEAD; i++) stream.steps[i][0] = i < OUTPUT_AHEAD * TILES ? outputs->steps[i / TILES][i % TILES] : 0;
                }
                scheduling_barrier();
            }
            attend_ranks_fp16(warp, &head, r, offsets, table, relations, maps, board, index);
        }
    }
    outputs->weights = weights + (3 * CHUNKS * STEPS + work.tile * CHUNKS) * 32 + lane;
    UNROLL for (int i = 0; i < OUTPUT_AHEAD * TILES; i++) outputs->steps[i / TILES][i % TILES] = stream.steps[i][0];
}
