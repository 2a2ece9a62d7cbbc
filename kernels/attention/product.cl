// A dense layer with its bias and FUNCTION, on matrix units. `depth` and `width` count chunks.
//
// A warp sums BLOCKS blocks of rows by 64 columns, with both operands straight from the caches. A
// work-group is DOWN by ACROSS warps, or else PARTS warps that share out the depth.

#define ITEMS (32 * DOWN * ACROSS * PARTS)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(Slice slice, uint rows_per_board, uint depth, uint width, global const uint4 *restrict from,
             global const uint4 *restrict weights, global const uint4 *restrict biases, global uint4 *restrict to) {
    DECLARE_WARP(ITEMS);
    const uint lane = get_local_id(0) % 32, index = get_local_id(0) / 32, part = index / (DOWN * ACROSS);
    const uint rows = COUNT(slice) * rows_per_board, panels = (width + 1) / 2, groups_across = (panels + ACROSS - 1) / ACROSS;
    const uint top = (get_group_id(0) / groups_across * DOWN + index / ACROSS % DOWN) * BLOCKS * 16 + lane / 4;
    const uint wanted = get_group_id(0) % groups_across * ACROSS + index % ACROSS, panel = min(wanted, panels - 1);
    const uint chunks = depth / PARTS;

    // Reads past an edge are clamped, and what they yield is not stored.
    uint starts[BLOCKS][2];
    EACH(b, BLOCKS) EACH(h, 2) starts[b][h] = min(top + b * 16 + h * 8, rows - 1) * depth * 4;
    from += part * chunks * 4 + lane % 4;
    weights += (panel * depth + part * chunks) * 256 + lane;
    uint4 held[2][4];
    Chunk next[BLOCKS];
    EACH(b, BLOCKS) next[b].upper = from[starts[b][0]], next[b].lower = from[starts[b][1]];
    EACH(step, 2) EACH(pair, 4) held[step][pair] = weights[(step * 4 + pair) * 32];

    float sums[BLOCKS][8][4];
    EACH(c, 2) {
        const uint4 bias = part ? (uint4)0 : biases[(panel * 2 + c) * 4 + lane % 4];
        EACH(b, BLOCKS) start_tiles(sums[b] + 4 * c, bias);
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
            EACH(b, BLOCKS) multiply_pair(warp, sums[b] + 2 * pair, left_operand(now[b], step), held[step][pair]);
            held[step][pair] = weights[(step * 4 + pair) * 32];
        }
    }

#if PARTS > 1
    local float4 parts[PARTS][8][32];
    EACH(t, 8) parts[part][t][lane] = (float4)(sums[0][t][0], sums[0][t][1], sums[0][t][2], sums[0][t][3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part) return;
    EACH(t, 8) EACH(other, PARTS - 1) {
        const float4 sum = parts[other + 1][t][lane];
        sums[0][t][0] += sum.x, sums[0][t][1] += sum.y, sums[0][t][2] += sum.z, sums[0][t][3] += sum.w;
    }
#endif

    EACH(b, BLOCKS) {
        activate_tiles(sums[b]);
        EACH(c, 2) {
            const Chunk chunk = pack_chunk(sums[b] + 4 * c);
            const uint row = top + b * 16, column = wanted * 2 + c, at = (row * width + column) * 4 + lane % 4;
            if (column < width && row < rows) to[at] = chunk.upper;
            if (column < width && row + 8 < rows) to[at + 8 * width * 4] = chunk.lower;
        }
    }
}
