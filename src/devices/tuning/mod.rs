//! Which kernels to run: measured by the tuner, stored by the user, or built in.

pub mod kernels;
mod lczero;
#[cfg(test)]
mod offline;
mod run;
mod space;
mod store;
mod trial_log;
mod tuner;

use store::save;
pub use trial_log::{Timings, TrialLog};
pub use tuner::{CandidateResult, Tuner, TuningEffort, candidates, winners};

use crate::backend::Precision;
pub use crate::backend::opencl::dispatch::{DispatchEntry, DispatchTable, MAX_BATCH};
use crate::backend::opencl::variant::{Family, GemmTiling, Variant};
use crate::gpu::{Device, hardware};
use crate::net::Shape;
use crate::util::cache::cache_folder;
pub use run::{TuningJob, TuningProgress, TuningResult, tune, wants_tuning};
use store::TuningFile;

/// Each serves the devices whose names contain one of its own.
const PROFILES: [&str; 2] = [
    include_str!("../../../tuning/h100.toml"),
    include_str!("../../../tuning/pocl.toml"),
];
const DEFAULTS: &str = include_str!("../../../tuning/defaults.toml");

/// Takes each batch size's fastest entry, or without timings its first.
fn fastest(
    mut entries: Vec<DispatchEntry>,
    precision: Precision,
    origin: &'static str,
) -> Option<DispatchTable> {
    let allowed = |entry: &DispatchEntry| entry.kernels.precision() == precision;
    // fp16 is a wish: a device without such kernels still plays.
    if precision == Precision::Fp32 || entries.iter().any(allowed) {
        entries.retain(allowed);
    }
    entries.sort_by_key(|entry| (entry.batch, entry.microseconds));
    entries.dedup_by_key(|entry| entry.batch);
    // A size at which only a slower family was measured, or fits, is left to its neighbours.
    let mut best = 0.0;
    entries.retain(|entry| {
        best = entry.rate().unwrap_or(0.0).max(best);
        entry.rate().is_none_or(|rate| rate >= best / 2.0)
    });
    (!entries.is_empty()).then_some(DispatchTable { entries, origin })
}

fn suits_untuned(gemm: &GemmTiling, device: &Device) -> bool {
    /// More spill from the 128 registers that a lane of an Intel GPU has at most.
    const INTEL_SUMS: usize = 32;
    // Rusticl calls the local memory of every GPU global.
    let has_local_memory = device.is_gpu || device.limits.dedicated_local_memory;
    let spills = device.vendor_id == hardware::INTEL && gemm.item[0] * gemm.item[1] > INTEL_SUMS;
    gemm.stage == 0 || has_local_memory && !spills
}

fn built_in(text: &str) -> TuningFile {
    text.parse().expect("a test parses the built-in profiles")
}

/// Whether the cache folder has a tuning of the present kernels for `precision`.
pub fn is_tuned(device: &Device, shape: &Shape, precision: Precision) -> bool {
    cache_folder().is_some_and(|folder| store::is_tuned(&folder, device, shape, precision))
}

pub fn has_profile(device: &Device) -> bool {
    PROFILES.iter().any(|text| built_in(text).serves(device))
}

/// The entries from which a device's tables are made. All of them fit it.
pub(super) struct TuningSources {
    stored: Vec<DispatchEntry>,
    profile: Vec<DispatchEntry>,
    defaults: Vec<DispatchEntry>,
}

impl TuningSources {
    pub fn read(device: &Device, shape: &Shape, warnings: &mut Vec<String>) -> TuningSources {
        let stored =
            cache_folder().map_or(Ok(Vec::new()), |folder| store::load(&folder, device, shape));
        let stored = stored.unwrap_or_else(|error| {
            warnings.push(format!("{error}; `ouzel tune` replaces it"));
            Vec::new()
        });
        let profile = PROFILES
            .map(built_in)
            .into_iter()
            .find(|profile| profile.serves(device));
        let profile = profile
            .map(|profile| profile.nearest(shape))
            .unwrap_or_default();
        let mut defaults = built_in(DEFAULTS).nearest(shape);
        // More local memory than a device reports must prove itself in a tuning.
        defaults.retain(|entry| match entry.kernels {
            Variant::Fused(tower) => tower.local_memory(shape) <= device.limits.local_memory,
            Variant::Resident(tower) => tower.local_memory(shape) <= device.limits.local_memory,
            Variant::Attention(attention) => {
                // A user who asks for int8 has no smaller kernel to get.
                !entry.kernels.is_allowed(Precision::Auto)
                    || attention.local_memory(shape) <= device.limits.local_memory
            }
            Variant::Matrix(_) => true,
            Variant::Portable(gemm) => suits_untuned(&gemm, device),
        });

        let [stored, profile, defaults] = [stored, profile, defaults].map(|mut entries| {
            entries.retain(|entry| entry.kernels.fits(&device.limits, shape));
            entries
        });
        TuningSources {
            stored,
            profile,
            defaults,
        }
    }

    /// The tables that do without `avoided`, best first.
    pub fn tables(&self, precision: Precision, avoided: &[Variant]) -> Vec<DispatchTable> {
        let table = |(entries, origin): (&Vec<DispatchEntry>, _)| {
            let mut entries = entries.clone();
            entries.retain(|entry| !avoided.contains(&entry.kernels));
            entries.retain(|entry| entry.kernels.is_allowed(precision));
            fastest(entries, precision, origin)
        };
        let mut sources = [
            (&self.stored, "stored tuning"),
            (&self.profile, "built-in profile"),
            (&self.defaults, "untuned defaults"),
        ];
        // A tuning that was kept off the tensor cores must not keep later runs off them.
        let uses_tensor_cores =
            |entry: &DispatchEntry| entry.kernels.family() == Family::TensorCore;
        if precision != Precision::Fp32
            && !self.stored.is_empty()
            && !self.stored.iter().any(uses_tensor_cores)
        {
            let is_left = |entry: &DispatchEntry| {
                uses_tensor_cores(entry) && !avoided.contains(&entry.kernels)
            };
            sources.sort_by_key(|(entries, _)| !entries.iter().any(is_left));
        }
        let mut tables: Vec<_> = sources.into_iter().filter_map(table).collect();
        if precision == Precision::Int8 {
            tables.sort_by_key(|table| table.int8_variant().is_none());
        }
        tables
    }
}

/// The best known GEMM for each batch size, in rising order; never empty.
pub fn gemms(device: &Device, shape: &Shape) -> Vec<(usize, GemmTiling)> {
    let mut sources = TuningSources::read(device, shape, &mut Vec::new());
    for entries in [&mut sources.stored, &mut sources.profile] {
        entries.retain(|entry| entry.kernels.family() == Family::Fp32);
    }
    let tables = sources.tables(Precision::Fp32, &[]);
    let gemm = |entry: &DispatchEntry| match entry.kernels {
        Variant::Portable(gemm) => Some((entry.batch, gemm)),
        _ => None,
    };
    let gemms = |table: &DispatchTable| table.entries.iter().filter_map(gemm).collect::<Vec<_>>();
    let mut all = tables.iter().map(gemms);
    all.find(|gemms| !gemms.is_empty())
        .expect("one default fits any device")
}

#[cfg(test)]
mod tests;
