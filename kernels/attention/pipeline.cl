// The large GEMMs of a transformer, as a multistage pipeline (the term is CUTLASS's): asynchronous
// copies fill a ring of STAGES buffers in local memory while the tensor cores work on an earlier one.
//
// A work-group computes tiles of ROWS by COLUMNS outputs. It is persistent: it takes one tile after
// another, so the next tile's first stages arrive during this one's epilogue. Each of its GROUPS
// warpgroups has BLOCKS blocks of 64 rows, and each warp 16 rows of each block, with all the columns.
// That is the layout of Hopper's `wgmma`, which WARPGROUPS turns on. Otherwise the same is done with `mma.sync`.
//
// A stage holds 128 bytes of each row of both operands: 64 inputs in fp16, or 128 in int8. Its 16-byte
// cells are swizzled, so that eight rows' cells of one column lie in different banks.
//
//   from     [row][input]
//   weights  [stage][output][cell ^ output % 8], and a tile's worth to spare. Each chunk of 32 outputs
//            is in the order that fragments.cl explains.
//   affine   [bias or scale][output]; only int8 uses these scales, and the rows'
//   stage    [ROWS rows, then COLUMNS outputs][cell ^ row % 8]
//
// With ATTENDS, the outputs are [head][query, key or value][32] and a block is a board. The epilogue
// then runs the heads, so their inputs never reach global memory, and `to` is [row][head][32].

#define ITEMS (128 * GROUPS)
#define BLOCKS (ROWS / 64 / GROUPS)
#define TILES (COLUMNS / 8)
#define HEADS (COLUMNS / 96)
#define STAGE ((ROWS + COLUMNS) * 8)
// The stages in flight. A wgmma may still be reading the stage before the present one.
#define AHEAD (STAGES - 1 - WARPGROUPS)

typedef Sum Accumulators[BLOCKS][TILES][SUMS_EACH];

// The sizes of a GEMM, and where its copies have got to.
typedef struct {
    global const uint4 *from, *weights;
    uint rows, outputs, steps, across;
    uint tile, top, left, step, slot;
} Loader;

INLINE void open_tile(Loader *loader, uint tile) {
    loader->tile = tile;
    loader->top = tile / loader->across * ROWS;
    loader->left = tile % loader->across * COLUMNS;
    loader->step = 0;
}

// Starts the copies of the next stage. The results of rows and outputs past an edge are not stored.
// Hopper's copy engine takes the weights in one piece, and signals the slot's mbarrier in `arrivals`.
INLINE void load_stage(Loader *loader, local uint4 *stages, local ulong *arrivals) {
    const uint item = get_local_id(0), row = item / 8, pitch = loader->steps * 8, column = loader->step * 8 + item % 8;
    local uint4 *stage = stages + loader->slot * STAGE, *to = stage + row * 8 + (item ^ row) % 8;
    global const uint4 *weights = loader->weights + (loader->step * loader->outputs + loader->left) * 8;
    if (loader->top < loader->rows) {
        EACH(pass, ROWS * 8 / ITEMS)
            copy_async(to + pass * ITEMS, loader->from + (min(loader->top + row + pass * ITEMS / 8, loader->rows - 1) * pitch + column));
#if WARPGROUPS
        if (item == 0) copy_bulk(stage + ROWS * 8, weights, COLUMNS * 128, arrivals + loader->slot);
#else
        EACH(pass, (COLUMNS * 8 + ITEMS - 1) / ITEMS)
            if ((pass + 1) * ITEMS <= COLUMNS * 8 || pass * ITEMS + item < COLUMNS * 8)
                copy_async(stage + ROWS * 8 + pass * ITEMS + item, weights + pass * ITEMS + item);
#endif
    }
    commit_copies();
    loader->slot = loader->slot + 1 < STAGES ? loader->slot + 1 : 0;
    if (++loader->step == loader->steps) open_tile(loader, loader->tile + get_num_groups(0));
}

// Adds the product of the stage in `slot`. It has four steps of 32 bytes.
INLINE void multiply_stage(Warp warp, Accumulators acc, local const uint4 *stages, uint slot) {
    local const ushort *memory = (local const ushort *)stages;
    const uint a = slot * STAGE * 16 + get_local_id(0) / 128 * BLOCKS * 64 * 128, b = (slot * STAGE + ROWS * 8) * 16;
#if WARPGROUPS
    wgmma_fence();
    EACH(step, 4) EACH(block, BLOCKS) wgmma_swizzled(acc[block], memory, a + block * 64 * 128 + step * 32, b + step * 32);
    wgmma_end_group();
#else
    const uint lane = get_local_id(0) % 32, a_row = get_local_id(0) / 32 % 4 * 16 + lane % 16, b_row = lane / 16 * 8 + lane % 8;
    EACH(step, 4) {
        uint2 a_frag[BLOCKS][2], b_frag[2];
        EACH(block, BLOCKS) load_b_fragments(warp, a_frag[block], memory, a + (block * 64 + a_row) * 128 + ((2 * step + lane / 16) ^ lane % 8) * 16);
        EACH(pair, TILES / 2) {
            load_b_fragments(warp, b_frag, memory, b + (pair * 16 + b_row) * 128 + ((2 * step + lane / 8 % 2) ^ lane % 8) * 16);
            EACH(block, BLOCKS) EACH(t, 2) mma_sums(warp, acc[block][2 * pair + t], (uint4)(a_frag[block][0], a_frag[block][1]), b_frag[t]);
        }
    }
#endif
}

INLINE void finish_products(Accumulators acc) {
#if WARPGROUPS
    EACH(b, BLOCKS) wgmma_wait_swizzled(acc[b]);
#endif
}

// Chunk `c` of a block's outputs, with their scales, biases and FUNCTION.
INLINE Chunk finish_chunk(Sum (*acc)[SUMS_EACH], int c, local const float *affine, float2 row_scales) {
    float tiles[4][4];
    EACH(t, 4) {
        local const float2 *pair = (local const float2 *)affine + c * 16 + get_local_id(0) % 4 * 4 + t;
        float4 x = sums_as_floats(acc[4 * c + t]);
        if (SUMS == INT32_SUMS) x *= pair[COLUMNS / 2].xyxy * row_scales.xxyy;
        x += pair[0].xyxy;
        tiles[t][0] = activate_fast(x.x), tiles[t][1] = activate_fast(x.y);
        tiles[t][2] = activate_fast(x.z), tiles[t][3] = activate_fast(x.w);
    }
    return pack_chunk(tiles);
}

#if ATTENDS
// Where the biases of a warp's 16 queries begin.
INLINE uint biases_at(uint row, uint rows, uint head, uint heads) {
    return (min(row, rows - 1) / 64 * heads + min(head, heads - 1)) * 512 + row / 16 % 4 * 128;
}

// A warp keeps its queries, and gets the board's other keys and values through `exchange`, which is
// [block][head][keys or values][8 squares][lane]. `row` is the lane's first.
INLINE void attend_tile(Warp warp, Accumulators acc, local const float *affine, const float2 *row_scales, local uint4 *exchange,
                        uint row, uint rows, uint first_head, uint heads, uint biased, global const uint4 *restrict generated, global uint4 *restrict to) {
    const uint lane = get_local_id(0) % 32, own = get_local_id(0) / 32 % 4;
    exchange += get_local_id(0) / 128 * BLOCKS * HEADS * 512 + lane;
    uint4 biases[BLOCKS][HEADS][4];
    Chunk queries[BLOCKS][HEADS], keys[BLOCKS][HEADS], values[BLOCKS][HEADS];
    EACH(b, BLOCKS) EACH(h, HEADS) {
        global const uint4 *source = generated + biases_at(row + b * 64, rows, first_head + h, heads) + lane;
        EACH(step, 4) biases[b][h][step] = biased ? load_early(source + step * 32) : (uint4)0;
    }
    finish_products(acc);
    EACH(b, BLOCKS) EACH(h, HEADS) {
        queries[b][h] = finish_chunk(acc[b], 3 * h, affine, row_scales[b]);
        keys[b][h] = finish_chunk(acc[b], 3 * h + 1, affine, row_scales[b]);
        const Chunk chunk = finish_chunk(acc[b], 3 * h + 2, affine, row_scales[b]);
        values[b][h].upper = transpose_row(warp, chunk.upper), values[b][h].lower = transpose_row(warp, chunk.lower);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(b, BLOCKS) EACH(h, HEADS) {
        local uint4 *place = exchange + (b * HEADS + h) * 512 + own * 64;
        place[0] = keys[b][h].upper, place[32] = keys[b][h].lower;
        place[256] = values[b][h].upper, place[288] = values[b][h].lower;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(b, BLOCKS) EACH(h, HEADS) {
        Head head;
        head.source = 0;
        EACH(step, 4) head.biases[step] = biases[b][h][step];
        EACH(n, 8) head.keys[n] = exchange[(b * HEADS + h) * 512 + n * 32], head.values[n] = exchange[(b * HEADS + h) * 512 + 256 + n * 32];
        float output[4][4];
        attend_block(warp, output, &head, 0, a_fragment(queries[b][h], 0), a_fragment(queries[b][h], 1));
        const Chunk chunk = pack_chunk(output);
        const uint at = ((row + b * 64) * heads + first_head + h) * 4 + lane % 4;
        if (row + b * 64 < rows && first_head + h < heads) to[at] = chunk.upper, to[at + 32 * heads] = chunk.lower;
    }
}
#endif

// A row of `from` has `steps` stages, at least two, and `width` counts chunks. With `biased`,
// `generated` has the heads' biases, as for heads.cl.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void pipelined(Slice slice, uint rows_per_board, uint steps, uint width, global const uint4 *restrict from, global const float *restrict from_scales,
               global const uint4 *restrict weights, global const float *restrict affine, uint biased, global const uint4 *restrict generated,
               global uint4 *restrict to) {
    local uint4 stages[STAGES * STAGE + COLUMNS / 2 + (STAGES + 1) / 2] __attribute__((aligned(1024)));
    DECLARE_WARP(ITEMS);
    local float *tile_affine = (local float *)(stages + STAGES * STAGE);
    local ulong *arrivals = (local ulong *)(tile_affine + 2 * COLUMNS);
    const uint item = get_local_id(0), lane = item % 32, rows = COUNT(slice) * rows_per_board, outputs = width * 32;
    const uint across = (outputs + COLUMNS - 1) / COLUMNS, tiles = (rows + ROWS - 1) / ROWS * across;

#if WARPGROUPS
    if (item < STAGES) init_mbarrier(arrivals + item);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
    uint phase = 0;
#endif
    Loader loader = {from, weights, rows, outputs, steps, across, 0, 0, 0, 0, 0};
    open_tile(&loader, get_group_id(0));
    NO_UNROLL for (int i = 0; i < AHEAD; i++) load_stage(&loader, stages, arrivals);

    uint slot = STAGES - 1;
    NO_UNROLL for (uint tile = get_group_id(0); tile < tiles; tile += get_num_groups(0)) {
        const uint left = tile % across * COLUMNS, row = tile / across * ROWS + item / 128 * BLOCKS * 64 + item / 32 % 4 * 16 + lane / 4;
        float2 row_scales[BLOCKS];
        Accumulators acc;
        EACH(b, BLOCKS) {
            row_scales[b] = SUMS == INT32_SUMS ? (float2)(from_scales[min(row + b * 64, rows - 1)], from_scales[min(row + b * 64 + 8, rows - 1)]) : 1.0f;
            EACH(t, TILES) EACH(i, SUMS_EACH) acc[b][t][i] = 0;
#if ATTENDS
            if (biased) EACH(h, HEADS) prefetch_l2(generated + biases_at(row + b * 64, rows, left / 96 + h, width / 3) + lane % 16 * 8);
#endif
        }

        NO_UNROLL for (uint step = 0; step < steps; step++) {
            slot = slot + 1 < STAGES ? slot + 1 : 0;
            wait_for_copies(AHEAD - 1);
#if WARPGROUPS
            fence_async_proxy();
            barrier(CLK_LOCAL_MEM_FENCE);
            wait_for_mbarrier(arrivals + slot, phase);
            phase ^= slot == STAGES - 1;
            multiply_stage(warp, acc, stages, slot);
            load_stage(&loader, stages, arrivals);
            wgmma_wait_for_earlier();
#else
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(&loader, stages, arrivals);
            multiply_stage(warp, acc, stages, slot);
#endif
            if (step == 0)
                for (uint i = item; i < (SUMS == INT32_SUMS ? 2 : 1) * COLUMNS; i += ITEMS)
                    tile_affine[i] = affine[i / COLUMNS * outputs + min(left + i % COLUMNS, outputs - 1)];
        }

#if ATTENDS
        // No copy goes to the last stage's slot before the next barrier of the loop above.
        attend_tile(warp, acc, tile_affine, row_scales, stages + slot * STAGE, row, rows, left / 96, width / 3, biased, generated, to);
#else
        finish_products(acc);
        EACH(b, BLOCKS) EACH(c, COLUMNS / 32) {
            const Chunk chunk = finish_chunk(acc[b], c, tile_affine, row_scales[b]);
            const uint top = row + b * 64, column = left / 32 + c, at = (top * width + column) * 4 + lane % 4;
            if (column < width && top < rows) to[at] = chunk.upper;
            if (column < width && top + 8 < rows) to[at + 32 * width] = chunk.lower;
        }
#endif
    }
}
