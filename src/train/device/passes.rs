//! The whole network: forwards to the losses, and backwards to every gradient.

use super::Recipe;
use super::convolution::{Direction, Ending};
use super::layers::{PerceptronPass, UnitPass, unwind_biases};
use super::recorder::Recorder;
use super::tape::{Memory, Result, args};
use crate::net::POLICY_PLANES;
use crate::train::state::State;
use crate::train::state::layout::Layout;

pub struct NetworkPass {
    /// The stem, then both halves of each block.
    tower: Vec<UnitPass>,
    policy_hidden: UnitPass,
    d_policy: Memory,
    /// That gradient's sums over the squares.
    d_policy_planes: Memory,
    heads: Vec<(UnitPass, PerceptronPass)>,
}

fn unpack_input(recorder: &mut Recorder, state: &State, input: &Memory) -> Result<Memory> {
    let channels = state.layout.stem.filters.rows;
    let mut planes: Vec<_> = state
        .dimensions
        .planes()
        .into_iter()
        .map(|plane| plane as u8)
        .collect();
    planes.resize(channels, u8::MAX);
    let (planes, map) = (recorder.tape.upload(&planes)?, recorder.squares(channels)?);
    let args = args![
        channels / 8,
        input,
        &planes,
        state.format().clock_plane(),
        state.clock_scale(),
        &map
    ];
    recorder
        .tape
        .items("unpack_planes", recorder.boards * 64 * channels / 8, args);
    Ok(map)
}

impl NetworkPass {
    /// `losses` gets four floats for each board.
    pub fn forward(
        recorder: &mut Recorder,
        state: &State,
        recipe: &Recipe,
        input: &Memory,
        losses: &Memory,
    ) -> Result<NetworkPass> {
        let (layout, boards) = (&state.layout, recorder.boards);
        let planes = unpack_input(recorder, state, input)?;
        let mut tower = vec![UnitPass::forward(recorder, &layout.stem, &planes, None)?];
        let mut trunk = tower[0].active.clone();
        for block in &layout.blocks {
            let first = UnitPass::forward(recorder, &block.first, &trunk, None)?;
            let second = UnitPass::forward(
                recorder,
                &block.second,
                &first.active,
                Some((&block.se, &trunk)),
            )?;
            trunk = second.active.clone();
            tower.extend([first, second]);
        }

        let policy_hidden = UnitPass::forward(recorder, &layout.policy_hidden, &trunk, None)?;
        let policy = recorder.map(POLICY_PLANES)?;
        let (d_policy, d_policy_planes) = (
            recorder.squares(POLICY_PLANES)?,
            recorder.rows(POLICY_PLANES)?,
        );
        recorder.convolve(
            &layout.policy.weights,
            Direction::Forward,
            &policy_hidden.active,
            Ending::plain(&policy),
        );
        recorder.tape.items(
            "clear",
            boards * 64 * POLICY_PLANES * recorder.tape.single_bytes() / 16,
            args![&d_policy],
        );
        let args = args! {
            boards, input, &recorder.targets, &policy.values, &recorder.values, layout.policy.biases,
            &d_policy, &d_policy_planes, losses,
        };
        recorder
            .tape
            .groups("policy_loss", boards, recorder.tape.move_group, args);

        let mut heads = Vec::new();
        for head in &layout.heads {
            let conv = UnitPass::forward(recorder, &head.conv, &trunk, None)?;
            let width = head.dense.hidden.weights.rows;
            let features = recorder.rows(width)?;
            recorder
                .tape
                .items("widen", boards * width / 8, args![&conv.active, &features]);
            heads.push((
                conv,
                PerceptronPass::forward(recorder, &head.dense, &features)?,
            ));
        }
        let [wdl, plies] = [&heads[0].1, &heads[1].1];
        let args = args! {
            &recorder.targets, recipe.value_weight, recipe.moves_left_weight,
            &wdl.outputs, &wdl.d_outputs, &plies.outputs, &plies.d_outputs, losses,
        };
        recorder.tape.items("value_loss", boards, args);
        Ok(NetworkPass {
            tower,
            policy_hidden,
            d_policy,
            d_policy_planes,
            heads,
        })
    }

    pub fn backward(&self, recorder: &mut Recorder, layout: &Layout) -> Result<()> {
        let channels = layout.stem.filters.columns;
        let (d_trunk, d_inner, d_raw) = (
            &recorder.map(channels)?,
            &recorder.map(channels)?,
            &recorder.squares(channels)?,
        );
        for (index, (conv, dense)) in self.heads.iter().enumerate() {
            let planes = conv.unit.filters.columns;
            let (d_features, d_active, d_raw) = (
                dense.backward(recorder)?,
                recorder.map(planes)?,
                recorder.squares(planes)?,
            );
            recorder.settle(&d_features, planes, conv.ending(&d_active, false));
            conv.backward(
                recorder,
                &d_active,
                &d_raw,
                Some(Ending {
                    add: index > 0,
                    ..Ending::plain(d_trunk)
                }),
            )?;
        }

        let (policy, hidden) = (&layout.policy, &self.policy_hidden);
        unwind_biases(recorder, policy, None, &self.d_policy_planes);
        recorder.filter_gradient(&policy.weights, &hidden.active, &self.d_policy);
        recorder.convolve(
            &policy.weights,
            Direction::Backward,
            &self.d_policy,
            hidden.ending(d_inner, false),
        );
        let top = &self.tower[self.tower.len() - 1];
        hidden.backward(recorder, d_inner, d_raw, Some(top.ending(d_trunk, true)))?;

        // The trunk's gradient stays where it is, as the skip connection's, and each block adds to it.
        for block in (0..layout.blocks.len()).rev() {
            let [below, first, second] = [0, 1, 2].map(|offset| &self.tower[2 * block + offset]);
            second.backward(recorder, d_trunk, d_raw, Some(first.ending(d_inner, false)))?;
            first.backward(recorder, d_inner, d_raw, Some(below.ending(d_trunk, true)))?;
        }
        self.tower[0].backward(recorder, d_trunk, d_raw, None)
    }

    /// In the order of [`Layout::perceptrons`].
    pub fn perceptrons(&self) -> impl Iterator<Item = &PerceptronPass> {
        let tower = self.tower.iter().filter_map(|unit| unit.se.as_ref());
        tower.chain(self.heads.iter().map(|(_, dense)| dense))
    }
}
