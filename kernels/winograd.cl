// The transforms around the GEMM of a Winograd F(4x4, 3x3) convolution, in OpenCL C 1.1.
// A board is four tiles. A work-item holds one channel of one board, so none of this needs
// local memory, and neighbouring items touch neighbouring words.
//
//   maps   [board][square][channel]
//   tiles  [board][tile][element][channel], 36 elements; the GEMM runs once for each element
//
// The interpolation points are 0, +-NEAR, +-FAR and infinity, which round less than 1 and 2 do.

#define NEAR 0.70710678f
#define FAR 1.41421356f

INLINE void spread(const float *d, float *v, uint step) {
    const float near_even = d[4] - 2.0f * d[2], near_odd = NEAR * d[3] - FAR * d[1];
    const float far_even = d[4] - 0.5f * d[2], far_odd = FAR * d[3] - NEAR * d[1];
    v[0] = d[0] - 2.5f * d[2] + d[4];
    v[step] = near_even + near_odd;
    v[2 * step] = near_even - near_odd;
    v[3 * step] = far_even + far_odd;
    v[4 * step] = far_even - far_odd;
    v[5 * step] = d[1] - 2.5f * d[3] + d[5];
}

INLINE void gather(const float *m, float *y, uint step) {
    const float near_even = m[1] + m[2], near_odd = NEAR * (m[1] - m[2]);
    const float far_even = m[3] + m[4], far_odd = FAR * (m[3] - m[4]);
    y[0] = m[0] + near_even + far_even;
    y[step] = near_odd + far_odd;
    y[2 * step] = 0.5f * near_even + 2.0f * far_even;
    y[3 * step] = 0.5f * near_odd + 2.0f * far_odd + m[5];
}

INLINE void store_tiles(const float *board, global float *restrict tiles, uint channels) {
    UNROLL for (int tile = 0; tile < 4; tile++) {
        float by_file[36];
        UNROLL for (int y = 0; y < 6; y++) {
            float patch[6];
            UNROLL for (int x = 0; x < 6; x++) {
                const int rank = tile / 2 * 4 + y - 1, file = tile % 2 * 4 + x - 1;
                patch[x] = rank >= 0 && rank < 8 && file >= 0 && file < 8 ? board[(rank * 8 + file) & 63] : 0.0f;
            }
            spread(patch, by_file + y, 6);
        }
        UNROLL for (int x = 0; x < 6; x++) {
            float column[6];
            spread(by_file + x * 6, column, 1);
            UNROLL for (int y = 0; y < 6; y++) tiles[(tile * 36 + y * 6 + x) * channels] = column[y];
        }
    }
}

INLINE void load_tiles(global const float *restrict tiles, uint channels, float *board) {
    UNROLL for (int tile = 0; tile < 4; tile++) {
        float by_file[24];
        UNROLL for (int y = 0; y < 6; y++) {
            float row[6];
            UNROLL for (int x = 0; x < 6; x++) row[x] = tiles[(tile * 36 + y * 6 + x) * channels];
            gather(row, by_file + y, 6);
        }
        UNROLL for (int x = 0; x < 4; x++) gather(by_file + x * 6, board + tile / 2 * 32 + tile % 2 * 4 + x, 8);
    }
}

// Unpacks the input. `planes` names the plane that feeds each channel.
kernel void expand(Slice slice, uint channels, global const ulong *restrict input,
                   global const uchar *restrict planes, uint clock_plane, global float *restrict tiles) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    global const ulong *masks = board_masks(input, slice, index);
    const ulong mask = masks[planes[channel]];
    const float value = planes[channel] == clock_plane ? board_clock(masks) : 1.0f;
    float board[64];
    UNROLL for (int s = 0; s < 64; s++) board[s] = mask >> s & 1 ? value : 0.0f;
    store_tiles(board, tiles + index * 144 * channels + channel, channels);
}

// The mean of a convolution's output over the board: [board][channel].
kernel void pool(Slice slice, uint channels, global const float *restrict products,
                 global const float *restrict biases, global float *restrict means) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64], sum = 0.0f;
    load_tiles(products + index * 144 * channels + channel, channels, board);
    UNROLL for (int s = 0; s < 64; s++) sum += board[s];
    means[get_global_id(0)] = sum / 64.0f + biases[channel];
}

#define EXCITE 1
#define ADD_SKIP 2
#define STORE_MAP 4
#define STORE_TILES 8

// Ends one convolution and starts the next. `gates` is [board][gate or offset][channel].
kernel void finish(Slice slice, uint channels, global const float *restrict products,
                   global const float *restrict biases, global const float *restrict gates,
                   global float *restrict map, global float *restrict tiles, uint activation, uint stages) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64], scale = 1.0f, offset = biases[channel];
    load_tiles(products + index * 144 * channels + channel, channels, board);
    if (stages & EXCITE) {
        scale = sigmoid(gates[index * 2 * channels + channel]);
        offset = scale * offset + gates[(index * 2 + 1) * channels + channel];
    }
    map += index * 64 * channels + channel;
    UNROLL for (int s = 0; s < 64; s++) board[s] = scale * board[s] + offset;
    if (stages & ADD_SKIP) UNROLL for (int s = 0; s < 64; s++) board[s] += map[s * channels];
    if (activation != LINEAR) UNROLL for (int s = 0; s < 64; s++) board[s] = activate(board[s], ACTIVATION);
    if (stages & STORE_MAP) UNROLL for (int s = 0; s < 64; s++) map[s * channels] = board[s];
    if (stages & STORE_TILES) store_tiles(board, tiles + index * 144 * channels + channel, channels);
}
