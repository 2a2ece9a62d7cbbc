//! Which OpenCL devices the user has asked for.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::config::{BackendKind, Choice};
use super::trials;
use crate::gpu::{self, Device};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gpus {
    /// The fastest.
    Auto,
    /// Every GPU, or where there is none, every other device.
    All,
    /// Indices into the list of devices: at least one, and none twice.
    Listed(Vec<usize>),
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Gpus, String> {
        let mut gpus = Gpus::Auto;
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        for word in words.map(str::to_ascii_lowercase) {
            match (&*word, word.parse(), &mut gpus) {
                ("auto", ..) => gpus = Gpus::Auto,
                ("all", ..) | (_, Ok(_), Gpus::All) => gpus = Gpus::All,
                (_, Ok(index), Gpus::Auto) => gpus = Gpus::Listed(vec![index]),
                (_, Ok(index), Gpus::Listed(all)) => {
                    all.extend((!all.contains(&index)).then_some(index));
                }
                (_, Err(_), _) => return Err("auto, all or devices' numbers".into()),
            }
        }
        Ok(gpus)
    }
}

impl Display for Gpus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Gpus::Auto => write!(formatter, "auto"),
            Gpus::All => write!(formatter, "all"),
            Gpus::Listed(indices) => {
                let words: Vec<_> = indices.iter().map(usize::to_string).collect();
                write!(formatter, "{}", words.join(","))
            }
        }
    }
}

impl Choice {
    /// The devices that were named, else the best GPU by its figures, else under `opencl` any
    /// device. The likely fastest comes first.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let mut devices = self.candidates(None)?;
        if self.gpu == Gpus::Auto {
            devices.truncate(1);
        }
        Ok(devices)
    }

    /// The first of [`Choice::devices`].
    pub fn device(&self) -> Result<Device> {
        Ok(self.devices()?.swap_remove(0))
    }

    /// Takes from a device what the user has switched off.
    pub fn limit(&self, device: &mut Device) {
        device.limits.matrix_units &= self.matrix_units;
    }

    /// All that `gpu` allows, by likely speed; never none. With `warnings`, a number that names no
    /// device is passed over, as long as another does.
    pub(super) fn candidates(&self, warnings: Option<&mut Vec<String>>) -> Result<Vec<Device>> {
        trials::survey()?;
        let mut devices = gpu::devices()?;
        if let Gpus::Listed(indices) = &self.gpu {
            let exists = |index: &usize| devices.iter().any(|device| device.index == *index);
            if let Some(index) = indices.iter().find(|index| !exists(index)) {
                let names = devices.iter().map(|d| format!("{} ({})", d.index, d.name));
                let names = names.collect::<Vec<_>>().join(", ");
                let complaint = format!("there is no OpenCL device {index}, only {names}");
                match warnings.filter(|_| indices.iter().any(exists)) {
                    Some(warnings) => warnings.push(complaint),
                    None => bail!(complaint),
                }
            }
            devices.retain(|device| indices.contains(&device.index));
        } else if devices.iter().any(|device| device.is_gpu) {
            devices.retain(|device| device.is_gpu);
        } else {
            let any_will_do = self.backend == BackendKind::OpenCl || self.gpu == Gpus::All;
            ensure!(any_will_do, "no OpenCL GPU was found");
        }
        devices.iter_mut().for_each(|device| self.limit(device));
        devices.sort_by_key(|device| Reverse(device.rank()));
        Ok(devices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        for (text, meaning) in [
            ("", "auto"),
            ("AUTO", "auto"),
            ("1", "1"),
            ("1, 0 1", "1,0"),
            ("0,All,2", "all"),
            ("auto,3", "3"),
            ("3,auto", "auto"),
        ] {
            assert_eq!(text.parse::<Gpus>().unwrap().to_string(), meaning);
        }
        for text in ["-1", "0;1", "all,most"] {
            assert!(text.parse::<Gpus>().is_err());
        }
    }
}
