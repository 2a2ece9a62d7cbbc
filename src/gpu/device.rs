//! Finds the platforms and devices, and reads their limits.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_LOCAL};
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform;

use super::BackendError;
use super::DeviceSession;
use super::api::{DeviceId, failed};

/// The loader's answer when no vendor's driver is installed.
const PLATFORM_NOT_FOUND: i32 = -1001;

const REMEDY: &str = "install your GPU's driver, or PoCL (Debian: pocl-opencl-icd) to run OpenCL on \
    the CPU; Mesa's Rusticl may need RUSTICL_ENABLE";

#[derive(Debug)]
pub struct Platform {
    pub name: String,
    pub version: String,
    /// A broken platform has an error here, and does not hide the others.
    pub devices: Result<Vec<Device>, BackendError>,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub id: DeviceId,
    pub session: Arc<OnceLock<Result<Arc<DeviceSession>, BackendError>>>,
    /// What the tuner has found, by its files' names, for when those cannot be written.
    pub unsaved: Arc<Mutex<BTreeMap<String, Arc<dyn Any + Send + Sync>>>>,
    /// Counts from 0 across all platforms.
    pub index: usize,
    /// The platform's name and version.
    pub platform: String,
    pub name: String,
    pub vendor: String,
    pub version: String,
    pub driver: String,
    pub is_gpu: bool,
    pub is_cpu: bool,
    /// Whether it shares the host's memory, as integrated GPUs do.
    pub integrated: bool,
    pub compute_units: usize,
    pub megahertz: u32,
    pub limits: DeviceLimits,
}

/// What kernels must fit. Memory is in bytes.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct DeviceLimits {
    pub group_items: usize,
    pub group_dimensions: Vec<usize>,
    pub local_memory: usize,
    /// Without it, local memory is just more global memory.
    pub dedicated_local_memory: bool,
    pub global_memory: u64,
    pub buffer: u64,
    /// NVIDIA's compute capability.
    pub capability: Option<(u32, u32)>,
    pub fp16_arithmetic: bool,
    /// Whether it has tensor cores that the kernels may use.
    pub tensor_cores: bool,
}

impl DeviceLimits {
    /// The largest one-dimensional work-group.
    pub fn row_items(&self) -> usize {
        self.group_items
            .min(self.group_dimensions.first().copied().unwrap_or(1))
    }

    /// The local memory that the chip has. NVIDIA reports 48 KB but may grant a static array more.
    pub fn physical_local_memory(&self) -> usize {
        match self.capability {
            Some((9 | 10, _)) => 227 << 10,
            Some((8, 0)) => 163 << 10,
            Some((8.., _)) => 99 << 10,
            _ => self.local_memory,
        }
    }
}

impl Device {
    fn read(id: DeviceId, index: usize, platform: &str) -> Result<Device, ClError> {
        let info = device::Device::new(id.0);
        let extensions = info.extensions()?;
        let nvidia = extensions.contains("cl_nv_device_attribute_query");
        let capability = || {
            Some((
                info.compute_capability_major_nv().ok()?,
                info.compute_capability_minor_nv().ok()?,
            ))
        };
        let capability = nvidia.then(capability).flatten();
        let kind = info.dev_type()?;
        Ok(Device {
            id,
            session: Arc::default(),
            unsaved: Arc::default(),
            index,
            platform: platform.into(),
            name: tidy(info.name()?),
            vendor: tidy(info.vendor()?),
            version: tidy(info.version()?),
            driver: tidy(info.driver_version()?),
            is_gpu: kind & CL_DEVICE_TYPE_GPU != 0,
            is_cpu: kind & CL_DEVICE_TYPE_CPU != 0,
            integrated: info.host_unified_memory().unwrap_or(false),
            compute_units: info.max_compute_units()? as usize,
            megahertz: info.max_clock_frequency()?,
            limits: DeviceLimits {
                group_items: info.max_work_group_size()?,
                group_dimensions: info.max_work_item_sizes()?,
                local_memory: info.local_mem_size()? as usize,
                dedicated_local_memory: info.local_mem_type()? == CL_LOCAL,
                global_memory: info.global_mem_size()?,
                buffer: info.max_mem_alloc_size()?,
                capability,
                // NVIDIA has it without the extension; see `kernels/precision.cl`.
                fp16_arithmetic: extensions.contains("cl_khr_fp16") || capability >= Some((5, 3)),
                tensor_cores: capability >= Some((8, 0)),
            },
        })
    }

    /// Opens the device, once for it and all its clones: a GPU takes turns between contexts, where
    /// the queues of one run in parallel.
    pub fn session(&self) -> Result<Arc<DeviceSession>, BackendError> {
        self.session
            .get_or_init(|| DeviceSession::new(self).map(Arc::new))
            .clone()
    }

    pub fn is_nvidia(&self) -> bool {
        self.limits.capability.is_some()
    }

    pub fn is_pocl(&self) -> bool {
        self.platform.starts_with("Portable Computing Language")
    }

    /// Whether its driver may abort when one kernel runs on two queues at once. Old versions of
    /// PoCL then count the users of the kernel's wrong build, and assert `found->ref_count > 0`.
    pub fn needs_one_queue(&self) -> bool {
        let major = self
            .driver
            .split('.')
            .next()
            .and_then(|it| it.parse::<u32>().ok());
        self.is_pocl() && major.is_some_and(|major| major < 7)
    }

    /// Whether its driver is known to survive several builds at once. Not all do.
    pub fn builds_in_parallel(&self) -> bool {
        self.is_nvidia() || self.is_pocl()
    }

    /// The same device, which will get a new context: the way on after the old one is lost.
    pub fn reopened(&self) -> Device {
        Device {
            session: Arc::default(),
            ..self.clone()
        }
    }

    /// Orders devices by their likely speed: a discrete GPU, an integrated one, then the rest.
    pub fn rank(&self) -> impl Ord + use<> {
        let power = self.compute_units as u64 * u64::from(self.megahertz);
        (
            self.is_gpu,
            !self.integrated,
            power,
            std::cmp::Reverse(self.index),
        )
    }
}

/// Drivers pad their names, and a name must stay on one line of output.
fn tidy(text: String) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Every platform. Fails if there is none.
pub fn platforms() -> Result<Vec<Platform>, BackendError> {
    // PoCL shows no devices to a thread that asks while another is starting it up.
    static DISCOVERY: Mutex<()> = Mutex::new(());
    let _alone = DISCOVERY.lock();
    crate::util::spawn::driver_lists();
    let found = match platform::get_platforms() {
        Ok(found) if !found.is_empty() => found,
        Ok(_) | Err(ClError(PLATFORM_NOT_FOUND | DLOPEN_RUNTIME_LOAD_FAILED)) => {
            return Err(BackendError(format!(
                "no OpenCL driver was found; {REMEDY}"
            )));
        }
        Err(error) => return Err(failed("list its platforms")(error.0)),
    };
    let mut count = 0;
    let describe = |platform: platform::Platform| {
        let name = tidy(platform.name().unwrap_or_default());
        let version = tidy(platform.version().unwrap_or_default());
        let both = format!("{name} ({version})");
        let ids = match platform.get_devices(CL_DEVICE_TYPE_ALL) {
            Err(ClError(CL_DEVICE_NOT_FOUND)) => Ok(Vec::new()),
            other => other,
        };
        let devices: Result<Vec<_>, _> = ids.and_then(|ids| {
            let numbered = ids.into_iter().zip(count..);
            numbered
                .map(|(id, index)| Device::read(DeviceId(id), index, &both))
                .collect()
        });
        count += devices.as_ref().map_or(0, Vec::len);
        Platform {
            name,
            version,
            devices: devices.map_err(|error| failed("list a platform's devices")(error.0)),
        }
    };
    Ok(found.into_iter().map(describe).collect())
}

/// Every usable device. Fails if there is none.
pub fn devices() -> Result<Vec<Device>, BackendError> {
    let usable = platforms()?
        .into_iter()
        .filter_map(|platform| platform.devices.ok());
    let devices: Vec<_> = usable.flatten().collect();
    if devices.is_empty() {
        return Err(BackendError(format!(
            "no OpenCL platform has a device; {REMEDY}"
        )));
    }
    Ok(devices)
}
