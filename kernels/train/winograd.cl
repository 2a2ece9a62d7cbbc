// Training's convolutions on the portable path: the transforms around the GEMM. An item takes a
// channel of a board, or one filter.
//
//   tiles   [element][board][tile][channel]
//   blends  [element][tap]: the share of each tap of a filter in each of its elements

// The transpose of `gather`.
INLINE void scatter(const float *y, uint step, float *m) {
    const float near_even = y[0] + 0.5f * y[2 * step], near_odd = NEAR * (y[step] + 0.5f * y[3 * step]);
    const float far_even = y[0] + 2.0f * y[2 * step], far_odd = FAR * (y[step] + 2.0f * y[3 * step]);
    m[0] = y[0];
    m[1] = near_even + near_odd;
    m[2] = near_even - near_odd;
    m[3] = far_even + far_odd;
    m[4] = far_even - far_odd;
    m[5] = y[3 * step];
}

#define MAP_AT(i) (i / channels * 64 * channels + i % channels)
#define TILES_AT(i) (i / channels * 4 * channels + i % channels)

kernel void to_tiles(uint count, uint channels, global const float *restrict map, global float *restrict tiles) {
    ITEM_OR_RETURN(i);
    float board[64];
    UNROLL for (int s = 0; s < 64; s++) board[s] = map[MAP_AT(i) + s * channels];
    store_tiles(board, tiles + TILES_AT(i), channels, 4 * count);
}

kernel void from_tiles(uint count, uint channels, global const float *restrict tiles, global float *restrict map) {
    ITEM_OR_RETURN(i);
    float board[64];
    load_tiles(tiles + TILES_AT(i), channels, 4 * count, board);
    UNROLL for (int s = 0; s < 64; s++) map[MAP_AT(i) + s * channels] = board[s];
}

// The backward pass of `from_tiles`: `map` and `tiles` are gradients.
kernel void from_tiles_backward(uint count, uint channels, global const float *restrict map, global float *restrict tiles) {
    ITEM_OR_RETURN(i);
    for (int tile = 0; tile < 4; tile++) {
        float by_rank[24];
        UNROLL for (int y = 0; y < 4; y++) {
            float row[4];
            UNROLL for (int x = 0; x < 4; x++) row[x] = map[MAP_AT(i) + (tile / 2 * 32 + tile % 2 * 4 + y * 8 + x) * channels];
            scatter(row, 1, by_rank + y * 6);
        }
        UNROLL for (int x = 0; x < 6; x++) {
            float column[6];
            scatter(by_rank + x, 6, column);
            UNROLL for (int y = 0; y < 6; y++) tiles[(y * 6 + x) * 4 * count + TILES_AT(i) + tile * channels] = column[y];
        }
    }
}

// [tap][filter] to [element][filter].
kernel void to_elements(uint count, constant float *blends, global const float *restrict filters, uint filters_at, global float *restrict elements) {
    ITEM_OR_RETURN(i);
    float taps[9];
    UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = filters[filters_at + tap * count + i];
    for (int element = 0; element < 36; element++) {
        float sum = 0.0f;
        UNROLL for (int tap = 0; tap < 9; tap++) sum += blends[element * 9 + tap] * taps[tap];
        elements[element * count + i] = sum;
    }
}

// The gradient of `to_elements`, from [element][part][filter].
kernel void to_elements_backward(uint count, constant float *blends, global const float *restrict d_elements, uint parts,
                                 global float *restrict partials, uint partials_at) {
    ITEM_OR_RETURN(i);
    float taps[9] = {0.0f};
    for (int element = 0; element < 36; element++) {
        float sum = 0.0f;
        for (uint part = 0; part < parts; part++) sum += d_elements[(element * parts + part) * count + i];
        UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] += blends[element * 9 + tap] * sum;
    }
    UNROLL for (int tap = 0; tap < 9; tap++) partials[partials_at + tap * count + i] = taps[tap];
}
