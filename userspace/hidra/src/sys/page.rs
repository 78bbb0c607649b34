//! The pages through which a node shows its leases.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::{libc, Result};

/// A read-only page of 64-bit words that the node updates atomically.
#[derive(Debug)]
pub struct Page(NonNull<libc::c_void>);

// SAFETY: The page is only read, with atomic loads, and any thread may unmap it.
unsafe impl Send for Page {}
// SAFETY: As above.
unsafe impl Sync for Page {}

impl Page {
    /// The smallest page that Linux has.
    const BYTES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

    pub(super) fn map(file: impl AsFd, offset: libc::off_t) -> Result<Self> {
        let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: The kernel picks the address, so the mapping replaces nothing.
        unsafe { mman::mmap(None, Self::BYTES, protection, flags, file, offset) }.map(Self)
    }

    /// An acquire load of the word at this offset.
    pub fn load(&self, offset: usize) -> u64 {
        assert!(offset % size_of::<u64>() == 0 && offset < Self::BYTES.get());
        // SAFETY: The word is aligned and inside the mapping, which lives as long as `self`.
        let word = unsafe { self.0.byte_add(offset).cast::<AtomicU64>().as_ref() };
        // Only relaxed loads are sure to work on read-only memory.
        let value = word.load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        value
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `map` made, and nothing borrows it any more.
        let _ = unsafe { mman::munmap(self.0, Self::BYTES.get()) };
    }
}
