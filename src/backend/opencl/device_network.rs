//! A network on a device: the plans that have been asked for, with their weights.

use std::sync::{Arc, OnceLock};

use super::attention::{self, AttentionKernels, AttentionMethod};
use super::launch::KernelLaunch;
use super::layout::move_offsets;
use super::matrix::Dialect;
use super::pace::TimeEstimate;
use super::plan::{ForwardPlan, PlanStep, Planner};
use super::source;
use super::variant::Variant;
use super::{Device, DeviceSession, fused, portable};
use crate::backend::BackendError;
use crate::gpu::MatrixUnits;
use crate::net::{Body, Network};

type Once<T> = OnceLock<Result<Arc<T>, BackendError>>;

pub struct DeviceNetwork {
    pub device: Device,
    pub network: Arc<Network>,
    pub session: Arc<DeviceSession>,
    /// Policy indices as the kernels want them.
    pub move_offsets: Vec<u16>,
    /// The source of the fused kernels' warp operations.
    pub warp: &'static str,
    /// That of the device's matrix units.
    pub dialect: Option<Dialect>,
    /// In fp32, then in fp16.
    portable: [Once<ForwardPlan>; 2],
    resident: [Once<ForwardPlan>; 2],
    matrix: Once<ForwardPlan>,
    /// In fp16, then in int8.
    fused: [Once<ForwardPlan>; 2],
    attention: [Once<ForwardPlan>; AttentionMethod::COUNT],
}

/// A plan as one variant launches it.
pub struct Pipeline {
    pub variant: Variant,
    pub plan: Arc<ForwardPlan>,
    /// One for each step.
    pub launches: Vec<KernelLaunch>,
    pub pace: TimeEstimate,
}

impl DeviceNetwork {
    pub fn new(device: &Device, network: Arc<Network>) -> Result<DeviceNetwork, BackendError> {
        Ok(DeviceNetwork {
            device: device.clone(),
            session: device.session()?,
            move_offsets: move_offsets(&network.shape()),
            network,
            warp: match device.limits.matrix_units {
                Some(MatrixUnits::Turing) => source::TURING_WARP,
                _ => source::WARP,
            },
            dialect: device.limits.matrix_units.map(Dialect::of),
            portable: Default::default(),
            resident: Default::default(),
            matrix: Once::new(),
            fused: Default::default(),
            attention: Default::default(),
        })
    }

    fn plan(&self, variant: Variant) -> Result<Arc<ForwardPlan>, BackendError> {
        let fp16 = variant.numbers().is_fp16();
        let make = || {
            if let Body::Attention(_) = self.network.body {
                attention::check_size(&self.network, variant, &self.device.limits)?;
            }
            let mut planner = Planner::new(&self.network, &self.session.context);
            if let Variant::Matrix(_) = variant {
                let lack = || BackendError(format!("`{variant}` needs matrix units"));
                planner.dialect = Some(self.dialect.ok_or_else(lack)?);
            }
            match (&self.network.body, variant) {
                (Body::Residual(_), Variant::Portable(_) | Variant::Matrix(_)) => {
                    portable::plan(&mut planner, fp16)
                }
                (Body::Residual(_), Variant::Resident(_)) => {
                    portable::plan_resident(&mut planner, fp16)
                }
                (Body::Residual(_), Variant::Fused(_)) => {
                    fused::residual::plan(&mut planner, self.warp)
                }
                (Body::Hybrid(body), Variant::Portable(_) | Variant::Matrix(_)) => {
                    portable::hybrid::plan(&mut planner, body, fp16)
                }
                (Body::Hybrid(body), Variant::Fused(tower)) => {
                    fused::hybrid::plan(&mut planner, body, self.warp, tower.int8)
                }
                (Body::Attention(body), Variant::Portable(_) | Variant::Matrix(_)) => {
                    attention::plan(&mut planner, body, AttentionKernels::Portable { fp16 })
                }
                (Body::Attention(body), Variant::Attention(tiling)) => {
                    let (warp, method) = (self.warp, tiling.method());
                    attention::plan(
                        &mut planner,
                        body,
                        AttentionKernels::TensorCore { warp, method },
                    )
                }
                _ => Err(BackendError(format!(
                    "`{variant}` is for another kind of network"
                ))),
            }?;
            Ok(Arc::new(planner.finish()))
        };
        let plan = match variant {
            Variant::Portable(_) => &self.portable[usize::from(fp16)],
            Variant::Resident(_) => &self.resident[usize::from(fp16)],
            Variant::Matrix(_) => &self.matrix,
            Variant::Fused(tower) => &self.fused[usize::from(tower.int8)],
            Variant::Attention(tiling) => &self.attention[tiling.method() as usize],
        };
        plan.get_or_init(make).clone()
    }

    pub fn pipeline(&self, variant: Variant) -> Result<Pipeline, BackendError> {
        let plan = self.plan(variant)?;
        let launch = |step: &PlanStep| KernelLaunch::of(&step.work, variant, &self.network);
        let launches: Vec<_> = plan.steps.iter().map(launch).collect();
        // Every test that runs kernels passes here.
        for (step, launch) in plan.steps.iter().zip(&launches) {
            debug_assert_eq!(
                launch.parameter_types(),
                Some(step.argument_types()),
                "{}",
                launch.kernel
            );
        }
        Ok(Pipeline {
            variant,
            plan,
            launches,
            pace: TimeEstimate::default(),
        })
    }

    /// Compiles the pipelines' programs in parallel. A failure waits until a stream needs one.
    pub fn prepare<'a>(&self, pipelines: impl IntoIterator<Item = &'a Pipeline>) {
        let launches = pipelines
            .into_iter()
            .flat_map(|pipeline| &pipeline.launches);
        self.session.prepare(launches.map(|launch| &launch.source));
    }
}
