//! A stand-in for a network that costs almost nothing and gives the same answers everywhere.

use crate::backend::{Backend, BackendError, Batch, BatchHints, Outputs, Stream, Values};
use crate::chess::mix;
use crate::encode::InputFormat;

/// Counts material and makes up the rest from a hash of the pieces.
#[derive(Clone, Copy, Debug)]
pub struct FreeBackend;

impl FreeBackend {
    pub const FORMAT: InputFormat = InputFormat::Classical;
}

impl Backend for FreeBackend {
    fn describe(&self) -> String {
        "no network".into()
    }

    fn hints(&self) -> BatchHints {
        BatchHints::on_cpu(128)
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(FreeBackend))
    }
}

impl Stream for FreeBackend {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        outputs.logits.clear();
        outputs.values.clear();
        for (index, planes) in batch.planes().iter().enumerate() {
            let (ours, theirs) = planes.masks[..12].split_at(6);
            let fold = |masks: &[u64]| {
                masks
                    .iter()
                    .fold(0u64, |all, mask| all.rotate_left(11) ^ mask)
            };
            let hash = mix(fold(ours), fold(theirs));
            let moves = batch.moves()[batch.span(index)].iter();
            // A few moves stand out, as they do for a trained network.
            let logits =
                moves.map(|&m| unit((hash as u32 ^ u32::from(m)).wrapping_mul(0x9e37_79b1)));
            outputs.logits.extend(logits.map(|x| 5.0 * x * x * x * x));
            let lead = material(ours) - material(theirs) + unit((hash >> 32) as u32) - 0.5;
            let q = lead / (lead.abs() + 4.0);
            outputs.values.push(Values {
                q,
                d: 0.5 * (1.0 - q.abs()),
                m: 40.0,
            });
        }
        Ok(())
    }
}

/// A number from 0 to 1.
fn unit(bits: u32) -> f32 {
    (bits >> 8) as i32 as f32 / (1 << 24) as f32
}

fn material(side: &[u64]) -> f32 {
    let count = |mask: u64| mask.count_ones();
    (count(side[0]) + 3 * count(side[1] | side[2]) + 5 * count(side[3]) + 9 * count(side[4])) as f32
}
