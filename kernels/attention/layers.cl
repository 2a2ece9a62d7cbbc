// The kernels around the GEMMs of an attention network, in OpenCL C 1.1. Whatever precision.cl
// stores, they compute in fp32: real networks overflow fp16 in logits and in layer norms.
//
// Activations are [row][channel]. A row is a square of a board, or a whole board. Channels come
// in octets (vectors of eight), and those past a layer's own are zero.

#define GROUP 64

// Unpacks the first `planes` input planes, with `pitch` numbers from one square to the next. They
// are followed by `octets` - planes / 8 octets of `codes`, which is [square][octet].
kernel void unpack_squares(Slice slice, uint octets, uint planes, uint pitch, global const ulong *restrict input,
                           uint clock_plane, global const float8 *restrict codes, global Octet *restrict to) {
    const uint row = get_global_id(0) / octets, octet = get_global_id(0) % octets, square = row % 64;
    if (row / 64 >= COUNT(slice)) return;
    global const ulong *masks = board_masks(input, slice, row / 64);
    float values[8];
    UNROLL for (uint i = 0; i < 8; i++) {
        const uint plane = min(octet * 8 + i, planes - 1);
        values[i] = plane == clock_plane ? board_clock(masks) : (float)(uint)(masks[plane] >> square & 1);
    }
    to[row * (pitch / 8) + octet] = NARROW(8, octet * 8 < planes ? vload8(0, values) : codes[square * octets + octet]);
}

// Unpacks the twelve planes of the pieces as one row, [square][plane].
kernel void unpack_pieces(Slice slice, global const ulong *restrict input, global STORED *restrict to) {
    const uint board = get_global_id(0) / 768, at = get_global_id(0) % 768;
    if (board >= COUNT(slice)) return;
    to[get_global_id(0)] = NARROW(1, (float)(uint)(board_masks(input, slice, board)[at % 12] >> at / 12 & 1));
}

#define ADD_SKIP 1
#define STANDARDISE 2

// The skip connection and the layer norm over `count` channels, in place. `items_per_row` work-items
// take a row. `affine` is [row % period][scale or offset][channel], so it can hold gates too.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void normalise(Slice slice, uint rows_per_board, uint octets, uint count, uint items_per_row, uint stages, uint epsilon_bits,
               global Octet *rows, global const Octet *branch, global const float8 *restrict affine, uint period) {
    local float2 partial_sums[GROUP];
    const uint item = get_local_id(0), first = item % items_per_row, row = get_global_id(0) / items_per_row;
    const uint end = row < COUNT(slice) * rows_per_board ? octets : 0;
    rows += row * octets;
    branch += row * octets;
    affine += row % period * 2 * octets;

    float2 sums = 0.0f;
    for (uint i = first; i < end; i += items_per_row) {
        float8 x = WIDEN(8, rows[i]);
        if (stages & ADD_SKIP) x += WIDEN(8, branch[i]);
        sums = (float2)(dot_octets(x, (float8)1.0f, sums.x), dot_octets(x, x, sums.y));
    }
    partial_sums[item] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    sums = 0.0f;
    for (uint i = 0; i < items_per_row; i++) sums += partial_sums[item - first + i];
    float mean = 0.0f, factor = 1.0f;
    if (stages & STANDARDISE) {
        mean = sums.x / count;
        factor = rsqrt(fabs(sums.y / count - mean * mean) + as_float(epsilon_bits));
    }
    for (uint i = first; i < end; i += items_per_row) {
        float8 x = WIDEN(8, rows[i]);
        if (stages & ADD_SKIP) x += WIDEN(8, branch[i]);
        rows[i] = NARROW(8, (x - mean) * factor * affine[i] + affine[octets + i]);
    }
}

// A work-group runs one head of one board, and a work-item one query, whose logits never leave
// its registers. They are in base 2, for exp2.
//
//   projections  [square][query, key or value][head][octet]
//   biases       [board][head][query][key]
//   to           [square][head][octet]
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void attend_squares(Slice slice, uint heads, uint octets, global const Octet *restrict projections,
                    uint biased, global const Octet *restrict biases, global Octet *restrict to) {
    local float8 squares[64];
    const uint square = get_local_id(0), index = get_group_id(0), width = heads * octets;
    const uint row = index / heads * 64 + square, first = index % heads * octets;
    projections += row * 3 * width + first;

    float logits[64];
    UNROLL for (int rank = 0; rank < 8; rank++) {
        const float8 bias = biased ? WIDEN(8, biases[(index * 64 + square) * 8 + rank]) : (float8)0.0f;
        vstore8(bias * BIAS_SCALE, rank, logits);
    }
    for (uint octet = 0; octet < octets; octet++) {
        const float8 query = WIDEN(8, projections[octet]);
        squares[square] = WIDEN(8, projections[width + octet]);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int key = 0; key < 64; key++) logits[key] = dot_octets(query, squares[key], logits[key]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    float row_max = logits[0], total = 0.0f;
    UNROLL for (int key = 1; key < 64; key++) row_max = fmax(row_max, logits[key]);
    UNROLL for (int key = 0; key < 64; key++) total += logits[key] = exp2(logits[key] - row_max);

    for (uint octet = 0; octet < octets; octet++) {
        squares[square] = WIDEN(8, projections[2 * width + octet]);
        barrier(CLK_LOCAL_MEM_FENCE);
        float sums[8] = {0.0f};
        UNROLL for (int key = 0; key < 64; key++) add_scaled_octet(sums, logits[key], squares[key]);
        to[row * width + first + octet] = NARROW(8, vload8(0, sums) * (1.0f / total));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// The attention policy's logits, for the legal moves alone. `projections` is [square][query or
// key][octet], with the queries already scaled. `promotions` is [piece][octet], and adds to the
// query of a pawn that promotes to a queen, rook or bishop.
kernel void score_moves(Slice slice, uint items, global const ulong *restrict input, global const Octet *restrict projections,
                        uint octets, global const float8 *restrict promotions, global float *restrict output) {
    const uint board = get_global_id(0) / items;
    if (board >= COUNT(slice)) return;
    global const uint *starts = move_starts(input, slice) + board;
    for (uint move = starts[0] + get_global_id(0) % items; move < starts[1]; move += items) {
        const uint offset = move_offsets(input, slice)[move], rest = offset - 4096;
        const bool promotes = offset >= 4096;
        global const Octet *query = projections + (board * 64 + (promotes ? 48 + rest / 24 : offset / 64)) * 2 * octets;
        global const Octet *key = projections + (board * 64 + (promotes ? 56 + rest / 3 % 8 : offset % 64)) * 2 * octets + octets;
        float sum = 0.0f;
        for (uint i = 0; i < octets; i++) sum += dot_octets(WIDEN(8, query[i]), WIDEN(8, key[i]), 0.0f);
        if (promotes) for (uint i = 0; i < octets; i++) sum += dot_octets(promotions[rest % 3 * octets + i], WIDEN(8, key[i]), 0.0f);
        move_logits(output, slice)[move] = sum;
    }
}

// The output layers of the value and moves-left heads, whose hidden layers are `octets` wide.
// `weights` is [one of a board's four values][octet, then the bias].
kernel void score_boards(Slice slice, global const Octet *value, uint value_octets, global const Octet *moves_left,
                         uint moves_left_octets, global const float8 *restrict weights, global float *restrict output) {
    const uint board = get_global_id(0) / 4, slot = get_global_id(0) % 4;
    if (board >= COUNT(slice)) return;
    const uint octets = slot < 3 ? value_octets : moves_left_octets;
    global const Octet *hidden = (slot < 3 ? value : moves_left) + board * octets;
    weights += slot * (value_octets + 1);
    float sum = weights[octets].s0;
    for (uint i = 0; i < octets; i++) sum = dot_octets(weights[i], WIDEN(8, hidden[i]), sum);
    board_values(output, slice, board)[slot] = sum;
}
