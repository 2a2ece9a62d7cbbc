// Batch norm, followed by SE and the skip connection if `excited`, and then ReLU. The statistics
// come from the `board_sums` of `convolution_epilogue`.
//
//   parameters    [scale, offset, running mean, running variance][channel]
//   partials      the same, with the batch's statistics where their gradients would be
//   coefficients  [slope, intercept, and two for the backward pass][channel]
//   gates         [board][gate before its sigmoid, offset][channel]

#define EPSILON 1e-5f

// A work-group takes a channel. If `excited`, it also gives each board's mean after the norm.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void batch_statistics(uint boards, uint channels, global const Controls *controls, global const float2 *restrict board_sums,
                      global const float *restrict parameters, uint parameters_at, global float *restrict partials, uint partials_at,
                      global float *restrict coefficients, uint excited, global Single *restrict means) {
    local float2 shared[GROUP];
    const uint c = get_group_id(0);
    parameters += parameters_at + c;
    partials += partials_at + c;
    float2 total = 0.0f;
    _Pragma("unroll 4") for (uint b = get_local_id(0); b < boards; b += GROUP) total += board_sums[b * channels + c];
    total = sum_group(total, shared) / (64.0f * boards);
    const float batch_variance = fmax(total.y - total.x * total.x, 0.0f);
    const float mean = controls->training != 0.0f ? total.x : parameters[2 * channels];
    const float variance = controls->training != 0.0f ? batch_variance : parameters[3 * channels];
    const float slope = parameters[0] * rsqrt(variance + EPSILON), intercept = parameters[channels] - slope * mean;
    if (get_local_id(0) == 0) {
        partials[2 * channels] = total.x;
        partials[3 * channels] = batch_variance;
        coefficients[c] = slope;
        coefficients[channels + c] = intercept;
    }
    if (excited) _Pragma("unroll 4") for (uint b = get_local_id(0); b < boards; b += GROUP)
        means[b * channels + c] = narrow_single(slope * board_sums[b * channels + c].x / 64.0f + intercept);
}

// The items of `batch_norm` and its backward pass take eight channels of this many squares.
#define SQUARES 4

kernel void batch_norm(uint count, uint descending, uint octets, global const Octet *restrict raw, global const float8 *restrict coefficients,
                       uint excited, global const Octet *restrict gates, global const Octet *restrict skip,
                       global Octet *restrict result) {
    ITEM_OR_RETURN(i);
    const uint c = i % octets, first = IN_ORDER(i, count) / octets * SQUARES, board = first / 64;
    Octet ys[SQUARES], skips[SQUARES];
    UNROLL for (int s = 0; s < SQUARES; s++) ys[s] = raw[(first + s) * octets + c];
    float8 slope = coefficients[c], intercept = coefficients[octets + c];
    if (excited) {
        UNROLL for (int s = 0; s < SQUARES; s++) skips[s] = skip[(first + s) * octets + c];
        const float8 gate = 1.0f / (1.0f + exp(-widen_octet(gates[board * 2 * octets + c])));
        slope *= gate;
        intercept = intercept * gate + widen_octet(gates[(board * 2 + 1) * octets + c]);
    }
    UNROLL for (int s = 0; s < SQUARES; s++) {
        float8 x = slope * widen_octet(ys[s]) + intercept;
        if (excited) x += widen_octet(skips[s]);
        result[(first + s) * octets + c] = narrow_octet(select(x, (float8)0.0f, x < 0.0f));
    }
}

// `d_sums` are the board sums of the gradient before the ReLU. An item takes a channel of a board.
kernel void gates_backward(uint count, uint channels, global const float2 *restrict d_sums, global const float *restrict coefficients,
                           global const Single *restrict gates, global Single *restrict d_gates) {
    ITEM_OR_RETURN(i);
    const uint c = i % channels, at = i / channels * 2 * channels + c;
    const float gate = sigmoid(widen_single(gates[at]));
    d_gates[at] = narrow_single(gate * (1.0f - gate) * (coefficients[c] * d_sums[i].y + coefficients[channels + c] * d_sums[i].x));
    d_gates[at + channels] = narrow_single(d_sums[i].x);
}

// The gradients of the scale and the offset, and the coefficients for what flows back through the
// batch's statistics. A work-group takes a channel.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void batch_statistics_backward(uint boards, uint channels, global const float2 *restrict board_sums, global const float2 *restrict d_sums,
                               global float *restrict partials, uint partials_at, global float *restrict coefficients,
                               uint excited, global const Single *restrict gates, global const Single *restrict d_means) {
    local float2 shared[GROUP];
    const uint c = get_group_id(0);
    partials += partials_at + c;
    float2 total = 0.0f;
    _Pragma("unroll 4") for (uint b = get_local_id(0); b < boards; b += GROUP) {
        const uint at = b * channels + c;
        total += !excited ? d_sums[at]
                          : sigmoid(widen_single(gates[at + b * channels])) * d_sums[at] +
                                widen_single(d_means[at]) * (float2)(1.0f, board_sums[at].x / 64.0f);
    }
    total = sum_group(total, shared);
    if (get_local_id(0) != 0) return;
    const float mean = partials[2 * channels], inverse_deviation = rsqrt(partials[3 * channels] + EPSILON);
    const float d_scale = inverse_deviation * (total.y - mean * total.x), share = coefficients[c] / (64.0f * boards);
    partials[0] = d_scale;
    partials[channels] = total.x;
    coefficients[2 * channels + c] = -share * d_scale * inverse_deviation;
    coefficients[3 * channels + c] = share * (d_scale * inverse_deviation * mean - total.x);
}

// From the gradient before the ReLU to that of the norm's input.
kernel void batch_norm_backward(uint count, uint descending, uint octets, global const Octet *restrict raw, global const float8 *restrict coefficients,
                                uint excited, global const Octet *restrict gates, global const Octet *restrict d_means,
                                global const Octet *restrict d_result, global Octet *restrict d_raw) {
    ITEM_OR_RETURN(i);
    const uint c = i % octets, first = IN_ORDER(i, count) / octets * SQUARES, board = first / 64;
    Octet ys[SQUARES], gs[SQUARES];
    UNROLL for (int s = 0; s < SQUARES; s++) {
        ys[s] = raw[(first + s) * octets + c];
        gs[s] = d_result[(first + s) * octets + c];
    }
    float8 direct = coefficients[c], through_raw = coefficients[2 * octets + c], fixed = coefficients[3 * octets + c];
    if (excited) {
        fixed += direct * widen_octet(d_means[board * octets + c]) / 64.0f;
        direct /= 1.0f + exp(-widen_octet(gates[board * 2 * octets + c]));
    }
    UNROLL for (int s = 0; s < SQUARES; s++)
        d_raw[(first + s) * octets + c] = narrow_octet(direct * widen_octet(gs[s]) + through_raw * widen_octet(ys[s]) + fixed);
}
