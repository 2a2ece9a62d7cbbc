//! `ouzel net`: makes, converts and inspects network files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::encode::InputFormat;
use crate::net::{self, Activation, NetFile, Network, PolicyKind, Shape};
use crate::train::State;
use crate::whole_file::WholeFile;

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
    /// Make an untrained network for `fit` or `learn`
    New {
        /// Width of the tower
        #[arg(long, value_name = "N")]
        channels: usize,
        /// Residual blocks
        #[arg(long, value_name = "N")]
        blocks: usize,
        /// Decides the weights
        #[arg(long, value_name = "N", default_value = "0")]
        seed: u64,
        /// The file to write, which must not exist
        out: PathBuf,
    },
    /// Rewrite an lczero v2 or lc0 network as a gzipped lc0 protobuf, with batch norm folded in
    Convert {
        /// The network to read
        file: PathBuf,
        /// The file to write, which must not exist
        out: PathBuf,
    },
}

pub fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Info { file } => {
            let file = NetFile::read(file)?;
            for (label, value) in describe(&file, &file.parse()?) {
                writeln!(io::stdout(), "{label:<12}{value}")?;
            }
            Ok(())
        }
        Action::New {
            channels,
            blocks,
            seed,
            out,
        } => {
            let shape = format!("{channels}x{blocks}");
            shape
                .parse::<Shape>()
                .map_err(|cause| anyhow!("cannot make a {shape} network: {cause}"))?;
            save(&State::new(channels, blocks, seed).network(), &out)
        }
        Action::Convert { file, out } => save(&net::load(file)?, &out),
    }
}

fn save(network: &Network, path: &Path) -> Result<()> {
    let written = WholeFile::create(path, &network.to_protobuf()?);
    written.with_context(|| format!("cannot write {}", path.display()))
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
