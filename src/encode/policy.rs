//! The table of policy indices, and where each policy head puts an index's logit.

use shakmaty::{Role, Square};

/// The entries for queen and knight moves, which come first.
const PLAIN: usize = 1792;
/// The entries for one side's promotions to queen, rook and bishop.
const PROMOTIONS: usize = 66;
/// The entries that all formats share. Legacy v1 adds Black's promotions.
const SHARED: usize = PLAIN + PROMOTIONS;

const PROMOTION_ROLES: [Role; 3] = [Role::Queen, Role::Rook, Role::Bishop];
const DIRECTIONS: [(i8, i8); 8] = [
    (0, 1),
    (1, 1),
    (1, 0),
    (1, -1),
    (0, -1),
    (-1, -1),
    (-1, 0),
    (-1, 1),
];
const JUMPS: [(i8, i8); 8] = [
    (1, 2),
    (2, 1),
    (2, -1),
    (1, -2),
    (-1, -2),
    (-2, -1),
    (-2, 1),
    (-1, 2),
];

struct IndexTables {
    /// `[from][to]`
    plain: [[u16; 64]; 64],
    convolution: [u16; SHARED],
    attention: [u16; SHARED],
    mirrored: [u16; SHARED],
}

static TABLES: IndexTables = IndexTables::new();

impl IndexTables {
    const fn new() -> IndexTables {
        let mut tables = IndexTables {
            plain: [[u16::MAX; 64]; 64],
            convolution: [0; SHARED],
            attention: [0; SHARED],
            mirrored: [0; SHARED],
        };
        let mut index = 0;
        let mut pair = 0;
        while pair < 64 * 64 {
            let (from, to) = (pair / 64, pair % 64);
            let files = (to % 8) as i8 - (from % 8) as i8;
            let ranks = (to / 8) as i8 - (from / 8) as i8;
            if let Some(plane) = convolution_plane(files, ranks) {
                tables.plain[from][to] = index as u16;
                tables.convolution[index] = (64 * plane + from) as u16;
                tables.attention[index] = pair as u16;
                index += 1;
            }
            pair += 1;
        }
        assert!(index == PLAIN);
        while index < SHARED {
            // Counted as if the a-pawn could also capture to the left.
            let (step, role) = ((index - PLAIN) / 3 + 1, (index - PLAIN) % 3);
            let (from, side) = (step / 3, step % 3);
            // The convolution head orders the roles rook, bishop, queen.
            let plane = 64 + 3 * side + (role + 2) % 3;
            tables.convolution[index] = (64 * plane + 48 + from) as u16;
            tables.attention[index] = (4096 + 24 * from + 3 * (from + side - 1) + role) as u16;
            tables.mirrored[index] = (SHARED - 3 * step + role) as u16;
            index += 1;
        }
        index = 0;
        while index < PLAIN {
            let pair = tables.attention[index] as usize;
            tables.mirrored[index] = tables.plain[(pair / 64) ^ 7][(pair % 64) ^ 7];
            index += 1;
        }
        tables
    }
}

/// The convolution head's plane for a step, if a queen or a knight can make it.
const fn convolution_plane(files: i8, ranks: i8) -> Option<usize> {
    let distance = if files.abs() > ranks.abs() {
        files.abs()
    } else {
        ranks.abs()
    };
    let mut k = 0;
    while k < 8 && distance > 0 {
        if DIRECTIONS[k].0 * distance == files && DIRECTIONS[k].1 * distance == ranks {
            return Some(7 * k + distance as usize - 1);
        }
        if JUMPS[k].0 == files && JUMPS[k].1 == ranks {
            return Some(56 + k);
        }
        k += 1;
    }
    None
}

/// For each policy index, its offset in the convolution head's `[plane][from]` output.
pub fn convolution_offsets() -> &'static [u16] {
    &TABLES.convolution
}

/// For each policy index, its offset in the attention head's 4288 outputs.
pub fn attention_offsets() -> &'static [u16] {
    &TABLES.attention
}

/// The index of the same move on a board whose files are reversed. Not for legacy v1.
pub fn mirrored(index: u16) -> u16 {
    TABLES.mirrored[usize::from(index)]
}

/// The index of a move that is no promotion, by 64 times its from-square plus its to-square.
#[inline(always)]
pub(super) fn plain_index(squares: u16) -> u16 {
    TABLES.plain.as_flattened()[usize::from(squares) % (64 * 64)]
}

/// The index of a move between two squares as the network sees them. Castling is king takes rook,
/// and promotion to a knight shares the plain move's index.
#[inline]
pub(super) fn index(from: Square, to: Square, promotion: Option<Role>) -> u16 {
    let role = promotion.and_then(|role| PROMOTION_ROLES.iter().position(|&other| other == role));
    let Some(role) = role else {
        return TABLES.plain[from as usize][to as usize];
    };
    let first = if to > from { PLAIN } else { SHARED };
    (first + 3 * (2 * from.file() as usize + to.file() as usize) + role) as u16
}
