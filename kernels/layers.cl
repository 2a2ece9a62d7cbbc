// The kernels around the GEMM of each convolution on the portable path, in OpenCL C 1.1.
//
//   maps   [board][square][channel]
//   tiles  [board][tile][element][channel]; the GEMM runs once for each element

// Unpacks the input. `planes` names the plane that feeds each channel.
kernel void unpack_input(Slice slice, uint channels, global const ulong *restrict input,
                   global const uchar *restrict planes, uint clock_plane, global STORED *restrict tiles) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64];
    unpack_plane(board_masks(input, slice, index), planes[channel], clock_plane, board);
    store_tiles(board, tiles + index * 144 * channels + channel, 36 * channels, channels);
}

// Starts a convolution of a map.
kernel void transform(Slice slice, uint channels, global const float *restrict map, global STORED *restrict tiles) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64];
    UNROLL for (int s = 0; s < 64; s++) board[s] = map[(index * 64 + s) * channels + channel];
    store_tiles(board, tiles + index * 144 * channels + channel, 36 * channels, channels);
}

// The mean of a convolution's output over the board: [board][channel].
kernel void pool(Slice slice, uint channels, global const STORED *restrict gemm_output,
                 global const float *restrict biases, global float *restrict means) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64], sum = 0.0f;
    load_tiles(gemm_output + index * 144 * channels + channel, 36 * channels, channels, board);
    UNROLL for (int s = 0; s < 64; s++) sum += board[s];
    means[get_global_id(0)] = sum / 64.0f + biases[channel];
}

#define EXCITE 1
#define ADD_SKIP 2
#define STORE_MAP 4
#define STORE_TILES 8

// Ends one convolution and starts the next. `gates` is [board][gate or offset][channel].
kernel void epilogue(Slice slice, uint channels, global const STORED *restrict gemm_output,
                   global const float *restrict biases, global const float *restrict gates,
                   global float *restrict map, global STORED *restrict tiles, uint activation, uint stages) {
    const uint index = get_global_id(0) / channels, channel = get_global_id(0) % channels;
    if (index >= COUNT(slice)) return;
    float board[64], scale = 1.0f, offset = biases[channel];
    load_tiles(gemm_output + index * 144 * channels + channel, 36 * channels, channels, board);
    if (stages & EXCITE) {
        scale = sigmoid(gates[index * 2 * channels + channel]);
        offset = scale * offset + gates[(index * 2 + 1) * channels + channel];
    }
    map += index * 64 * channels + channel;
    UNROLL for (int s = 0; s < 64; s++) board[s] = scale * board[s] + offset;
    if (stages & ADD_SKIP) UNROLL for (int s = 0; s < 64; s++) board[s] += map[s * channels];
    if (activation != LINEAR) UNROLL for (int s = 0; s < 64; s++) board[s] = activate(board[s], ACTIVATION);
    if (stages & STORE_MAP) UNROLL for (int s = 0; s < 64; s++) map[s * channels] = board[s];
    if (stages & STORE_TILES) store_tiles(board, tiles + index * 144 * channels + channel, 36 * channels, channels);
}
