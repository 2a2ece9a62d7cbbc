// What every program starts with: the layout of a batch, and the activations.
//
// input:  [total] packed planes, [total + 1] uint move starts, then a ushort for each move
//         that says where the policy head puts its logit
// output: [total][4] floats (three of the value head, one of moves left), then the logits
//
// A large batch runs in slices, so that scratch buffers and launches stay small.

#define INLINE __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define MAY_ALIAS __attribute__((may_alias))  // marks a type whose memory is also accessed as another

#if SLICED  // a launch may be cut into several, each with a global offset
#undef get_group_id
#define get_group_id(dimension) ((uint)get_global_id(dimension) / (uint)get_local_size(dimension))
#endif

// The first argument of every kernel of the forward pass.
typedef uint4 Slice;
#define FIRST(slice) (slice).x
#define COUNT(slice) (slice).y
#define TOTAL(slice) (slice).z

#define MASKS 120
#define RECORD (MASKS + 1)

// Boards are numbered within the slice.
INLINE global const ulong *board_masks(global const ulong *input, Slice slice, uint board) {
    return input + (FIRST(slice) + board) * RECORD;
}

INLINE float board_clock(global const ulong *masks) {
    return *(global const float *)(masks + MASKS);
}

INLINE void unpack_plane(global const ulong *masks, uint plane, uint clock_plane, float *board) {
    const ulong mask = masks[plane];
    const float value = plane == clock_plane ? board_clock(masks) : 1.0f;
    UNROLL for (int s = 0; s < 64; s++) board[s] = mask >> s & 1 ? value : 0.0f;
}

INLINE global const uint *move_starts(global const ulong *input, Slice slice) {
    return (global const uint *)(input + TOTAL(slice) * RECORD) + FIRST(slice);
}

INLINE global const ushort *move_offsets(global const ulong *input, Slice slice) {
    return (global const ushort *)((global const uint *)(input + TOTAL(slice) * RECORD) + TOTAL(slice) + 1);
}

INLINE global float *board_values(global float *output, Slice slice, uint board) {
    return output + (FIRST(slice) + board) * 4;
}

INLINE global float *move_logits(global float *output, Slice slice) {
    return output + TOTAL(slice) * 4;
}

// Smolgen's biases are stored divided by this, since a trained network's can overflow fp16.
#define BIAS_SCALE 16.0f

#define LINEAR 0
#define RELU 1
#define MISH 2
#define SELU 3
#define SWISH 4
#define RELU_SQUARED 5
#define TANH 6
#define SIGMOID 7

INLINE float sigmoid(float x) {
    return 1.0f / (1.0f + exp(-x));
}

// A NaN passes through each of these, for the host to find.
INLINE float activate(float x, uint activation) {
    if (activation == RELU) return x < 0.0f ? 0.0f : x;
    if (activation == MISH) {
        const float e = exp(fmin(x, 20.0f)), n = e * (e + 2.0f);
        return x * n / (n + 2.0f);
    }
    if (activation == SELU) return 1.05070098f * (x > 0.0f ? x : 1.67326324f * (exp(x) - 1.0f));
    if (activation == RELU_SQUARED) return x < 0.0f ? 0.0f : x * x;
    if (activation == SWISH) return x * sigmoid(x);
    if (activation == TANH) return 2.0f * sigmoid(2.0f * x) - 1.0f;
    if (activation == SIGMOID) return sigmoid(x);
    return x;
}
