//! Attacks from small tables and arithmetic without branches, which vectorises.
//!
//! The relations need the rays from all squares. For a single square, `chess::sliders` is quicker.

/// The squares that each square reaches on an empty board by `steps` of files and ranks, each taken
/// up to `range` times.
const fn reach(steps: &[(i32, i32)], range: i32) -> [u64; 64] {
    let mut table = [0; 64];
    let mut case = 0;
    while case < 64 * steps.len() {
        let (square, (files, ranks)) = (case % 64, steps[case / 64]);
        let mut count = 1;
        while count <= range {
            let file = square as i32 % 8 + count * files;
            let rank = square as i32 / 8 + count * ranks;
            if 0 <= file && file < 8 && 0 <= rank && rank < 8 {
                table[square] |= 1 << (8 * rank + file);
            }
            count += 1;
        }
        case += 1;
    }
    table
}

const fn opposite_rays(files: i32, ranks: i32) -> [[u64; 64]; 2] {
    [reach(&[(files, ranks)], 7), reach(&[(-files, -ranks)], 7)]
}

/// The rays towards higher squares and towards lower ones.
static RANKS: [[u64; 64]; 2] = opposite_rays(1, 0);
static FILES: [[u64; 64]; 2] = opposite_rays(0, 1);
static DIAGONALS: [[u64; 64]; 2] = opposite_rays(1, 1);
static ANTIDIAGONALS: [[u64; 64]; 2] = opposite_rays(-1, 1);
#[rustfmt::skip]
pub static KNIGHT: [u64; 64] = reach(&[(1, 2), (2, 1), (2, -1), (1, -2), (-1, -2), (-2, -1), (-2, 1), (-1, 2)], 1);
#[rustfmt::skip]
pub static KING: [u64; 64] = reach(&[(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)], 1);
/// White's captures, and Black's.
pub static PAWN: [[u64; 64]; 2] = [reach(&[(-1, 1), (1, 1)], 1), reach(&[(-1, -1), (1, -1)], 1)];

/// What `square` sees both ways along a line whose squares are `step` apart.
#[inline(always)]
fn line(rays: &[[u64; 64]; 2], step: u32, square: usize, occupied: u64) -> u64 {
    let (up, down) = (rays[0][square], rays[1][square]);
    let above = occupied & up;
    let mut hidden = (occupied & down) >> step;
    for steps in [1, 2, 4] {
        hidden |= hidden >> (steps * step);
    }
    up & (above ^ above.wrapping_sub(1)) | down & !hidden
}

/// The attacks of a rook.
#[inline(always)]
pub fn straight(square: usize, occupied: u64) -> u64 {
    line(&RANKS, 1, square, occupied) | line(&FILES, 8, square, occupied)
}

/// The attacks of a bishop.
#[inline(always)]
pub fn diagonal(square: usize, occupied: u64) -> u64 {
    line(&DIAGONALS, 9, square, occupied) | line(&ANTIDIAGONALS, 7, square, occupied)
}
