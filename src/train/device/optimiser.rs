//! Records the update: clipping, Muon for the tower's filters and AdamW for the rest.

use super::Recipe;
use super::product::Product;
use super::recorder::Recorder;
use super::tape::{Arg, Memory, Result, args};
use crate::train::state::State;
use crate::train::state::layout::{PLANES, Region};

const NEWTON_SCHULZ_STEPS: usize = 5;
/// The root mean square of Muon's update, which is about Adam's.
const UPDATE_SIZE: f32 = 0.2;
/// The work-groups that share the gradient's norm.
const NORM_GROUPS: usize = 512;

/// Returns the buffers of the average and of the first and second moments.
pub fn record(recorder: &mut Recorder, state: &State, recipe: &Recipe) -> Result<[Memory; 3]> {
    let layout = &state.layout;
    let (tape, gradients) = (&mut recorder.tape, &recorder.gradients.clone());
    let (average, first, second) = (
        tape.upload(&state.average)?,
        tape.upload(&state.first)?,
        tape.upload(&state.second)?,
    );
    let (sums, norm) = (&tape.floats(NORM_GROUPS)?, &tape.floats(1)?);
    tape.groups(
        "add_up",
        NORM_GROUPS,
        tape.group,
        args![state.first.len(), true, gradients, sums],
    );
    tape.groups(
        "add_up",
        1,
        tape.group,
        args![NORM_GROUPS, false, sums, norm],
    );

    let muon = layout.region(Region::Muon).end;
    let (rows, side) = (layout.muon_rows, layout.stem.filters.columns);
    let count = muon / (rows * side);
    let (mut directions, mut spare) = (tape.floats(muon)?, tape.floats(muon)?);
    let small = || tape.floats(count * side * side);
    let (grams, squares, factors) = (&small()?, &small()?, &small()?);
    tape.items(
        "nesterov",
        muon,
        args![norm, gradients, &first, &directions],
    );
    // Each step pushes the matrices' singular values towards 1.
    for step in 0..NEWTON_SCHULZ_STEPS {
        recorder.multiply(
            Product::new(count, [side, rows, side], &directions, &directions, grams).transposed(),
        );
        recorder.multiply(Product::new(count, [side; 3], grams, grams, squares));
        recorder.tape.items(
            "polynomial",
            count * side * side,
            args![side, step == 0, grams, squares, factors],
        );
        recorder.multiply(Product::new(
            count,
            [rows, side, side],
            &directions,
            factors,
            &spare,
        ));
        std::mem::swap(&mut directions, &mut spare);
    }

    let sizes = [PLANES, state.dimensions.channels]
        .map(|inputs| UPDATE_SIZE * ((9 * inputs) as f32).sqrt());
    let [ends @ .., size] = layout.ends;
    let args = args! {
        ends, rows * side, Arg::Bytes(bytemuck::bytes_of(&sizes).into()), recipe.decay, recipe.dense_share,
        &recorder.targets, norm, gradients, &directions, &recorder.values, &first, &second, &average,
    };
    recorder.tape.items("update", size, args);
    Ok([average, first, second])
}
