// The fused hybrid tower: input planes, convolution blocks, attention layers, the from-to policy
// and the heads' 1x1 convolutions in one launch, on tensor cores. A work-group keeps BOARDS boards in
// local memory in fp16, while the weights stream past from the L2 cache.
//
// Besides what tower_layers.cl needs, the host defines REAL_CHANNELS, HEAD_TILES, EPSILON_BITS, and
// LAYERS, of which the bits of ATTENTION_LAYERS mark those with attention. With INT8, the layers are
// those of int8/layers.cl.
//
//   weights, biases  the stem, each layer, then the policy head. Convolutions are as convolve.cl
//                    lays them out, and attention layers as attention.cl does.

#define CONVOLUTION_WEIGHTS (CHUNKS * CHUNKS * 9 * 32)

DEFINE_STREAM(Policy, policy, 3 * CHUNKS, TILES, AHEAD)
DEFINE_GEMM(Policy, policy, AHEAD)

INLINE float plane_level(global const ulong *masks, uint plane) {
    return tactical_level(masks, plane);
}

// Works out the relations between squares, as attention.cl lays them out.
INLINE void relate_squares(Slice slice, global const ulong *restrict input, local uint2 *relations) {
    for (uint i = get_local_id(0); i < BOARDS * 64; i += ITEMS) {
        const uint board = min((uint)get_group_id(0) * BOARDS + i / 64, COUNT(slice) - 1);
        const ulong4 related = square_relations(board_masks(input, slice, board), i % 64);
        UNROLL for (uint pair = 0; pair < 4; pair++) {
            ulong sets = 0;
            EACH_HALF {
                const ulong4 file = related >> (ulong)(2 * pair + h) & 0x0101010101010101UL;
                sets |= (file.x | file.y << 1 | file.z << 2 | file.w << 3) << 4 * h;
            }
#if INT8
            sets = relation_codes(sets);
#endif
            relations[i * 4 + pair] = (uint2)((uint)sets, (uint)(sets >> 32));
        }
    }
}

// Leaves the policy's queries in map 0 and its keys in map 1. The trunk must be visible to all.
//   weights [tile][embedding, query or key][step][lane]    biases [embedding, query or key][channel]
INLINE void project_policy(Warp warp, WarpWork work, local ushort *maps, Policy *stream, global const float *restrict biases) {
    Biases own_biases[3];
    UNROLL for (int k = 0; k < 3; k++) load_biases(work, own_biases[k], biases + k * CHANNELS);
    Accumulators acc;
    gemm_policy(warp, work, acc, false, stream, 0, maps, 0);
    add_biases(acc, own_biases[0]);
    store_map(warp, work, acc, maps, MAP, false);
    sync_maps();
    gemm_policy(warp, work, acc, false, stream, 1, maps, MAP);
    add_biases(acc, own_biases[1]);
    store_accumulators(warp, work, acc, maps, 0);
    gemm_policy(warp, work, acc, false, stream, 2, maps, MAP);
    add_biases(acc, own_biases[2]);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_accumulators(warp, work, acc, maps, MAP);
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The legal moves' logits. Four lanes share a move.
INLINE void score_moves(Warp warp, Slice slice, global const ulong *restrict input, local const ushort *maps,
                        global const float *restrict kind_biases, global float *restrict output) {
    const uint part = get_local_id(0) % 4, first = get_group_id(0) * BOARDS;
    uint starts[BOARDS + 1];
    UNROLL for (int b = 0; b <= BOARDS; b++) starts[b] = move_starts(input, slice)[min(first + b, COUNT(slice))];
    NO_UNROLL for (uint round = starts[0]; round < starts[BOARDS]; round += ITEMS / 4) {
        const uint unclamped = round + get_local_id(0) / 4, move = min(unclamped, starts[BOARDS] - 1);
        const uint code = move_offsets(input, slice)[move], from = MOVE_FROM(code), to = MOVE_TO(code);
        const float bias = kind_biases[MOVE_KIND(code)];
        uint board = 0;
        UNROLL for (int b = 1; b < BOARDS; b++) board += move >= starts[b];
        float2 sum = 0.0f;
        UNROLL for (int octet = 0; octet < CHANNELS / 8; octet += 4) {
            const uint4 query = *(local const uint4 *)(maps + CELL(board, from / 8, from % 8, octet + part, PITCH));
            const uint4 key = *(local const uint4 *)(maps + MAP + CELL(board, to / 8, to % 8, octet + part, PITCH));
            sum += unpack(query.x) * unpack(key.x) + unpack(query.y) * unpack(key.y);
            sum += unpack(query.z) * unpack(key.z) + unpack(query.w) * unpack(key.w);
        }
        const float logit = sum_row(warp, sum.x + sum.y) + bias;
        if (unclamped == move && part == 0) move_logits(output, slice)[move] = logit;
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void tower(Slice slice, global const ulong *restrict input, global const uchar *restrict planes,
           global const uint4 *restrict weights, global const float *restrict biases,
           global const uint4 *restrict se_weights, global const float *restrict se_biases,
           global const uint4 *restrict head_weights, global const float *restrict head_biases,
           global uint4 *restrict features, global float *restrict output) {
    local ushort maps[ALL_MAPS] __attribute__((aligned(128)));
    local uint2 relations[BOARDS * 256];
#if INT8
    local Int8Memory scratch;
#else
    local float factors[BOARDS * 64] __attribute__((aligned(8)));
#endif
    local float partial[BOARDS * CHANNEL_WARPS * SE_CHANNELS] __attribute__((aligned(8)));
    DECLARE_WARP(ITEMS);
    const WarpWork work = warp_work();
    Accumulators acc;

    relate_squares(slice, input, relations);
    unpack_planes(slice, input, planes, maps);
    CONVOLVE(0, INPUT_PITCH, INPUTS / 16, weights, biases);
    barrier(CLK_LOCAL_MEM_FENCE);
    weights += CHUNKS * (INPUTS / 16) * 9 * 32;
    biases += CHANNELS;

#if INT8
    Fragments trunk;
    pack_activated(trunk, acc);
    store_trunk(warp, work, trunk, maps);
    NO_UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        if ((ulong)ATTENTION_LAYERS >> layer & 1) {
            int8_attention_layer(warp, work, &trunk, maps, &scratch, relations, weights, biases);
            weights += INT8_ATTENTION_WEIGHTS;
            biases += INT8_ATTENTION_BIASES;
            continue;
        }
        int8_block(warp, work, &trunk, maps, &scratch, partial, weights, biases, se_weights, se_biases);
        weights += 2 * INT8_CONVOLUTION_WEIGHTS;
        biases += 4 * CHANNELS;
        se_weights += CHUNKS * 3 * SE_TILES * 32;
        se_biases += SE_CHANNELS + 2 * CHANNELS;
    }
#else
    store_map(warp, work, acc, maps, 0, false);
    NO_UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        if ((ulong)ATTENTION_LAYERS >> layer & 1) {
            attention_layer(warp, work, maps, factors, relations, weights, biases);
            weights += ATTENTION_WEIGHTS;
            biases += ATTENTION_BIASES;
            continue;
        }
        NO_UNROLL for (int second = 0; second < 2; second++) {
            CONVOLVE(second ? MAP : 0, PITCH, CHUNKS, weights, biases);
            if (second) squeeze_excite(warp, work, acc, partial, se_weights, se_biases);
            store_map(warp, work, acc, maps, second ? 0 : MAP, second);
            weights += CONVOLUTION_WEIGHTS;
            biases += CHANNELS;
        }
        se_weights += CHUNKS * 3 * SE_TILES * 32;
        se_biases += SE_CHANNELS + 2 * CHANNELS;
    }
#endif

    Policy stream;
    open_policy(&stream, weights, work.tile);
    sync_maps();
    extract_features(warp, slice, maps, head_weights, head_biases, features);
    project_policy(warp, work, maps, &stream, biases);
    score_moves(warp, slice, input, maps, biases + 3 * CHANNELS, output);
}
