//! Reads a kernel's parameters from its source, to check a launch's arguments against them.

use super::launch_list::{Arg, Launch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgType {
    Uint,
    Uint4,
    Float,
    Buffer,
}

/// The names and types of a kernel's parameters. `None` if `text` has no such kernel, or a
/// parameter has another type.
pub fn parameters<'a>(text: &'a str, kernel: &str) -> Option<Vec<(&'a str, ArgType)>> {
    let (_, rest) = text.split_once(&format!("void {kernel}("))?;
    let parameter = |declaration: &'a str| {
        let (kind, name) = declaration.trim().rsplit_once([' ', '*'])?;
        let kind = match kind {
            _ if declaration.contains('*') => ArgType::Buffer,
            "uint" | "int" => ArgType::Uint,
            "uint4" | "Slice" => ArgType::Uint4,
            "float" => ArgType::Float,
            _ => return None,
        };
        Some((name, kind))
    };
    rest.split_once(')')?.0.split(',').map(parameter).collect()
}

impl Launch {
    /// The arguments in the kernel's order, or how they differ from its parameters.
    pub fn ordered_args(&self) -> Result<Vec<Arg>, String> {
        let kernel = self.kernel;
        let text = self.source.text();
        let parameters =
            parameters(&text, kernel).ok_or(format!("there is no kernel `{kernel}`"))?;
        let find = |&(name, kind): &(&str, ArgType)| {
            let given = self.args.iter().find(|(given, _)| *given == name);
            match (given.map(|&(_, arg)| arg), kind) {
                (Some(arg @ Arg::Uint(_)), ArgType::Uint)
                | (Some(arg @ Arg::Uint4(_)), ArgType::Uint4)
                | (Some(arg @ Arg::Float(_)), ArgType::Float)
                | (Some(arg @ Arg::Buffer(_)), ArgType::Buffer) => Ok(arg),
                _ => Err(format!("`{kernel}` needs a {kind:?} named `{name}`")),
            }
        };
        let ordered: Vec<Arg> = parameters.iter().map(find).collect::<Result<_, _>>()?;
        if ordered.len() < self.args.len() {
            return Err(format!("`{kernel}` is given too many arguments"));
        }
        Ok(ordered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::launch_list::{Buffers, args};
    use crate::gpu::source::Source;

    #[test]
    fn arguments_are_matched_by_name_and_type() {
        let to = Buffers::default().zeros(4);
        let order = |args| {
            let launch = Launch {
                source: Source::portable(&["kernel void fill(global float *to,\n float level) {}"]),
                kernel: "fill",
                groups: [1, 1],
                items: 1,
                args,
            };
            launch.ordered_args()
        };
        let ordered = order(args! { level: 2.0, to }).unwrap();
        assert!(matches!(ordered[..], [Arg::Buffer(_), Arg::Float(2.0)]));
        for (args, fault) in [
            (args! { to }, "a Float named `level`"),
            (args! { to, level: true }, "a Float named `level`"),
            (args! { to, level: 2.0, more: 1.0 }, "too many"),
        ] {
            assert!(order(args).unwrap_err().contains(fault));
        }
    }
}
