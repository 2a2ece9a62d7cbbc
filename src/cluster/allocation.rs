//! What Slurm gave the job that this process is part of.

use std::env;

use crate::devices::{BackendConfig, BackendKind, Gpus, cores};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Allocation {
    cores: Option<usize>,
    /// The drivers show a job only its own GPUs, unless it has none: then they may show all.
    has_gpus: bool,
}

impl Allocation {
    /// `None` outside a job.
    fn of_this_job() -> Option<Allocation> {
        Allocation::read(|name| env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Option<Allocation> {
        variable("SLURM_JOB_ID")?;
        let count = |name| variable(name)?.parse().ok().filter(|&count| count > 0);
        let gpus = ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"].map(&variable);
        Some(Allocation {
            cores: count("SLURM_CPUS_PER_TASK").or(count("SLURM_CPUS_ON_NODE")),
            has_gpus: gpus.iter().flatten().any(|list| !list.is_empty()),
        })
    }

    /// Settles what the user left open.
    fn confine(self, device: &mut BackendConfig) {
        if device.threads == 0 {
            device.threads = self.cores.map_or(0, |given| given.min(cores()));
        }
        match (&device.gpu, self.has_gpus, device.backend) {
            (Gpus::Auto, true, _) => device.gpu = Gpus::All,
            (Gpus::Auto, false, BackendKind::Auto) => device.backend = BackendKind::Cpu,
            _ => {}
        }
    }
}

/// Inside a Slurm job, keeps to its cores and GPUs.
pub fn confined(device: &BackendConfig) -> BackendConfig {
    let mut device = device.clone();
    if let Some(allocation) = Allocation::of_this_job() {
        allocation.confine(&mut device);
    }
    device
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &[(&str, &str)]) -> Option<Allocation> {
        let find = |name: &str| environment.iter().find(|(key, _)| *key == name);
        Allocation::read(|name| find(name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn a_job_keeps_to_its_cores_and_off_the_gpus_of_others() {
        assert_eq!(read(&[("SLURM_CPUS_ON_NODE", "1")]), None);
        let job = [("SLURM_JOB_ID", "5"), ("SLURM_CPUS_ON_NODE", "1")];
        let confined = |gpus, mut device| {
            let environment = [&job[..], &[("SLURM_JOB_GPUS", gpus)]].concat();
            read(&environment).unwrap().confine(&mut device);
            (device.threads, device.backend, device.gpu)
        };
        assert_eq!(
            confined("", BackendConfig::default()),
            (1, BackendKind::Cpu, Gpus::Auto)
        );
        assert_eq!(
            confined("0", BackendConfig::default()),
            (1, BackendKind::Auto, Gpus::All)
        );
        let wishes = BackendConfig {
            threads: 3,
            backend: BackendKind::OpenCl,
            ..BackendConfig::default()
        };
        assert_eq!(confined("", wishes), (3, BackendKind::OpenCl, Gpus::Auto));
    }
}
