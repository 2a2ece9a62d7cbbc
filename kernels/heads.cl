// The last step of each head on the portable path, in OpenCL C 1.1. The policy kernel has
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

// Adds up the parts of a split-K GEMM: [board][part][unit] to [board][unit].
kernel void reduce_split_k(Slice slice, uint units, global const float *restrict partial, uint parts,
                       global const float *restrict biases, global float *restrict hidden) {
    const uint board = get_global_id(0) / units, unit = get_global_id(0) % units;
    if (board >= COUNT(slice)) return;
    float sum = biases[unit];
    for (uint part = 0; part < parts; part++) sum += partial[(board * parts + part) * units + unit];
    hidden[get_global_id(0)] = activate(sum, ACTIVATION);
}

// The output layer of the value or moves-left head. `weights` is [output][unit, then the bias].
kernel void output_layer(Slice slice, uint outputs, global const float *restrict hidden, uint units,
                  global const float *restrict weights, uint slot, global float *restrict output) {
    const uint board = get_global_id(0) / outputs, which = get_global_id(0) % outputs;
    if (board >= COUNT(slice)) return;
    weights += which * (units + 1);
    float sum = weights[units];
    for (uint unit = 0; unit < units; unit++) sum += weights[unit] * hidden[board * units + unit];
    board_values(output, slice, board)[slot + which] = sum;
}
