// The kernels around the GEMMs of a hybrid network on the portable path, in OpenCL C 1.1. None
// needs local memory or a work-group of any size.
//
// The trunk is [board][square][channel] floats. What the GEMMs read and write has the same order, in
// the formats of precision.cl. Channels come in octets (vectors of eight), and those past a layer's own are zero.

// Unpacks the input for the stem, as `unpack_input` in ../layers.cl does for other networks.
kernel void unpack_tactical(Slice slice, global const ulong *restrict input, global STORED *restrict tiles) {
    const uint index = get_global_id(0) / TACTICAL_PLANES, plane = get_global_id(0) % TACTICAL_PLANES;
    if (index >= COUNT(slice)) return;
    global const ulong *masks = board_masks(input, slice, index);
    float board[64];
    UNROLL for (int s = 0; s < 64; s++) board[s] = tactical_input(masks, plane, s);
    store_tiles(board, tiles + index * 144 * TACTICAL_PLANES + plane, 36 * TACTICAL_PLANES, TACTICAL_PLANES);
}

// Writes the four relations of each [board][square].
kernel void relate_squares(Slice slice, global const ulong *restrict input, global ulong4 *restrict relations) {
    const uint row = get_global_id(0);
    if (row / 64 >= COUNT(slice)) return;
    relations[row] = square_relations(board_masks(input, slice, row / 64), row % 64);
}

#define ADD_BRANCH 1
#define NORMALISE 2

// Adds `branch` to the trunk, or replaces it with the trunk's RMS norm over `count` channels, or
// does one after the other. A work-item takes a square.
kernel void residual_norm(Slice slice, uint octets, uint count, uint stages, uint epsilon_bits,
                        global float8 *restrict trunk, global Octet *restrict branch) {
    const uint row = get_global_id(0);
    if (row / 64 >= COUNT(slice)) return;
    trunk += row * octets;
    branch += row * octets;
    float squares = 0.0f;
    for (uint i = 0; i < octets; i++) {
        float8 x = trunk[i];
        if (stages & ADD_BRANCH) trunk[i] = x += WIDEN(8, branch[i]);
        squares += dot_octets(x, x, 0.0f);
    }
    const float factor = rsqrt(squares / count + as_float(epsilon_bits));
    if (stages & NORMALISE) for (uint i = 0; i < octets; i++) branch[i] = NARROW(8, trunk[i] * factor);
}

// A work-item runs one query of one head, whose logits never leave its registers. They are in
// base 2, for exp2. Neighbouring items read the same keys and values.
//
//   projections  [square][query, key or value][head][octet]
//   biases       [head][256]: the 225 offsets' biases, and from 240 the sum of the relations' weights
//                for each set of them
//   to           [square][head][octet]
kernel void attend_related(Slice slice, uint heads, uint octets, global const Octet *restrict projections,
                           global const ulong4 *restrict relations, global const float *restrict biases, global Octet *restrict to) {
    const uint square = get_global_id(0) % 64, head = get_global_id(0) / 64 % heads, board = get_global_id(0) / 64 / heads;
    if (board >= COUNT(slice)) return;
    const uint width = heads * octets, pitch = 3 * width;
    projections += board * 64 * pitch + head * octets;
    biases += head * 256;

    const ulong4 related = relations[board * 64 + square];
    float logits[64];
    UNROLL for (uint first = 0; first < 4; first++) {
        // Nibble n is the set of relations with key `4 * n + first`.
        const ulong4 bits = related >> (ulong)first & 0x1111111111111111UL;
        const ulong sets = bits.x | bits.y << 1 | bits.z << 2 | bits.w << 3;
        UNROLL for (uint n = 0; n < 16; n++)
            logits[4 * n + first] = biases[offset_index(square, 4 * n + first)] + biases[240 + ((uint)(sets >> 4 * n) & 15)];
    }
    // The loops step through the keys and values: AMD's compiler would keep 64 indices in registers.
    for (uint octet = 0; octet < octets; octet++) {
        const float8 query = WIDEN(8, projections[square * pitch + octet]);
        global const Octet *keys = projections + width + octet;
        UNROLL for (uint key = 0; key < 64; key++, keys += pitch) logits[key] = dot_octets(query, WIDEN(8, *keys), logits[key]);
    }

    float row_max = logits[0], total = 0.0f;
    UNROLL for (int key = 1; key < 64; key++) row_max = fmax(row_max, logits[key]);
    UNROLL for (int key = 0; key < 64; key++) total += logits[key] = exp2(logits[key] - row_max);

    for (uint octet = 0; octet < octets; octet++) {
        global const Octet *values = projections + 2 * width + octet;
        float sums[8] = {0.0f};
        UNROLL for (uint key = 0; key < 64; key++, values += pitch) add_scaled_octet(sums, logits[key], WIDEN(8, *values));
        to[(board * 64 + square) * width + head * octets + octet] = NARROW(8, vload8(0, sums) * (1.0f / total));
    }
}

// The from-to policy's logits, for the legal moves alone, with `items` work-items for each board.
// `projections` is [square][query or key][octet] floats, with the queries already scaled.
kernel void score_from_to(Slice slice, uint items, global const ulong *restrict input, global const float8 *restrict projections,
                          uint octets, global const float *restrict kind_biases, global float *restrict output) {
    const uint board = get_global_id(0) / items;
    if (board >= COUNT(slice)) return;
    global const uint *starts = move_starts(input, slice) + board;
    for (uint move = starts[0] + get_global_id(0) % items; move < starts[1]; move += items) {
        const uint code = move_offsets(input, slice)[move];
        global const float8 *query = projections + (board * 64 + MOVE_FROM(code)) * 2 * octets;
        global const float8 *key = projections + (board * 64 + MOVE_TO(code)) * 2 * octets + octets;
        float sum = kind_biases[MOVE_KIND(code)];
        for (uint i = 0; i < octets; i++) sum += dot_octets(query[i], key[i], 0.0f);
        move_logits(output, slice)[move] = sum;
    }
}
