// The convolution blocks and attention layers of the fused hybrid tower in int8. The heads' products
// and the GEMM that reads them stay in fp16, since quantising those would cost what it saves.
//
// Each layer takes the trunk in registers, and leaves the new one both there and in map 0.
//
//   weights  a convolution's are as in fp16, with STEPS chunks. An attention layer has those of attention.cl,
//            then [tile][step][lane] for the heads' output, [tile][half][step][lane] for the hidden layer, and
//            [tile][step][lane] for its output.
//   biases   a convolution's are [bias or scale][channel]. An attention layer has those of attention.cl, then
//            [half][bias or scale][channel] for the hidden layer, and [bias, scale or offset][channel] for its
//            output. The offset is what a sum lacks because its inputs are stored less 128.

#define INT8_CONVOLUTION_WEIGHTS (9 * CHUNKS * STEPS * 32)
#define INT8_ATTENTION_WEIGHTS (9 * CHUNKS * STEPS * 32)
#define INT8_ATTENTION_BIASES (HEADS * HEAD_WORDS + 10 * CHANNELS)

DEFINE_STREAM(Expansion, expansion, 2 * TILES * STEPS, 1, TILES_AHEAD * STEPS)
DEFINE_STREAM(Contraction, contraction, 2 * TILES * STEPS, 1, 2 * STEPS)

INLINE void int8_block(Warp warp, WarpWork work, private Fragments *trunk, local ushort *maps, Int8Scratch scratch, local float *partial,
                       global const uint4 *restrict weights, global const float *restrict biases,
                       global const uint4 *restrict se_weights, global const float *restrict se_biases) {
    NO_UNROLL for (int second = 0; second < 2; second++) {
        Taps stream;
        open_taps(&stream, weights + second * INT8_CONVOLUTION_WEIGHTS, work.tile);
        global const float *own = biases + (2 * second * CHANNELS + work.tile * 16 + work.lane / 4);
        float2 own_biases[TILES], scales[TILES];
        EACH_TILE {
            own_biases[t] = load_channels(own + t * 16);
            scales[t] = load_channels(own + CHANNELS + t * 16);
        }
        float units[WARP_BOARDS];
        quantise(warp, work, trunk, 1, false, maps, scratch, units);
        TileSums sums[TILES];
        convolve_int8(warp, work, sums, &stream, maps);
        Accumulators acc;
        EACH_TILE EACH_BOARD dequantise(acc[t][b], sums[t][b], scales[t] * units[b], own_biases[t]);
        if (second) {
            squeeze_excite(warp, work, acc, partial, se_weights, se_biases);
            EACH_TILE add_to_trunk(warp, work, *trunk, acc, t, maps, true);
        } else {
            pack_activated(*trunk, acc);
        }
    }
}

// The hidden layer before its square, from the trunk.
INLINE void expand(Warp warp, WarpWork work, private Fragments *hidden, private Fragments *trunk, local ushort *maps, Int8Scratch scratch,
                   global const uint4 *restrict weights, global const float *restrict own) {
    Expansion stream;
    open_expansion(&stream, weights, work.tile / TILES);
    float2 biases[TILES][2], scales[TILES][2];
    EACH_TILE EACH_HALF {
        biases[t][h] = load_channels(own + 2 * h * CHANNELS + t * 16);
        scales[t][h] = load_channels(own + (2 * h + 1) * CHANNELS + t * 16);
    }
    quantise_with_norm(warp, work, trunk, maps, scratch);

    TileSums sums[2 * TILES];
    start_tile(warp, sums[0], stream.steps, STEPS, maps, work.board, WARP_BOARDS, true);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_TILE EACH_HALF {
        const int next = 2 * t + h + 1;
        if (next < 2 * TILES) start_tile(warp, sums[next], stream.steps + next * STEPS, STEPS, maps, work.board, WARP_BOARDS, true);
        finish_tile(sums[next - 1], WARP_BOARDS, next == 2 * TILES);
        UNROLL for (int step = (next - 1) * STEPS; step < next * STEPS; step++) load_expansion(&stream, step + TILES_AHEAD * STEPS);
        const uint upper = pack(biases[t][h].x, biases[t][h].x), lower = pack(biases[t][h].y, biases[t][h].y);
        EACH_BOARD UNROLL for (int f = 0; f < 4; f++) {
            const uint4 x = scale_tile(sums[next - 1][b] + 2 * f, scales[t][h]), norm = load_factors(scratch, work.board + b, f);
            hidden[h][t][b][f] = (uint4)(fma_relu_pairs(x.x, norm.x, upper), fma_relu_pairs(x.y, norm.y, lower),
                                         fma_relu_pairs(x.z, norm.z, upper), fma_relu_pairs(x.w, norm.w, lower));
        }
    }
}

// Squares the hidden layer, and adds its output to the trunk.
INLINE void contract(Warp warp, WarpWork work, private Fragments *hidden, private Fragments *trunk, local ushort *maps, Int8Scratch scratch,
                     global const uint4 *restrict weights, global const float *restrict own) {
    end_basic_block();
    Contraction stream;
    open_contraction(&stream, weights, work.tile / TILES);
    float2 biases[TILES], scales[TILES], offsets[TILES];
    EACH_TILE {
        biases[t] = load_channels(own + t * 16);
        scales[t] = load_channels(own + CHANNELS + t * 16);
        offsets[t] = load_channels(own + 2 * CHANNELS + t * 16);
    }
    float units[WARP_BOARDS];
    quantise(warp, work, hidden, 2, true, maps, scratch, units);

    TileSums sums[TILES];
    Accumulators acc;
    UNROLL for (int step = 0; step < 2 * STEPS; step++) load_contraction(&stream, 2 * STEPS + step);
    start_tile(warp, sums[0], stream.steps, 2 * STEPS, maps, work.board, WARP_BOARDS, true);
    EACH_TILE {
        const int next = t + 1;
        if (next < TILES) start_tile(warp, sums[next], stream.steps + next * 2 * STEPS, 2 * STEPS, maps, work.board, WARP_BOARDS, true);
        finish_tile(sums[t], WARP_BOARDS, next == TILES);
        UNROLL for (int step = 0; step < 2 * STEPS; step++) load_contraction(&stream, (next + 1) * 2 * STEPS + step);
        EACH_BOARD {
            const float2 scale = scales[t] * units[b];
            dequantise(acc[t][b], sums[t][b], scale, offsets[t] * scale + biases[t]);
        }
        add_to_trunk(warp, work, *trunk, acc, t, maps, false);
    }
}

INLINE void int8_attention_layer(Warp warp, WarpWork work, private Fragments *trunk, local ushort *maps, Int8Scratch scratch,
                                 local const uint2 *relations, global const uint4 *restrict weights, global const float *restrict biases) {
    const int gemm_weights = CHUNKS * STEPS * 32;
    Outputs stream;
    attend_int8(warp, work, trunk, &stream, maps, scratch, relations, weights, biases);
    Accumulators acc;
    sync_maps();
    gemm_outputs(warp, work, acc, false, &stream, 0, maps, MAP);
    EACH_TILE add_to_trunk(warp, work, *trunk, acc, t, maps, false);

    // Both halves of the hidden layer wait in registers for their common scale.
    Fragments hidden[2];
    global const float *own = biases + HEADS * HEAD_WORDS + 3 * CHANNELS + (work.tile * 16 + work.lane / 4);
    expand(warp, work, hidden, trunk, maps, scratch, weights + 5 * gemm_weights, own);
    contract(warp, work, hidden, trunk, maps, scratch, weights + 7 * gemm_weights, own + 4 * CHANNELS);
}
