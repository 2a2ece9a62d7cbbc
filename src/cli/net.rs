//! `ouzel net`: makes, converts and inspects network files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::encode::InputFormat;
use crate::net::{self, Activation, Bits, HeadNames, Heads, NetFile, Network, PolicyHead, Shape};
use crate::train::State;
use crate::util::file;
use crate::util::text::{counted, hex};

#[derive(clap::Subcommand)]
pub enum NetCommand {
    /// Check a network file and describe it
    Info {
        /// An Ouzel safetensors, lc0 protobuf or lczero text network, gzipped or not
        file: PathBuf,
    },
    /// Make an untrained network for `fit` or `learn`
    New {
        /// Shape of a hybrid network, such as 64-rrerere
        ///
        /// Its channels come first, then `r` for each convolution block and `e` for each attention
        /// layer.
        #[arg(long, required_unless_present_any = ["channels", "blocks"], conflicts_with_all = ["channels", "blocks"])]
        shape: Option<Shape>,
        /// Width of a residual tower that lc0 can load
        #[arg(long, value_name = "N", requires = "blocks")]
        channels: Option<usize>,
        /// Its residual blocks
        #[arg(long, value_name = "N", requires = "channels")]
        blocks: Option<usize>,
        /// Random seed for the weights
        #[arg(long, value_name = "N", default_value = "0")]
        seed: u64,
        /// The file to write, which must not exist
        out: PathBuf,
    },
    /// Make a hybrid network deeper or wider, with the same outputs, to be trained on
    Grow {
        /// The network to read
        file: PathBuf,
        /// The larger shape, such as 96-rrereeee-6h
        #[arg(long)]
        shape: Shape,
        /// Random seed for the new weights
        #[arg(long, value_name = "N", default_value = "0")]
        seed: u64,
        /// The file to write, which must not exist
        out: PathBuf,
    },
    /// Convert an lczero v2 or lc0 network to lc0's format, or a hybrid one to 8 or 16 bits
    Convert {
        /// Bits of each weight; 8 halves a hybrid network's file
        #[arg(long, value_name = "8|16", default_value = "16", value_parser = parse_bits)]
        bits: Bits,
        /// The network to read
        file: PathBuf,
        /// The file to write, which must not exist
        out: PathBuf,
    },
}

pub fn run(command: NetCommand) -> Result<()> {
    match command {
        NetCommand::Info { file } => {
            let file = NetFile::read(file)?;
            let (network, heads) = file.parse_heads(Heads::default())?;
            for (label, value) in describe(&file, &network, &heads) {
                writeln!(io::stdout(), "{label:<12}{value}")?;
            }
            Ok(())
        }
        NetCommand::New {
            shape,
            channels,
            blocks,
            seed,
            out,
        } => {
            let tower = || {
                let text = format!("{}x{}", channels.unwrap_or(0), blocks.unwrap_or(0));
                text.parse()
                    .map_err(|cause| anyhow!("cannot make a {text} network: {cause}"))
            };
            let state = State::new(shape.map_or_else(tower, Ok)?, seed)?;
            save(&state.network(), Bits::Sixteen, &out)
        }
        NetCommand::Grow {
            file,
            shape,
            seed,
            out,
        } => {
            let grown = net::load(&file)?.grown_into(&State::new(shape, seed)?.network());
            let grown = grown.with_context(|| format!("cannot grow {}", file.display()))?;
            save(&grown, Bits::Sixteen, &out)
        }
        NetCommand::Convert { bits, file, out } => save(&net::load(file)?, bits, &out),
    }
}

fn parse_bits(text: &str) -> Result<Bits, &'static str> {
    match text {
        "8" => Ok(Bits::Eight),
        "16" => Ok(Bits::Sixteen),
        _ => Err("expected 8 or 16"),
    }
}

fn save(network: &Network, bits: Bits, path: &Path) -> Result<()> {
    network.shape().check_file_name(path)?;
    file::create(path, &network.to_file(bits)?)
}

fn describe(file: &NetFile, network: &Network, heads: &HeadNames) -> [(&'static str, String); 10] {
    let shape = network.shape();
    let (container, input) = format_names(shape.format);
    let activation = match shape.activation {
        Activation::Relu => "ReLU",
        Activation::Mish => "mish",
    };
    let policy = match &network.policy {
        PolicyHead::Classical { .. } => "classical".into(),
        PolicyHead::Convolution { .. } => "convolution".into(),
        PolicyHead::FromTo(_) => "from-to".into(),
        PolicyHead::Attention { encoders, .. } => match encoders.layers.len() {
            0 => "attention".into(),
            layers => format!(
                "attention, with {}",
                counted(layers as u64, "encoder layer")
            ),
        },
    };
    let with_names = |kind: &str, names: &[&str]| match names {
        [_] => kind.to_owned(),
        _ => format!("{kind}; heads {}", names.join(", ")),
    };
    let digest = hex(&file.sha256());
    [
        ("File", file.name().into()),
        ("SHA-256", digest),
        ("Format", container.into()),
        (
            "Input",
            format!("{input} ({} planes)", shape.format.planes()),
        ),
        describe_body(network),
        ("Activation", activation.into()),
        ("Policy", with_names(&policy, &heads.policies)),
        (
            "Value",
            with_names(if shape.wdl { "WDL" } else { "scalar" }, &heads.values),
        ),
        (
            "Moves left",
            if shape.moves_left { "yes" } else { "no" }.into(),
        ),
        ("Parameters", network.parameters().to_string()),
    ]
}

/// Of the file, and of its input planes.
fn format_names(format: InputFormat) -> (&'static str, &'static str) {
    match format {
        InputFormat::LegacyV1 => ("lczero text", "lczero v1"),
        InputFormat::LegacyV2 => ("lczero text", "lczero v2"),
        InputFormat::Classical => ("lc0 protobuf", "classical"),
        InputFormat::CastlingPlane => ("lc0 protobuf", "castling plane"),
        InputFormat::Canonical => ("lc0 protobuf", "canonical"),
        InputFormat::Hectoplies => ("lc0 protobuf", "canonical, hectoplies"),
        InputFormat::HectopliesArmageddon => ("lc0 protobuf", "canonical, hectoplies, armageddon"),
        InputFormat::CanonicalV2 => ("lc0 protobuf", "canonical v2"),
        InputFormat::CanonicalV2Armageddon => ("lc0 protobuf", "canonical v2, armageddon"),
        InputFormat::Tactical => ("Ouzel safetensors", "tactical"),
    }
}

fn describe_body(network: &Network) -> (&'static str, String) {
    let shape = network.shape();
    if shape.is_hybrid() {
        let key = "channels; r: convolution block, e: attention layer; heads";
        return ("Tower", format!("{shape} ({key})"));
    }
    let net::Body::Attention(body) = &network.body else {
        let se = match shape.se {
            0 => "no SE".to_owned(),
            width => format!("SE width {width}"),
        };
        return ("Tower", format!("{shape} (channels x blocks), {se}"));
    };
    let code = body.position.as_ref().map_or("fixed", |_| "learned");
    let smolgen = body
        .encoders
        .generator
        .as_ref()
        .map_or("no smolgen", |_| "smolgen");
    let text = format!("{shape} (channels x layers x heads), {code} position code, {smolgen}");
    ("Attention", text)
}
