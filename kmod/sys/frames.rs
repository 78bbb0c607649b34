// SPDX-License-Identifier: GPL-2.0-only

//! Data frames, which are built and read in their socket buffers.

use core::ptr::{self, NonNull};

use kernel::bindings::{sk_buff, sockaddr_ll, socket};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Full};

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_frame_new(length: usize, bytes: &mut *mut u8) -> *mut sk_buff;
    fn hidra_frame_chain(first: *mut sk_buff, last: *mut sk_buff, next: *mut sk_buff);
    fn hidra_frames_send(first: *mut sk_buff, socket: *mut socket, to: &sockaddr_ll) -> bool;
    fn hidra_frames_free(first: *mut sk_buff);
    fn hidra_frame_receive(socket: *mut socket, header_length: usize) -> *mut sk_buff;
    fn hidra_frame_bytes(skb: *const sk_buff, length: &mut usize) -> *mut u8;
    fn hidra_frame_make_whole(skb: *mut sk_buff) -> bool;
    fn hidra_bursts_register(ethertype: u16);
    fn hidra_bursts_unregister();
}

/// A socket buffer.
///
/// # Invariants
///
/// It owns the buffer, which is on no list, and all of whose bytes are initialised.
pub(crate) struct Frame(NonNull<sk_buff>);

// SAFETY: A socket buffer belongs to no thread.
unsafe impl Send for Frame {}

impl Frame {
    /// Takes one that waits. Its first `header_bytes` are among its [`Self::bytes`].
    ///
    /// # Safety
    ///
    /// `socket` is a live packet socket.
    pub(super) unsafe fn receive(socket: *mut socket, header_bytes: usize) -> Option<Self> {
        // SAFETY: By the caller's promise.
        // INVARIANT: The call unlinks it.
        NonNull::new(unsafe { hidra_frame_receive(socket, header_bytes) }).map(Self)
    }

    /// Its linear part.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: By the invariant. Nobody writes to the bytes of a buffer that has clones.
        unsafe { &*self.linear_part() }
    }

    /// All of it, in bytes that no clone shares.
    pub(crate) fn make_whole(&mut self) -> Option<&mut [u8]> {
        // SAFETY: The buffer is ours, and after the call so are its bytes.
        unsafe { hidra_frame_make_whole(self.0.as_ptr()).then(|| &mut *self.linear_part()) }
    }

    fn linear_part(&self) -> *mut [u8] {
        let mut length = 0;
        // SAFETY: The buffer is live.
        let start = unsafe { hidra_frame_bytes(self.0.as_ptr(), &mut length) };
        ptr::slice_from_raw_parts_mut(start, length)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: The buffer is ours.
        unsafe { hidra_frames_free(self.0.as_ptr()) };
    }
}

/// Frames that pass the interface's queue as one buffer, so that its driver is told of them once.
///
/// # Invariants
///
/// The pointer is to the last buffer of the frame's fragment list, or else to the frame itself.
#[derive(Default)]
pub(crate) struct FrameChain(Option<(Frame, NonNull<sk_buff>)>);

impl FrameChain {
    /// Adds a frame of `length` bytes, if there is memory and `fill` succeeds. It may sleep.
    pub(crate) fn push(&mut self, length: u16, fill: impl FnOnce(&mut [u8]) -> bool) -> bool {
        let (mut start, length) = (ptr::null_mut(), usize::from(length));
        // SAFETY: It only allocates.
        let Some(skb) = NonNull::new(unsafe { hidra_frame_new(length, &mut start) }) else {
            return false;
        };
        // SAFETY: The new buffer has `length` bytes at `start`, which nothing else refers to.
        let bytes = unsafe {
            start.write_bytes(0, length);
            core::slice::from_raw_parts_mut(start, length)
        };
        // INVARIANT: Its bytes have just been initialised.
        let frame = Frame(skb);
        if !fill(bytes) {
            return false;
        }
        match &mut self.0 {
            None => self.0 = Some((frame, skb)),
            Some((first, last)) => {
                // SAFETY: By the invariant. The first frame owns the new one from now on.
                unsafe { hidra_frame_chain(first.0.as_ptr(), last.as_ptr(), skb.as_ptr()) };
                core::mem::forget(frame);
                *last = skb;
            }
        }
        true
    }

    /// Says whether the interface took them.
    ///
    /// # Safety
    ///
    /// `socket` is a live packet socket.
    pub(super) unsafe fn send(self, socket: *mut socket, to: &sockaddr_ll) -> bool {
        self.0.is_none_or(|(first, _)| {
            let first = core::mem::ManuallyDrop::new(first);
            // SAFETY: The socket is live, and the call takes the buffer over.
            unsafe { hidra_frames_send(first.0.as_ptr(), socket, to) }
        })
    }
}

static IS_REGISTERED: Atomic<bool> = Atomic::new(false);

/// While it lives, the kernel can take a [`FrameChain`] of one EtherType apart again.
pub(crate) struct Segmentation(());

impl Segmentation {
    /// Only the first call in a load of the module succeeds.
    pub(crate) fn register(ethertype: u16) -> Result<Self> {
        if IS_REGISTERED.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: Only one caller gets here, and `drop` undoes it.
        unsafe { hidra_bursts_register(ethertype) };
        Ok(Self(()))
    }
}

impl Drop for Segmentation {
    fn drop(&mut self) {
        // SAFETY: `register` did its part. This waits for running callbacks.
        unsafe { hidra_bursts_unregister() };
    }
}
