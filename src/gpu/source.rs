//! The source of a program, and the files that every program builds on.

use std::fmt::{Display, Write};

const COMMON: &str = include_str!("../../kernels/common.cl");
const NUMBERS: &str = include_str!("../../kernels/precision.cl");
pub const TACTICAL: &str = include_str!("../../kernels/tactical.cl");

/// A warp's operations on NVIDIA's tensor cores.
pub const WARP: &str = concat!(
    include_str!("../../kernels/warp.cl"),
    include_str!("../../kernels/warpgroup.cl")
);

/// The same with Turing's instructions, for inference alone.
pub const TURING_WARP: &str = concat!("#define TURING 1\n", include_str!("../../kernels/warp.cl"));

/// The same in plain OpenCL C, for any device.
#[cfg(test)]
pub const PLAIN_WARP: &str = include_str!("../../kernels/warp_plain.cl");

/// Turns on the instructions that `kernels/warpgroup.cl` has left as comments in a program's
/// binary, which on NVIDIA is PTX text. `None` if it has none.
pub fn retarget(binary: &[u8]) -> Option<Vec<u8>> {
    const MARK: &str = "//sm_90a ";
    let text = str::from_utf8(binary)
        .ok()
        .filter(|text| text.contains(MARK))?;
    Some(
        text.replacen(".target sm_90", ".target sm_90a", 1)
            .replace(MARK, "")
            .into(),
    )
}

/// A program before it is built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    files: Vec<&'static str>,
    pub options: String,
}

impl Source {
    /// In OpenCL C 1.1, and without warnings, whose count PoCL would print.
    pub fn portable(files: &[&'static str]) -> Source {
        Source {
            files: [&[NUMBERS], files].concat(),
            options: "-cl-std=CL1.1 -cl-mad-enable -w".into(),
        }
    }

    /// For tensor cores, whose operations are in `warp`, in fp16 or else bfloat16.
    pub fn tensor_core(warp: &'static str, bfloat: bool, files: &[&'static str]) -> Source {
        let source = Source {
            files: [&[warp], files].concat(),
            options: String::new(),
        };
        source.define("BFLOAT", u8::from(bfloat))
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Source {
        write!(self.options, " -D{name}={value}").expect("a string takes any text");
        self
    }

    pub fn text(&self) -> String {
        format!("{COMMON}{}", self.files.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_binary_with_marked_instructions_is_retargeted() {
        let marked = b".target sm_90, texmode_independent\n//sm_90a wgmma.fence;\nret;\0";
        let edited = retarget(marked).unwrap();
        assert_eq!(
            edited,
            b".target sm_90a, texmode_independent\nwgmma.fence;\nret;\0"
        );
        assert_eq!(retarget(&edited), None);
        assert_eq!(retarget(b".target sm_90\nret;\0"), None);
    }
}
