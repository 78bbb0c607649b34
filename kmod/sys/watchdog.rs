// SPDX-License-Identifier: GPL-2.0-only

//! A watchdog that a caller opened.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::fs::LocalFile;
use kernel::prelude::*;
use kernel::sync::aref::ARef;

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_file_is_device(file: *mut bindings::file) -> bool;
    fn hidra_watchdog_driver(file: *mut bindings::file, info: *mut c_void) -> c_int;
    fn hidra_watchdog_timeout(file: *mut bindings::file, seconds: *mut c_void) -> c_int;
    fn hidra_watchdog_feed(file: *mut bindings::file) -> c_int;
}

/// Dropping it closes the file, which stops a watchdog that has been sent the magic `V`.
///
/// # Invariants
///
/// It owns one reference to a character device that takes ioctls.
pub(crate) struct WatchdogFile(NonNull<bindings::file>);

// SAFETY: What binds a file to a thread is its position, which is never used here.
unsafe impl Send for WatchdogFile {}

impl WatchdogFile {
    /// Takes a reference to the caller's descriptor `fd`.
    pub(crate) fn from_fd(fd: i32) -> Result<Self> {
        let file = LocalFile::fget(fd as u32).map_err(|_| ENOTTY)?;
        // SAFETY: `file` holds a reference.
        if !unsafe { hidra_file_is_device(file.as_ptr()) } {
            return Err(ENOTTY);
        }
        // INVARIANT: The reference moves here. `LocalFile` is a transparent `struct file`.
        Ok(Self(ARef::into_raw(file).cast()))
    }

    /// Has the driver store its `struct watchdog_info` in the caller's memory.
    pub(crate) fn report_driver(&self, address: UserPtr) -> Result {
        // SAFETY: The file is live, and an ioctl checks the address that it is given.
        to_result(unsafe { hidra_watchdog_driver(self.0.as_ptr(), address.as_mut_ptr()) })
    }

    /// Has the driver store its timeout, a `u32` of seconds, in the caller's memory.
    pub(crate) fn report_timeout(&self, address: UserPtr) -> Result {
        // SAFETY: The file is live, and an ioctl checks the address that it is given.
        to_result(unsafe { hidra_watchdog_timeout(self.0.as_ptr(), address.as_mut_ptr()) })
    }

    /// Restarts the timeout. Unlike a write, this leaves the magic `V` in force. It may sleep.
    pub(crate) fn feed(&self) -> Result {
        // SAFETY: The file is live, and the request has no argument.
        to_result(unsafe { hidra_watchdog_feed(self.0.as_ptr()) })
    }

    /// Leaves the file open for good. A watchdog has one opener, so nobody can stop or feed it.
    pub(crate) fn abandon(self) {
        core::mem::forget(self);
    }
}

impl Drop for WatchdogFile {
    fn drop(&mut self) {
        // A kernel thread's `fput` is put off, and the watchdog would still be busy after `Down`.
        // SAFETY: The reference is ours, and a watchdog's release takes none of our locks.
        unsafe { bindings::__fput_sync(self.0.as_ptr()) };
    }
}
