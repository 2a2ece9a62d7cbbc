//! `ouzel net`: inspects network files.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::encode::InputFormat;
use crate::net::{Activation, NetFile, Network, PolicyKind};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a network file and describe it
    Info {
        /// An lc0 protobuf or lczero text network, gzipped or not
        file: PathBuf,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Action::Info { file } = args.action;
    let file = NetFile::read(file)?;
    for (label, value) in describe(&file, &file.parse()?) {
        writeln!(io::stdout(), "{label:<12}{value}")?;
    }
    Ok(())
}

fn describe(file: &NetFile, network: &Network) -> [(&'static str, String); 10] {
    let shape = network.shape();
    let (container, input) = match shape.format {
        InputFormat::LegacyV1 => ("lczero text", "lczero v1"),
        InputFormat::LegacyV2 => ("lczero text", "lczero v2"),
        InputFormat::Classical => ("lc0 protobuf", "classical"),
        InputFormat::CastlingPlane => ("lc0 protobuf", "castling plane"),
        InputFormat::Canonical => ("lc0 protobuf", "canonical"),
        InputFormat::Hectoplies => ("lc0 protobuf", "canonical, hectoplies"),
        InputFormat::HectopliesArmageddon => ("lc0 protobuf", "canonical, hectoplies, armageddon"),
        InputFormat::CanonicalV2 => ("lc0 protobuf", "canonical v2"),
        InputFormat::CanonicalV2Armageddon => ("lc0 protobuf", "canonical v2, armageddon"),
    };
    let se = match shape.se {
        0 => "no SE".to_owned(),
        width => format!("SE width {width}"),
    };
    let activation = match shape.activation {
        Activation::Relu => "ReLU",
        Activation::Mish => "mish",
    };
    let policy = match shape.policy {
        PolicyKind::Classical => "classical",
        PolicyKind::Convolution => "convolution",
        PolicyKind::Attention => "attention",
    };
    let digest = file.sha256().map(|byte| format!("{byte:02x}")).concat();
    [
        ("File", file.name().into()),
        ("SHA-256", digest),
        ("Format", container.into()),
        (
            "Input",
            format!("{input} ({} planes)", shape.format.planes()),
        ),
        ("Tower", format!("{shape} (channels x blocks), {se}")),
        ("Activation", activation.into()),
        ("Policy", policy.into()),
        ("Value", if shape.wdl { "WDL" } else { "scalar" }.into()),
        (
            "Moves left",
            if shape.moves_left { "yes" } else { "no" }.into(),
        ),
        ("Parameters", network.parameters().to_string()),
    ]
}
