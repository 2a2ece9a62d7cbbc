// A whole encoder layer in one launch, on tensor cores. A board stays in local memory while the
// weights stream past from the L2 cache, and a work-group takes BOARDS of them.
//
// The tokens are WIDTH channels wide, of which CHANNELS count. Each warp owns 64 of them, and two
// heads. Every GEMM of a warp is a panel of 64 outputs by WIDTH inputs, so its weights are one
// stream, of which it holds the next AHEAD steps in registers. The feed-forward layers take ROUNDS
// panels each.
//
//   weights  [warp][queries, 2 x (a head's keys and values), output, ROUNDS x (hidden, output)]
//   biases   [warp][panel][64]; both have a little to spare at the end
//   norms    [first or second][scale or offset][channel]
//   maps     [board][map][step of 16 channels][16 squares][lane], as A fragments

#define BOARD_WARPS (WIDTH / 64)
#define ITEMS (32 * BOARD_WARPS * BOARDS)
#define STEPS (WIDTH / 16)
#define PANELS (4 + 2 * ROUNDS)
#define MAP (STEPS * 128)

typedef float Accumulators[4][8][4];

typedef struct {
    global const uint4 *weights, *biases;
    uint4 b_frags[AHEAD][4], bias[2];
} Stream;

// Starts a panel at its biases, and loads those of the next.
INLINE void start_panel(Accumulators acc, Stream *stream) {
    stream->biases += 8;
    EACH(c, 2) {
        EACH(block, 4) start_tiles(acc[block] + 4 * c, stream->bias[c]);
        stream->bias[c] = stream->biases[4 * c];
    }
}

// Multiplies the AHEAD steps of weights in `b_frags`, and loads as many into `prefetched`. `next` is the first
// step's A fragments, and then those of the step after the last, which may lie in the next map.
INLINE void mma_steps(Warp warp, Accumulators acc, uint4 (*b_frags)[4], uint4 (*prefetched)[4], global const uint4 *weights,
                           uint4 *next, local const uint4 *map) {
    EACH(step, AHEAD) EACH(pair, 4) prefetched[step][pair] = load_early(weights + (step * 4 + pair) * 32);
    scheduling_barrier();
    EACH(step, AHEAD) {
        uint4 a_frag[4];
        EACH(block, 4) {
            a_frag[block] = next[block];
            next[block] = map[((step + 1) * 4 + block) * 32];
        }
        EACH(pair, 4) EACH(block, 4) mma_pair(warp, acc[block] + 2 * pair, a_frag[block], b_frags[step][pair]);
    }
    scheduling_barrier();
}

INLINE void gemm_panel(Warp warp, Accumulators acc, Stream *stream, local const uint4 *map) {
    uint4 next[4], other[AHEAD][4];
    EACH(block, 4) next[block] = map[block * 32];
    NO_UNROLL for (int done = 0; done < STEPS; done += 2 * AHEAD) EACH(turn, 2) {
        stream->weights += AHEAD * 128;
        mma_steps(warp, acc, turn ? other : stream->b_frags, turn ? stream->b_frags : other, stream->weights,
                       next, map + (done + turn * AHEAD) * 128);
    }
}

// `own` is the warp's 64 channels of a map.
INLINE void store_panel(Accumulators acc, local uint4 *own) {
    EACH(step, 4) EACH(block, 4) own[(step * 4 + block) * 32] = pack_a_fragment(acc[block] + 2 * step);
}

INLINE void add_panel(Accumulators acc, local const uint4 *own) {
    EACH(step, 4) EACH(block, 4) add_a_fragment(acc[block] + 2 * step, own[(step * 4 + block) * 32]);
}

// The layer norm. Each warp leaves its rows' sums at the start of its own channels of `spare`.
INLINE void layer_norm_panel(Warp warp, Accumulators acc, local float2 *spare, int own, global const float8 *restrict norm, float epsilon) {
    const int lane = get_local_id(0) % 32;
    float8 scales[2], offsets[2];
    EACH(c, 2) {
        scales[c] = norm[(own * 2 + c) * 4 + lane % 4];
        offsets[c] = norm[WIDTH / 8 + (own * 2 + c) * 4 + lane % 4];
    }
    EACH(block, 4) EACH(h, 2) {
        float sum = -0.0f, squares = 0.0f;
        EACH(t, 8) EACH(i, 2) {
            const float x = acc[block][t][2 * h + i];
            sum += x;
            squares += x * x;
        }
        const float2 row = (float2)(sum_row(warp, sum), sum_row(warp, squares));
        if (lane % 4 == 0) spare[own * 1024 + block * 16 + h * 8 + lane / 4] = row;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(block, 4) EACH(h, 2) {
        float2 row = -0.0f;
        EACH(other, BOARD_WARPS) row += spare[other * 1024 + block * 16 + h * 8 + lane / 4];
        row *= 1.0f / CHANNELS;
        const float factor = native_rsqrt(fabs(row.y - row.x * row.x) + epsilon), shift = -row.x * factor;
        EACH(c, 2) {
            const float8 a = scales[c], b = offsets[c];
            const float scale[8] = {a.s0, a.s1, a.s2, a.s3, a.s4, a.s5, a.s6, a.s7};
            const float offset[8] = {b.s0, b.s1, b.s2, b.s3, b.s4, b.s5, b.s6, b.s7};
            EACH(i, 8) {
                float *x = &acc[block][4 * c + i / 2][2 * h + i % 2];
                *x = (*x * factor + shift) * scale[i] + offset[i];
            }
        }
    }
}

#define RUN (STEPS % 16 ? 4 : 16)  // steps whose weights fit the registers

// The first layer of the next encoder's smolgen, to `chunks` chunks a square: two at most.
INLINE void compress_tokens(Warp warp, local const uint4 *map, int own, global const uint4 *restrict weights,
                            uint chunks, bool is_real, global uint4 *restrict to) {
    const int lane = get_local_id(0) % 32;
    NO_UNROLL for (int job = 0; job < 4 * chunks; job += BOARD_WARPS) {
        const int block = (job + own) % 4, chunk = (job + own) / 4 % 2;
        float acc[4][4];
        start_tiles(acc, (uint4)0);
        NO_UNROLL for (int done = 0; done < STEPS; done += RUN) EACH(i, RUN) {
            const int step = done + i;
            const uint4 a_frag = map[(step * 4 + block) * 32];
            EACH(pair, 2) mma_pair(warp, acc + 2 * pair, a_frag, weights[(step * 4 + chunk * 2 + pair) * 32 + lane]);
        }
        const Chunk result = pack_chunk(acc);
        const int at = ((block * 16 + lane / 4) * chunks + chunk) * 4 + lane % 4;
        if (is_real && job + own < 4 * chunks) to[at] = result.upper, to[at + 32 * chunks] = result.lower;
    }
}

// With `biased`, `generated` is [board][head], each as fragments.cl lays them out.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void encoder(Slice slice, global uint4 *restrict tokens, global const uint4 *restrict weights, global const uint4 *restrict biases,
             global const float8 *restrict norms, uint epsilon_bits, uint heads, uint biased, global const uint4 *restrict generated,
             global const uint4 *restrict compress, uint compressed_chunks, global uint4 *restrict compressed) {
    local uint4 maps[BOARDS * 3 * MAP];
    DECLARE_WARP(ITEMS);
    const int lane = get_local_id(0) % 32, own = get_local_id(0) / 32 % BOARD_WARPS, board_slot = get_local_id(0) / 32 / BOARD_WARPS;
    const uint unclamped = get_group_id(0) * BOARDS + board_slot, board = min(unclamped, COUNT(slice) - 1);
    // The layer's input and later its middle; what the heads or the hidden layer give; partial results.
    local uint4 *input = maps + board_slot * 3 * MAP + lane, *inner = input + MAP, *partial = inner + MAP;
    local float2 *spare = (local float2 *)(maps + (board_slot * 3 + 2) * MAP);
    const int own_offset = own * 512;

    tokens += (board * 64 + lane / 4) * (WIDTH / 8) + own * 8 + lane % 4;
    Chunk chunks[4][2];
    EACH(block, 4) EACH(c, 2) {
        chunks[block][c].upper = tokens[block * 2 * WIDTH + c * 4];
        chunks[block][c].lower = tokens[(block * 2 + 1) * WIDTH + c * 4];
    }
    Stream stream;
    stream.weights = weights + own * (PANELS * MAP) + lane;
    stream.biases = biases + own * PANELS * 8 + lane % 4;
    EACH(step, AHEAD) EACH(pair, 4) stream.b_frags[step][pair] = stream.weights[(step * 4 + pair) * 32];
    EACH(c, 2) stream.bias[c] = stream.biases[4 * c];
    // The other layers have pushed these weights out to main memory. The first groups fetch them back.
    if (get_group_id(0) < 32)
        for (uint line = get_global_id(0); line < BOARD_WARPS * PANELS * MAP / 8; line += min((uint)get_num_groups(0), 32u) * ITEMS)
            prefetch_l2(weights + line * 8);
    if (biased) EACH(i, 4) prefetch_l2(generated + (board * heads + min(2u * own + i / 2, heads - 1)) * 512 + (i % 2 * 32 + lane) * 8);
    EACH(block, 4) EACH(step, 4) input[own_offset + (step * 4 + block) * 32] = a_fragment(chunks[block][step / 2], step % 2);
    barrier(CLK_LOCAL_MEM_FENCE);

    Accumulators acc;
    start_panel(acc, &stream);
    gemm_panel(warp, acc, &stream, input);
    store_panel(acc, inner + own_offset);

    // A head's output takes the place of its queries.
    NO_UNROLL for (int second = 0; second < 2; second++) {
        start_panel(acc, &stream);
        gemm_panel(warp, acc, &stream, input);
        Head head;
        EACH(block, 4) {
            const Chunk keys = pack_chunk(acc[block]), values = pack_chunk(acc[block] + 4);
            head.keys[2 * block] = keys.upper, head.keys[2 * block + 1] = keys.lower;
            head.values[2 * block] = values.upper, head.values[2 * block + 1] = values.lower;
        }
        open_head(warp, &head, biased, generated + (board * heads + min(2u * own + second, heads - 1)) * 512 + lane);
        EACH(block, 4) {
            local uint4 *queries = inner + own_offset + second * 256 + block * 32;
            float output[4][4];
            attend_block(warp, output, &head, block, queries[0], queries[128]);
            queries[0] = pack_a_fragment(output);
            queries[128] = pack_a_fragment(output + 2);
        }
    }

    start_panel(acc, &stream);
    add_panel(acc, input + own_offset);
    barrier(CLK_LOCAL_MEM_FENCE);
    gemm_panel(warp, acc, &stream, inner);
    layer_norm_panel(warp, acc, spare, own, norms, as_float(epsilon_bits));
    store_panel(acc, input + own_offset);
    barrier(CLK_LOCAL_MEM_FENCE);

    NO_UNROLL for (int round = 0; round < ROUNDS; round++) {
        start_panel(acc, &stream);
        gemm_panel(warp, acc, &stream, input);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH(block, 4) activate_tiles(acc[block]);
        store_panel(acc, inner + own_offset);
        start_panel(acc, &stream);
        add_panel(acc, (round ? partial : input) + own_offset);
        barrier(CLK_LOCAL_MEM_FENCE);
        gemm_panel(warp, acc, &stream, inner);
        if (round + 1 < ROUNDS) store_panel(acc, partial + own_offset);
    }
    layer_norm_panel(warp, acc, spare, own, norms + WIDTH / 4, as_float(epsilon_bits));

    if (unclamped == board) EACH(block, 4) EACH(c, 2) {
        const Chunk chunk = pack_chunk(acc[block] + 4 * c);
        tokens[block * 2 * WIDTH + c * 4] = chunk.upper;
        tokens[(block * 2 + 1) * WIDTH + c * 4] = chunk.lower;
    }
    store_panel(acc, input + own_offset);
    barrier(CLK_LOCAL_MEM_FENCE);
    compress_tokens(warp, input, own, compress, compressed_chunks, unclamped == board, compressed + board * 256 * compressed_chunks);
}
