// The losses and the gradients of the heads' outputs.
//
//   targets  Controls, [board] win, draw, loss and scaled plies left, then a probability for each move
//   losses   [board] policy, value, moves left, and a spare
//
// The dense heads' outputs and their gradients are [board][16].

#define POLICY_PLANES 80
#define HUBER 0.2f  // below this, the error of moves left counts quadratically

INLINE float divergence(float target, float log_probability) {
    return target > 0.0f ? target * (log(target) - log_probability) : 0.0f * log_probability;
}

// A work-group takes a board. `d_map` must be zero; `d_planes` gets its sums over the squares.
kernel __attribute__((reqd_work_group_size(MOVE_GROUP, 1, 1)))
void policy_loss(uint boards, global const ulong *restrict input, global const Controls *restrict targets,
                 global const Single *restrict map, global const float *restrict values, uint biases,
                 global Single *restrict d_map, global float *restrict d_planes, global float *restrict losses) {
    local float logits[256], slopes[256];
    local uchar planes[256];
    const Slice all = (Slice)(0, boards, boards, 0);
    const uint board = get_group_id(0), item = get_local_id(0);
    const uint first = move_starts(input, all)[board], moves = min(move_starts(input, all)[board + 1] - first, 256u);
    global const ushort *offsets = move_offsets(input, all) + first;
    global const float *wanted = (global const float *)(targets + 1) + 4 * boards + first;
    for (uint move = item; move < moves; move += MOVE_GROUP) {
        planes[move] = offsets[move] % POLICY_PLANES;
        logits[move] = widen_single(map[board * 64 * POLICY_PLANES + offsets[move]]) + values[biases + planes[move]];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float top = -INFINITY, sum = 0.0f;
    for (uint move = 0; move < moves; move++) top = fmax(top, logits[move]);
    for (uint move = 0; move < moves; move++) sum += exp(logits[move] - top);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint move = item; move < moves; move += MOVE_GROUP) {
        const float log_probability = logits[move] - top - log(sum);
        slopes[move] = (exp(log_probability) - wanted[move]) / boards;
        d_map[board * 64 * POLICY_PLANES + offsets[move]] = narrow_single(slopes[move]);
        logits[move] = divergence(wanted[move], log_probability);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // One plane past the last stands for the loss.
    for (uint plane = item; plane <= POLICY_PLANES; plane += MOVE_GROUP) {
        float total = 0.0f;
        for (uint move = 0; move < moves; move++) total += plane == POLICY_PLANES ? logits[move] : planes[move] == plane ? slopes[move] : 0.0f;
        if (plane == POLICY_PLANES) losses[4 * board] = total;
        else d_planes[board * POLICY_PLANES + plane] = total;
    }
}

kernel void value_loss(uint count, global const Controls *restrict targets, float value_weight, float plies_weight,
                       global const float4 *restrict wdl, global float4 *restrict d_wdl,
                       global const float *restrict plies, global float *restrict d_plies, global float *restrict losses) {
    ITEM_OR_RETURN(board);
    const float4 target = ((global const float4 *)(targets + 1))[board];
    float3 logits = wdl[4 * board].xyz;
    logits -= fmax(logits.x, fmax(logits.y, logits.z));
    logits -= log(dot(exp(logits), (float3)1.0f));
    d_wdl[4 * board] = (float4)((exp(logits) - target.xyz) * value_weight / count, 0.0f);
    losses[4 * board + 1] = divergence(target.x, logits.x) + divergence(target.y, logits.y) + divergence(target.z, logits.z);

    const float error = target.w < 0.0f ? 0.0f : plies[16 * board] - target.w;
    d_plies[16 * board] = clamp(error / HUBER, -1.0f, 1.0f) * plies_weight / count;
    losses[4 * board + 2] = fabs(error) < HUBER ? error * error / (2 * HUBER) : fabs(error) - HUBER / 2;
}
