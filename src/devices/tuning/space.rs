//! The candidates that the tuner tries.

use super::TuningEffort;
use crate::backend::opencl::variant::{
    AttentionTiling, FusedTiling, GemmTiling, MatrixTiling, NumberFormat, ResidentTiling, Variant,
};
use crate::gpu::Device;

const fn gemm(tile: [usize; 2], item: [usize; 2], vector: usize, stage: usize) -> GemmTiling {
    GemmTiling {
        tile,
        item,
        vector,
        stage,
        numbers: NumberFormat::Fp32,
    }
}

const QUICK_GPU: [GemmTiling; 3] = [
    gemm([32, 64], [4, 4], 4, 16),
    gemm([64, 64], [8, 8], 4, 16),
    gemm([64, 128], [8, 8], 4, 16),
];

/// For fp16, whose vectors may be twice as long.
const QUICK_FP16: [GemmTiling; 3] = [
    gemm([32, 64], [4, 8], 8, 16),
    gemm([64, 128], [8, 8], 8, 16),
    gemm([128, 128], [8, 16], 8, 16),
];

const QUICK_CPU: [GemmTiling; 4] = [
    gemm([4, 16], [4, 16], 8, 0),
    gemm([32, 16], [4, 16], 8, 0),
    gemm([32, 32], [4, 32], 16, 0),
    gemm([32, 16], [8, 16], 16, 0),
];

/// Every GEMM worth trying on this kind of device.
fn full_gemms(device: &Device) -> Vec<GemmTiling> {
    let (items, stages, group): (&[_], &[_], _) = if device.is_cpu {
        (
            &[
                ([4, 8], 8),
                ([8, 8], 8),
                ([4, 16], 8),
                ([4, 16], 16),
                ([8, 16], 16),
                ([4, 32], 16),
            ],
            &[0],
            1..=16,
        )
    } else {
        (
            &[
                ([4, 4], 4),
                ([8, 4], 4),
                ([4, 8], 4),
                ([8, 8], 4),
                ([16, 8], 4),
            ],
            &[0, 8, 16],
            32..=256,
        )
    };
    let mut all = Vec::new();
    for rows in [4, 8, 16, 32, 64, 128] {
        for columns in [16, 32, 64, 128] {
            for &(item, vector) in items {
                all.extend(
                    stages
                        .iter()
                        .map(|&stage| gemm([rows, columns], item, vector, stage)),
                );
            }
        }
    }
    all.retain(|gemm| group.contains(&gemm.items()));
    // On a GPU, only small tiles can do without local memory.
    all.retain(|gemm| device.is_cpu || gemm.stage > 0 || gemm.tile[0] <= 16);
    all
}

fn towers(effort: TuningEffort) -> Vec<FusedTiling> {
    let tower = |[boards, tiles, warp_boards]: [usize; 3]| FusedTiling {
        boards,
        tiles,
        warp_boards,
        warpgroups: false,
        half_sums: false,
        int8: false,
    };
    let warpgroups = |sizes| FusedTiling {
        warpgroups: true,
        ..tower(sizes)
    };
    if effort == TuningEffort::Quick {
        let alone = [[1, 2, 1], [2, 1, 2], [2, 2, 2]].map(tower);
        return [&alone[..], &[[2, 1, 2], [2, 2, 2]].map(warpgroups)].concat();
    }
    // One tile of one board a warp is several times slower on NVIDIA, whatever the boards.
    let shares = [[2, 1], [3, 1], [4, 1], [1, 2], [2, 2]];
    let with_boards =
        |boards| shares.map(|[tiles, warp_boards]| tower([boards, tiles, warp_boards]));
    [1, 2, 3, 4, 6, 8]
        .into_iter()
        .flat_map(with_boards)
        .flat_map(|tower| {
            [
                tower,
                FusedTiling {
                    warpgroups: true,
                    ..tower
                },
            ]
        })
        .collect()
}

fn matrix_gemms(effort: TuningEffort) -> Vec<MatrixTiling> {
    let tiling = |(tile, wave, stage)| MatrixTiling {
        tile,
        wave,
        stage,
        half_sums: false,
    };
    if effort == TuningEffort::Quick {
        let quick = [
            ([32, 64], [16, 32], 32),
            ([64, 64], [32, 32], 32),
            ([128, 64], [32, 32], 32),
            ([128, 64], [64, 32], 32),
            ([128, 128], [64, 32], 32),
            ([128, 128], [64, 64], 32),
        ];
        return quick.map(tiling).into();
    }
    let mut all = Vec::new();
    for tile in [
        [32, 64],
        [64, 64],
        [64, 128],
        [128, 64],
        [128, 128],
        [256, 128],
    ] {
        for wave in [[16, 32], [32, 32], [64, 32], [64, 64]] {
            let waves = tile[0] * tile[1] / (wave[0] * wave[1]);
            if (4..=32).contains(&waves) {
                all.extend([32, 64].map(|stage| tiling((tile, wave, stage))));
            }
        }
    }
    all
}

/// The fused towers and the GEMMs on matrix units, with fp16 accumulators too where those may
/// pay, and the towers in int8.
///
/// NVIDIA specifies twice the rate for fp16 accumulators on GeForce cards. In a fused tower they
/// raise the values' root mean square error against fp32 from 0.0003 to 0.0005 with the large
/// built-in network, and from 0.0006 to 0.003 with `128x10.pb.gz` (396 positions on an H200).
fn on_matrix_units(device: &Device, effort: TuningEffort) -> Vec<Variant> {
    let with_sums = |half_sums| {
        let fused = move |tower| Variant::Fused(FusedTiling { half_sums, ..tower });
        let matrix = move |gemm| Variant::Matrix(MatrixTiling { half_sums, ..gemm });
        let fused = towers(effort).into_iter().map(fused);
        fused.chain(matrix_gemms(effort).into_iter().map(matrix))
    };
    let mut all: Vec<_> = with_sums(false).collect();
    if device.limits.gains_from_half_sums() {
        all.extend(with_sums(true));
    }
    let in_int8 = |tower| {
        Variant::Fused(FusedTiling {
            int8: true,
            ..tower
        })
    };
    all.extend(towers(effort).into_iter().map(in_int8));
    all
}

/// The portable kernels that only a GPU gains from: those in fp16, and the resident tower.
fn for_gpus(device: &Device, effort: TuningEffort) -> Vec<Variant> {
    let portable = |numbers| move |gemm| Variant::Portable(GemmTiling { numbers, ..gemm });
    let resident = |numbers| move |boards| Variant::Resident(ResidentTiling { boards, numbers });
    let mut all = Vec::new();
    if effort == TuningEffort::Full {
        let large =
            |gemm: &GemmTiling| gemm.stage == 16 && gemm.tile[0] >= 32 && gemm.tile[1] >= 64;
        let gemms = full_gemms(device).into_iter().filter(large);
        let gemms: Vec<_> = gemms
            .flat_map(|gemm| [gemm, GemmTiling { vector: 8, ..gemm }])
            .chain(QUICK_FP16)
            .collect();
        for numbers in NumberFormat::ALL {
            all.extend([1, 2, 4].map(resident(numbers)));
            if numbers.is_fp16() {
                all.extend(gemms.iter().copied().map(portable(numbers)));
            }
        }
    } else if !device.limits.tensor_cores {
        all.extend([QUICK_GPU[0], QUICK_GPU[2]].map(portable(NumberFormat::Fp16Storage)));
        all.extend(QUICK_FP16.map(portable(NumberFormat::Fp16Arithmetic)));
        all.extend(
            [NumberFormat::Fp32, NumberFormat::Fp16Arithmetic].map(|numbers| resident(numbers)(1)),
        );
    }
    all
}

/// Candidates of all families, not yet checked against the device's limits.
pub fn candidates(device: &Device, effort: TuningEffort) -> Vec<Variant> {
    let mut gemms = if device.is_cpu {
        QUICK_CPU.to_vec()
    } else {
        QUICK_GPU.to_vec()
    };
    if effort == TuningEffort::Full {
        gemms.extend(full_gemms(device));
    }
    on_matrix_units(device, effort)
        .into_iter()
        .chain(AttentionTiling::candidates(
            &device.limits,
            effort == TuningEffort::Full,
        ))
        .chain(gemms.into_iter().map(Variant::Portable))
        .chain(
            for_gpus(device, effort)
                .into_iter()
                .filter(|_| !device.is_cpu),
        )
        .collect()
}
