//! The unit tests' allocator, which can measure and cap what one thread takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// A measured thread is refused more, which ends the tests before it ends the machine.
const CAP: usize = 2 << 30;

thread_local! {
    /// The bytes held now and at most, while they are measured.
    static HELD: Cell<Option<[usize; 2]>> = const { Cell::new(None) };
}

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

/// Notes that a block changes its size, and says whether it may.
fn resize(from: usize, to: usize) -> bool {
    let Some([held, peak]) = HELD.get() else {
        return true;
    };
    let held = held.saturating_sub(from).saturating_add(to);
    HELD.set(Some([held, peak.max(held)]));
    held <= CAP
}

// SAFETY: each call either fails or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !resize(0, layout.size()) {
            return ptr::null_mut();
        }
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !resize(0, layout.size()) {
            return ptr::null_mut();
        }
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !resize(layout.size(), size) {
            return ptr::null_mut();
        }
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        resize(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The result of `work`, and the most bytes that it held at once.
pub fn peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set(Some([0, 0]));
    let result = work();
    (result, HELD.take().map_or(0, |[_, peak]| peak))
}

#[test]
fn memory_counts_even_if_it_is_never_touched() {
    let twice = || (0..2).for_each(|_| drop(std::hint::black_box(vec![0u8; 100 << 20])));
    assert_eq!(peak(twice).1, 100 << 20);
}
