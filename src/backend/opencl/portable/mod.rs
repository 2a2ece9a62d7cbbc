//! Plans the portable path, which needs nothing beyond OpenCL C 1.1.

mod convolution;
mod gemm;
mod heads;
pub mod hybrid;
mod resident;

pub use gemm::{GemmLaunch, Rows};
pub use heads::{dense_policy, output_layer};

use super::layout::MOVES_LEFT_SLOT;
use super::plan::{Planner, activation};
use super::source::Function;
use super::weights::LivePlanes;
use crate::backend::BackendError;
use crate::net::{POLICY_PLANES, PolicyHead};
use convolution::{ADD_SKIP, Epilogue, STORE_MAP, STORE_TILES, Winograd};

type Result<T> = std::result::Result<T, BackendError>;

/// A launch or two for each layer, around one GEMM. With `fp16`, the convolutions keep their
/// weights and their transformed values in fp16.
pub fn plan(planner: &mut Planner, fp16: bool) -> Result<()> {
    let network = planner.network;
    let live = LivePlanes::of(network);
    let trunk = Rows::map(planner, network.channels());
    let mut winograd = Winograd::new(planner, live.channels(), fp16);
    winograd.expand(planner, &live)?;

    let own = |channel| (channel < network.channels()).then_some(channel);
    let inner = inner_epilogue(planner, &trunk);
    let stages = STORE_MAP | STORE_TILES;
    let plane = |channel| live.plane(channel);
    winograd.convolve(
        planner,
        &network.tower().input,
        plane,
        Epilogue { stages, ..inner },
    )?;
    for block in &network.tower().blocks {
        let se = block.se.as_ref();
        let stages = stages | ADD_SKIP;
        winograd.convolve(planner, &block.first, own, inner)?;
        winograd.convolve(
            planner,
            &block.second,
            own,
            Epilogue {
                se,
                stages,
                ..inner
            },
        )?;
    }
    plan_heads(planner, &trunk, Some(winograd), fp16)
}

/// The same with the whole tower in one launch.
pub fn plan_resident(planner: &mut Planner, fp16: bool) -> Result<()> {
    let trunk = resident::plan(planner, fp16)?;
    plan_heads(planner, &trunk, None, fp16)
}

/// Ends a convolution that only the next one reads.
fn inner_epilogue<'a>(planner: &Planner, trunk: &'a Rows) -> Epilogue<'a> {
    Epilogue {
        se: None,
        function: activation(planner.network),
        stages: STORE_TILES,
        map: trunk,
    }
}

/// `winograd` holds the trunk's tiles, if the tower has left them.
fn plan_heads(
    planner: &mut Planner,
    trunk: &Rows,
    winograd: Option<Winograd>,
    fp16: bool,
) -> Result<()> {
    let network = planner.network;
    if let PolicyHead::Convolution { hidden, output } = &network.policy {
        let mut winograd = winograd.unwrap_or_else(|| {
            let winograd = Winograd::new(planner, trunk.width, fp16);
            winograd.transform(planner, trunk);
            winograd
        });
        let below = |inputs| move |channel| (channel < inputs).then_some(channel);
        let inner = inner_epilogue(planner, trunk);
        winograd.convolve(planner, hidden, below(hidden.inputs), inner)?;
        let last = Epilogue {
            se: None,
            function: Function::Linear,
            stages: STORE_MAP,
            map: &Rows::map(planner, POLICY_PLANES),
        };
        winograd.convolve(planner, output, below(output.inputs), last)?;
        heads::pick_logits(planner, &last.map.flattened());
    }
    dense_policy(planner, trunk)?;
    heads::scalar_head(planner, trunk, &network.value, 0)?;
    if let Some(head) = &network.moves_left {
        heads::scalar_head(planner, trunk, head, MOVES_LEFT_SLOT)?;
    }
    Ok(())
}
