// The resident tower: the input planes and every residual block in one launch, in OpenCL C 1.1.
// A work-group takes BOARDS boards, and a work-item one channel of one of them.
//
// A convolution is Winograd's F(4, 3) along the ranks and direct across them. That halves the
// multiplications, and an item's 96 accumulators still fit in registers. All of a board's items read the
// same word of local memory at once. Filters are transformed as they arrive, which halves their
// traffic. A *packet* is one input channel in fp32, or two in fp16, which are multiplied together.
//
// The host defines CHANNELS, INPUTS and SE_CHANNELS (multiples of 16), BLOCKS, ACTIVATION and
// CLOCK_PLANE.
//
//   weights  [layer][packet][tap][channel]
//   points   [board][four points][packet][point]: a rank is two tiles of six points
//   se       [block]: squeeze [channel, then the bias][unit], excite [unit, then the bias][gate or offset][channel]

#if HALF
#define PACKED 2
typedef STOREDS(2) StoredPacket;
typedef STOREDS(8) StoredFour;
typedef REALS(2) Packet;
typedef REALS(8) Four;
#define WIDEN_PACKET(packet) WIDEN(2, packet)
#define WIDEN_FOUR(four) WIDEN(8, four)
#else
#define PACKED 1
typedef float StoredPacket, Packet;
typedef float4 StoredFour, Four;
#define WIDEN_PACKET(packet) (packet)
#define WIDEN_FOUR(four) (four)
#endif
#define PACKETS(four) {(four).lo.lo, (four).lo.hi, (four).hi.lo, (four).hi.hi}

#if HALF2_IN_UINT
#define CONSTANT(number) splat2(FROM_FLOAT(number))
#define MULTIPLY_ADD(a, b, addend) add_product2(a, b, addend)
#define TOTAL_OF(sum) (TO_FLOAT(sum) + TO_FLOAT((sum) >> 16))
#else
#define CONSTANT(number) ((Packet)((REAL)(number)))
#define MULTIPLY_ADD(a, b, addend) ((a) * (b) + (addend))
#if HALF == 2
#define TOTAL_OF(sum) ((float)(sum).x + (float)(sum).y)
#else
#define TOTAL_OF(sum) (sum)
#endif
#endif

#if HALF == 1
typedef float Accumulator;
#define ADD_PRODUCT(sum, a, b) ((sum) + (a).x * (b).x + (a).y * (b).y)
#else
typedef Packet Accumulator;
#define ADD_PRODUCT(sum, a, b) MULTIPLY_ADD(a, b, sum)
#endif

#define DEPTH ((CHANNELS > INPUTS ? CHANNELS : INPUTS) / PACKED)

// The points are written a number at a time, and the SE unit borrows their memory.
typedef STORED MAY_ALIAS StoredNumber;
typedef float MAY_ALIAS Borrowed;

INLINE void store_points(const float *board, local StoredFour *points, uint channel) {
    local StoredNumber *to = (local StoredNumber *)(points + channel / PACKED) + channel % PACKED;
    UNROLL for (int rank = 0; rank < 8; rank++) {
        float line[10], transformed[12];
        UNROLL for (int file = 0; file < 8; file++) line[file + 1] = board[rank * 8 + file];
        line[0] = line[9] = 0.0f;
        winograd_input(line, transformed, 1);
        winograd_input(line + 4, transformed + 6, 1);
        UNROLL for (int i = 0; i < 12; i++) to[((rank * 3 + i / 4) * DEPTH * 4 + i % 4) * PACKED] = NARROW(1, FROM_FLOAT(transformed[i]));
    }
}

// A row of a filter at each point, without the factors that `convolve` applies to the accumulators.
INLINE void winograd_filter(const StoredPacket *taps, Packet *points) {
    const Packet left = WIDEN_PACKET(taps[0]), middle = WIDEN_PACKET(taps[1]), right = WIDEN_PACKET(taps[2]);
    const Packet near_even = MULTIPLY_ADD(CONSTANT(0.5f), right, left), far_even = MULTIPLY_ADD(CONSTANT(2.0f), right, left);
    points[0] = left;
    points[1] = MULTIPLY_ADD(CONSTANT(NEAR), middle, near_even);
    points[2] = MULTIPLY_ADD(CONSTANT(-NEAR), middle, near_even);
    points[3] = MULTIPLY_ADD(CONSTANT(FAR), middle, far_even);
    points[4] = MULTIPLY_ADD(CONSTANT(-FAR), middle, far_even);
    points[5] = right;
}

// Reads one packet of weights past its own.
INLINE void convolve(local const StoredFour *points, global const StoredPacket *restrict weights, uint packets, float *board) {
    Accumulator acc[8][12];
    StoredPacket taps[9];
    UNROLL for (int rank = 0; rank < 8; rank++) UNROLL for (int i = 0; i < 12; i++) acc[rank][i] = (Accumulator)((REAL)0);
    UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = weights[tap * CHANNELS];
    NO_UNROLL for (uint packet = 0; packet < packets; packet++) {
        Packet filter[3][6];
        UNROLL for (int row = 0; row < 3; row++) winograd_filter(taps + 3 * row, filter[row]);
        weights += 9 * CHANNELS;
        UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = weights[tap * CHANNELS];
        UNROLL for (int at = 0; at < 24; at++) {
            const Four four = WIDEN_FOUR(points[at * DEPTH + packet]);
            const Packet inputs[4] = PACKETS(four);
            UNROLL for (int row = 0; row < 3; row++) UNROLL for (int i = 0; i < 4; i++) {
                const int rank = at / 3 + 1 - row, point = at % 3 * 4 + i;
                if (rank >= 0 && rank < 8) acc[rank & 7][point] = ADD_PRODUCT(acc[rank & 7][point], filter[row][point % 6], inputs[i]);
            }
        }
    }
    UNROLL for (int tile = 0; tile < 16; tile++) {
        const float factors[6] = {1.0f, -2.0f / 3, -2.0f / 3, 1.0f / 6, 1.0f / 6, 1.0f};
        float products[6];
        UNROLL for (int i = 0; i < 6; i++) products[i] = factors[i] * TOTAL_OF(acc[tile / 2][tile % 2 * 6 + i]);
        winograd_output(products, board + tile * 4, 1);
    }
}

#if SE_CHANNELS
// `shared` may still be in use when this begins.
INLINE void squeeze_excite(float *board, uint channel, local Borrowed *shared, global const float *restrict se) {
    float sum = 0.0f;
    UNROLL for (int s = 0; s < 64; s++) sum += board[s];
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[channel] = sum / 64.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint unit = channel; unit < SE_CHANNELS; unit += CHANNELS) {
        float hidden = se[CHANNELS * SE_CHANNELS + unit];
        for (uint first = 0; first < CHANNELS; first += 16)
            UNROLL for (uint i = 0; i < 16; i++) hidden += shared[first + i] * se[(first + i) * SE_CHANNELS + unit];
        shared[CHANNELS + unit] = activate(hidden, ACTIVATION);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    se += (CHANNELS + 1) * SE_CHANNELS + channel;
    float gate = se[2 * SE_CHANNELS * CHANNELS], offset = se[(2 * SE_CHANNELS + 1) * CHANNELS];
    for (uint first = 0; first < SE_CHANNELS; first += 16) UNROLL for (uint i = 0; i < 16; i++) {
        gate += shared[CHANNELS + first + i] * se[2 * (first + i) * CHANNELS];
        offset += shared[CHANNELS + first + i] * se[(2 * (first + i) + 1) * CHANNELS];
    }
    gate = sigmoid(gate);
    UNROLL for (int s = 0; s < 64; s++) board[s] = gate * board[s] + offset;
}
#endif

// Leaves the tower's output in `trunk`, which also carries the skip connections. A group's spare
// boards repeat the last one and store nothing.
kernel __attribute__((reqd_work_group_size(BOARDS * CHANNELS, 1, 1)))
void resident(Slice slice, global const ulong *restrict input, global const uchar *restrict planes,
              global const StoredPacket *restrict weights, global const float *restrict biases,
              global const float *restrict se, global float *restrict trunk) {
    local StoredFour all_points[BOARDS * 24 * DEPTH];
    const uint channel = get_local_id(0) % CHANNELS, place = get_local_id(0) / CHANNELS;
    const uint index = get_group_id(0) * BOARDS + place;
    const bool is_real = index < COUNT(slice);
    local StoredFour *points = all_points + place * 24 * DEPTH;
    global const ulong *masks = board_masks(input, slice, min(index, COUNT(slice) - 1));
    trunk += min(index, COUNT(slice) - 1) * 64 * CHANNELS + channel;
    float board[64];

    NO_UNROLL for (uint i = channel; i < INPUTS; i += CHANNELS) {
        unpack_plane(masks, planes[i], CLOCK_PLANE, board);
        store_points(board, points, i);
    }
    NO_UNROLL for (uint layer = 0; layer <= 2 * BLOCKS; layer++) {
        const uint packets = (layer ? CHANNELS : INPUTS) / PACKED;
        const bool ends_block = layer % 2 == 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        convolve(points, weights + channel, packets, board);
        weights += packets * 9 * CHANNELS;
        const float bias = biases[layer * CHANNELS + channel];
        UNROLL for (int s = 0; s < 64; s++) board[s] += bias;
#if SE_CHANNELS
        if (ends_block && layer)
            squeeze_excite(board, channel, (local Borrowed *)points, se + (layer / 2 - 1) * ((CHANNELS + 1) * SE_CHANNELS + (SE_CHANNELS + 1) * 2 * CHANNELS));
#endif
        if (ends_block && layer && is_real) UNROLL for (int s = 0; s < 64; s++) board[s] += trunk[s * CHANNELS];
        UNROLL for (int s = 0; s < 64; s++) board[s] = activate(board[s], ACTIVATION);
        if (ends_block && is_real) UNROLL for (int s = 0; s < 64; s++) trunk[s * CHANNELS] = board[s];
        barrier(CLK_LOCAL_MEM_FENCE);
        store_points(board, points, channel);
    }
}
