// Packing of parameters, the sum of partial gradients, clipping, Muon and AdamW.
//
// All parameters lie in one array, each from a multiple of BLOCK on. A step whose gradient is not
// finite changes nothing.

#define BLOCK 128

#define MOMENTUM 0.95f
#define BETA1 0.9f
#define BETA2 0.98f
#define STATISTICS_RATE 0.1f

// How a block of parameters is updated.
#define MUON 0
#define ADAM 1
#define RUNNING_MEAN 2
typedef struct {
    uint method;
    float rate_share, decay, muon_scale;
} Rule;

// These two copy parameters into the orders that the kernels want.
kernel void pack_floats(uint count, global const uint *restrict indices, global const float *restrict values, global float *restrict packed) {
    ITEM_OR_RETURN(i);
    packed[i] = indices[i] == NOWHERE ? 0.0f : values[indices[i]];
}

kernel void pack_singles(uint count, global const uint *restrict indices, global const float *restrict values, global Single *restrict packed) {
    ITEM_OR_RETURN(i);
    packed[i] = narrow_single(indices[i] == NOWHERE ? 0.0f : values[indices[i]]);
}

// Each block of items has a source: where its first part starts (x), the parts (y), and the step
// between them (z).
kernel void sum_partials(uint count, global const uint4 *restrict sources, global const uint *restrict indices,
                         global const float *restrict partials, global float *restrict gradients) {
    ITEM_OR_RETURN(i);
    if (indices[i] == NOWHERE) return;
    const uint4 source = sources[i / BLOCK];
    float sum = 0.0f;
    _Pragma("unroll 16") for (uint part = 0; part < source.y; part++) sum += partials[source.x + part * source.z + i % BLOCK];
    gradients[indices[i]] = sum;
}

// The gradient's squared norm, in one term for each of `groups` work-groups.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void sum_squares(uint size, uint groups, global const Rule *restrict rules, global const float *restrict gradients, global float *restrict terms) {
    local float2 shared[GROUP];
    float total = 0.0f;
    _Pragma("unroll 4") for (uint i = get_global_id(0); i < size; i += groups * GROUP)
        total += rules[i / BLOCK].method == RUNNING_MEAN ? 0.0f : gradients[i] * gradients[i];
    total = sum_group(total, shared).x;
    if (get_local_id(0) == 0) terms[get_group_id(0)] = total;
}

// The factor that limits the gradient's norm to 1, or 0 if it is not finite.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void find_clipping(uint groups, global const float *restrict terms, global float *restrict clipping) {
    local float2 shared[GROUP];
    float total = 0.0f;
    for (uint i = get_local_id(0); i < groups; i += GROUP) total += terms[i];
    total = sum_group(total, shared).x;
    if (get_local_id(0) == 0) *clipping = isfinite(total) ? fmin(1.0f, 1.0f / (sqrt(total) + 1e-6f)) : 0.0f;
}

// Gathers Nesterov momentum into matrices of equal size. `indices` has their parameters.
kernel void nesterov(uint count, global const uint *restrict indices, global const float *restrict clipping,
                     global const float *restrict gradients, global float *restrict adam_m, global float *restrict directions) {
    ITEM_OR_RETURN(i);
    const uint at = indices[i];
    directions[i] = 0.0f;
    if (at == NOWHERE || *clipping == 0.0f) return;
    const float gradient = gradients[at] * *clipping, momentum = mix(gradient, adam_m[at], MOMENTUM);
    adam_m[at] = momentum;
    directions[i] = mix(gradient, momentum, MOMENTUM);
}

// What one Newton-Schulz step multiplies each matrix by. The first also scales it to a norm of 1.
kernel void newton_schulz_factors(uint count, uint side, uint is_first, global const float *restrict grams,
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

// Muon has no second moment, so the orthogonalised directions go in its place.
kernel void scatter_directions(uint count, global const uint *restrict indices, global const float *restrict directions,
                               global float *restrict adam_v) {
    ITEM_OR_RETURN(i);
    if (indices[i] != NOWHERE) adam_v[indices[i]] = directions[i];
}

kernel void update(uint count, global const Rule *restrict rules, global const Controls *restrict controls,
                   global const float *restrict clipping, global const float *restrict gradients, global float *restrict values,
                   global float *restrict adam_m, global float *restrict adam_v, global float *restrict ema) {
    ITEM_OR_RETURN(i);
    if (*clipping == 0.0f) return;
    const Rule rule = rules[i / BLOCK];
    float value = values[i];
    if (rule.method == RUNNING_MEAN) {
        value = mix(value, gradients[i], STATISTICS_RATE);
    } else {
        float direction = rule.muon_scale * adam_v[i];
        if (rule.method == ADAM) {
            const float gradient = gradients[i] * *clipping;
            adam_m[i] = mix(gradient, adam_m[i], BETA1);
            adam_v[i] = mix(gradient * gradient, adam_v[i], BETA2);
            direction = adam_m[i] * controls->m_correction / (sqrt(adam_v[i] * controls->v_correction) + 1e-8f);
        }
        value -= controls->learning_rate * rule.rate_share * (direction + rule.decay * value);
    }
    values[i] = value;
    ema[i] = mix(ema[i], value, controls->ema_weight);
}
