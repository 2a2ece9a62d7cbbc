//! What a driver's answers say about the chip: its matrix units, its width, and which card it is.

use std::fmt;

use super::Device;

/// PCI vendor IDs, which drivers give as `CL_DEVICE_VENDOR_ID`.
pub const AMD: u32 = 0x1002;
pub const INTEL: u32 = 0x8086;
pub const NVIDIA: u32 = 0x10de;

/// Platforms that reach a card through Mesa or Direct3D, beside its maker's own driver.
const LAYERED_PLATFORMS: [&str; 3] = ["rusticl", "Clover", "OpenCLOn12"];

/// A kind of matrix instructions. Each has a dialect in `kernels/matrix/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub enum MatrixUnits {
    Turing,
    /// And every later NVIDIA card.
    Ampere,
    Rdna3,
    Rdna4,
    Cdna,
    /// Intel's, on sub-groups of 8 work-items.
    Xmx8,
    Xmx16,
}

impl MatrixUnits {
    pub(super) fn of_nvidia(name: &str, capability: (u32, u32)) -> Option<MatrixUnits> {
        // The GTX 16 series and the small Quadros have Turing's capability, but no tensor cores.
        let has_cores = |word| matches!(word, "RTX" | "T4" | "T4G");
        match capability {
            (8.., _) => Some(MatrixUnits::Ampere),
            (7, 5) if name.split([' ', '-']).any(has_cores) => Some(MatrixUnits::Turing),
            _ => None,
        }
    }

    /// Only AMD's own drivers have the built-in functions, and only they name a device `gfx…`.
    pub(super) fn of_amd(name: &str) -> Option<MatrixUnits> {
        match gfx_number(name)? {
            0x908 | 0x90a | 0x940..=0x950 => Some(MatrixUnits::Cdna),
            0x1100..=0x115f => Some(MatrixUnits::Rdna3),
            0x1200..=0x120f => Some(MatrixUnits::Rdna4),
            _ => None,
        }
    }

    /// Intel's instructions run only on the device's smallest sub-groups.
    pub(super) fn of_intel(smallest_sub_group: usize) -> Option<MatrixUnits> {
        match smallest_sub_group {
            8 => Some(MatrixUnits::Xmx8),
            16 => Some(MatrixUnits::Xmx16),
            _ => None,
        }
    }

    /// The work-items that run an instruction together.
    pub fn lanes(self) -> usize {
        match self {
            MatrixUnits::Xmx8 => 8,
            MatrixUnits::Xmx16 => 16,
            MatrixUnits::Cdna => 64,
            _ => 32,
        }
    }

    pub fn is_nvidia(self) -> bool {
        matches!(self, MatrixUnits::Turing | MatrixUnits::Ampere)
    }
}

impl fmt::Display for MatrixUnits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            MatrixUnits::Turing => "Turing's",
            MatrixUnits::Ampere => "Ampere's or later",
            MatrixUnits::Rdna3 => "RDNA3's WMMA",
            MatrixUnits::Rdna4 => "RDNA4's WMMA",
            MatrixUnits::Cdna => "CDNA's MFMA",
            MatrixUnits::Xmx8 => "XMX on sub-groups of 8",
            MatrixUnits::Xmx16 => "XMX on sub-groups of 16",
        })
    }
}

/// The digits of a name such as `gfx90a:sramecc+:xnack-`.
fn gfx_number(name: &str) -> Option<u32> {
    u32::from_str_radix(name.strip_prefix("gfx")?.split(':').next()?, 16).ok()
}

impl Device {
    /// The fp32 lanes of a compute unit, which means something else to each vendor.
    pub(super) fn lanes_per_unit(&self) -> u64 {
        match (self.limits.capability, self.vendor_id) {
            _ if !self.is_gpu => 8,
            (Some((1, _)), _) => 8,
            (Some((2, _)), _) => 32,
            (Some((3, _)), _) => 192,
            (Some((6 | 8, 0) | (7, _)), _) => 64,
            (Some(_), _) | (_, NVIDIA) => 128,
            // From RDNA on, AMD's own drivers count pairs of units.
            (_, AMD) if gfx_number(&self.name) >= Some(0x1000) => 128,
            (_, INTEL) if self.limits.matrix_units == Some(MatrixUnits::Xmx16) => 16,
            (_, INTEL) => 8,
            _ => 64,
        }
    }

    pub(super) fn is_layered(&self) -> bool {
        let is_on = |platform: &&str| self.platform.starts_with(platform);
        LAYERED_PLATFORMS.iter().any(is_on)
    }

    /// Whether `other` is this card, as another driver lists it. Where a layered driver gives no
    /// bus, it is taken to show the cards that the vendor's own driver does.
    fn is_same_card(&self, other: &Device) -> bool {
        let is_at_same_place = match (self.pci_bus, other.pci_bus) {
            (Some(own), Some(others)) => own == others,
            _ => self.is_layered() || other.is_layered(),
        };
        self.platform != other.platform && self.vendor_id == other.vendor_id && is_at_same_place
    }
}

/// Keeps each card once, under its maker's own driver if that lists it.
pub fn distinct_cards(mut devices: Vec<Device>) -> Vec<Device> {
    devices.sort_by_key(|device| (device.is_layered(), device.index));
    let mut cards: Vec<Device> = Vec::new();
    for device in devices {
        if !cards.iter().any(|card| card.is_same_card(&device)) {
            cards.push(device);
        }
    }
    cards
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    #[test]
    fn matrix_units_are_known_by_name_and_capability() {
        use MatrixUnits::*;
        for (name, capability, units) in [
            ("NVIDIA GeForce RTX 2060 SUPER", (7, 5), Some(Turing)),
            ("Tesla T4", (7, 5), Some(Turing)),
            ("NVIDIA GeForce GTX 1660 Ti", (7, 5), None),
            ("NVIDIA T400", (7, 5), None),
            ("Tesla V100-SXM2-16GB", (7, 0), None),
            ("NVIDIA A100-SXM4-40GB", (8, 0), Some(Ampere)),
            ("NVIDIA GeForce RTX 5090", (12, 0), Some(Ampere)),
        ] {
            assert_eq!(MatrixUnits::of_nvidia(name, capability), units, "{name}");
        }
        for (name, units) in [
            ("gfx906", None),
            ("gfx90a:sramecc+:xnack-", Some(Cdna)),
            ("gfx90c", None),
            ("gfx942", Some(Cdna)),
            ("gfx1030", None),
            ("gfx1103", Some(Rdna3)),
            ("gfx1151", Some(Rdna3)),
            ("gfx1201", Some(Rdna4)),
            ("gfx1250", None),
            ("AMD Radeon RX 9070 (radeonsi, gfx1201, LLVM 19.1.7)", None),
        ] {
            assert_eq!(MatrixUnits::of_amd(name), units, "{name}");
        }
    }

    #[test]
    fn cards_rank_by_their_arithmetic_whatever_a_vendor_calls_a_unit() {
        let card = |name, vendor_id, capability, compute_units, megahertz| Device {
            vendor_id,
            compute_units,
            megahertz,
            ..Device::described(name, 256, 1 << 16, capability)
        };
        let mut cards = [
            card("Arc A770", INTEL, None, 512, 2400),
            card("GTX 1660", NVIDIA, Some((7, 5)), 22, 1785),
            card("gfx1100", AMD, None, 48, 2500),
            card("RTX 4090", NVIDIA, Some((8, 9)), 128, 2520),
        ];
        cards.sort_by_key(|card| Reverse(card.rank()));
        let names = cards.map(|card| card.name);
        assert_eq!(names, ["RTX 4090", "gfx1100", "Arc A770", "GTX 1660"]);
    }

    #[test]
    fn a_card_that_two_drivers_list_counts_once() {
        let kept = |listed: &[(&str, u32, Option<u32>)]| -> Vec<usize> {
            let device = |(index, &(platform, vendor_id, pci_bus)): (_, &(&str, _, _))| Device {
                index,
                platform: platform.into(),
                vendor_id,
                pci_bus,
                ..Device::described("", 256, 1 << 16, None)
            };
            let cards = distinct_cards(listed.iter().enumerate().map(device).collect());
            cards.iter().map(|card| card.index).collect()
        };
        let rocm = |bus| ("AMD Accelerated Parallel Processing", AMD, Some(bus));
        let rusticl = |bus| ("rusticl (OpenCL 3.0)", AMD, bus);
        let cuda = ("NVIDIA CUDA", NVIDIA, Some(1));
        let direct3d = |vendor| ("OpenCLOn12 (OpenCL 3.0 D3D12)", vendor, None);
        assert_eq!(kept(&[rusticl(Some(3)), rocm(3), rocm(4)]), [1, 2]);
        assert_eq!(kept(&[rusticl(None), rocm(3)]), [1]);
        // A card that only the layered driver serves stays.
        assert_eq!(kept(&[rocm(3), rusticl(Some(3)), rusticl(Some(5))]), [0, 2]);
        assert_eq!(kept(&[cuda, direct3d(NVIDIA), direct3d(INTEL)]), [0, 2]);
        // So do the partitions of one card.
        assert_eq!(kept(&[cuda, cuda]), [0, 1]);
    }
}
