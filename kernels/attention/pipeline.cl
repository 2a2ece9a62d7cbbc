// The large GEMMs of a transformer, as a multistage pipeline (the term is CUTLASS's): asynchronous
// copies fill a ring of STAGES buffers in local memory while the tensor cores work on an earlier one.
//
// A work-group computes tiles of ROWS by COLUMNS outputs. It is persistent: it takes one tile after
// another, so the next tile's first stages arrive during this one's epilogue. Each of its GROUPS
// warpgroups has BLOCKS blocks of 64 rows, and each warp 16 rows of each block, with all the columns.
// That is the layout of Hopper's `wgmma`, which WARPGROUPS turns on. It is asynchronous, so the warps
// run the pieces of one tile's epilogue while it multiplies the next. Otherwise `mma.sync` multiplies,
// and the epilogue follows.
//
// A stage holds 128 bytes of each row of both operands: 64 inputs in fp16, or 128 in int8. Its 16-byte
// cells are swizzled, so that eight rows' cells of one column lie in different banks.
//
//   weights  [stage][output][cell ^ output % 8], and a tile's worth to spare. Each chunk of 32 outputs
//            is in the order that fragments.cl explains.
//   affine   [bias or scale][output]
//   stage    [ROWS rows, then COLUMNS outputs][cell ^ row % 8]

#define STAGE ((ROWS + COLUMNS) * 8)
// Whether Hopper's copy engine brings the rows too, and not only the weights.
#define BULK_ROWS (WARPGROUPS && TILED_FROM)

typedef struct {
    uint4 stages[STAGES * STAGE + WARPGROUPS * EXCHANGE];
    Terms terms[1 + WARPGROUPS];
#if WARPGROUPS
    RowCopy row_copies[ROWS / 64];
    ulong arrivals[STAGES + 1];  // an mbarrier for each stage's bulk copies, and one for the terms'
#endif
} Memory;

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
INLINE void load_stage(Loader *loader, local Memory *memory) {
    const uint item = get_local_id(0), row = item / 8, pitch = loader->steps * 8, column = loader->step * 8 + item % 8;
    local uint4 *stage = memory->stages + loader->slot * STAGE, *to = stage + row * 8 + (item ^ row) % 8;
    global const uint4 *weights = loader->weights + (loader->step * loader->outputs + loader->left) * 8;
    if (loader->top < loader->rows) {
        if (!BULK_ROWS) EACH(pass, ROWS * 8 / ITEMS)
            copy_async(to + pass * ITEMS, loader->from + cell_at(TILED_FROM, min(loader->top + row + pass * ITEMS / 8, loader->rows - 1), column, pitch));
#if WARPGROUPS
        local ulong *arrival = memory->arrivals + loader->slot;
        if (item == ITEMS - 32) {
            expect_bytes(arrival, (BULK_ROWS * ROWS + COLUMNS) * 128);
            if (BULK_ROWS) EACH(b, ROWS / 64)
                copy_bulk(stage + b * 512, loader->from + (min(loader->top + b * 64, loader->rows - 64) * pitch + loader->step * 512), 64 * 128, arrival);
            copy_bulk(stage + ROWS * 8, weights, COLUMNS * 128, arrival);
        }
#else
        EACH(pass, (COLUMNS * 8 + ITEMS - 1) / ITEMS)
            if ((pass + 1) * ITEMS <= COLUMNS * 8 || pass * ITEMS + item < COLUMNS * 8)
                copy_async(stage + ROWS * 8 + pass * ITEMS + item, weights + pass * ITEMS + item);
#endif
    }
    if (!BULK_ROWS) commit_copies();
    loader->slot = loader->slot + 1 < STAGES ? loader->slot + 1 : 0;
    if (++loader->step == loader->steps) open_tile(loader, loader->tile + get_num_groups(0));
}

// Adds the product of the stage in `slot`, which has four steps of 32 bytes. Unless it `adds`, wgmma starts from zero.
INLINE void multiply_stage(Warp warp, Accumulators acc, local const uint4 *stages, uint slot, bool adds) {
    local const ushort *memory = (local const ushort *)stages;
    const uint a = slot * STAGE * 16 + get_local_id(0) / 128 * BLOCKS * 64 * 128, b = (slot * STAGE + ROWS * 8) * 16;
#if WARPGROUPS
    wgmma_fence();
    EACH(step, 4) EACH(block, BLOCKS) wgmma_swizzled(acc[block], adds || step, memory, a + block * 64 * 128 + step * 32, b + step * 32);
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

INLINE void clear_sums(Accumulators acc) {
    EACH(b, BLOCKS) EACH(t, TILES) EACH(i, SUMS_EACH) acc[b][t][i] = 0;
}

// A row of `from` has `steps` stages, at least two, and `width` counts chunks. Rows in int8 have `from_scales`.
// Unless `count` is zero, the tokens still lack a layer norm over so many channels, and have `moments`.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void pipelined(Slice slice, uint rows_per_board, uint steps, uint width, global const uint4 *restrict from, global const float *restrict from_scales,
               global const uint4 *restrict weights, global const float4 *restrict affine, uint count, uint epsilon_bits,
               global const float2 *restrict moments, uint biased, global const uint4 *restrict generated, global uint4 *to, global float2 *new_moments) {
    local Memory memory __attribute__((aligned(WARPGROUPS ? 1024 : 128)));
    DECLARE_WARP(ITEMS);
    const uint rows = COUNT(slice) * rows_per_board, across = (width + CHUNKS - 1) / CHUNKS, tiles = (rows + ROWS - 1) / ROWS * across;
    const Output out = {to, new_moments, generated, rows, width, biased};
    const TermSources sources = {affine, from_scales, moments, count, epsilon_bits};

#if WARPGROUPS
    if (get_local_id(0) <= STAGES) init_mbarrier(memory.arrivals + get_local_id(0));
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    Loader loader = {from, weights, rows, width * 32, steps, across, 0, 0, 0, 0, 0};
    open_tile(&loader, get_group_id(0));
    NO_UNROLL for (int i = 0; i < STAGES - 1; i++) load_stage(&loader, &memory);

    Accumulators acc;
    Held held = {};
    Tile tile = {0, 0, memory.terms, memory.stages + STAGES * STAGE};
    uint slot = STAGES - 1;
#if WARPGROUPS
    uint phase = 0, turn = 0, done = PIECES;
    clear_sums(acc);
    if (!BULK_ROWS) {
        wait_for_copies(STAGES - 2);
        fence_async_proxy();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint index = get_group_id(0); index < tiles; index += get_num_groups(0)) {
        // `tile` is the one before, of whose pieces `done` are done.
        const Tile next = {index / across * ROWS, index % across * COLUMNS, memory.terms + turn, tile.exchange};
        NO_UNROLL for (uint step = 0; step < steps; step++) {
            slot = slot + 1 < STAGES ? slot + 1 : 0;
            wait_for_mbarrier(memory.arrivals + slot, phase);
            phase ^= slot == STAGES - 1;
            multiply_stage(warp, acc, memory.stages, slot, step > 0);
            NO_UNROLL for (; done * (steps - FIRST_STEP) < (step + 1 - FIRST_STEP) * PIECES; done++) finish_piece(warp, &held, out, tile, done);
            if (step == 0 && get_local_id(0) == 0) request_terms(memory.terms + turn, memory.row_copies, memory.arrivals + STAGES, sources, out, next);
            if (step == steps / 2) prefetch_tile(out, next);
            if (step == steps - 1) {
                wait_for_mbarrier(memory.arrivals + STAGES, turn);
                receive_terms(memory.terms + turn, memory.row_copies, sources);
            }
            wgmma_wait_for_earlier();
            if (!BULK_ROWS) {
                wait_for_copies(STAGES - 3);
                fence_async_proxy();
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(&loader, &memory);
        }
        tile = next, turn ^= 1, done = 0;
        hold_tile(warp, &held, acc, out, tile);
    }
    finish_tile(warp, &held, out, tile);
#else
    NO_UNROLL for (uint index = get_group_id(0); index < tiles; index += get_num_groups(0)) {
        tile.top = index / across * ROWS, tile.left = index % across * COLUMNS;
        clear_sums(acc);
        NO_UNROLL for (uint step = 0; step < steps; step++) {
            slot = slot + 1 < STAGES ? slot + 1 : 0;
            wait_for_copies(STAGES - 2);
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(&loader, &memory);
            multiply_stage(warp, acc, memory.stages, slot, true);
            if (step == steps - 2) {
                prefetch_tile(out, tile);
                load_terms(memory.terms, sources, out, tile);
            }
        }
        // No copy goes to the last stage's slot before the next barrier of the loop above.
        tile.exchange = memory.stages + slot * STAGE;
        hold_tile(warp, &held, acc, out, tile);
        finish_tile(warp, &held, out, tile);
    }
#endif
}
