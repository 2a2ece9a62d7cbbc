// Brings a tile's `Terms` to local memory. With warpgroups the copy engine does that, a tile's
// first step starts it and the last one ends it: a warp that waited would leave the tensor cores idle.

// The kernel's arguments of these names.
typedef struct {
    global const float4 *affine;
    global const float *from_scales;
    global const float2 *moments;
    uint count, epsilon_bits;
} TermSources;

// The moments that epilogue_skip.cl leaves for a row: one pair for each PART_COLUMNS channels.
INLINE uint parts_of(TermSources sources) {
    return (sources.count + PART_COLUMNS - 1) / PART_COLUMNS;
}

// `totals` are a row's sum and sum of squares, or in int8 its scale.
INLINE void set_row(local Terms *terms, uint row, TermSources sources, float2 totals) {
    const float2 means = totals * reciprocal_fast((float)sources.count);
    const float factor = sources.count ? rsqrt_fast(fabs(means.y - means.x * means.x) + as_float(sources.epsilon_bits)) : 1.0f;
    terms->factors[row] = SUMS == INT32_SUMS ? totals.x : factor;
    terms->shifts[row] = pack(sources.count ? -means.x * factor : 0.0f, 0.0f);
}

#if WARPGROUPS
// A block's moments, or its scales.
typedef union {
    uint4 cells[MAX_PARTS * 32];
    float2 moments[MAX_PARTS][64];
    float scales[64];
} RowCopy;

// For one work-item.
INLINE void request_terms(local Terms *terms, local RowCopy *copies, local ulong *arrival, TermSources sources, Output out, Tile tile) {
    const uint column_bytes = min(out.width * 32 - tile.left, (uint)COLUMNS) * 4, cells = SUMS == INT32_SUMS ? 16 : parts_of(sources) * 32;
    global const uint4 *affine = (global const uint4 *)sources.affine + tile.left / 4;
    global const uint4 *rows = SUMS == INT32_SUMS ? (global const uint4 *)sources.from_scales : (global const uint4 *)sources.moments;
    expect_bytes(arrival, 2 * column_bytes + ROWS / 64 * cells * 16);
    copy_bulk((local uint4 *)terms->biases, affine, column_bytes, arrival);
    copy_bulk((local uint4 *)terms->scales, affine + out.width * 8, column_bytes, arrival);
    if (cells) EACH(b, ROWS / 64) copy_bulk(copies[b].cells, rows + min(tile.top / 64 + b, out.rows / 64 - 1) * cells, cells * 16, arrival);
}

INLINE void receive_terms(local Terms *terms, local const RowCopy *copies, TermSources sources) {
    const uint row = item_anew();
    if (row >= ROWS) return;
    float2 totals = SUMS == INT32_SUMS ? copies[row / 64].scales[row % 64] : 0.0f;
    _Pragma("unroll 2") for (uint part = 0; part < parts_of(sources); part++) totals += copies[row / 64].moments[part][row % 64];
    set_row(terms, row, sources, totals);
}
#else
// The first work-items take the rows, and the last ones the columns.
INLINE void load_terms(local Terms *terms, TermSources sources, Output out, Tile tile) {
    const uint item = item_anew(), back = ITEMS - 1 - item, fours = out.width * 8, parts = parts_of(sources);
    const uint column = min(tile.left / 4 + back, fours - 1), row = min(tile.top + item, out.rows - 1);
    const float4 biases = sources.affine[column], scales = sources.affine[fours + column];
    float2 totals = SUMS == INT32_SUMS ? sources.from_scales[row] : 0.0f;
    NO_UNROLL for (uint first = 0; first < parts; first += 4) {
        float2 loaded[4];
        EACH(i, 4) loaded[i] = sources.moments[(row / 64 * parts + min(first + i, parts - 1)) * 64 + row % 64];
        EACH(i, 4) totals += first + i < parts ? loaded[i] : 0.0f;
    }
    if (back < COLUMNS / 4) terms->biases[back] = biases, terms->scales[back] = scales;
    if (item < ROWS) set_row(terms, item, sources, totals);
}
#endif
