// Activations that pass between pipelined layers are *tiled*: they lie in global memory as a stage of
// pipeline.cl holds them, so that a board's part of a stage is one bulk copy.
//
//   plain  [row][cell of 16 bytes]
//   tiled  [board][8 cells][square][cell ^ square % 8]
//
// TILED_FROM and TILED_TO say which a kernel reads and writes.

// A row has `pitch` cells.
INLINE uint cell_at(bool is_tiled, uint row, uint cell, uint pitch) {
    return is_tiled ? row / 64 * 64 * pitch + cell / 8 * 512 + row % 64 * 8 + (cell ^ row) % 8 : row * pitch + cell;
}

// The way from a cell to the one eight rows down, in the same board.
INLINE uint eight_rows(bool is_tiled, uint pitch) {
    return 8 * (is_tiled ? 8 : pitch);
}
