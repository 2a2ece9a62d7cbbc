// An attention layer of the fused hybrid tower. A warp takes one head of one board at a time, and its
// queries, keys, values and logits never leave its registers, as in FlashAttention.
//
// A head has HEAD_TILES * 16 channels, and logits are in base 2, for exp2.
//
//   weights    [head][query, key or value][tile of the head][step][lane], then
//              [tile][output, two halves of the hidden layer, the two GEMMs that read them][step][lane]
//   biases     [head][16][lane] float2, then [two halves of the hidden layer, its output][channel].
//              A head's first 15 rows are its offset biases, by the key's rank less the query's, for
//              query file g and key files p and p + 1. Row 15 is the sum of its relations' weights for
//              the set of relations `lane % 16`.
//   relations  [board][query][lane % 4]: four bits for each of the keys that the lane holds, in their order

#define HEADS (CHUNKS / HEAD_TILES)
#define ATTENTION_WEIGHTS (8 * CHUNKS * CHUNKS * 32)
#define ATTENTION_BIASES (HEADS * 1024 + 3 * CHANNELS)
#define EACH_HEAD_TILE UNROLL for (int d = 0; d < HEAD_TILES; d++)
#define EACH_PROJECTION UNROLL for (int t = 0; t < 3; t++)

DEFINE_STREAM(Projections, projections, HEAD_TILES * CHUNKS, 3, HEAD_AHEAD)
DEFINE_STREAM(Branches, branches, 5 * CHUNKS, TILES, AHEAD)
DEFINE_GEMM(Branches, branches, AHEAD)

// [tile of the head][pair of ranks]. The queries are A fragments. Each of the others is two B fragments:
// the keys of one rank after the other, and the values' channels 0 to 7 and 8 to 15.
typedef struct {
    uint4 queries[HEAD_TILES][4], keys[HEAD_TILES][4], values[HEAD_TILES][4];
} Head;

// Computes tile `d` of a head's queries, keys and values, before the norm.
INLINE void project_tile(Warp warp, float (*acc)[8][4], Projections *stream, int d, local const ushort *maps, int board) {
// A warpgroup's four heads must be of the same board.
#if WARPGROUPS && HEADS % 4 == 0
    maps += CELL(board, 0, 0, 0, PITCH);
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const int step = d * CHUNKS + chunk;
        wgmma_fence();
        EACH_PROJECTION wgmma_one_board(warp, acc[t], chunk > 0, stream->steps[step][t], maps,
                                             4 * chunk * OCTET_STEP, 2 * OCTET_STEP, 2 * RANK_STEP);
        wgmma_commit();
        load_projections(stream, step + HEAD_AHEAD);
    }
    EACH_PROJECTION wgmma_wait_one_board(acc[t]);
#else
    EACH_PROJECTION EACH_RANK UNROLL for (int i = 0; i < 4; i++) acc[t][r][i] = 0.0f;
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const int step = d * CHUNKS + chunk;
        load_projections(stream, step + HEAD_AHEAD);
        scheduling_barrier();
        EACH_RANK_PAIR {
            uint2 ranks[2];
            load_b_fragments(warp, ranks, maps, FRAGMENT_AT(0, board, r, chunk, (uint)get_local_id(0) % 32));
            EACH_PROJECTION EACH_HALF mma(warp, acc[t][r + h], stream->steps[step][t], ranks[h]);
        }
    }
#endif
}

INLINE uint4 transpose_tile(Warp warp, uint4 pairs) {
    const uint x = transpose(warp, pairs.x), y = transpose(warp, pairs.y), z = transpose(warp, pairs.z);
    return (uint4)(x, y, z, transpose(warp, pairs.w));
}

INLINE void project_head(Warp warp, Head *head, Projections *stream, local const ushort *maps, local const float *factors, int board) {
    EACH_HEAD_TILE {
        float acc[3][8][4];
        project_tile(warp, acc, stream, d, maps, board);
        EACH_RANK {
            const float2 factor = norm_factors(factors, board, r);
            EACH_PROJECTION EACH_HALF {
                acc[t][r][2 * h] *= factor.x;
                acc[t][r][2 * h + 1] *= factor.y;
            }
        }
        EACH_RANK_PAIR {
            head->queries[d][r / 2] = transpose_tile(warp, pack_tile(acc[0] + r)).xzyw;
            head->keys[d][r / 2] = transpose_tile(warp, pack_tile(acc[1] + r));
            head->values[d][r / 2] = pack_tile(acc[2] + r).xzyw;
        }
    }
}

// Attends from the 16 queries of ranks `rank` and `rank + 1`. `biases` are the lane's 16 rows, and
// `to` is the lane's first place in the head's output.
INLINE void attend_ranks(Warp warp, const Head *head, int rank, const float2 *biases, local const uint2 *relations, local ushort *to) {
    float logits[8][4];
    EACH_HALF {
        const uint2 sets = relations[(rank + h) * 32];
        EACH_RANK {
            const uint pair = (r < 4 ? sets.x : sets.y) >> r % 4 * 8;
            const float2 offsets = biases[r - rank - h + 7];
            logits[r][2 * h] = offsets.x + read_lane(warp, biases[15].x, pair);
            logits[r][2 * h + 1] = offsets.y + read_lane(warp, biases[15].x, pair >> 4);
        }
    }
    EACH_HEAD_TILE EACH_RANK_PAIR {
        mma(warp, logits[r], head->queries[d][rank / 2], head->keys[d][r / 2].xy);
        mma(warp, logits[r + 1], head->queries[d][rank / 2], head->keys[d][r / 2].zw);
    }
    EACH_HALF {
        float row_max = fmax(logits[0][2 * h], logits[0][2 * h + 1]);
        UNROLL for (int r = 1; r < 8; r++) row_max = fmax(row_max, fmax(logits[r][2 * h], logits[r][2 * h + 1]));
        row_max = max_row(warp, row_max);
        EACH_RANK UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) logits[r][i] = exp2_fast(logits[r][i] - row_max);
    }

    // Multiplying by a matrix of ones gives softmax's denominators.
    float totals[4] = {0.0f, 0.0f, 0.0f, 0.0f}, output[HEAD_TILES][2][4];
    EACH_HEAD_TILE UNROLL for (int i = 0; i < 8; i++) output[d][i / 4][i % 4] = 0.0f;
    EACH_RANK_PAIR {
        const uint4 weights = pack_tile(logits + r);
        mma(warp, totals, weights, (uint2)0x3c003c00u);
        EACH_HEAD_TILE {
            mma(warp, output[d][0], weights, head->values[d][r / 2].xy);
            mma(warp, output[d][1], weights, head->values[d][r / 2].zw);
        }
    }
    EACH_HALF {
        const float scale = divide_fast(1.0f, totals[2 * h]);
        EACH_HEAD_TILE UNROLL for (int octet = 0; octet < 2; octet++)
            *(local uint *)(to + (CELL(0, rank + h, 0, 2 * d + octet, PITCH) - CELL(0, 0, 0, 0, PITCH))) =
                pack(output[d][octet][2 * h] * scale, output[d][octet][2 * h + 1] * scale);
    }
}

// Writes all heads' outputs to map 1.
INLINE void attend(Warp warp, local ushort *maps, local float *factors, local const uint2 *relations,
                   global const uint4 *restrict weights, global const float2 *restrict biases) {
    const uint lane = get_local_id(0) % 32;
    NO_UNROLL for (int round = 0; round < HEADS * BOARDS; round += WARPS) {
        const uint job = round + warp_index(), index = job % HEADS;
        // The second form is the same, but shows the compiler when a board is uniform.
        const uint board = WARPS % HEADS ? job / HEADS : round / HEADS + warp_index() / HEADS;
        Projections stream;
        open_projections(&stream, weights, 3 * index);
        if (round == 0) rms_norm_factors(warp, maps, factors);
        Head head;
        project_head(warp, &head, &stream, maps, factors, board);
        float2 rows[16];
        UNROLL for (int row = 0; row < 16; row++) rows[row] = biases[(index * 16 + row) * 32 + lane];
        local ushort *to = maps + MAP + CELL(board, 0, lane / 4, index * 2 * HEAD_TILES, PITCH) + lane % 4 * 2;
        EACH_RANK_PAIR attend_ranks(warp, &head, r, rows, relations + board * 256 + lane, to);
    }
}

// Turns half of the hidden layer's accumulators into its outputs: the norm, the bias and the squared ReLU.
INLINE void activate_hidden(WarpWork work, Accumulators acc, local const float *factors, Biases biases) {
    EACH_BOARD EACH_RANK {
        const float2 factor = norm_factors(factors, work.board + b, r);
        EACH_TILE UNROLL for (int i = 0; i < 4; i++) {
            const float x = acc[t][b][r][i] * (i % 2 ? factor.y : factor.x) + biases[t][i / 2];
            acc[t][b][r][i] = x * fmax(x, 0.0f);
        }
    }
}

// Runs the layer on the trunk, in place. It starts with a barrier, after issuing its first loads.
INLINE void attention_layer(Warp warp, WarpWork work, local ushort *maps, local float *factors, local const uint2 *relations,
                            global const uint4 *restrict weights, global const float *restrict biases) {
    attend(warp, maps, factors, relations, weights, (global const float2 *)biases);

    Branches stream;
    open_branches(&stream, weights + 3 * CHUNKS * CHUNKS * 32, work.tile);
    Biases own_biases[3];
    UNROLL for (int k = 0; k < 3; k++) load_biases(work, own_biases[k], biases + HEADS * 1024 + k * CHANNELS);
    Accumulators acc;
    EACH_TILE EACH_BOARD EACH_RANK_PAIR unpack_tile(acc[t][b] + r, load_tile(warp, maps, 0, work.board + b, r, work.tile + t));
    sync_maps();
    gemm_branches(warp, work, acc, true, &stream, 0, maps, MAP);
    store_accumulators(warp, work, acc, maps, 0);
    rms_norm_factors(warp, maps, factors);

    // The hidden layer is two maps wide. Its first half goes to map 1, and its second takes the
    // trunk's place, while the trunk waits in the accumulators.
    gemm_branches(warp, work, acc, false, &stream, 1, maps, 0);
    activate_hidden(work, acc, factors, own_biases[0]);
    store_accumulators(warp, work, acc, maps, MAP);
    gemm_branches(warp, work, acc, false, &stream, 2, maps, 0);
    activate_hidden(work, acc, factors, own_biases[1]);
    sync_maps();
    EACH_TILE EACH_BOARD EACH_RANK_PAIR {
        const uint4 trunk = load_tile(warp, maps, 0, work.board + b, r, work.tile + t);
        store_tile(warp, maps, 0, work.board + b, r, work.tile + t, pack_tile(acc[t][b] + r));
        unpack_tile(acc[t][b] + r, trunk);
    }
    gemm_branches(warp, work, acc, true, &stream, 3, maps, MAP);
    sync_maps();
    gemm_branches(warp, work, acc, true, &stream, 4, maps, 0);
    add_biases(acc, own_biases[2]);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_accumulators(warp, work, acc, maps, 0);
}
