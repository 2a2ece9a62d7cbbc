//! AVX2 and AVX-512 vectors.
//!
//! Their arithmetic is sound only on a CPU that has the instructions. The types are therefore
//! private, and [`backends`] alone hands them to generic code, after asking the CPU.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use super::{Multiplier, Vector};
use crate::backend::cpu::{Builder, build};

/// The instruction sets that this CPU has, fastest first.
pub fn backends() -> impl Iterator<Item = Builder> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let avx512 = avx2 && is_x86_feature_detected!("avx512f");
    let candidates: [(bool, Builder); 2] = [(avx512, build::<Avx512>), (avx2, build::<Avx2>)];
    candidates
        .into_iter()
        .filter_map(|(present, builder)| present.then_some(builder))
}

/// The low half of each lane of `low`, and all of `high`.
#[inline]
#[target_feature(enable = "avx512f")]
fn join_halves(low: __m512i, high: __m512i) -> __m512i {
    _mm512_or_si512(_mm512_and_si512(low, _mm512_set1_epi32(0xffff)), high)
}

macro_rules! vector {
    (
        $name:ident($register:ty, $class:ident), $label:literal, $features:literal, $multiplier:ident,
        operators: [$($operator:ident $method:ident $intrinsic:ident),*],
        splat: $splat:ident, mul_add: $mul_add:ident, max: $max:ident, min: $min:ident,
        shift: $to_bits:ident $shift:ident $from_bits:ident,
        pairs: $pair_feature:tt $multiply_pairs:literal, join: $join:expr, convert: $convert:ident,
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
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $intrinsic(self.0, other.0) })
            }
        })*

        impl Vector for $name {
            const NAME: &'static str = $label;
            const MULTIPLIER: Multiplier = Multiplier::$multiplier;

            #[inline(always)]
            fn accelerated(work: impl FnOnce()) {
                #[target_feature(enable = $features)]
                fn enter(work: impl FnOnce()) {
                    work();
                }
                // SAFETY: `backends` has found the instruction set.
                unsafe { enter(work) }
            }

            #[inline(always)]
            fn splat(value: f32) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $splat(value) })
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                // SAFETY: `backends` has found the instruction set.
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
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { fused(self.0, factor.0, addend.0) })
            }

            fn prefers_pairs() -> bool {
                is_x86_feature_detected!($pair_feature)
            }

            #[inline(always)]
            fn join_low_bits(self, high: Self) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $from_bits($join($to_bits(self.0), $shift::<16>($to_bits(high.0)))) })
            }

            #[inline(always)]
            fn add_pair_products(self, pairs: Self, sums: Self) -> Self {
                #[inline]
                #[target_feature(enable = $features)]
                fn fused(left: $register, right: $register, mut sum: $register) -> $register {
                    // SAFETY: `Packed::new` has asked `prefers_pairs`. Only `sum` and the spare change.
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
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { fused(self.0, pairs.0, sums.0) })
            }

            #[inline(always)]
            fn integers(self) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $convert($to_bits(self.0)) })
            }

            #[inline(always)]
            fn at_least(self, floor: Self) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $max(floor.0, self.0) })
            }

            #[inline(always)]
            fn at_most(self, ceiling: Self) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $min(ceiling.0, self.0) })
            }

            #[inline(always)]
            fn shift_into_exponent(self) -> Self {
                // SAFETY: `backends` has found the instruction set.
                $name(unsafe { $from_bits($shift::<23>($to_bits(self.0))) })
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
}
