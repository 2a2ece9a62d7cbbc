// Attention on tensor cores, a warp for each head of each board.
//
//   projections  [square][query, key or value][head][32]
//   biases       [board][head], each as fragments.cl lays them out
//   to           [square][head][32]

#define WARPS 4

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void attend_heads(Slice slice, uint heads, global const uint4 *restrict projections,
                  uint biased, global const uint4 *restrict biases, global uint4 *restrict to) {
    DECLARE_WARP(32 * WARPS);
    const uint lane = get_local_id(0) % 32, unclamped = get_global_id(0) / 32, index = min(unclamped, COUNT(slice) * heads - 1);
    const uint row = index / heads * 64 + lane / 4, column = index % heads * 4 + lane % 4, width = heads * 4;
    projections += row * 3 * width + column;
    to += row * width + column;

    Head head;
    uint4 queries[8];
    EACH(n, 8) {
        queries[n] = projections[n * 24 * width];
        head.keys[n] = projections[(n * 24 + 1) * width];
        head.values[n] = projections[(n * 24 + 2) * width];
    }
    open_head(warp, &head, biased, biases + index * 512 + lane);
    EACH(block, 4) {
        float output[4][4];
        const Chunk query = {queries[2 * block], queries[2 * block + 1]};
        attend_block(warp, output, &head, block, a_fragment(query, 0), a_fragment(query, 1));
        const Chunk chunk = pack_chunk(output);
        if (unclamped == index) to[block * 16 * width] = chunk.upper, to[(block * 16 + 8) * width] = chunk.lower;
    }
}
