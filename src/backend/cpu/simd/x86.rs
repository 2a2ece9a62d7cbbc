//! AVX2, AVX-VNNI and AVX-512 vectors.
//!
//! Their arithmetic is sound only on a CPU that has the instructions. The types are therefore
//! private, and [`instances`] alone hands them to generic code, after asking the CPU.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use super::{BLOCK, ByteProducts, GemmKind, Generic, Vector};

/// For the instruction sets that this CPU has, fastest first.
pub fn instances<G: Generic>() -> impl Iterator<Item = G::Instance> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let avx512 = avx2 && is_x86_feature_detected!("avx512f");
    let avx_vnni = avx2 && is_x86_feature_detected!("avxvnni");
    let candidates = [
        avx512.then(G::instance::<Avx512>),
        avx_vnni.then(G::instance::<AvxVnni>),
        avx2.then(G::instance::<Avx2>),
    ];
    candidates.into_iter().flatten()
}

/// [`Vector::select`] in a table of 16.
#[inline]
#[target_feature(enable = "avx512f")]
fn select_of_16(table: __m512, indices: __m512i) -> __m512 {
    _mm512_permutexvar_ps(indices, table)
}

/// The low half of each lane of `low`, and all of `high`.
#[inline]
#[target_feature(enable = "avx512f")]
fn join_halves(low: __m512i, high: __m512i) -> __m512i {
    _mm512_or_si512(_mm512_and_si512(low, _mm512_set1_epi32(0xffff)), high)
}

/// [`Vector::transpose`]. Loads put rows `n` and `n + 4` into one register, so that the shuffles
/// stay within its halves.
///
/// # Safety
///
/// The CPU must have AVX.
#[inline(always)]
unsafe fn transpose(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
    let extent = |stride| (BLOCK - 1) * stride + BLOCK;
    let from = from[..extent(from_stride)].as_ptr();
    let to = to[..extent(to_stride)].as_mut_ptr();
    for column in [0, 4] {
        // SAFETY: the caller guarantees AVX, and both slices were cut to hold all the rows.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, register) in rows.iter_mut().enumerate() {
                let low = from.add(row * from_stride + column);
                *register = _mm256_loadu2_m128(low.add(4 * from_stride), low);
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let columns = [
                _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
            ];
            for (index, &register) in columns.iter().enumerate() {
                _mm256_storeu_ps(to.add((column + index) * to_stride), register);
            }
        }
    }
}

/// [`Vector::add_strip_products`]. Zen 3 runs this order faster than one that alternates.
#[inline]
#[target_feature(enable = "avx2")]
fn strip_products(value: Avx2, strip: [Avx2; 2], mut sums: [Avx2; 2]) -> [Avx2; 2] {
    // SAFETY: AVX2 has these instructions, which change only the registers declared as outputs.
    unsafe {
        asm!(
            "vpmaddwd {spare}, {value}, {low}",
            "vpmaddwd {value}, {value}, {high}",
            "vpaddd {low_sum}, {low_sum}, {spare}",
            "vpaddd {high_sum}, {high_sum}, {value}",
            low_sum = inout(ymm_reg) sums[0].0, high_sum = inout(ymm_reg) sums[1].0,
            low = in(ymm_reg) strip[0].0, high = in(ymm_reg) strip[1].0,
            value = inout(ymm_reg) value.0 => _, spare = out(ymm_reg) _,
            options(nostack, preserves_flags),
        );
    }
    sums
}

/// [`Vector::add_winograd_inner`]. It overwrites the weights, since the micro-kernel has only
/// two registers to spare.
#[inline]
#[target_feature(enable = "avx2")]
fn winograd_inner(weights: [Avx2; 2], strips: [[Avx2; 2]; 2], mut sums: [Avx2; 2]) -> [Avx2; 2] {
    // SAFETY: AVX2 has these instructions, which change only the registers declared as outputs.
    unsafe {
        asm!(
            "vpaddw {left}, {w1}, {low0}",
            "vpaddw {right}, {w0}, {low1}",
            "vpaddw {w1}, {w1}, {high0}",
            "vpaddw {w0}, {w0}, {high1}",
            "vpmaddwd {left}, {left}, {right}",
            "vpmaddwd {w0}, {w0}, {w1}",
            "vpaddd {low_sum}, {low_sum}, {left}",
            "vpaddd {high_sum}, {high_sum}, {w0}",
            low_sum = inout(ymm_reg) sums[0].0, high_sum = inout(ymm_reg) sums[1].0,
            low0 = in(ymm_reg) strips[0][0].0, high0 = in(ymm_reg) strips[0][1].0,
            low1 = in(ymm_reg) strips[1][0].0, high1 = in(ymm_reg) strips[1][1].0,
            w0 = inout(ymm_reg) weights[0].0 => _, w1 = inout(ymm_reg) weights[1].0 => _,
            left = out(ymm_reg) _, right = out(ymm_reg) _,
            options(nostack, preserves_flags),
        );
    }
    sums
}

macro_rules! vector {
    (
        $name:ident($register:ty, $class:ident), $label:literal, $features:literal, $multiplier:ident,
        operators: [$($operator:ident $method:ident $intrinsic:ident),*],
        splat: $splat:ident, mul_add: $mul_add:ident, max: $max:ident, min: $min:ident,
        shift: $to_bits:ident $shift:ident $from_bits:ident,
        pairs: $pair_feature:tt $multiply_pairs:literal, join: $join:expr, convert: $convert:ident,
        select: $select:ident, shifts: $shift_left:ident $shift_right:ident $splat_bits:ident,
        subtract: $subtract:ident, bytes: $byte_products:ident $multiply_bytes:literal,
        $($own:item)*
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($register);

        // SAFETY: a register is a row of floats, for which all zeros is a value.
        unsafe impl Zeroable for $name {}
        // SAFETY: a row of floats has no padding and no invalid bit pattern.
        unsafe impl Pod for $name {}

        $(impl $operator for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $intrinsic(self.0, other.0) })
            }
        })*

        impl Vector for $name {
            const NAME: &'static str = $label;
            const GEMM_KIND: GemmKind = GemmKind::$multiplier;
            const BYTE_PRODUCTS: ByteProducts = ByteProducts::$byte_products;

            $($own)*

            #[inline(always)]
            fn accelerated(work: impl FnOnce()) {
                #[target_feature(enable = $features)]
                fn run(work: impl FnOnce()) {
                    work();
                }
                // SAFETY: `instances` has found the instruction set.
                unsafe { run(work) }
            }

            #[inline(always)]
            fn splat(value: f32) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $splat(value) })
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $mul_add(self.0, factor.0, addend.0) })
            }

            #[inline(always)]
            fn mul_add_in_order(self, factor: Self, addend: Self) -> Self {
                #[inline]
                #[target_feature(enable = $features)]
                fn fused(left: $register, right: $register, mut sum: $register) -> $register {
                    // SAFETY: the features include this instruction, which touches only `sum`.
                    unsafe {
                        asm!(
                            "vfmadd231ps {}, {}, {}",
                            inout($class) sum, in($class) left, in($class) right,
                            options(nostack, preserves_flags),
                        );
                    }
                    sum
                }
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { fused(self.0, factor.0, addend.0) })
            }

            fn prefers_int16() -> bool {
                is_x86_feature_detected!($pair_feature)
            }

            fn prefers_int8() -> bool {
                Self::prefers_int16()
            }

            #[inline(always)]
            fn add_byte_products(self, weights: Self, sums: Self) -> Self {
                #[inline]
                #[target_feature(enable = $features)]
                fn fused(left: $register, right: $register, mut sum: $register) -> $register {
                    // SAFETY: `Quantisation::new` has asked `prefers_int8`. Only `sum` and the
                    // spare change.
                    unsafe {
                        asm!(
                            $multiply_bytes,
                            sum = inout($class) sum, left = in($class) left, right = in($class) right,
                            spare = out($class) _,
                            options(nostack, preserves_flags),
                        );
                    }
                    sum
                }
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { fused(self.0, weights.0, sums.0) })
            }

            #[inline(always)]
            fn join_low_bits(self, high: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $from_bits($join($to_bits(self.0), $shift::<16>($to_bits(high.0)))) })
            }

            #[inline(always)]
            fn add_pair_products(self, pairs: Self, sums: Self) -> Self {
                #[inline]
                #[target_feature(enable = $features)]
                fn fused(left: $register, right: $register, mut sum: $register) -> $register {
                    // SAFETY: `Quantisation::new` has asked `prefers_int16`. Only `sum` and the
                    // spare change.
                    unsafe {
                        asm!(
                            $multiply_pairs,
                            sum = inout($class) sum, left = in($class) left, right = in($class) right,
                            spare = out($class) _,
                            options(nostack, preserves_flags),
                        );
                    }
                    sum
                }
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { fused(self.0, pairs.0, sums.0) })
            }

            #[inline(always)]
            fn integers(self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $convert($to_bits(self.0)) })
            }

            #[inline(always)]
            fn subtract_integers(self, other: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $from_bits($subtract($to_bits(self.0), $to_bits(other.0))) })
            }

            #[inline(always)]
            fn shift_right(self, count: u32) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $from_bits($shift_right($to_bits(self.0), $splat_bits(count as i32))) })
            }

            #[inline(always)]
            fn select(self, indices: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $select(self.0, $to_bits(indices.0)) })
            }

            #[inline(always)]
            fn transpose(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
                // SAFETY: `instances` has found AVX2, which includes AVX.
                unsafe { transpose(from, from_stride, to, to_stride) }
            }

            #[inline(always)]
            fn at_least(self, floor: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $max(floor.0, self.0) })
            }

            #[inline(always)]
            fn at_most(self, ceiling: Self) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $min(ceiling.0, self.0) })
            }

            #[inline(always)]
            fn shift_left(self, count: u32) -> Self {
                // SAFETY: `instances` has found the instruction set.
                $name(unsafe { $from_bits($shift_left($to_bits(self.0), $splat_bits(count as i32))) })
            }
        }
    };
}

vector! {
    Avx2(__m256, ymm_reg), "AVX2", "avx2,fma", Narrow,
    operators: [
        Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps
    ],
    splat: _mm256_set1_ps, mul_add: _mm256_fmadd_ps, max: _mm256_max_ps, min: _mm256_min_ps,
    shift: _mm256_castps_si256 _mm256_slli_epi32 _mm256_castsi256_ps,
    pairs: "avx2" "vpmaddwd {spare}, {left}, {right}\n vpaddd {sum}, {sum}, {spare}",
    join: _mm256_blend_epi16::<0xaa>, convert: _mm256_cvtepi32_ps,
    select: _mm256_permutevar_ps, shifts: _mm256_sllv_epi32 _mm256_srlv_epi32 _mm256_set1_epi32,
    subtract: _mm256_sub_epi32,
    bytes: Pairs "vpmaddubsw {spare}, {left}, {right}\n vpaddw {sum}, {sum}, {spare}",

    const PREFERS_WINOGRAD_INNER: bool = true;

    #[inline(always)]
    fn add_strip_products(self, strip: [Self; 2], sums: [Self; 2]) -> [Self; 2] {
        // SAFETY: `instances` has found AVX2.
        unsafe { strip_products(self, strip, sums) }
    }

    #[inline(always)]
    fn add_winograd_inner(weights: [Self; 2], strips: [[Self; 2]; 2], sums: [Self; 2]) -> [Self; 2] {
        // SAFETY: `instances` has found AVX2.
        unsafe { winograd_inner(weights, strips, sums) }
    }
}

// Without `{vex}`, the assembler would take AVX-512's encodings of these instructions.
vector! {
    AvxVnni(__m256, ymm_reg), "AVX-VNNI", "avx2,fma", Narrow,
    operators: [
        Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps
    ],
    splat: _mm256_set1_ps, mul_add: _mm256_fmadd_ps, max: _mm256_max_ps, min: _mm256_min_ps,
    shift: _mm256_castps_si256 _mm256_slli_epi32 _mm256_castsi256_ps,
    pairs: "avxvnni" "{{vex}} vpdpwssd {sum}, {left}, {right} /* {spare} */",
    join: _mm256_blend_epi16::<0xaa>, convert: _mm256_cvtepi32_ps,
    select: _mm256_permutevar_ps, shifts: _mm256_sllv_epi32 _mm256_srlv_epi32 _mm256_set1_epi32,
    subtract: _mm256_sub_epi32,
    bytes: Mixed "{{vex}} vpdpbusd {sum}, {left}, {right} /* {spare} */",
}

vector! {
    Avx512(__m512, zmm_reg), "AVX-512", "avx512f,avx2,fma", Wide,
    operators: [
        Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps
    ],
    splat: _mm512_set1_ps, mul_add: _mm512_fmadd_ps, max: _mm512_max_ps, min: _mm512_min_ps,
    shift: _mm512_castps_si512 _mm512_slli_epi32 _mm512_castsi512_ps,
    pairs: "avx512vnni" "vpdpwssd {sum}, {left}, {right} /* {spare} */",
    join: join_halves, convert: _mm512_cvtepi32_ps,
    select: select_of_16, shifts: _mm512_sllv_epi32 _mm512_srlv_epi32 _mm512_set1_epi32,
    subtract: _mm512_sub_epi32,
    bytes: Mixed "vpdpbusd {sum}, {left}, {right} /* {spare} */",

    const TABLE: usize = 16;
}
