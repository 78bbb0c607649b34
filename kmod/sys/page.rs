// SPDX-License-Identifier: GPL-2.0-only

//! A page that the kernel writes and programs map.

use kernel::bindings;
use kernel::mm::virt::VmaNew;
use kernel::page::{Page, PAGE_SIZE};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Release};

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_page_address(page: *mut bindings::page) -> *mut c_void;
}

/// A page that starts with `WORDS` 64-bit words, and is otherwise zero.
pub(crate) struct SharedPage<const WORDS: usize>(Page);

impl<const WORDS: usize> SharedPage<WORDS> {
    pub(crate) fn new() -> Result<Self> {
        const { assert!(WORDS * size_of::<u64>() <= PAGE_SIZE) };
        Ok(Self(Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?))
    }

    /// Stores the last word first, so that a reader who loads them in order never finds one older
    /// than the one before it.
    pub(crate) fn publish(&self, values: [u64; WORDS]) {
        for (word, value) in self.words().iter().zip(values).rev() {
            word.store(value, Release);
        }
    }

    /// Loads the words in order, as a program would.
    pub(crate) fn read(&self) -> [u64; WORDS] {
        self.words().each_ref().map(|word| word.load(Acquire))
    }

    fn words(&self) -> &[Atomic<u64>; WORDS] {
        // SAFETY: A `GFP_KERNEL` page is always mapped, and holds the words. They are zeroed,
        // aligned, and only ever written atomically.
        unsafe { &*hidra_page_address(self.0.as_ptr()).cast() }
    }

    /// Maps the page read-only, as the whole of `area`.
    pub(crate) fn map(&self, area: &VmaNew) -> Result {
        if area.end().wrapping_sub(area.start()) != PAGE_SIZE {
            return Err(EINVAL);
        }
        area.try_clear_maywrite().map_err(|_| EACCES)?;
        area.set_dontexpand();
        area.set_mixedmap().vm_insert_page(area.start(), &self.0)
    }
}
