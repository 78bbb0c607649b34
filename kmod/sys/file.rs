// SPDX-License-Identifier: GPL-2.0-only

//! Reading and writing a regular file that a caller opened.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::fs::LocalFile;
use kernel::prelude::*;
use kernel::sync::aref::ARef;

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_file_is_plain(file: *mut bindings::file) -> bool;
}

/// A regular file, open for reading and writing at any offset.
///
/// # Invariants
///
/// It owns one reference to the file.
pub(crate) struct PlainFile(NonNull<bindings::file>);

// SAFETY: What binds a file to a thread is its position, which is never used here.
unsafe impl Send for PlainFile {}

impl PlainFile {
    /// Takes a reference to the caller's descriptor `fd`.
    pub(crate) fn from_fd(fd: i32) -> Result<Self> {
        let file = LocalFile::fget(fd as u32)?;
        // SAFETY: `file` holds a reference.
        if !unsafe { hidra_file_is_plain(file.as_ptr()) } {
            return Err(EBADF);
        }
        // INVARIANT: The reference moves here. `LocalFile` is a transparent `struct file`.
        Ok(Self(ARef::into_raw(file).cast()))
    }

    /// Reads from `offset`, and returns how many bytes came.
    pub(crate) fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<usize> {
        let (data, mut position) = (buffer.as_mut_ptr().cast(), offset as i64);
        // SAFETY: The file is live and readable, and `buffer` is writable for its length.
        let read =
            unsafe { bindings::kernel_read(self.0.as_ptr(), data, buffer.len(), &mut position) };
        usize::try_from(read).map_err(|_| EIO)
    }

    /// Writes all of `bytes` at `offset`, and waits until they are on the disk.
    pub(crate) fn write_and_sync(&self, offset: usize, bytes: &[u8]) -> Result {
        let (file, data, mut position) = (self.0.as_ptr(), bytes.as_ptr().cast(), offset as i64);
        // SAFETY: The file is live and writable, and `bytes` is readable for its length.
        let written = unsafe { bindings::kernel_write(file, data, bytes.len(), &mut position) };
        if usize::try_from(written) != Ok(bytes.len()) {
            return Err(EIO);
        }
        // SAFETY: The file is live.
        to_result(unsafe { bindings::vfs_fsync(file, 1) }).map_err(|_| EIO)
    }
}

impl Drop for PlainFile {
    fn drop(&mut self) {
        // A kernel thread's `fput` is put off, and the file's lock would outlast `Down`.
        // SAFETY: The reference is ours, and a regular file's release takes none of our locks.
        unsafe { bindings::__fput_sync(self.0.as_ptr()) };
    }
}
