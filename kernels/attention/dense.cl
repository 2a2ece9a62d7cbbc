// A dense layer with its bias and FUNCTION, on tensor cores. `depth` and `width` count chunks.
//
// A warp computes BLOCKS blocks of rows by 64 columns, with both operands straight from the caches. A
// work-group is DOWN by ACROSS warps, or else SPLIT_K warps that split the depth (split-K).

#define ITEMS (32 * DOWN * ACROSS * SPLIT_K)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void dense(Slice slice, uint rows_per_board, uint depth, uint width, global const uint4 *restrict from,
             global const uint4 *restrict weights, global const uint4 *restrict biases, global uint4 *restrict to) {
    DECLARE_WARP(ITEMS);
    const uint lane = get_local_id(0) % 32, index = get_local_id(0) / 32, part = index / (DOWN * ACROSS);
    const uint rows = COUNT(slice) * rows_per_board, panels = (width + 1) / 2, groups_across = (panels + ACROSS - 1) / ACROSS;
    const uint top = (get_group_id(0) / groups_across * DOWN + index / ACROSS % DOWN) * BLOCKS * 16 + lane / 4;
    const uint unclamped = get_group_id(0) % groups_across * ACROSS + index % ACROSS, panel = min(unclamped, panels - 1);
    const uint chunks = depth / SPLIT_K;

    // Reads past an edge are clamped, and what they yield is not stored.
    uint starts[BLOCKS][2];
    EACH(b, BLOCKS) EACH(h, 2) starts[b][h] = min(top + b * 16 + h * 8, rows - 1) * depth * 4;
    from += part * chunks * 4 + lane % 4;
    weights += (panel * depth + part * chunks) * 256 + lane;
    uint4 b_frags[2][4];
    Chunk next[BLOCKS];
    EACH(b, BLOCKS) next[b].upper = from[starts[b][0]], next[b].lower = from[starts[b][1]];
    EACH(step, 2) EACH(pair, 4) b_frags[step][pair] = weights[(step * 4 + pair) * 32];

    float acc[BLOCKS][8][4];
    EACH(c, 2) {
        const uint4 bias = part ? (uint4)0 : biases[(panel * 2 + c) * 4 + lane % 4];
        EACH(b, BLOCKS) start_tiles(acc[b] + 4 * c, bias);
    }

    NO_UNROLL for (uint chunk = 1; chunk <= chunks; chunk++) {
        // The last round loads its own operands again.
        if (chunk < chunks) from += 4, weights += 256;
        Chunk now[BLOCKS];
        EACH(b, BLOCKS) {
            now[b] = next[b];
            next[b].upper = from[starts[b][0]];
            next[b].lower = from[starts[b][1]];
        }
        EACH(step, 2) EACH(pair, 4) {
            EACH(b, BLOCKS) mma_pair(warp, acc[b] + 2 * pair, a_fragment(now[b], step), b_frags[step][pair]);
            b_frags[step][pair] = weights[(step * 4 + pair) * 32];
        }
    }

#if SPLIT_K > 1
    local float4 parts[SPLIT_K][8][32];
    EACH(t, 8) parts[part][t][lane] = (float4)(acc[0][t][0], acc[0][t][1], acc[0][t][2], acc[0][t][3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part) return;
    EACH(t, 8) EACH(other, SPLIT_K - 1) {
        const float4 sum = parts[other + 1][t][lane];
        acc[0][t][0] += sum.x, acc[0][t][1] += sum.y, acc[0][t][2] += sum.z, acc[0][t][3] += sum.w;
    }
#endif

    EACH(b, BLOCKS) {
        activate_tiles(acc[b]);
        EACH(c, 2) {
            const Chunk chunk = pack_chunk(acc[b] + 4 * c);
            const uint row = top + b * 16, column = unclamped * 2 + c, at = (row * width + column) * 4 + lane % 4;
            if (column < width && row < rows) to[at] = chunk.upper;
            if (column < width && row + 8 < rows) to[at + 8 * width * 4] = chunk.lower;
        }
    }
}
