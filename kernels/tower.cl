// The fused tower: input planes, every residual block, the convolution policy and the heads'
// 1x1 convolutions in one launch, on tensor cores. A work-group keeps BOARDS boards in local
// memory in fp16, and runs convolve.cl on them layer after layer.
//
// Besides what tower_layers.cl needs, the host defines BLOCKS, CLOCK_PLANE and TRUNK_PITCH, which is
// 0 with a convolution policy and otherwise asks for the tower's output, for the portable policy head.
//
//   weights  [layer], each as convolve.cl lays them out

#define LAYERS (2 * BLOCKS + (TRUNK_PITCH == 0))

INLINE float plane_level(global const ulong *masks, uint plane) {
    return plane == CLOCK_PLANE ? fmin(board_clock(masks), 60000.0f) : 1.0f;
}

// The last policy convolution, for the legal moves alone. Four lanes take a move, and the
// diagonal of an mma's result holds eight moves' dot products.
//   weights [plane][rank offset][file offset][channel]
INLINE void score_moves(Warp warp, Slice slice, global const ulong *restrict input, local const ushort *maps,
                        global const uint4 *restrict weights, global const float *restrict biases, global float *restrict output) {
    const uint lane = get_local_id(0) % 32, first = get_group_id(0) * BOARDS;
    uint starts[BOARDS + 1];
    UNROLL for (int b = 0; b <= BOARDS; b++) starts[b] = move_starts(input, slice)[min(first + b, COUNT(slice))];
    NO_UNROLL for (uint round = starts[0]; round < starts[BOARDS]; round += ITEMS / 4) {
        const uint unclamped = round + get_local_id(0) / 4, move = min(unclamped, starts[BOARDS] - 1);
        const int offset = move_offsets(input, slice)[move], square = offset / 80, plane = offset % 80;
        int board = 0;
        UNROLL for (int b = 1; b < BOARDS; b++) board += move >= starts[b];
        float even[4] = {0.0f, 0.0f, 0.0f, 0.0f}, odd[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        UNROLL for (int tap = 0; tap < 9; tap++) {
            const int rank = square / 8 + tap / 3 - 1, file = square % 8 + tap % 3 - 1;
            const bool inside = rank >= 0 && rank < 8 && file >= 0 && file < 8;
            UNROLL for (int piece = 0; piece < CHANNELS / 8; piece += 4) {
                const uint4 a_frag = weights[(plane * 9 + tap) * (CHANNELS / 8) + piece + lane % 4];
                const int at = MAP + CELL(board, rank, file, piece + lane % 4, PITCH);
                const uint4 b_frag = *(local const uint4 *)(maps + (inside ? at : ZEROS));
                mma(warp, even, a_frag, b_frag.xz);
                mma(warp, odd, a_frag, b_frag.yw);
            }
        }
        if (unclamped == move && lane % 4 == lane / 8)
            move_logits(output, slice)[move] = biases[plane] + (lane / 4 % 2 ? even[1] + odd[3] : even[0] + odd[2]);
    }
}

INLINE void export_trunk(Slice slice, local const ushort *maps, global float2 *restrict trunk) {
#if TRUNK_PITCH
    const uint first = get_group_id(0) * BOARDS, pairs = TRUNK_PITCH / 2;
    for (uint i = get_local_id(0); i < min((uint)BOARDS, COUNT(slice) - first) * 64 * pairs; i += ITEMS) {
        const uint square = i / pairs, cell = CELL(square / 64, square / 8 % 8, square % 8, i % pairs / 4, PITCH);
        trunk[first * 64 * pairs + i] = unpack(*(local const uint *)(maps + cell + i % 4 * 2));
    }
#endif
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void tower(Slice slice, global const ulong *restrict input, global const uchar *restrict planes,
           global const uint4 *restrict weights, global const float *restrict biases,
           global const uint4 *restrict se_weights, global const float *restrict se_biases,
           global const uint4 *restrict head_weights, global const float *restrict head_biases,
           global const uint4 *restrict policy_weights, global const float *restrict policy_biases,
           global uint4 *restrict features, global float2 *restrict trunk, global float *restrict output) {
    local ushort maps[ALL_MAPS] __attribute__((aligned(128)));
#if SE_CHANNELS
    local float partial[BOARDS * CHANNEL_WARPS * SE_CHANNELS] __attribute__((aligned(8)));
#endif
    DECLARE_WARP(ITEMS);
    const WarpWork work = warp_work();
    Accumulators acc;

    unpack_planes(slice, input, planes, maps);
    CONVOLVE(0, INPUT_PITCH, INPUTS / 16, weights, biases);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_map(warp, work, acc, maps, 0, false);
    weights += CHUNKS * (INPUTS / 16) * 9 * 32;

    // The policy head's hidden convolution is the first half of one more block.
    NO_UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        const bool second = layer % 2;
        CONVOLVE(second ? MAP : 0, PITCH, CHUNKS, weights + layer * (CHUNKS * CHUNKS * 9 * 32), biases + (layer + 1) * CHANNELS);
#if SE_CHANNELS
        if (second) squeeze_excite(warp, work, acc, partial, se_weights + layer / 2 * (CHUNKS * 3 * SE_TILES * 32),
                           se_biases + layer / 2 * (SE_CHANNELS + 2 * CHANNELS));
#endif
        store_map(warp, work, acc, maps, second ? 0 : MAP, second);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    extract_features(warp, slice, maps, head_weights, head_biases, features);
    if (TRUNK_PITCH) export_trunk(slice, maps, trunk);
    else score_moves(warp, slice, input, maps, policy_weights, policy_biases, output);
}
