//! Vectors in plain Rust, for any CPU.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use super::{ByteProducts, GemmKind, Vector};

/// Without `BLAS` it runs the wide micro-kernel, on integers too, so any machine can test it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Portable<const LANES: usize = 8, const BLAS: bool = true>([f32; LANES]);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<const LANES: usize, const BLAS: bool> $operator for Portable<LANES, BLAS> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.combine(other, f32::$method)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<const LANES: usize, const BLAS: bool> Portable<LANES, BLAS> {
    #[inline(always)]
    fn combine(mut self, other: Self, operation: impl Fn(f32, f32) -> f32) -> Self {
        // `array::from_fn` and `map` are not always inlined, and then cost tenfold.
        for lane in 0..LANES {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
        self
    }
}

impl<const LANES: usize, const BLAS: bool> Vector for Portable<LANES, BLAS> {
    const NAME: &'static str = "portable";
    const GEMM_KIND: GemmKind = if BLAS { GemmKind::Blas } else { GemmKind::Wide };
    const BYTE_PRODUCTS: ByteProducts = if BLAS {
        ByteProducts::Signed
    } else {
        ByteProducts::Mixed
    };
    const TABLE: usize = if LANES == 16 { 16 } else { 4 };

    fn accelerated(work: impl FnOnce()) {
        work();
    }

    fn prefers_int16() -> bool {
        !BLAS
    }

    /// Bytes are slow here. But in tests this is the twin of NEON, or without `BLAS` of VNNI.
    fn prefers_int8() -> bool {
        cfg!(test)
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Portable([value; LANES])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // `f32::mul_add` is a slow library call on CPUs without that instruction.
        self * factor + addend
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.combine(
            floor,
            |value, floor| if floor > value { floor } else { value },
        )
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        self.combine(ceiling, |value, top| if top < value { top } else { value })
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        self.combine(self, |lane, _| f32::from_bits(lane.to_bits() << count))
    }
}
