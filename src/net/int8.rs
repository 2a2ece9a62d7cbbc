//! Rounds weights to int8, with a scale for each row.

/// The largest magnitude of an int8 weight or signed activation.
pub const INT8_TOP: f32 = 127.0;

pub(super) fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |top, value| value.abs().max(top))
}

/// What 1 stands for in each of the `rows` of a matrix.
pub fn int8_scales(weights: &[f32], rows: usize) -> Vec<f32> {
    let rows = weights.chunks(weights.len() / rows);
    rows.map(|row| largest_magnitude(row) / INT8_TOP).collect()
}

pub fn to_int8(weight: f32, scale: f32) -> i8 {
    // A row of zeros has the scale 0, and the cast turns the NaN into 0.
    (weight / scale).round() as i8
}
