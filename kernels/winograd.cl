// The transforms around the GEMM of a Winograd F(4x4, 3x3) convolution (Lavin and Gray, 2016),
// in OpenCL C 1.1. A board is four tiles of 36 elements. A work-item holds one channel of one board,
// so none of this needs local memory, and neighbouring items touch neighbouring words.
//
// The interpolation points are 0, +-NEAR, +-FAR and infinity, which round less than 1 and 2 do.

#define NEAR 0.70710678f
#define FAR 1.41421356f

// v = B^T d along one line, with `step` between the outputs.
INLINE void winograd_input(const float *d, float *v, uint step) {
    const float near_even = d[4] - 2.0f * d[2], near_odd = NEAR * d[3] - FAR * d[1];
    const float far_even = d[4] - 0.5f * d[2], far_odd = FAR * d[3] - NEAR * d[1];
    v[0] = d[0] - 2.5f * d[2] + d[4];
    v[step] = near_even + near_odd;
    v[2 * step] = near_even - near_odd;
    v[3 * step] = far_even + far_odd;
    v[4 * step] = far_even - far_odd;
    v[5 * step] = d[1] - 2.5f * d[3] + d[5];
}

// y = A^T m along one line.
INLINE void winograd_output(const float *m, float *y, uint step) {
    const float near_even = m[1] + m[2], near_odd = NEAR * (m[1] - m[2]);
    const float far_even = m[3] + m[4], far_odd = FAR * (m[3] - m[4]);
    y[0] = m[0] + near_even + far_even;
    y[step] = near_odd + far_odd;
    y[2 * step] = 0.5f * near_even + 2.0f * far_even;
    y[3 * step] = 0.5f * near_odd + 2.0f * far_odd + m[5];
}

// This steps through the tiles where `load_tiles` indexes them. With the same indices in both, Intel's
// compiler would keep all 144 in registers, and spill.
INLINE void store_tiles(const float *board, global STORED *restrict tiles, uint tile_step, uint element_step) {
    UNROLL for (int tile = 0; tile < 4; tile++) {
        float by_file[36];
        UNROLL for (int y = 0; y < 6; y++) {
            float patch[6];
            UNROLL for (int x = 0; x < 6; x++) {
                const int rank = tile / 2 * 4 + y - 1, file = tile % 2 * 4 + x - 1;
                patch[x] = rank >= 0 && rank < 8 && file >= 0 && file < 8 ? board[(rank * 8 + file) & 63] : 0.0f;
            }
            winograd_input(patch, by_file + y, 6);
        }
        global STORED *file_start = tiles + tile * tile_step;
        UNROLL for (int x = 0; x < 6; x++, file_start += element_step) {
            float column[6];
            winograd_input(by_file + x * 6, column, 1);
            global STORED *to = file_start;
            UNROLL for (int y = 0; y < 6; y++, to += 6 * element_step) *to = NARROW(1, column[y]);
        }
    }
}

INLINE void load_tiles(global const STORED *restrict tiles, uint tile_step, uint element_step, float *board) {
    UNROLL for (int tile = 0; tile < 4; tile++) {
        float by_file[24];
        UNROLL for (int y = 0; y < 6; y++) {
            float row[6];
            UNROLL for (int x = 0; x < 6; x++) row[x] = WIDEN(1, tiles[tile * tile_step + (y * 6 + x) * element_step]);
            winograd_output(row, by_file + y, 6);
        }
        UNROLL for (int x = 0; x < 4; x++) winograd_output(by_file + x * 6, board + tile / 2 * 32 + tile % 2 * 4 + x, 8);
    }
}
