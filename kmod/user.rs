// SPDX-License-Identifier: GPL-2.0-only

//! Copying requests from and to a caller's memory.

use kernel::ioctl::{_IOC_DIR, _IOC_SIZE, _IOC_TYPE};
use kernel::prelude::*;
use kernel::uaccess::UserSlice;

use crate::errno::Errno;
use crate::host::List;
use crate::transport::Memory;
use crate::uapi::{Plain, Request};

/// `length` bytes at an address that a request gives.
fn slice(address: u64, length: usize) -> Result<UserSlice> {
    let address = usize::try_from(address).map_err(|_| EFAULT)?;
    Ok(UserSlice::new(UserPtr::from_addr(address), length))
}

/// Copies in `count` structs. The caller bounds `count`.
pub(crate) fn read_array<T: Plain>(address: u64, count: usize) -> Result<List<T>> {
    let mut array = zeroed_array(count)?;
    fill_array(address, &mut array).map(|()| array)
}

pub(crate) fn zeroed_array<T: Plain>(count: usize) -> Result<List<T>> {
    let mut array = List::default();
    array.reserve(count)?;
    for _ in 0..count {
        array.push(T::new_zeroed())?;
    }
    Ok(array)
}

pub(crate) fn fill_array<T: Plain>(address: u64, array: &mut [T]) -> Result {
    let bytes = array.as_mut_bytes();
    slice(address, bytes.len())?.reader().read_slice(bytes)
}

/// Answers a request for a list: copies out what fits, and returns how many there are.
pub(crate) fn write_array<T: Plain>(address: u64, capacity: u32, array: &[T]) -> Result<u32> {
    let bytes = array.get(..capacity as usize).unwrap_or(array).as_bytes();
    slice(address, bytes.len())?.writer().write_slice(bytes)?;
    Ok(array.len() as u32)
}

/// The memory of the process that is making a request.
pub(crate) struct CallerMemory;

impl Memory for CallerMemory {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Errno> {
        slice(address, length)
            .and_then(|bytes| buffer.append_from(bytes))
            .map_err(|_| Errno::BadAddress)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        slice(address, bytes.len())
            .and_then(|room| room.writer().write_slice(bytes))
            .map_err(|_| Errno::BadAddress)
    }
}

/// An ioctl's request code and argument.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) command: u32,
    pub(crate) argument: u64,
}

impl Call {
    /// Gets a value from a driver that writes only to a caller's memory. It lends the start of the
    /// request, which [`Self::serve`] puts right again.
    pub(crate) fn obtain<T: Plain>(self, store: impl FnOnce(UserPtr) -> Result) -> Result<T> {
        if size_of::<T>() > _IOC_SIZE(self.command) {
            return Err(EINVAL);
        }
        let (room, mut value) = (|| slice(self.argument, size_of::<T>()), T::new_zeroed());
        room()?.writer().write_slice(value.as_bytes())?;
        store(UserPtr::from_addr(self.argument as usize))?;
        room()?.reader().read_slice(value.as_mut_bytes()).map(|()| value)
    }

    /// Copies in the request, whatever release's size it has, lets `answer` work on it and copies
    /// it back.
    // Inlined, the structs of all requests would share one stack frame.
    #[inline(never)]
    pub(crate) fn serve<R: Request>(self, answer: impl FnOnce(&mut R) -> Result) -> Result {
        let kind = |code| (_IOC_DIR(code), _IOC_TYPE(code));
        if kind(self.command) != kind(R::CODE) {
            return Err(ENOTTY);
        }
        let size = _IOC_SIZE(self.command);
        let mut request = R::new_zeroed();
        let known = request.as_mut_bytes().get_mut(..size.min(size_of::<R>())).ok_or(EINVAL)?;
        let mut input = slice(self.argument, size)?.reader();
        input.read_slice(known)?;
        while !input.is_empty() {
            if input.read::<u8>()? != 0 {
                return Err(E2BIG);
            }
        }
        // A read-only struct fails now, and not after the request has taken effect.
        self.reply(&request)?;
        let outcome = answer(&mut request);
        self.reply(&request).and(outcome)
    }

    fn reply(self, request: &impl Plain) -> Result {
        let bytes = request.as_bytes();
        let known = bytes.get(.._IOC_SIZE(self.command)).unwrap_or(bytes);
        slice(self.argument, known.len())?.writer().write_slice(known)
    }
}
