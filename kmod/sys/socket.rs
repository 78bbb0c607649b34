// SPDX-License-Identifier: GPL-2.0-only

//! An in-kernel `AF_PACKET` socket that never blocks.

use core::ptr;

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::Arc;

use super::{Frame, FrameChain, Net, Panicking, SpareFrame};

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_sock_set_up(
        socket: *mut bindings::socket,
        receive_bytes: c_int,
        send_bytes: c_int,
        priority: u32,
        on_frame: unsafe extern "C" fn(*mut bindings::sock),
        context: *const c_void,
    );
    fn hidra_sock_context(sk: *mut bindings::sock) -> *const c_void;
}

/// An Ethernet address.
pub(crate) type Mac = [u8; 6];

/// What a socket does when a frame has arrived.
pub(crate) trait Waker: Send + Sync + 'static {
    /// It runs in a soft interrupt, so it must not sleep or take a lock that threads take.
    fn wake(&self);
}

pub(crate) struct SocketOptions {
    pub(crate) ethertype: u16,
    /// The most memory that frames waiting to be read may take.
    pub(crate) receive_bytes: c_int,
    /// The most memory that frames in the interface's queue may take.
    pub(crate) send_bytes: c_int,
    /// A `TC_PRIO_*`.
    pub(crate) priority: u32,
}

/// # Invariants
///
/// It owns `socket`, whose callback points to `waker`.
pub(crate) struct PacketSocket {
    socket: *mut bindings::socket,
    ethertype: u16,
    waker: KBox<Arc<dyn Waker>>,
}

// SAFETY: A socket belongs to no thread, and takes its own locks.
unsafe impl Send for PacketSocket {}
// SAFETY: As above.
unsafe impl Sync for PacketSocket {}

impl PacketSocket {
    /// The socket does not keep `net` alive, and its owner drops it when the namespace exits. Even
    /// so it pins the namespace's memory.
    pub(crate) fn open(net: &Net, options: &SocketOptions, waker: Arc<dyn Waker>) -> Result<Self> {
        let (family, kind) =
            (bindings::AF_PACKET as c_int, bindings::sock_type_SOCK_DGRAM as c_int);
        let (mut socket, waker) = (ptr::null_mut(), KBox::new(waker, GFP_KERNEL)?);
        // SAFETY: The namespace is live. With protocol 0, no frame arrives before a bind.
        to_result(unsafe {
            bindings::sock_create_kern(net.as_ptr(), family, kind, 0, &mut socket)
        })
        // That is how it reports no memory for the socket's inode. It uses no file.
        .map_err(|error| if error == ENFILE { ENOMEM } else { error })?;
        let &SocketOptions { ethertype, receive_bytes, send_bytes, priority } = options;
        let this = Self { socket, ethertype, waker };
        let context = ptr::from_ref(&*this.waker).cast();
        // SAFETY: Nothing else uses the socket yet.
        // INVARIANT: `context` is the waker.
        unsafe {
            hidra_sock_set_up(socket, receive_bytes, send_bytes, priority, Self::on_frame, context)
        };
        Ok(this)
    }

    /// Takes the frames of one interface, whenever it is up and until it is removed.
    pub(crate) fn bind(&self, ifindex: c_int) -> Result {
        let mut address = self.address(ifindex, Mac::default());
        let length = size_of_val(&address) as c_int;
        // SAFETY: The socket is live, and the address is `length` bytes long.
        to_result(unsafe { bindings::kernel_bind(self.socket, (&raw mut address).cast(), length) })
    }

    pub(crate) fn send(&self, ifindex: c_int, to: Mac, frame: &[u8]) -> Result {
        let mut address = self.address(ifindex, to);
        let mut header = bindings::msghdr {
            msg_name: (&raw mut address).cast(),
            msg_namelen: size_of_val(&address) as c_int,
            msg_flags: bindings::MSG_DONTWAIT,
            ..Default::default()
        };
        let mut part =
            bindings::kvec { iov_base: frame.as_ptr().cast_mut().cast(), iov_len: frame.len() };
        // SAFETY: The socket is live, and the call only reads the address and the frame.
        to_result(unsafe {
            bindings::kernel_sendmsg(self.socket, &mut header, &mut part, 1, frame.len())
        })
    }

    /// Says whether the interface took the frames.
    pub(crate) fn send_chain(&self, ifindex: c_int, to: Mac, frames: FrameChain) -> bool {
        // SAFETY: The socket is live.
        unsafe { frames.send(self.socket, &self.address(ifindex, to)) }
    }

    /// Takes a waiting frame as it is, with `header_bytes` of it at hand.
    pub(crate) fn receive_in_place(&self, header_bytes: usize) -> Option<Frame> {
        // SAFETY: The socket is live.
        unsafe { Frame::receive(self.socket, header_bytes) }
    }

    /// Sends past the socket and the interface's queue, whose locks may never be released.
    pub(crate) fn send_in_panic(
        &self,
        panic: &Panicking,
        spare: SpareFrame,
        ifindex: c_int,
        to: Mac,
        frame: &[u8],
    ) {
        // SAFETY: The socket is live.
        unsafe { spare.send(panic, self.socket, &self.address(ifindex, to), frame) };
    }

    /// Takes a waiting frame, cut to the size of `buffer`, and its sender's address.
    pub(crate) fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(&'a mut [u8], Mac)> {
        /// The kernel may fill a whole `sockaddr_storage`.
        #[repr(C)]
        #[derive(Default)]
        struct Source(bindings::sockaddr_ll, [u64; 16]);

        let (mut source, size) = (Source::default(), buffer.len());
        let mut header =
            bindings::msghdr { msg_name: (&raw mut source).cast(), ..Default::default() };
        let mut part = bindings::kvec { iov_base: buffer.as_mut_ptr().cast(), iov_len: size };
        let flags = bindings::MSG_DONTWAIT as c_int;
        // SAFETY: The socket is live. The call writes at most `size` bytes to `buffer`, and an
        // address to `source`.
        let length = unsafe {
            bindings::kernel_recvmsg(self.socket, &mut header, &mut part, 1, size, flags)
        };
        let [from @ .., _, _] = source.0.sll_addr;
        Some((buffer.get_mut(..usize::try_from(length).ok()?)?, from))
    }

    fn address(&self, ifindex: c_int, [a, b, c, d, e, f]: Mac) -> bindings::sockaddr_ll {
        bindings::sockaddr_ll {
            sll_family: bindings::AF_PACKET as u16,
            sll_protocol: self.ethertype.to_be(),
            sll_ifindex: ifindex,
            sll_halen: size_of::<Mac>() as u8,
            sll_addr: [a, b, c, d, e, f, 0, 0],
            ..Default::default()
        }
    }

    /// # Safety
    ///
    /// `sk` belongs to a `PacketSocket` that has not been released.
    unsafe extern "C" fn on_frame(sk: *mut bindings::sock) {
        // SAFETY: By the invariant, the context is that socket's waker.
        unsafe { &*hidra_sock_context(sk).cast::<Arc<dyn Waker>>() }.wake();
    }
}

impl Drop for PacketSocket {
    fn drop(&mut self) {
        // SAFETY: The socket is ours. `packet_release` waits for running callbacks, so none uses
        // the waker afterwards.
        unsafe { bindings::sock_release(self.socket) };
    }
}
