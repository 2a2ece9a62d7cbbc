// A dense layer with its bias and FUNCTION, on matrix units. `depth` and `width` count chunks.
//
// A warp sums BLOCKS blocks of rows by 64 columns. A work-group is DOWN by ACROSS warps, or else
// PARTS warps that share out the depth. Reads past an edge are clamped, and what they yield is not
// stored.

#define ITEMS (32 * DOWN * ACROSS * PARTS)

#if BLOCKS == 4
// Large tiles pass through local memory, two chunks ahead of the arithmetic. Their loads put the
// inputs in their natural order, and so do their weights.
#define STAGES 3
#define STAGE ((DOWN + ACROSS) * 256)  // [row][8 inputs], then [panel][step][pair of tiles][lane]
#define PLACE(row, octet) ((row) * 4 + ((octet) ^ (row) / 2 % 4))  // avoids bank conflicts
#define ROW_COPIES (8 / ACROSS)
#define WEIGHT_COPIES (8 / DOWN)

INLINE void copy_chunk(local uint4 *stage, global const uint4 *from, const uint *row_starts,
                       global const uint4 *weights, const uint *weight_starts) {
    EACH(i, ROW_COPIES) start_copy(stage + i * ITEMS + PLACE(get_local_id(0) / 4, get_local_id(0) % 4), from + row_starts[i]);
    EACH(i, WEIGHT_COPIES) start_copy(stage + DOWN * 256 + i * ITEMS + get_local_id(0), weights + weight_starts[i]);
}
#else
// Small ones wait for memory, so they load several chunks at once, straight into registers.
#define BURST 4

// Past the `rest` of the chunks, the rows are zero. The first burst takes plain loads, or the
// compiler would merge it with the others at the head of the loop, among the products.
INLINE void load_burst(Chunk *rows, uint4 (*held)[8], global const uint4 *upper, global const uint4 *lower,
                       global const uint4 *weights, uint rest, bool is_first) {
    EACH(i, BURST) {
        rows[i].upper = i < rest ? upper[i * 4] : (uint4)0;
        rows[i].lower = i < rest ? lower[i * 4] : (uint4)0;
        global const uint4 *chunk = weights + min((uint)i, rest - 1) * 256;
        EACH(j, 8) held[i][j] = is_first ? chunk[j * 32] : load_now(chunk + j * 32);
    }
}
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(Slice slice, uint rows_per_board, uint depth, uint width, global const uint4 *restrict from,
             global const uint4 *restrict weights, global const uint4 *restrict biases, global uint4 *restrict to) {
    DECLARE_WARP(ITEMS);
    const uint item = get_local_id(0), lane = item % 32;
    const uint across = item / 32 % ACROSS, down = item / 32 / ACROSS % DOWN, part = item / 32 / (DOWN * ACROSS) % PARTS;
    const uint rows = COUNT(slice) * rows_per_board, panels = (width + 1) / 2, groups_across = (panels + ACROSS - 1) / ACROSS;
    const uint group_top = get_group_id(0) / groups_across * DOWN * BLOCKS * 16, group_left = get_group_id(0) % groups_across * ACROSS;
    const uint top = group_top + down * BLOCKS * 16 + lane / 4, wanted = group_left + across, panel = min(wanted, panels - 1);
    uint4 bias[2];
    EACH(c, 2) bias[c] = part ? (uint4)0 : biases[(panel * 2 + c) * 4 + lane % 4];
    float sums[BLOCKS][8][4];

#if BLOCKS == 4
    local uint4 stages[STAGES * STAGE];
    uint row_starts[ROW_COPIES], weight_starts[WEIGHT_COPIES];
    EACH(i, ROW_COPIES) row_starts[i] = min(group_top + (i * ITEMS + item) / 4, rows - 1) * depth * 4 + item % 4;
    EACH(i, WEIGHT_COPIES) weight_starts[i] = min(group_left + (i * ITEMS + item) / 256, panels - 1) * depth * 256 + (i * ITEMS + item) % 256;
    EACH(chunk, STAGES - 1) {
        if (chunk < depth) copy_chunk(stages + chunk * STAGE, from + chunk * 4, row_starts, weights + chunk * 256, weight_starts);
        close_copies();
    }
    EACH(b, BLOCKS) EACH(c, 2) start_tiles(sums[b] + 4 * c, bias[c]);
    uint chunk = 0, slot = 0;
    NO_UNROLL do {
        await_older_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        uint2 left[2][BLOCKS][2];
        uint4 right[2][4];
        EACH(step, 2) {
            const uint first = slot * STAGE + down * 256 + PLACE(lane % 16, 2 * step + lane / 16);
            EACH(b, BLOCKS) load_operands(warp, left[step][b], (local const ushort *)stages, 16 * (first + b * 64));
            EACH(pair, 4) right[step][pair] = stages[slot * STAGE + (DOWN + across) * 256 + (step * 4 + pair) * 32 + lane];
        }
        const uint coming = chunk + STAGES - 1, freed = slot ? slot - 1 : STAGES - 1;
        if (coming < depth) copy_chunk(stages + freed * STAGE, from + coming * 4, row_starts, weights + coming * 256, weight_starts);
        close_copies();
        EACH(step, 2) EACH(pair, 4) EACH(b, BLOCKS)
            multiply_pair(warp, sums[b] + 2 * pair, (uint4)(left[step][b][0], left[step][b][1]), right[step][pair]);
        slot = slot + 1 < STAGES ? slot + 1 : 0;
    } while (++chunk < depth);
#else
    const uint chunks = depth / PARTS, upper = min(top, rows - 1) * depth * 4, lower = min(top + 8, rows - 1) * depth * 4;
    from += part * chunks * 4 + lane % 4;
    weights += (panel * depth + part * chunks) * 256 + lane;
    Chunk now[BURST];
    uint4 held[BURST][8];
    load_burst(now, held, from + upper, from + lower, weights, chunks, true);
    EACH(c, 2) start_tiles(sums[0] + 4 * c, bias[c]);
    uint rest = chunks;
    NO_UNROLL do {
        EACH(i, BURST) EACH(j, 8) multiply_pair(warp, sums[0] + j % 4 * 2, left_operand(now[i], j / 4), held[i][j]);
        rest -= min(rest, (uint)BURST);
        from += BURST * 4;
        weights += BURST * 256;
        if (rest) load_burst(now, held, from + upper, from + lower, weights, rest, false);
    } while (rest);
#endif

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
            const Chunk result = pack_chunk(sums[b] + 4 * c);
            const uint row = top + b * 16, column = wanted * 2 + c, at = (row * width + column) * 4 + lane % 4;
            if (column < width && row < rows) to[at] = result.upper;
            if (column < width && row + 8 < rows) to[at + 8 * width * 4] = result.lower;
        }
    }
}
