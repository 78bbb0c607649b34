// SPDX-License-Identifier: GPL-2.0-only

//! Ethernet interfaces: what they are, and sending on one when the kernel has panicked.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::prelude::*;

use super::{Mac, Net, Panicking};

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_interface_of(device: *mut bindings::net_device, interface: *mut Interface) -> bool;
    fn hidra_interface_at(net: *mut bindings::net, index: c_int, interface: *mut Interface)
        -> bool;
    fn hidra_spare_frame_new(capacity: usize) -> *mut bindings::sk_buff;
    fn hidra_spare_frame_free(frame: *mut bindings::sk_buff);
    fn hidra_spare_frame_send(
        frame: *mut bindings::sk_buff,
        socket: *mut bindings::socket,
        address: *const bindings::sockaddr_ll,
        bytes: *const u8,
        length: usize,
    );
}

/// What an interface was like at one moment. `glue.c` has its twin.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Interface {
    pub(crate) index: c_int,
    /// The bridge, bond or the like that takes its frames, or 0.
    pub(crate) master: u32,
    pub(crate) mtu: u32,
    pub(crate) name: [u8; 16],
    pub(crate) address: Mac,
    pub(crate) is_up: bool,
    /// It is built on other interfaces, as a VLAN, a bond or a bridge is.
    pub(crate) is_stacked: bool,
    /// A bus or a hypervisor provides it.
    pub(crate) is_hardware: bool,
}

impl Interface {
    pub(crate) fn find(net: &Net, index: u32) -> Result<Self> {
        let (index, mut this) = (c_int::try_from(index).map_err(|_| ENODEV)?, Self::default());
        // SAFETY: The namespace is live, and the call writes one such struct.
        unsafe { hidra_interface_at(net.as_ptr(), index, &mut this) }.then_some(this).ok_or(ENODEV)
    }

    /// # Safety
    ///
    /// `device` is live.
    pub(super) unsafe fn of(device: *mut bindings::net_device) -> Option<Self> {
        let mut this = Self::default();
        // SAFETY: By the caller's promise. The call writes one such struct.
        unsafe { hidra_interface_of(device, &mut this) }.then_some(this)
    }
}

/// The memory for one frame, set aside because a panic may have left the allocator locked.
///
/// # Invariants
///
/// It owns an empty buffer with room for `capacity` bytes and the link's header.
pub(crate) struct SpareFrame {
    buffer: NonNull<bindings::sk_buff>,
    capacity: usize,
}

// SAFETY: A buffer that is in no queue belongs to no thread.
unsafe impl Send for SpareFrame {}

impl SpareFrame {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        // SAFETY: It only allocates.
        let buffer = NonNull::new(unsafe { hidra_spare_frame_new(capacity) }).ok_or(ENOMEM)?;
        Ok(Self { buffer, capacity })
    }

    /// Hands `bytes` straight to the driver, if that can be done without waiting.
    ///
    /// # Safety
    ///
    /// `socket` is live.
    pub(super) unsafe fn send(
        self,
        _: &Panicking,
        socket: *mut bindings::socket,
        address: &bindings::sockaddr_ll,
        bytes: &[u8],
    ) {
        // Freeing could take a lock too, and nothing will miss the memory.
        let this = core::mem::ManuallyDrop::new(self);
        if bytes.len() <= this.capacity {
            let buffer = this.buffer.as_ptr();
            // SAFETY: The bytes fit, the buffer is given away, and interrupts are off.
            unsafe { hidra_spare_frame_send(buffer, socket, address, bytes.as_ptr(), bytes.len()) };
        }
    }
}

impl Drop for SpareFrame {
    fn drop(&mut self) {
        // SAFETY: The buffer is ours.
        unsafe { hidra_spare_frame_free(self.buffer.as_ptr()) };
    }
}
