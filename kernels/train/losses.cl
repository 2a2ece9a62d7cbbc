// The losses, each with the gradient of its head's outputs.
//
//   targets  Controls, [board] win, draw, loss and scaled plies left, then a probability for each move
//   losses   [board] policy, value, moves left, and a spare
//
// A board's probabilities sum to its weight in the loss, which is mostly 1.
//
// In the policy losses a work-group of MOVE_GROUP items takes a board. Each move's logit has the
// bias of its class, and `d_biases` gets [board][class].

#define MAX_MOVES 256
#define POLICY_PLANES 80
#define MOVE_KINDS 16
#define HUBER 0.2f  // below this, the error of moves left counts quadratically

INLINE float divergence(float target, float total, float log_probability) {
    return target > 0.0f ? target * (log(target / total) - log_probability) : 0.0f * log_probability;
}

typedef struct {
    uint count;
    global const ushort *codes;
    global const float *wanted;
} Moves;

INLINE Moves moves_of(uint boards, global const ulong *input, global const Controls *targets) {
    const Slice all = (Slice)(0, boards, boards, 0);
    global const uint *starts = move_starts(input, all) + get_group_id(0);
    const Moves moves = {min(starts[1] - starts[0], (uint)MAX_MOVES), move_offsets(input, all) + starts[0],
                         (global const float *)(targets + 1) + 4 * boards + starts[0]};
    return moves;
}

#define EACH_OWN_MOVE for (uint move = get_local_id(0); move < moves.count; move += MOVE_GROUP)
#define EACH_MOVE for (uint move = 0; move < moves.count; move++)

// The KL divergence of the softmax of `logits`. `slopes` gets its gradient.
INLINE void softmax_loss(uint boards, Moves moves, local float *logits, local float *slopes, local const uchar *classes,
                         uint class_count, global float *d_biases, global float *losses) {
    const uint board = get_group_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    float top = -INFINITY, sum = 0.0f, wanted = 0.0f;
    EACH_MOVE wanted += moves.wanted[move];
    EACH_MOVE top = fmax(top, logits[move]);
    EACH_MOVE sum += exp(logits[move] - top);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN_MOVE {
        const float log_probability = logits[move] - top - log(sum);
        slopes[move] = (wanted * exp(log_probability) - moves.wanted[move]) / boards;
        logits[move] = divergence(moves.wanted[move], wanted, log_probability);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // One class past the last stands for the loss.
    for (uint which = get_local_id(0); which <= class_count; which += MOVE_GROUP) {
        float total = 0.0f;
        EACH_MOVE total += which == class_count ? logits[move] : classes[move] == which ? slopes[move] : 0.0f;
        if (which == class_count) losses[4 * board] = total;
        else d_biases[board * class_count + which] = total;
    }
}

// The classes are the planes. `d_planes` must be zero.
kernel __attribute__((reqd_work_group_size(MOVE_GROUP, 1, 1)))
void convolution_policy_loss(uint boards, uint pitch, global const ulong *restrict input, global const Controls *restrict targets,
                             global const Single *restrict planes, global const float *restrict parameters, uint biases_at,
                             global Single *restrict d_planes, global float *restrict d_biases, global float *restrict losses) {
    local float logits[MAX_MOVES], slopes[MAX_MOVES];
    local uchar classes[MAX_MOVES];
    const Moves moves = moves_of(boards, input, targets);
#define PLANE_AT(move) (get_group_id(0) * 64 + moves.codes[move] / POLICY_PLANES) * pitch + classes[move]
    EACH_OWN_MOVE {
        classes[move] = moves.codes[move] % POLICY_PLANES;
        logits[move] = widen_single(planes[PLANE_AT(move)]) + parameters[biases_at + classes[move]];
    }
    softmax_loss(boards, moves, logits, slopes, classes, POLICY_PLANES, d_biases, losses);
    EACH_OWN_MOVE d_planes[PLANE_AT(move)] = narrow_single(slopes[move]);
}

// The classes are the kinds of move.
kernel __attribute__((reqd_work_group_size(MOVE_GROUP, 1, 1)))
void from_to_policy_loss(uint boards, uint octets, float scale, global const ulong *restrict input, global const Controls *restrict targets,
                         global const Octet *restrict queries, global const Octet *restrict keys,
                         global const float *restrict parameters, uint biases_at, global Octet *restrict d_queries,
                         global Octet *restrict d_keys, global float *restrict d_biases, global float *restrict losses) {
    local float logits[MAX_MOVES], slopes[MAX_MOVES];
    local uchar classes[MAX_MOVES];
    local ushort codes[MAX_MOVES];
    const Moves moves = moves_of(boards, input, targets);
    const uint first = get_group_id(0) * 64 * octets;
    EACH_OWN_MOVE {
        const uint code = codes[move] = moves.codes[move];
        float8 products = 0.0f;
        _Pragma("unroll 4") for (uint c = first; c < first + octets; c++)
            products += widen_octet(queries[MOVE_FROM(code) * octets + c]) * widen_octet(keys[MOVE_TO(code) * octets + c]);
        classes[move] = MOVE_KIND(code);
        logits[move] = scale * sum_octet(products) + parameters[biases_at + MOVE_KIND(code)];
    }
    softmax_loss(boards, moves, logits, slopes, classes, MOVE_KINDS, d_biases, losses);

    // Each square gets a linked list of the moves from it (x), and one of the moves to it (y).
    local short2 heads[64];
    local short next_from[MAX_MOVES], next_to[MAX_MOVES];
    for (uint square = get_local_id(0); square < 64; square += MOVE_GROUP) {
        short2 head = -1;
        for (int move = moves.count - 1; move >= 0; move--) {
            if (MOVE_FROM(codes[move]) == square) next_from[move] = head.x, head.x = move;
            if (MOVE_TO(codes[move]) == square) next_to[move] = head.y, head.y = move;
        }
        heads[square] = head;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = get_local_id(0); at < 64 * octets; at += MOVE_GROUP) {
        const uint c = first + at % octets;
        const short2 head = heads[at / octets];
        float8 d_query = 0.0f, d_key = 0.0f;
        for (int move = head.x; move >= 0; move = next_from[move]) d_query += slopes[move] * widen_octet(keys[MOVE_TO(codes[move]) * octets + c]);
        for (int move = head.y; move >= 0; move = next_to[move]) d_key += slopes[move] * widen_octet(queries[MOVE_FROM(codes[move]) * octets + c]);
        d_queries[first + at] = narrow_octet(scale * d_query);
        d_keys[first + at] = narrow_octet(scale * d_key);
    }
}

// In the next two an item takes a board, whose outputs are the first of `octets` octets.
#define CLEAR_PADDING for (uint c = 1; c < octets; c++) d_outputs[board * octets + c] = 0

kernel void wdl_loss(uint count, uint octets, float weight, global const Controls *restrict targets,
                     global const Octet *restrict outputs, global Octet *restrict d_outputs, global float *restrict losses) {
    ITEM_OR_RETURN(board);
    const float3 target = ((global const float4 *)(targets + 1))[board].xyz;
    const float total = target.x + target.y + target.z;
    float3 logits = widen_octet(outputs[board * octets]).s012;
    logits -= fmax(logits.x, fmax(logits.y, logits.z));
    logits -= log(dot(exp(logits), (float3)1.0f));
    CLEAR_PADDING;
    d_outputs[board * octets] = narrow_octet((float8)((total * exp(logits) - target) * weight / count, 0.0f, (float4)0.0f));
    losses[4 * board + 1] = divergence(target.x, total, logits.x) + divergence(target.y, total, logits.y)
                            + divergence(target.z, total, logits.z);
}

// A negative target is unknown.
kernel void moves_left_loss(uint count, uint octets, float weight, global const Controls *restrict targets,
                            global const Octet *restrict outputs, global Octet *restrict d_outputs, global float *restrict losses) {
    ITEM_OR_RETURN(board);
    const float target = ((global const float4 *)(targets + 1))[board].w;
    const float error = target < 0.0f ? 0.0f : widen_octet(outputs[board * octets]).s0 - target;
    CLEAR_PADDING;
    d_outputs[board * octets] = narrow_octet((float8)(clamp(error / HUBER, -1.0f, 1.0f) * weight / count, (float3)0.0f, (float4)0.0f));
    losses[4 * board + 2] = fabs(error) < HUBER ? error * error / (2 * HUBER) : fabs(error) - HUBER / 2;
}
