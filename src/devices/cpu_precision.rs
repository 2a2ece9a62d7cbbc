//! Whether `auto` runs a network in 8 bits on the CPU: found by comparing it with 16, and remembered.

use std::path::PathBuf;

use anyhow::Result;

use super::{BackendConfig, Weights, cores};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, BackendError, Batch, Precision, RoundingErrors};
use crate::encode::InputFormat;
use crate::eval::sample_batch;
use crate::util::cache::{cache_folder, write_cached};
use crate::util::small_file::read_text;
use crate::util::sync::parallel_map;
use crate::util::text::hex;

const POSITIONS: usize = RoundingErrors::POSITIONS;
/// Comparing a network of this size takes one core about five seconds. Larger ones keep 16 bits.
const MOST_PARAMETERS: usize = 25_000_000;
/// Raise this when the kernels or the limits change, so that old verdicts no longer count.
const VERSION: u32 = 1;

impl BackendConfig {
    /// Packs a network for the CPU in the precision that was asked for, or the fastest sound one.
    pub(super) fn cpu_backend(&self, weights: &Weights) -> Result<CpuBackend> {
        let network = &weights.network;
        let pack = |precision| CpuBackend::with_precision(network, precision);
        if self.precision != Precision::Auto
            || !CpuBackend::has_int8(network)
            || network.parameters() > MOST_PARAMETERS
        {
            return Ok(pack(self.precision));
        }
        let verdict = self.cached_verdict(weights);
        if let Some(precision) = verdict.read() {
            return Ok(pack(precision));
        }
        let (narrow, wide) = (pack(Precision::Int8), pack(Precision::Fp16));
        let threads = self.threads_on(false).min(cores());
        let errors = compare(&narrow, &wide, network.format, threads)?;
        verdict.write(errors.are_small());
        Ok(if errors.are_small() { narrow } else { wide })
    }

    fn cached_verdict(&self, weights: &Weights) -> CachedVerdict {
        let digest = hex(&weights.sha256);
        let rest = format!(
            "{VERSION} {} {:?}",
            CpuBackend::instruction_set(),
            self.heads
        );
        let name = format!("{digest}-{:08x}", crc32fast::hash(rest.as_bytes()));
        let folder = cache_folder().filter(|_| weights.sha256 != [0; 32]);
        CachedVerdict(folder.map(|folder| folder.join("precisions").join(name)))
    }
}

/// A verdict's place in the cache folder. Without a usable one, each start compares again.
struct CachedVerdict(Option<PathBuf>);

impl CachedVerdict {
    fn read(&self) -> Option<Precision> {
        match read_text(self.0.as_ref()?).ok()?.trim_end() {
            "int8" => Some(Precision::Int8),
            "int16" => Some(Precision::Fp16),
            _ => None,
        }
    }

    fn write(&self, int8: bool) {
        if let Some(path) = &self.0 {
            let _ = write_cached(path, if int8 { b"int8\n" } else { b"int16\n" });
        }
    }
}

/// How far `narrow` is from `wide`, over varied positions.
fn compare(
    narrow: &dyn Backend,
    wide: &dyn Backend,
    format: InputFormat,
    threads: usize,
) -> Result<RoundingErrors, BackendError> {
    let positions = sample_batch(format, POSITIONS);
    let compare_part = |part: usize| -> Result<RoundingErrors, BackendError> {
        let mut batch = Batch::default();
        for position in (part..POSITIONS).step_by(threads) {
            batch.push_from(&positions, position);
        }
        RoundingErrors::between(narrow, wide, &batch)
    };
    parallel_map(0..threads.min(POSITIONS), compare_part)
        .into_iter()
        .sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::net::{Body, Bundled, HybridLayer, Network};

    fn precision_of(weights: &Weights, precision: Precision) -> Precision {
        let config = BackendConfig {
            precision,
            ..BackendConfig::default()
        };
        config.cpu_backend(weights).unwrap().precision()
    }

    /// Without a digest, so that no verdict is cached.
    fn unnamed(network: Network) -> Weights {
        Weights {
            network: Arc::new(network),
            name: String::new(),
            sha256: [0; 32],
        }
    }

    /// One weight of each row is so large that a byte has no room for the others.
    fn with_an_outlier() -> Network {
        let mut network = Bundled::Small.load();
        let Body::Hybrid(body) = &mut network.body else {
            panic!("the built-in networks are hybrid");
        };
        for layer in &mut body.layers {
            if let HybridLayer::Attention(layer) = layer {
                let channels = layer.qkv.inputs;
                (layer.qkv.weights.chunks_mut(channels)).for_each(|row| row[0] += 8.0);
            }
        }
        network
    }

    #[test]
    fn auto_takes_eight_bits_only_where_they_are_accurate() {
        let small = unnamed(Bundled::Small.load());
        if !CpuBackend::has_int8(&small.network) {
            return eprintln!("skipped: this CPU has no 8-bit kernels");
        }
        assert_eq!(precision_of(&small, Precision::Auto), Precision::Int8);
        assert_ne!(precision_of(&small, Precision::Fp16), Precision::Int8);
        assert_eq!(precision_of(&small, Precision::Fp32), Precision::Fp32);

        let inexact = unnamed(with_an_outlier());
        assert_ne!(precision_of(&inexact, Precision::Auto), Precision::Int8);
        assert_eq!(precision_of(&inexact, Precision::Int8), Precision::Int8);
    }

    #[test]
    fn a_verdict_is_kept_by_the_digest_and_a_damaged_one_is_found_again() {
        let weights = Weights {
            sha256: [0x5a; 32],
            ..unnamed(Bundled::Small.load())
        };
        if !CpuBackend::has_int8(&weights.network) {
            return eprintln!("skipped: this CPU has no 8-bit kernels");
        }
        let verdict = BackendConfig::default().cached_verdict(&weights);
        let path = verdict.0.as_ref().unwrap();
        verdict.write(false);
        assert_ne!(precision_of(&weights, Precision::Auto), Precision::Int8);
        std::fs::write(path, "in").unwrap();
        assert_eq!(precision_of(&weights, Precision::Auto), Precision::Int8);
        assert_eq!(verdict.read(), Some(Precision::Int8));
        std::fs::remove_file(path).unwrap();
    }
}
