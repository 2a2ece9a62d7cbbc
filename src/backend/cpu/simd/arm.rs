//! NEON vectors, which every 64-bit Arm CPU has.

use std::arch::aarch64::*;
use std::arch::asm;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use super::{BLOCK, ByteProducts, GemmKind, Vector};

/// Two registers, so that each broadcast value serves six products. The 32 registers then hold 16
/// vectors, as AVX2's do.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Neon([float32x4_t; 2]);

// SAFETY: a register is a row of floats, for which all zeros is a value.
unsafe impl Zeroable for Neon {}
// SAFETY: rows of floats have no padding and no invalid bit pattern.
unsafe impl Pod for Neon {}

/// Applies an instruction to the first registers of some vectors, and to their second.
macro_rules! on_both {
    ($instruction:expr, $($vector:ident),*) => {
        // SAFETY: this module is compiled only for CPUs with NEON.
        unsafe { Neon([$instruction($($vector.0[0]),*), $instruction($($vector.0[1]),*)]) }
    };
}

macro_rules! operators {
    ($($operator:ident $method:ident $instruction:ident),*) => {$(
        impl $operator for Neon {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                on_both!($instruction, self, other)
            }
        }
    )*};
}

operators!(Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

#[inline]
#[target_feature(enable = "neon")]
fn fused_in_order(mut sum: float32x4_t, left: float32x4_t, right: float32x4_t) -> float32x4_t {
    // SAFETY: the instruction touches only `sum`.
    unsafe {
        asm!(
            "fmla {:v}.4s, {:v}.4s, {:v}.4s",
            inout(vreg) sum, in(vreg) left, in(vreg) right,
            options(nostack, preserves_flags),
        );
    }
    sum
}

/// # Safety
///
/// The CPU must have the dot product extension.
#[inline(always)]
unsafe fn byte_products(
    mut sum: float32x4_t,
    left: float32x4_t,
    right: float32x4_t,
) -> float32x4_t {
    // SAFETY: the caller guarantees the instruction, which touches only `sum`.
    unsafe {
        asm!(
            ".arch_extension dotprod",
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) left, in(vreg) right,
            options(nostack, preserves_flags),
        );
    }
    sum
}

#[inline]
#[target_feature(enable = "neon")]
fn shifted(register: float32x4_t, count: u32) -> float32x4_t {
    let counts = vdupq_n_s32(count.cast_signed());
    vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(register), counts))
}

#[inline]
#[target_feature(enable = "neon")]
fn selected(table: float32x4_t, indices: float32x4_t) -> float32x4_t {
    let indices = vandq_u32(vreinterpretq_u32_f32(indices), vdupq_n_u32(3));
    // Float `n` of the table is its bytes `4n` to `4n + 3`.
    let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), indices, 0x0404_0404);
    let table = vreinterpretq_u8_f32(table);
    vreinterpretq_f32_u8(vqtbl1q_u8(table, vreinterpretq_u8_u32(bytes)))
}

/// Transposes 4 x 4 floats.
#[inline]
#[target_feature(enable = "neon")]
fn transpose_quarter(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
    let row = |row: usize| -> float32x4_t {
        // SAFETY: the slice has the four floats that are read.
        unsafe { vld1q_f32(from[row * from_stride..][..4].as_ptr()) }
    };
    let (even, odd) = (vzipq_f32(row(0), row(2)), vzipq_f32(row(1), row(3)));
    let (low, high) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
    for (column, register) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
        // SAFETY: the slice has the four floats that are written.
        unsafe { vst1q_f32(to[column * to_stride..][..4].as_mut_ptr(), register) };
    }
}

impl Vector for Neon {
    const NAME: &'static str = "NEON";
    const GEMM_KIND: GemmKind = GemmKind::Narrow;
    const BYTE_PRODUCTS: ByteProducts = ByteProducts::Signed;

    #[inline(always)]
    fn accelerated(work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: this module is compiled only for CPUs with NEON.
        Neon([unsafe { vdupq_n_f32(value) }; 2])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        on_both!(vfmaq_f32, addend, self, factor)
    }

    #[inline(always)]
    fn mul_add_in_order(self, factor: Self, addend: Self) -> Self {
        on_both!(fused_in_order, addend, self, factor)
    }

    fn prefers_int8() -> bool {
        std::arch::is_aarch64_feature_detected!("dotprod")
    }

    /// `Quantisation::new` has asked [`Vector::prefers_int8`].
    #[inline(always)]
    fn add_byte_products(self, weights: Self, sums: Self) -> Self {
        on_both!(byte_products, sums, self, weights)
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        on_both!(vmaxq_f32, self, floor)
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        on_both!(vminq_f32, self, ceiling)
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        on_both!(|register| shifted(register, count), self)
    }

    #[inline(always)]
    fn select(self, indices: Self) -> Self {
        on_both!(selected, self, indices)
    }

    #[inline(always)]
    fn transpose(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
        for row in (0..BLOCK).step_by(4) {
            for column in (0..BLOCK).step_by(4) {
                let from = &from[row * from_stride + column..];
                let to = &mut to[column * to_stride + row..];
                // SAFETY: this module is compiled only for CPUs with NEON.
                unsafe { transpose_quarter(from, from_stride, to, to_stride) };
            }
        }
    }
}
