//! An allocator that counts, so that the core's memory is not judged by the core's own books.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static BALANCE: Cell<isize> = const { Cell::new(0) };
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn balance() -> isize {
    BALANCE.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: Each call is the system allocator's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BALANCE.set(BALANCE.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: The caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        BALANCE.set(BALANCE.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: As above.
        unsafe { System.dealloc(old, layout) }
    }
}
