//! A port's messages on `hidrad`, as far as they pass through shared memory and need no request.

#![forbid(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{fence, Ordering};

use hidra_socket::rings::SharedRings;
use hidra_uapi::MAX_BATCH;
use nix::errno::Errno;
use nix::sys::socket::{recv, send, MsgFlags};
use nix::Result;

use super::{CurrentView, Message, Received};

/// Its caller holds the connection's lock.
#[derive(Debug)]
pub struct PortRings {
    pub rings: SharedRings,
    /// A byte on it wakes the daemon.
    pub waker: OwnedFd,
}

/// The view's number, while the lease shows that the daemon is alive and that no later view excludes it.
fn live(view: CurrentView) -> Option<u32> {
    view().filter(|lease| lease.now < lease.member_until).map(|lease| lease.view)
}

impl PortRings {
    /// Sends the messages that loans pay for, and returns how many.
    pub fn send(&self, messages: &[Message], view: CurrentView) -> Result<usize> {
        let messages = messages.iter().map(|it| (it.0.to, it.bytes()));
        let Some(count @ 1..) = live(view).map(|_| self.rings.push(messages)) else { return Ok(0) };
        if self.rings.take_sleeper() {
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            send(self.waker.as_raw_fd(), &[0], flags).or(Err(Errno::ECONNRESET))?;
        }
        // The daemon voids the port's page before it looks at the ring for the last time.
        fence(Ordering::SeqCst);
        view().map(|_| count).ok_or(Errno::ESHUTDOWN)
    }

    /// Takes the messages that wait, unless the daemon has to check them against a new view first.
    /// Without a lease, it must just have done so.
    pub fn receive(
        &self,
        buffer: &mut [u8],
        view: CurrentView,
        is_checked: bool,
    ) -> Option<Received> {
        let view = if is_checked { view()?.view } else { live(view)? };
        match self.rings.pop(view, buffer, MAX_BATCH) {
            Ok(0) => None,
            Ok(length) => Some(Received::Bytes(length)),
            Err(length) => Some(Received::Needs(length)),
        }
    }

    /// Makes the readiness descriptor unreadable if nothing is left. Its byte may still be on its way.
    pub fn update_readiness(&self, readiness: BorrowedFd) {
        if self.rings.take_shown() {
            while recv(readiness.as_raw_fd(), &mut [0], MsgFlags::empty()) == Err(Errno::EINTR) {}
        }
    }
}
