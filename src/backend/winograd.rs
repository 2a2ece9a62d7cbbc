//! The weights' side of Winograd's F(4x4, 3x3) convolution, which both backends use.

use std::array;
use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

/// G ⊗ G, in Lavin and Gray's terms: how much of each of a filter's 9 taps goes into each of its
/// 36 points. Both are row-major.
///
/// The interpolation points are 0, ±1/√2, ±√2 and infinity. They cost no more than the usual 0, ±1
/// and ±2, and round far less.
pub fn filter_transform() -> [[f64; 9]; 36] {
    // Each point's powers, over the product of its distances from the other finite points.
    let powers = |point: f64, distances: f64| [1.0, point, point * point].map(|p| p / distances);
    let line = [
        powers(0.0, 1.0),
        powers(FRAC_1_SQRT_2, -1.5),
        powers(-FRAC_1_SQRT_2, -1.5),
        powers(SQRT_2, 6.0),
        powers(-SQRT_2, 6.0),
        [0.0, 0.0, 1.0],
    ];
    array::from_fn(|point| {
        array::from_fn(|tap| line[point / 6][tap / 3] * line[point % 6][tap % 3])
    })
}
