//! Large tables: allocating them without touching them, hiding their cache misses, and freeing them.

use bytemuck::Zeroable;

/// The 64-bit words in a cache line.
pub const LINE_WORDS: usize = 8;

/// In bytes.
pub const HUGE_PAGE: usize = 2 << 20;

/// The system refused a table of this many bytes.
#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {} MB of memory", .0.div_ceil(1 << 20))]
pub struct OutOfMemory(pub usize);

/// A table of zeros, whose pages cost nothing until they are used.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Box<[T]>, OutOfMemory> {
    let mut table = bytemuck::try_zeroed_slice_box(len)
        .map_err(|()| OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    ask_for_huge_pages(&mut table);
    Ok(table)
}

/// With small pages, most random reads of a large table also miss the TLB.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages<T>(table: &mut [T]) {
    let start = table.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(table).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies within `table`, and this advice leaves its contents alone.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &mut [T]) {}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], and takes the line from the other cores' caches, which a write would wait for.
#[inline(always)]
pub fn prefetch_for_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing, and processors without this one take it for a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes nothing.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Frees something on another thread: a large tree takes time that belongs to the game, and a
/// failed driver may never return from a release.
pub fn drop_in_background(value: impl Send + 'static) {
    std::thread::spawn(move || drop(value));
}

/// The most memory that the process has held, in bytes, where the system tells.
pub fn peak_resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kilobytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}
