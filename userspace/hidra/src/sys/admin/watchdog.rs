//! The ioctls of `linux/watchdog.h`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use hidra_core::watchdog::Driver;
use nix::libc::c_int;
use nix::Result;

nix::ioctl_read!(wdioc_getsupport, b'W', 0, Driver);
nix::ioctl_readwrite!(wdioc_settimeout, b'W', 6, c_int);
nix::ioctl_read!(wdioc_gettimeout, b'W', 7, c_int);

/// What the device says of itself, if it answers as a watchdog.
pub fn driver(device: &File) -> Option<Driver> {
    let mut driver = Driver::default();
    // SAFETY: The request writes one `struct watchdog_info`, which `Driver` is.
    unsafe { wdioc_getsupport(device.as_raw_fd(), &mut driver) }.ok().map(|_| driver)
}

/// Asks for a timeout in whole seconds, and returns the one that the driver took.
pub fn set_timeout(device: &File, timeout: Duration) -> Result<Duration> {
    let mut seconds = timeout.as_secs().try_into().unwrap_or(c_int::MAX);
    // SAFETY: The request reads and writes one `int`.
    unsafe { wdioc_settimeout(device.as_raw_fd(), &mut seconds) }.map(|_| duration(seconds))
}

/// Reads the timeout.
pub fn timeout(device: &File) -> Result<Duration> {
    let mut seconds = 0;
    // SAFETY: The request writes one `int`.
    unsafe { wdioc_gettimeout(device.as_raw_fd(), &mut seconds) }.map(|_| duration(seconds))
}

/// The kernel keeps the number unsigned.
fn duration(seconds: c_int) -> Duration {
    Duration::from_secs((seconds as u32).into())
}
