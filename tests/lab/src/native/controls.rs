//! The memory that the lab shares with a native kernel.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI64;

use nix::sys::mman::{mmap, munmap, MapFlags, ProtFlags};

/// The twin of `struct lab_controls`, in `kernel/lab.h`.
#[repr(C)]
pub(super) struct Controls {
    pub frozen_ns: AtomicI64,
    pub reset_at_ns: AtomicI64,
    pub disk_is_stalled: AtomicI64,
}

const BYTES: NonZeroUsize = NonZeroUsize::new(size_of::<Controls>()).unwrap();

pub(super) struct Mapping(NonNull<Controls>);

// SAFETY: The mapping belongs to no thread, and holds only atomics.
unsafe impl Send for Mapping {}
// SAFETY: Likewise.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps an empty file, which then reads as zeros.
    pub fn new(file: &File) -> io::Result<Self> {
        file.set_len(BYTES.get() as u64)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: The kernel chooses the address, so no other memory is replaced.
        let address = unsafe { mmap(None, BYTES, access, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self(address.cast()))
    }
}

impl Deref for Mapping {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        // SAFETY: The page is mapped for as long as `self` lives, and any bits are valid atomics.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and no reference to it outlives `self`.
        let _ = unsafe { munmap(self.0.cast(), BYTES.get()) };
    }
}
