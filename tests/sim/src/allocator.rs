//! An allocator that fails on demand, as the kernel's may at any time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

thread_local! {
    /// Its lowest bit says whether the next allocation fails.
    static FAILURES: Cell<u64> = const { Cell::new(0) };
}

/// Runs `action`. Its `n`th allocation of bytes, or growth of a list, fails if bit `n` is set.
pub fn failing<R>(failures: u64, action: impl FnOnce() -> R) -> R {
    FAILURES.set(failures);
    let outcome = action();
    FAILURES.set(0);
    outcome
}

fn fails() -> bool {
    FAILURES.replace(FAILURES.get() >> 1) & 1 == 1
}

struct FailingAllocator;

#[global_allocator]
static ALLOCATOR: FailingAllocator = FailingAllocator;

// SAFETY: Each call either fails, which an allocator may, or is the system allocator's.
unsafe impl GlobalAlloc for FailingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // A box cannot fail in userspace, and no box has an alignment of one.
        if layout.align() == 1 && fails() {
            return ptr::null_mut();
        }
        // SAFETY: The caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if fails() {
            return ptr::null_mut();
        }
        // SAFETY: As above.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: As above.
        unsafe { System.dealloc(old, layout) }
    }
}
