// SPDX-License-Identifier: GPL-2.0-only

//! A page that the kernel writes and programs map.

use kernel::bindings;
use kernel::mm::virt::VmaNew;
use kernel::page::{Page, PAGE_SIZE};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Release};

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
        // SAFETY: A `GFP_KERNEL` page is always mapped, and holds the words. They are zeroed,
        // aligned, and only ever written atomically.
        let words = unsafe { &*hidra_page_address(self.0.as_ptr()).cast::<[Atomic<u64>; WORDS]>() };
        for (word, value) in words.iter().zip(values).rev() {
            word.store(value, Release);
        }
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
