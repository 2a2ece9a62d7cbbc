// Decodes the input of hybrid networks, which `src/encode/tactical/` defines.

#define BIT_PLANES 55
#define TACTICAL_PLANES 64

// A move's code, which stands where other policy heads have the offset of its logit.
#define MOVE_TO(code) ((code) & 63)
#define MOVE_FROM(code) ((code) >> 6 & 63)
#define MOVE_KIND(code) ((code) >> 12)

// What the set squares of a plane hold.
INLINE float tactical_level(global const ulong *masks, uint plane) {
    return plane < BIT_PLANES ? 1.0f : ((global const float *)(masks + TACTICAL_PLANES))[plane - BIT_PLANES];
}

INLINE float tactical_input(global const ulong *masks, uint plane, uint square) {
    return masks[plane] >> square & 1 ? tactical_level(masks, plane) : 0.0f;
}

// Where the bias from square `query` to square `key` stands in a head's table of 15x15 offsets.
INLINE uint offset_index(uint query, uint key) {
    return (query / 8 + 7 - key / 8) * 15 + query % 8 + 7 - key % 8;
}

#define NOT_A_FILE 0xfefefefefefefefeUL
#define NOT_H_FILE 0x7f7f7f7f7f7f7f7fUL

// The squares seen from `origin` along a line, in both directions, by Kogge-Stone fills. A step
// up adds `step` to the square and may end in `up`; a step down may end in `down`.
INLINE ulong seen_along(ulong origin, ulong empty, uint step, ulong up, ulong down) {
    ulong above = origin, below = origin, open_up = empty & up, open_down = empty & down;
    UNROLL for (uint reach = 1; reach < 8; reach *= 2) {
        above |= open_up & above << reach * step;
        below |= open_down & below >> reach * step;
        open_up &= open_up << reach * step;
        open_down &= open_down >> reach * step;
    }
    return (above << step & up) | (below >> step & down);
}

// The squares that the piece on `square` attacks (x), whose pieces attack it (y), that it sees
// along ranks and files (z), and that it sees along diagonals (w).
INLINE ulong4 square_relations(global const ulong *masks, uint square) {
    const ulong our_pawns = masks[0], their_pawns = masks[6];
    const ulong knights = masks[1] | masks[7], kings = masks[5] | masks[11];
    const ulong queens = masks[4] | masks[10];
    const ulong bishops = masks[2] | masks[8] | queens, rooks = masks[3] | masks[9] | queens;
    const ulong empty = ~(our_pawns | their_pawns | knights | kings | bishops | rooks);

    const ulong here = 1UL << square;
    const ulong straight = seen_along(here, empty, 1, NOT_A_FILE, NOT_H_FILE) | seen_along(here, empty, 8, ~0UL, ~0UL);
    const ulong diagonal =
        seen_along(here, empty, 9, NOT_A_FILE, NOT_H_FILE) | seen_along(here, empty, 7, NOT_H_FILE, NOT_A_FILE);
    const ulong beside = (here << 1 & NOT_A_FILE) | (here >> 1 & NOT_H_FILE);
    const ulong two_aside = (here << 2 & 0xfcfcfcfcfcfcfcfcUL) | (here >> 2 & 0x3f3f3f3f3f3f3f3fUL);
    const ulong ahead = beside << 8, behind = beside >> 8;
    const ulong king = beside | ahead | behind | here << 8 | here >> 8;
    const ulong knight = beside << 16 | beside >> 16 | two_aside << 8 | two_aside >> 8;

    const ulong attacks = (here & rooks ? straight : 0) | (here & bishops ? diagonal : 0) |
                          (here & knights ? knight : 0) | (here & kings ? king : 0) |
                          (here & our_pawns ? ahead : 0) | (here & their_pawns ? behind : 0);
    const ulong attackers = (rooks & straight) | (bishops & diagonal) | (knights & knight) | (kings & king) |
                            (our_pawns & behind) | (their_pawns & ahead);
    return (ulong4)(attacks, attackers, straight, diagonal);
}
