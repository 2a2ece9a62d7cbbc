// The last step of each head on the portable path, in OpenCL C 1.1. The policy kernels have
// `items` work-items for each board, which share its legal moves.

// Picks the legal moves' logits from [board][width].
kernel void pick_logits(Slice slice, uint items, global const ulong *restrict input,
                        global const float *restrict all, uint width, global float *restrict output) {
    const uint board = get_global_id(0) / items;
    if (board >= COUNT(slice)) return;
    global const uint *starts = move_starts(input, slice) + board;
    for (uint move = starts[0] + get_global_id(0) % items; move < starts[1]; move += items)
        move_logits(output, slice)[move] = all[board * width + move_offsets(input, slice)[move]];
}

// Queries (already scaled) and keys are [board][square][depth]. `promotions` is [piece][depth],
// and adds to the query of a pawn that promotes to a queen, rook or bishop.
kernel void attend(Slice slice, uint items, global const ulong *restrict input,
                   global const float *restrict queries, global const float *restrict keys, uint depth,
                   global const float *restrict promotions, global float *restrict output) {
    const uint board = get_global_id(0) / items;
    if (board >= COUNT(slice)) return;
    global const uint *starts = move_starts(input, slice) + board;
    for (uint move = starts[0] + get_global_id(0) % items; move < starts[1]; move += items) {
        const uint offset = move_offsets(input, slice)[move], rest = offset - 4096;
        const bool promotes = offset >= 4096;
        global const float *query = queries + (board * 64 + (promotes ? 48 + rest / 24 : offset / 64)) * depth;
        global const float *key = keys + (board * 64 + (promotes ? 56 + rest / 3 % 8 : offset % 64)) * depth;
        float sum = 0.0f;
        for (uint i = 0; i < depth; i++) sum += (query[i] + (promotes ? promotions[rest % 3 * depth + i] : 0.0f)) * key[i];
        move_logits(output, slice)[move] = sum;
    }
}

// Adds up a dense layer whose depth the GEMM took in parts: [board][part][unit] to [board][unit].
kernel void join_parts(Slice slice, uint units, global const float *restrict partial, uint parts,
                       global const float *restrict biases, global float *restrict hidden) {
    const uint board = get_global_id(0) / units, unit = get_global_id(0) % units;
    if (board >= COUNT(slice)) return;
    float sum = biases[unit];
    for (uint part = 0; part < parts; part++) sum += partial[(board * parts + part) * units + unit];
    hidden[get_global_id(0)] = activate(sum, ACTIVATION);
}

// The output layer of the value or moves-left head. `weights` is [output][unit, then the bias].
kernel void score(Slice slice, uint outputs, global const float *restrict hidden, uint units,
                  global const float *restrict weights, uint slot, global float *restrict output) {
    const uint board = get_global_id(0) / outputs, which = get_global_id(0) % outputs;
    if (board >= COUNT(slice)) return;
    weights += which * (units + 1);
    float sum = weights[units];
    for (uint unit = 0; unit < units; unit++) sum += weights[unit] * hidden[board * units + unit];
    board_values(output, slice, board)[slot + which] = sum;
}
