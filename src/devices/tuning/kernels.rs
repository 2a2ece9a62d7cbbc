//! Finds the best kernels that work on a device.

use std::sync::Arc;

use super::{DispatchTable, TuningSources};
use crate::backend::opencl::variant::Variant;
use crate::backend::opencl::{DeviceNetwork, OpenClBackend, Rejection};
use crate::backend::{Backend, BackendError, KnownAnswers, Precision, RoundingErrors};
use crate::eval::sample_batch;
use crate::gpu::Device;
use crate::net::Network;

/// Is asked about kernels before this process touches them, and names one that it must not.
type Screen<'a> = dyn FnMut(&[Variant]) -> Result<Option<Rejection>, BackendError> + 'a;

/// What must hold of kernels before they play.
pub struct KernelChecks<'a> {
    /// Their answers must agree with this.
    pub known: &'a KnownAnswers,
    /// Those that are known to break the driver, or to fail.
    pub broken: Vec<Rejection>,
    pub screen: &'a mut Screen<'a>,
}

/// About the least ratio of rates at which int8 has won a match against fp16.
const LEAST_INT8_GAIN: f64 = 1.2;

#[derive(Debug, PartialEq)]
pub(super) struct TablesToOpen {
    pub table: DispatchTable,
    /// One with int8 kernels, which takes the other's place if it gives nearly the same answers.
    pub faster: Option<DispatchTable>,
}

impl TablesToOpen {
    pub fn of(
        sources: &TuningSources,
        precision: Precision,
        avoided: &[Variant],
    ) -> Option<TablesToOpen> {
        let best = |precision| sources.tables(precision, avoided).into_iter().next();
        let table = best(precision)?;
        if precision != Precision::Auto || table.int8_variant().is_none() {
            return Some(TablesToOpen {
                table,
                faster: None,
            });
        }
        let wide = best(Precision::Fp16)?;
        // A tuning for int8 alone has timed nothing to compare it with.
        let wide_rate = wide.best_rate();
        let pays = wide_rate > 0.0 && table.best_rate() >= LEAST_INT8_GAIN * wide_rate;
        Some(TablesToOpen {
            table: wide,
            faster: pays.then_some(table),
        })
    }
}

/// Whether the table's int8 kernels stay close to `wide` over varied positions. The device takes
/// milliseconds for that, so no verdict is kept.
pub(super) fn is_accurate(
    loaded: &Arc<DeviceNetwork>,
    table: &DispatchTable,
    wide: &dyn Backend,
    positions: usize,
) -> Result<bool, Rejection> {
    // They all round alike, so one stands for the rest.
    let Some(kernels) = table.int8_variant() else {
        return Ok(true);
    };
    let narrow = OpenClBackend::smoke_tested(loaded, &DispatchTable::only(kernels), None)?;
    let positions = sample_batch(loaded.network.format, positions);
    let errors = RoundingErrors::between(&narrow, wide, &positions);
    Ok(errors.map_err(|cause| (kernels, cause))?.are_small())
}

/// Uses the user's tuning, else a built-in profile, else safe defaults. What went wrong with
/// the kernels that it passed over is added to `warnings`. `auto` takes int8 kernels only if they
/// are accurate on this network.
pub fn open(
    device: &Device,
    network: Arc<Network>,
    precision: Precision,
    checks: KernelChecks,
    warnings: &mut Vec<String>,
) -> Result<OpenClBackend, BackendError> {
    let KernelChecks {
        known,
        broken,
        screen,
    } = checks;
    let sources = TuningSources::read(device, &network.shape(), warnings);
    let old_rejections = broken.len();
    let mut rejected = broken;
    let mut loaded = None;
    loop {
        let avoided: Vec<_> = rejected.iter().map(|(kernels, _)| *kernels).collect();
        let Some(TablesToOpen { table, faster }) = TablesToOpen::of(&sources, precision, &avoided)
        else {
            return Err(BackendError(match rejected.last() {
                Some((_, cause)) => format!("no kernels work on {}: {cause}", device.name),
                None => format!("no kernels fit {}", device.name),
            }));
        };
        let mut variants = table.variants();
        let others = faster.iter().flat_map(DispatchTable::variants);
        variants.extend(others.filter(|other| !table.variants().contains(other)));
        if let Some(rejection) = screen(&variants)? {
            rejected.push(rejection);
            continue;
        }
        let loaded = match &loaded {
            Some(loaded) => loaded,
            None => &*loaded.insert(Arc::new(DeviceNetwork::new(device, network.clone())?)),
        };
        let open = |table| OpenClBackend::smoke_tested(loaded, table, Some(known));
        let opened = open(&table).and_then(|backend| match &faster {
            Some(faster) if is_accurate(loaded, faster, &backend, RoundingErrors::POSITIONS)? => {
                open(faster)
            }
            _ => Ok(backend),
        });
        match opened {
            Ok(backend) => {
                warnings.extend(rejected[old_rejections..].iter().map(|(kernels, cause)| {
                    format!("passing over `{kernels}` on {}: {cause}", device.name)
                }));
                return Ok(backend);
            }
            Err((_, cause)) if loaded.session.has_stalled() => return Err(cause),
            // A binary may outlive its driver's update, load, and compute rubbish.
            Err(_) if loaded.session.distrust_binaries() => {}
            Err(rejection) => rejected.push(rejection),
        }
    }
}
