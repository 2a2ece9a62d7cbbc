//! Compiles the kernels that each kind of card starts on, with its vendor's back end and no card.
//! That shows errors and spilled registers, but neither answers nor speed. `.ci/compilers.sh` fetches
//! the compilers.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::{TuningSources, fastest};
use crate::backend::Precision;
use crate::backend::opencl::DeviceNetwork;
use crate::backend::opencl::source::Source;
use crate::backend::opencl::tests::device;
use crate::backend::opencl::variant::Variant;
use crate::gpu::MatrixUnits::{self, *};
use crate::gpu::{Device, hardware};
use crate::net::{Bundled, Network, Shape};
use crate::util::testing::skip;

const COMPILERS: &str = "target/compilers";
const CLANG: &str = "clang-19";

/// The one exception, in bytes: the fused hybrid tower is written to use all 255 registers, and
/// whether a few more values stay in them depends on the compiler's front end.
const HYBRID_TOWER_SPILLS: usize = 64;

/// libclc, which stands in for NVIDIA's library, lacks these.
const NVIDIA_BUILT_INS: &str = "
    float __attribute__((overloadable)) ex2(float x) { return __nvvm_ex2_approx_f(x); }
    float4 __attribute__((overloadable)) ex2(float4 x) { return (float4)(ex2(x.x), ex2(x.y), ex2(x.z), ex2(x.w)); }
    #define native_exp2 ex2
    #define native_exp(x) ex2((x) * M_LOG2E_F)
    #define asm __asm__
";

/// A compiler's name for a chip.
#[derive(Clone, Copy, Debug)]
enum Target {
    Amd(&'static str),
    Intel(&'static str),
    Nvidia(u32, u32),
}

/// Runs a compiler, and returns what it printed.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(printed)
    } else {
        Err(printed)
    }
}

/// The word that follows `mark`.
fn after<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    let mut words = text.split_once(mark)?.1.split([' ', '\n', '\'']);
    words.find(|word| !word.is_empty())
}

fn tool(name: &str) -> PathBuf {
    path::absolute(COMPILERS).unwrap().join(name)
}

/// Compiles `program.cl` to `program.s`, with the built-in functions of `libraries`.
fn clang(folder: &Path, options: &str, libraries: &[PathBuf]) -> Result<String, String> {
    let mut command = Command::new(CLANG);
    command.args(["-x", "cl", "-O3", "-S", "-nogpulib", "program.cl"]);
    for library in libraries {
        command.args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang"]);
        command.arg(library);
    }
    run(command.args(options.split_whitespace()).current_dir(folder))
}

/// Kernels that spill, each with the compiler's measure of it: bytes, or Intel's count of accesses.
type Spills = Vec<(String, usize)>;

/// Reads a log in which each kernel's name follows `name`, and then its spills follow `amount`.
fn spills(log: &str, name: &str, amount: &str) -> Spills {
    let read = |(at, _)| {
        let [name, amount] = [name, amount].map(|mark| after(&log[at..], mark).unwrap());
        (name.into(), amount.parse().unwrap())
    };
    let all = log.match_indices(name).map(read);
    all.filter(|&(_, amount)| amount > 0).collect()
}

impl Target {
    /// The kernels that spill, or the compiler's complaint.
    fn compile(self, source: &Source) -> Result<Spills, String> {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let write =
            |start: &str| fs::write(folder.join("program.cl"), start.to_owned() + &source.text());
        let options = &source.options;
        match self {
            Target::Amd(chip) => {
                write("").unwrap();
                let is_cdna = chip.starts_with("gfx9");
                // Debian's libraries are older than the chips, so they get the nearest that they know.
                let (waves, isa) = if is_cdna {
                    ("on", "90a")
                } else {
                    ("off", "1030")
                };
                let names = format!(
                    "opencl ocml ockl oclc_daz_opt_off oclc_unsafe_math_off oclc_finite_only_off \
                     oclc_correctly_rounded_sqrt_off oclc_wavefrontsize64_{waves} \
                     oclc_isa_version_{isa} oclc_abi_version_500"
                );
                let library = |name| tool(&format!("amd/{name}.bc"));
                let libraries: Vec<_> = names.split(' ').map(library).collect();
                let options = format!(
                    "{options} --target=amdgcn-amd-amdhsa -mcpu={chip} -Rpass-analysis=kernel-resource-usage"
                );
                let log = clang(folder, &options.replace(" -w", ""), &libraries)?;
                let bytes = "ScratchSize [bytes/lane]:";
                Ok(spills(&log, "Function Name:", bytes))
            }
            Target::Intel(chip) => {
                write("").unwrap();
                let log = run(Command::new(tool("intel/ocloc"))
                    .args(["compile", "-file", "program.cl", "-device", chip])
                    .args(["-options", options])
                    .env("LD_LIBRARY_PATH", tool("intel"))
                    .current_dir(folder))?;
                Ok(spills(&log, "warning: kernel", "spilled around"))
            }
            Target::Nvidia(major, minor) => {
                write(NVIDIA_BUILT_INS).unwrap();
                let chip = format!("sm_{major}{minor}");
                let options = format!(
                    "{options} --target=nvptx64-nvidia-nvcl -march={chip} -Xclang -target-feature -Xclang +ptx78"
                );
                clang(folder, &options, &[tool("nvidia/nvptx64--nvidiacl.bc")])?;
                let log = run(Command::new(tool("nvidia/ptxas"))
                    .args(["--verbose", "--gpu-name", &chip, "program.s"])
                    .current_dir(folder))?;
                let name = "Compiling entry function";
                Ok(spills(&log, name, "bytes stack frame,"))
            }
        }
    }

    /// A card as its driver describes it, on the context of `real`, which holds the plans' weights.
    fn card(self, units: Option<MatrixUnits>, real: &Device) -> Device {
        let (vendor_id, items, local_memory, capability) = match self {
            Target::Amd(_) => (hardware::AMD, 256, 64 << 10, None),
            Target::Intel(_) => (hardware::INTEL, 512, 64 << 10, None),
            Target::Nvidia(major, minor) => {
                (hardware::NVIDIA, 1024, 48 << 10, Some((major, minor)))
            }
        };
        real.session().unwrap();
        let mut card = Device {
            vendor_id,
            session: real.session.clone(),
            ..Device::described("", items, local_memory, capability)
        };
        card.limits.matrix_units = units;
        card
    }
}

/// The larger built-in network, a residual one, and a transformer with heads of BT4's width.
fn networks() -> [Arc<Network>; 3] {
    [
        Bundled::Large.file().parse().unwrap(),
        Network::random(Shape::new(128, 1), 1),
        Network::random(Shape::attention(256, 1, 8), 1),
    ]
    .map(Arc::new)
}

fn is_ready() -> bool {
    let is_ready = tool("").exists();
    if !is_ready {
        skip("the offline compilers of .ci/compilers.sh");
    }
    is_ready
}

/// Compiles what an untuned card runs at each of the `precisions`, as far as `is_checked` says.
fn check(
    target: Target,
    units: Option<MatrixUnits>,
    precisions: &[Precision],
    is_checked: fn(&str) -> bool,
) {
    let Some(real) = device().filter(|_| is_ready()) else {
        return;
    };
    let card = target.card(units, &real);
    let mut programs: HashMap<Source, HashSet<&str>> = HashMap::new();
    for network in networks() {
        let defaults = TuningSources::read(&card, &network.shape(), &mut Vec::new()).defaults;
        let loaded = DeviceNetwork::new(&card, network).unwrap();
        for &precision in precisions {
            for variant in fastest(defaults.clone(), precision, "").unwrap().variants() {
                let is_portable = matches!(variant, Variant::Portable(_));
                assert_eq!(is_portable, units.is_none() || precision == Precision::Fp32);
                let launches = loaded.pipeline(variant).unwrap().launches;
                for launch in launches.into_iter().filter(|it| is_checked(it.kernel)) {
                    let kernels = programs.entry(launch.source).or_default();
                    kernels.insert(launch.kernel);
                }
            }
        }
    }
    assert!(!programs.is_empty());
    let fault = |(source, kernels): (&Source, &HashSet<&str>)| {
        let fault = match target.compile(source) {
            Ok(mut spilling) => {
                let is_hybrid_tower = source.options.contains("-DATTENTION_LAYERS");
                let allowed = if is_hybrid_tower {
                    HYBRID_TOWER_SPILLS
                } else {
                    0
                };
                spilling.retain(|(kernel, amount)| {
                    kernels.contains(kernel.as_str()) && *amount > allowed
                });
                (!spilling.is_empty()).then(|| format!("{spilling:?} spill"))?
            }
            Err(log) => log,
        };
        Some(format!("{kernels:?} with `{}`: {fault}", source.options))
    };
    let faults: Vec<_> = programs.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "on {target:?}:\n{}", faults.join("\n"));
}

const BOTH: [Precision; 2] = [Precision::Auto, Precision::Fp32];

fn any_kernel(_: &str) -> bool {
    true
}

fn on_matrix_units(kernel: &str) -> bool {
    kernel.starts_with("matrix_")
}

#[test]
fn amd_kernels_compile_without_spills() {
    check(Target::Amd("gfx1100"), Some(Rdna3), &BOTH, any_kernel);
    check(Target::Amd("gfx1201"), Some(Rdna4), &BOTH, on_matrix_units);
    check(Target::Amd("gfx942"), Some(Cdna), &BOTH, on_matrix_units);
}

#[test]
fn intel_kernels_compile_without_spills() {
    check(Target::Intel("tgllp"), None, &BOTH, any_kernel);
    check(Target::Intel("acm-g10"), Some(Xmx8), &BOTH[..1], any_kernel);
    // For this chip the compiler makes every other kernel 32 lanes wide, even if it then spills.
    check(Target::Intel("pvc"), Some(Xmx16), &BOTH, on_matrix_units);
}

#[test]
fn turing_kernels_compile_without_spills() {
    let on_tensor_cores = |kernel: &str| on_matrix_units(kernel) || kernel.starts_with("tower");
    check(Target::Nvidia(7, 5), Some(Turing), &BOTH, on_tensor_cores);
}

#[test]
fn the_int8_tower_compiles_within_its_registers() {
    let Some(real) = device().filter(|_| is_ready()) else {
        return;
    };
    let target = Target::Nvidia(8, 6);
    let card = target.card(Some(Ampere), &real);
    let network = Arc::new(Bundled::Large.load());
    let defaults = TuningSources::read(&card, &network.shape(), &mut Vec::new()).defaults;
    let table = fastest(defaults, Precision::Int8, "").unwrap();
    let loaded = DeviceNetwork::new(&card, network).unwrap();
    let pipeline = loaded.pipeline(table.int8_variant().unwrap()).unwrap();
    let spills = target.compile(&pipeline.launches[0].source).unwrap();
    let is_allowed =
        |(kernel, bytes): &(String, usize)| kernel == "tower" && *bytes <= HYBRID_TOWER_SPILLS;
    assert!(spills.iter().all(is_allowed), "{spills:?}");
}

#[test]
fn every_compiler_reports_errors_and_spills() {
    if !is_ready() {
        return;
    }
    let greedy = Source::portable(&["kernel void greedy(global float *all) {
        global volatile float *own = all + get_global_id(0) * 300;
        float held[300];
        UNROLL for (int i = 0; i < 300; i++) held[i] = own[i];
        UNROLL for (int i = 0; i < 300; i++) own[i] = held[299 - i];
    }"]);
    let broken = Source::portable(&["kernel void broken() { misspelt = 1; }"]);
    for target in [
        Target::Amd("gfx1100"),
        Target::Intel("acm-g10"),
        Target::Nvidia(7, 5),
    ] {
        assert_eq!(target.compile(&greedy).unwrap()[0].0, "greedy");
        assert!(target.compile(&broken).unwrap_err().contains("misspelt"));
    }
}

/// Clang takes reserved words and variadic macros, but the specification and other compilers do not.
#[test]
fn no_kernel_uses_what_only_clang_allows() {
    let mut paths = vec![PathBuf::from("kernels")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        for line in fs::read_to_string(&path).unwrap().lines() {
            let code = line.split("//").next().unwrap();
            let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
            let is_reserved = |word| matches!(word, "quad" | "complex" | "imaginary");
            assert!(
                !words.any(is_reserved) && !code.contains("..."),
                "{}: {line}",
                path.display()
            );
        }
    }
}
