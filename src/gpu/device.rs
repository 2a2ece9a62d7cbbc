//! Finds the platforms and devices, and reads their limits.

use std::any::Any;
use std::collections::BTreeMap;
use std::env;
use std::sync::{Arc, Mutex, OnceLock};

use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_LOCAL};
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform;

use super::BackendError;
use super::DeviceSession;
use super::api::{DeviceId, failed};
use super::hardware::MatrixUnits;

/// The loader's answer when no vendor's driver is installed.
const PLATFORM_NOT_FOUND: i32 = -1001;

/// Queries of extensions.
const PCI_BUS_INFO_KHR: u32 = 0x410f;
const TOPOLOGY_AMD: u32 = 0x4037;
const SUB_GROUP_SIZES_INTEL: u32 = 0x4108;

/// Names a compute capability, such as 7.5. Later NVIDIA cards then run the kernels of that one,
/// within its local memory.
const CAPABILITY_VARIABLE: &str = "OUZEL_CAPABILITY";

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
    pub vendor_id: u32,
    /// Where the driver tells it.
    pub pci_bus: Option<u32>,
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
    /// Whether it has the tensor cores of Ampere or later, and the kernels may use them.
    pub tensor_cores: bool,
    /// Those of any vendor that the kernels may use.
    pub matrix_units: Option<MatrixUnits>,
}

impl DeviceLimits {
    /// The largest one-dimensional work-group.
    pub fn row_items(&self) -> usize {
        self.group_items
            .min(self.group_dimensions.first().copied().unwrap_or(1))
    }

    /// Whether the tensor cores have `wgmma`, which only Hopper's do.
    pub fn has_wgmma(&self) -> bool {
        self.capability == Some((9, 0))
    }

    /// The local memory that the chip has. NVIDIA reports 48 KB but may grant a static array more.
    pub fn physical_local_memory(&self) -> usize {
        match self.capability {
            Some((9 | 10, _)) => 227 << 10,
            Some((8, 0)) => 163 << 10,
            Some((8.., _)) => 99 << 10,
            Some((7, 5)) => 64 << 10,
            _ => self.local_memory,
        }
    }

    /// Whether fp16 accumulators may be faster than fp32. On data-centre chips they are not.
    pub fn gains_from_half_sums(&self) -> bool {
        self.matrix_units.is_some_and(MatrixUnits::is_nvidia)
            && !matches!(self.capability, Some((8, 0) | (9 | 10, _)))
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
        let name = tidy(info.name()?);
        let query = |extension, parameter| {
            let mut all = extensions.split_whitespace();
            all.find(|&offered| offered == extension)?;
            info.get_data(parameter).ok()
        };
        let xmx = || {
            let extension = "cl_intel_subgroup_matrix_multiply_accumulate";
            let sizes: Vec<usize> =
                bytemuck::pod_collect_to_vec(&query(extension, SUB_GROUP_SIZES_INTEL)?);
            MatrixUnits::of_intel(sizes.into_iter().min()?)
        };
        let matrix_units = match capability {
            Some(capability) => MatrixUnits::of_nvidia(&name, capability),
            None => MatrixUnits::of_amd(&name).or_else(xmx),
        };
        // The first has the domain and the bus in its first two words, the second the bus in byte 21.
        let pci_bus = match query("cl_khr_pci_bus_info", PCI_BUS_INFO_KHR) {
            Some(bytes) => bytemuck::pod_collect_to_vec(&bytes).get(1).copied(),
            None => query("cl_amd_device_attribute_query", TOPOLOGY_AMD)
                .and_then(|bytes| bytes.get(21).copied().map(u32::from)),
        };
        Ok(Device {
            id,
            session: Arc::default(),
            unsaved: Arc::default(),
            index,
            platform: platform.into(),
            name,
            vendor: tidy(info.vendor()?),
            vendor_id: info.vendor_id()?,
            pci_bus,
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
                matrix_units,
            },
        })
    }

    /// Makes a later NVIDIA card pass for one of that capability, under a name of its own for the cache.
    fn limit_to(&mut self, (major, minor): (u32, u32)) {
        let limits = &mut self.limits;
        if limits.capability > Some((major, minor)) {
            self.name += &format!(" as {major}.{minor}");
            limits.capability = Some((major, minor));
            limits.tensor_cores &= major >= 8;
            limits.matrix_units = limits
                .matrix_units
                .and(MatrixUnits::of_nvidia("RTX", (major, minor)));
        }
    }

    /// A GPU that is only described, never opened.
    #[cfg(test)]
    pub fn described(
        name: &str,
        group_items: usize,
        local_memory: usize,
        capability: Option<(u32, u32)>,
    ) -> Device {
        Device {
            id: DeviceId(std::ptr::null_mut()),
            session: Arc::default(),
            unsaved: Arc::default(),
            index: 0,
            platform: String::new(),
            name: name.into(),
            vendor: String::new(),
            vendor_id: 0,
            pci_bus: None,
            version: String::new(),
            driver: "1.0".into(),
            is_gpu: true,
            is_cpu: false,
            integrated: false,
            compute_units: 1,
            megahertz: 1,
            limits: DeviceLimits {
                group_items,
                group_dimensions: vec![1024; 3],
                local_memory,
                dedicated_local_memory: true,
                global_memory: 1 << 30,
                buffer: 1 << 27,
                capability,
                fp16_arithmetic: capability.is_some(),
                tensor_cores: capability >= Some((8, 0)),
                matrix_units: match capability {
                    Some(capability) => MatrixUnits::of_nvidia(name, capability),
                    None => MatrixUnits::of_amd(name),
                },
            },
        }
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
    /// A vendor's own driver comes before a layered one, whose figures are often made up.
    pub fn rank(&self) -> impl Ord + use<> {
        let power = self.compute_units as u64 * self.lanes_per_unit() * u64::from(self.megahertz);
        (
            self.is_gpu,
            !self.integrated,
            !self.is_layered(),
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

fn imposed_capability() -> Result<Option<(u32, u32)>, BackendError> {
    let Some(text) = env::var_os(CAPABILITY_VARIABLE) else {
        return Ok(None);
    };
    let parse = || {
        let (major, minor) = text.to_str()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    parse().map(Some).ok_or_else(|| {
        BackendError(format!(
            "{CAPABILITY_VARIABLE} must be a compute capability such as 7.5, not {text:?}"
        ))
    })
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
    let imposed = imposed_capability()?;
    let mut count = 0;
    let describe = |platform: platform::Platform| {
        let name = tidy(platform.name().unwrap_or_default());
        let version = tidy(platform.version().unwrap_or_default());
        let both = format!("{name} ({version})");
        let ids = match platform.get_devices(CL_DEVICE_TYPE_ALL) {
            Err(ClError(CL_DEVICE_NOT_FOUND)) => Ok(Vec::new()),
            other => other,
        };
        let mut devices: Result<Vec<_>, _> = ids.and_then(|ids| {
            let numbered = ids.into_iter().zip(count..);
            numbered
                .map(|(id, index)| Device::read(DeviceId(id), index, &both))
                .collect()
        });
        if let (Ok(devices), Some(capability)) = (&mut devices, imposed) {
            devices
                .iter_mut()
                .for_each(|device| device.limit_to(capability));
        }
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
