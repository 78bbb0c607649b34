// SPDX-License-Identifier: GPL-2.0-only

//! An ioctl: copying its request from and to the caller's memory.

use kernel::ioctl::{_IOC_DIR, _IOC_NR, _IOC_SIZE, _IOC_TYPE};
use kernel::prelude::*;
use kernel::uaccess::UserSlice;

use crate::driver::Call;
use crate::errno::Errno;
use crate::host::List;
use crate::sys;
use crate::transport::{Caller, Memory};
use crate::uapi::{Plain, Request};

/// `length` bytes at an address that a request gives.
fn slice(address: u64, length: usize) -> Result<UserSlice> {
    let address = usize::try_from(address).map_err(|_| EFAULT)?;
    Ok(UserSlice::new(UserPtr::from_addr(address), length))
}

/// The ioctl that the present process is making.
#[derive(Clone, Copy)]
pub(crate) struct Ioctl {
    pub(crate) command: u32,
    pub(crate) argument: u64,
    pub(crate) may_block: bool,
}

impl Memory for Ioctl {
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

impl Call for Ioctl {
    type Error = Error;

    fn number(&self) -> u32 {
        _IOC_NR(self.command)
    }

    // Inlined, the structs of all requests would share one stack frame.
    #[inline(never)]
    fn serve<R: Request>(&mut self, answer: impl FnOnce(&mut R, &mut Self) -> Result) -> Result {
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
        let outcome = answer(&mut request, self);
        self.reply(&request).and(outcome)
    }

    fn read_array(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        slice(address, bytes.len())
            .and_then(|array| array.reader().read_slice(bytes))
            .map_err(|_| Errno::BadAddress)
    }

    fn caller(&self) -> Caller {
        let (pid, uid) = (sys::caller_pid(), sys::caller_uid());
        Caller { pid, uid, is_admin: sys::caller_is_admin_quietly() }
    }

    fn is_admin(&self) -> bool {
        sys::caller_is_admin()
    }

    fn is_in_group(&self, gid: u32) -> bool {
        sys::caller_is_in_group(gid)
    }
}

impl Ioctl {
    /// Gets a value from a driver that writes only to a caller's memory. It lends the start of the
    /// request, which `serve` puts right again.
    pub(crate) fn obtain<T: Plain>(self, store: impl FnOnce(UserPtr) -> Result) -> Result<T> {
        if size_of::<T>() > _IOC_SIZE(self.command) {
            return Err(EINVAL);
        }
        let (room, mut value) = (|| slice(self.argument, size_of::<T>()), T::new_zeroed());
        room()?.writer().write_slice(value.as_bytes())?;
        store(UserPtr::from_addr(self.argument as usize))?;
        room()?.reader().read_slice(value.as_mut_bytes()).map(|()| value)
    }

    fn reply(self, request: &impl Plain) -> Result {
        let bytes = request.as_bytes();
        let known = bytes.get(.._IOC_SIZE(self.command)).unwrap_or(bytes);
        slice(self.argument, known.len())?.writer().write_slice(known)
    }
}
