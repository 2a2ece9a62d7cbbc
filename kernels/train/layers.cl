// Training's kernels other than the products, in OpenCL C 1.1. A kernel with a `count` has that
// many independent work-items; the others have a work-group of GROUP items for each channel.
//
// `values` holds all parameters, and `gradients` has the same layout. There, batch norm keeps
// [scale, offset][channel] at `norm` and [mean, variance][channel] at `statistics`.

#define EPSILON 1e-5f

// The start of the targets' buffer: what changes from step to step.
typedef struct {
    float training, rate, averaging, first_correction, second_correction, padding[3];
} Controls;

INLINE float2 sum_group(float2 x, local float2 *shared) {
    const uint item = get_local_id(0);
    shared[item] = x;
    for (uint reach = GROUP / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < reach) shared[item] += shared[item + reach];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[0];
}

#define ITEM_OR_RETURN(name) const uint name = get_global_id(0); if (name >= count) return

kernel void clear(uint count, global uint4 *words) {
    ITEM_OR_RETURN(i);
    words[i] = 0;
}

kernel void unpack_planes(uint count, uint octets, global const ulong *restrict input, global const uchar *restrict planes,
                          uint clock_plane, float clock_scale, global Octet *restrict map) {
    ITEM_OR_RETURN(i);
    global const ulong *masks = input + i / octets / 64 * RECORD;
    float values[8];
    UNROLL for (int j = 0; j < 8; j++) {
        const uint plane = planes[i % octets * 8 + j];
        const bool set = plane < MASKS && masks[plane] >> i / octets % 64 & 1;
        values[j] = !set ? 0.0f : plane == clock_plane ? board_clock(masks) * clock_scale : 1.0f;
    }
    map[i] = narrow_octet(vload8(0, values));
}

kernel void widen(uint count, global const Octet *restrict map, global float8 *restrict floats) {
    ITEM_OR_RETURN(i);
    floats[i] = widen_octet(map[i]);
}

// Makes a map and its sums from floats. An item takes two channels of a board.
kernel void settle(uint count, uint pairs, global const float2 *restrict floats, uint mode, global Pair *result,
                   global const Pair *restrict active, global const Pair *restrict raw, global float4 *restrict sums) {
    ITEM_OR_RETURN(i);
    float4 total = 0.0f;
    NO_UNROLL for (uint first = 0; first < 64; first += RUN) {
        const uint at = (i / pairs * 64 + first) * pairs + i % pairs;
        float2 values[RUN];
        UNROLL for (int s = 0; s < RUN; s++) values[s] = floats[at + s * pairs];
        total += settle_run(values, at, pairs, mode, result, active, raw);
    }
    sums[i] = total;
}

// Batch norm as `lines`, [slope, intercept][channel], and each board's mean after it. The batch's
// own statistics go where their gradients would be.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void normalise(uint boards, uint channels, global const Controls *controls, global const float2 *restrict sums,
               global const float *restrict values, global float *restrict gradients, uint norm, uint statistics,
               global float *restrict lines, uint pool, global float *restrict means) {
    local float2 shared[GROUP];
    const uint c = get_group_id(0);
    float2 total = 0.0f;
    for (uint b = get_local_id(0); b < boards; b += GROUP) total += sums[b * channels + c];
    total = sum_group(total, shared) / (64.0f * boards);
    const float spread = fmax(total.y - total.x * total.x, 0.0f);
    const float mean = controls->training != 0.0f ? total.x : values[statistics + c];
    const float variance = controls->training != 0.0f ? spread : values[statistics + channels + c];
    const float slope = values[norm + c] * rsqrt(variance + EPSILON), intercept = values[norm + channels + c] - slope * mean;
    if (get_local_id(0) == 0) {
        gradients[statistics + c] = total.x;
        gradients[statistics + channels + c] = spread;
        lines[c] = slope;
        lines[channels + c] = intercept;
    }
    if (pool) for (uint b = get_local_id(0); b < boards; b += GROUP)
        means[b * channels + c] = slope * sums[b * channels + c].x / 64.0f + intercept;
}

// The next two kernels' items take eight channels of SQUARES squares.
#define SQUARES 4

// Batch norm, SE and the skip connection if `excited`, and ReLU.
kernel void activate_map(uint count, uint octets, global const Octet *restrict raw, global const float8 *restrict lines, uint excited,
                         global const float8 *restrict gates, global const Octet *restrict skip, global Octet *restrict active) {
    ITEM_OR_RETURN(i);
    const uint c = i % octets, first = i / octets * SQUARES, board = first / 64;
    Octet ys[SQUARES], skips[SQUARES];
    UNROLL for (int s = 0; s < SQUARES; s++) ys[s] = raw[(first + s) * octets + c];
    float8 slope = lines[c], intercept = lines[octets + c];
    if (excited) {
        UNROLL for (int s = 0; s < SQUARES; s++) skips[s] = skip[(first + s) * octets + c];
        const float8 gate = 1.0f / (1.0f + exp(-gates[board * 2 * octets + c]));
        slope *= gate;
        intercept = intercept * gate + gates[(board * 2 + 1) * octets + c];
    }
    UNROLL for (int s = 0; s < SQUARES; s++) {
        float8 x = slope * widen_octet(ys[s]) + intercept;
        if (excited) x += widen_octet(skips[s]);
        active[(first + s) * octets + c] = narrow_octet(select(x, (float8)0.0f, x < 0.0f));
    }
}

// From the gradient before the ReLU to that of the convolution's result. `lines` has two more
// rows by now, for what flows through the batch's statistics.
kernel void unwind_map(uint count, uint octets, global const Octet *restrict raw, global const float8 *restrict lines, uint excited,
                       global const float8 *restrict gates, global const float8 *restrict d_means,
                       global const Octet *restrict d_active, global Octet *restrict d_raw) {
    ITEM_OR_RETURN(i);
    const uint c = i % octets, first = i / octets * SQUARES, board = first / 64;
    Octet ys[SQUARES], gs[SQUARES];
    UNROLL for (int s = 0; s < SQUARES; s++) {
        ys[s] = raw[(first + s) * octets + c];
        gs[s] = d_active[(first + s) * octets + c];
    }
    float8 direct = lines[c], through_raw = lines[2 * octets + c], fixed = lines[3 * octets + c];
    if (excited) {
        fixed += direct * d_means[board * octets + c] / 64.0f;
        direct /= 1.0f + exp(-gates[board * 2 * octets + c]);
    }
    UNROLL for (int s = 0; s < SQUARES; s++)
        d_raw[(first + s) * octets + c] = narrow_octet(direct * widen_octet(gs[s]) + through_raw * widen_octet(ys[s]) + fixed);
}

// The gradients of SE's gates and offsets. An item takes a channel of a board.
kernel void unwind_gates(uint count, uint channels, global const float2 *restrict d_sums, global const float *restrict lines,
                         global const float *restrict gates, global float *restrict d_gates) {
    ITEM_OR_RETURN(i);
    const uint c = i % channels, at = i / channels * 2 * channels + c;
    const float gate = sigmoid(gates[at]);
    d_gates[at] = gate * (1.0f - gate) * (lines[c] * d_sums[i].y + lines[channels + c] * d_sums[i].x);
    d_gates[at + channels] = d_sums[i].x;
}

// The gradients of batch norm's scale and offset, and the last two rows of `lines`.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void unwind_norm(uint boards, uint channels, global const float2 *restrict sums, global const float2 *restrict d_sums,
                 global float *restrict gradients, uint norm, uint statistics, global float *restrict lines,
                 uint excited, global const float *restrict gates, global const float *restrict d_means) {
    local float2 shared[GROUP];
    const uint c = get_group_id(0);
    float2 total = 0.0f;
    for (uint b = get_local_id(0); b < boards; b += GROUP) {
        const uint at = b * channels + c;
        total += excited ? sigmoid(gates[at + b * channels]) * d_sums[at] + d_means[at] * (float2)(1.0f, sums[at].x / 64.0f) : d_sums[at];
    }
    total = sum_group(total, shared);
    if (get_local_id(0) != 0) return;
    const float mean = gradients[statistics + c], narrowness = rsqrt(gradients[statistics + channels + c] + EPSILON);
    const float d_scale = narrowness * (total.y - mean * total.x), share = lines[c] / (64.0f * boards);
    gradients[norm + c] = d_scale;
    gradients[norm + channels + c] = total.x;
    lines[2 * channels + c] = -share * d_scale * narrowness;
    lines[3 * channels + c] = share * (d_scale * narrowness * mean - total.x);
}

// Takes the gradient of a dense layer's outputs back through its ReLU, if it has one, and sums
// it for the biases.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void unwind_units(uint boards, uint units, uint rectified, global const float *outputs, global float *d_outputs,
                  global float *restrict gradients, uint biases) {
    local float2 shared[GROUP];
    float total = 0.0f;
    for (uint at = get_local_id(0) * units + get_group_id(0); at < boards * units; at += GROUP * units) {
        if (rectified && !(outputs[at] > 0.0f)) d_outputs[at] = 0.0f;
        else total += d_outputs[at];
    }
    total = sum_group(total, shared).x;
    if (get_local_id(0) == 0) gradients[biases + get_group_id(0)] = total;
}

// Adds up the `parts` of a gradient, `step` apart. All numbers count in fours.
kernel void join_gradient(uint count, global const float4 *restrict partial, uint first, uint parts, uint step,
                          global float4 *restrict gradients, uint start) {
    ITEM_OR_RETURN(i);
    float4 sum = 0.0f;
    _Pragma("unroll 8") for (uint part = 0; part < parts; part++) sum += partial[first + part * step + i];
    gradients[start + i] = sum;
}

// Copies parameters into the orders that the products want. An index past `limit` gives zero.
kernel void arrange_floats(uint count, global const uint *restrict indices, global const float *restrict values, uint limit, global float *restrict to) {
    ITEM_OR_RETURN(i);
    to[i] = indices[i] < limit ? values[indices[i]] : 0.0f;
}

kernel void arrange_filters(uint count, global const uint *restrict indices, global const float *restrict values, uint limit, global Single *restrict to) {
    ITEM_OR_RETURN(i);
    to[i] = narrow_single(indices[i] < limit ? values[indices[i]] : 0.0f);
}
