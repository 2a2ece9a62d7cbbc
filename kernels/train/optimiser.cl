// Gradient clipping, Muon and AdamW. The parameters lie in five regions, which end at:
//   ends.s0  3x3 filters for Muon, as equal matrices [taps * inputs][outputs]
//   ends.s1  other filters    ends.s2  dense layers' weights    ends.s3  scales and biases
// and after those, batch norm's running statistics. A step whose gradient is not finite changes nothing.

#define MOMENTUM 0.95f
#define FIRST_DECAY 0.9f
#define SECOND_DECAY 0.98f
#define STATISTICS_RATE 0.1f

// Sums `terms` numbers, or their squares, into one number for each work-group.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void add_up(uint terms, uint square, global const float *restrict from, global float *restrict to) {
    local float2 shared[GROUP];
    float total = 0.0f;
    _Pragma("unroll 4") for (uint i = get_global_id(0); i < terms; i += get_global_size(0)) total += square ? from[i] * from[i] : from[i];
    total = sum_group(total, shared).x;
    if (get_local_id(0) == 0) to[get_group_id(0)] = total;
}

// The factor that limits the gradient's norm to 1.
INLINE float clipping(float squared_norm) {
    return fmin(1.0f, 1.0f / (sqrt(squared_norm) + 1e-6f));
}

kernel void nesterov(uint count, global const float *restrict squared_norm, global const float *restrict gradients,
                     global float *restrict first, global float *restrict directions) {
    ITEM_OR_RETURN(i);
    if (!isfinite(*squared_norm)) return;
    const float gradient = gradients[i] * clipping(*squared_norm), momentum = mix(gradient, first[i], MOMENTUM);
    first[i] = momentum;
    directions[i] = mix(gradient, momentum, MOMENTUM);
}

// What one Newton-Schulz step multiplies each matrix by. The first also scales it to a norm of 1.
kernel void polynomial(uint count, uint side, uint is_first, global const float *restrict grams,
                       global const float *restrict squares, global float *restrict factors) {
    ITEM_OR_RETURN(i);
    float scale = 1.0f;
    if (is_first) {
        float trace = 0.0f;
        _Pragma("unroll 16") for (uint j = 0; j < side; j++) trace += grams[(i / side / side * side + j) * side + j];
        scale = 1.0f / (sqrt(trace) + 1e-7f);
    }
    const float diagonal = i / side % side == i % side ? 3.4445f : 0.0f, squared = scale * scale;
    factors[i] = scale * (diagonal - 4.7750f * (grams[i] * squared) + 2.0315f * (squares[i] * squared * squared));
}

// `sizes` scale Muon's directions, the first matrix's and the others', to the size of Adam's.
kernel void update(uint count, uint4 ends, uint matrix, float2 sizes, float decay, float dense_share,
                   global const Controls *restrict controls, global const float *restrict squared_norm,
                   global const float *restrict gradients, global const float *restrict directions,
                   global float *restrict values, global float *restrict first, global float *restrict second,
                   global float *restrict average) {
    ITEM_OR_RETURN(i);
    if (!isfinite(*squared_norm)) return;
    float value = values[i];
    if (i < ends.s0) {
        value -= controls->rate * (directions[i] * (i < matrix ? sizes.x : sizes.y) + decay * value);
    } else if (i < ends.s3) {
        const float gradient = gradients[i] * clipping(*squared_norm);
        const float mean = mix(gradient, first[i], FIRST_DECAY), square = mix(gradient * gradient, second[i - ends.s0], SECOND_DECAY);
        first[i] = mean;
        second[i - ends.s0] = square;
        const float direction = mean * controls->first_correction / (sqrt(square * controls->second_correction) + 1e-8f);
        const float rate = controls->rate * (i >= ends.s1 && i < ends.s2 ? dense_share : 1.0f);
        value -= rate * (direction + (i < ends.s2 ? decay * value : 0.0f));
    } else {
        value = mix(value, gradients[i], STATISTICS_RATE);
    }
    values[i] = value;
    average[i] = mix(average[i], value, controls->averaging);
}
