// SPDX-License-Identifier: GPL-2.0-only

//! Thin, safe wrappers of the kernel objects that the `kernel` crate lacks.

mod caller;
mod crypto;
mod file;
mod frames;
mod handler;
mod interface;
mod misc;
mod net;
mod notifier;
mod page;
mod reset;
mod signal;
mod socket;
mod thread;
mod watchdog;

use kernel::prelude::*;
use kernel::time::{BootTime, ClockSource};

pub(crate) use self::caller::*;
pub(crate) use self::crypto::random;
pub use self::crypto::{hmac_sha256, wipe, Aead};
pub(crate) use self::file::PlainFile;
pub(crate) use self::frames::{Frame, FrameChain, Segmentation};
pub(crate) use self::handler::{Callback, EventHandler};
pub(crate) use self::interface::{Interface, SpareFrame};
pub(crate) use self::misc::{FileOperations, MiscDevice, Poller};
pub(crate) use self::net::{Namespaces, Net, NetTable, PerNet};
pub(crate) use self::notifier::{Notifier, OnInterface, OnPanic, OnReboot, Panicking};
pub(crate) use self::notifier::{OnRevert, OnSleep};
pub(crate) use self::page::SharedPage;
pub(crate) use self::reset::ResetTimer;
pub(crate) use self::signal::{rest_until, Signal};
pub(crate) use self::socket::{Mac, PacketSocket, SocketOptions, Waker};
pub(crate) use self::thread::{Job, Priority, Thread};
pub(crate) use self::watchdog::WatchdogFile;
use crate::clocks::Clocks;
use crate::time::Instant;

/// The time on the steady clock, which no time daemon slews.
pub(crate) fn now() -> Instant {
    unsafe extern "C" {
        safe fn hidra_steady_ns() -> u64;
    }
    Instant(hidra_steady_ns())
}

/// The time on `CLOCK_BOOTTIME`, the clock of the ABI.
pub(crate) fn boot_ns() -> u64 {
    BootTime::ktime_get() as u64
}

pub(crate) fn clocks() -> Clocks {
    Clocks { boot_ns: boot_ns(), now: now() }
}

/// The error with a number. Linux 7.2 has names for only the lowest.
pub(crate) fn error(number: u32) -> Error {
    Error::from_errno((number as c_int).wrapping_neg())
}

/// Appends `bytes` with one copy, if there is room. The vector's own way takes a byte at a time.
#[inline(always)]
pub(crate) fn extend_within_capacity(vector: &mut KVVec<u8>, bytes: &[u8]) -> bool {
    let Some(room) = vector.spare_capacity_mut().get_mut(..bytes.len()) else { return false };
    // SAFETY: The room is as long as the bytes, and is initialised before it counts.
    unsafe {
        core::ptr::copy_nonoverlapping(bytes.as_ptr(), room.as_mut_ptr().cast(), bytes.len());
        vector.inc_len(bytes.len());
    }
    true
}

/// Continues the CRC-32C `previous` (0 at first) over `bytes`.
pub(crate) fn crc32c(previous: u32, bytes: &[u8]) -> u32 {
    extern "C" {
        fn crc32c(crc: u32, data: *const c_void, length: usize) -> u32;
    }
    // SAFETY: It only reads the slice. The kernel leaves the two inversions to its caller.
    !unsafe { crc32c(!previous, bytes.as_ptr().cast(), bytes.len()) }
}
