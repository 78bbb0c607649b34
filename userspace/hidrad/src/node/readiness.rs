//! A descriptor that polls in a client as `/dev/hidra` would.
//!
//! It is one end of a socket pair, and the daemon keeps both ends. A byte in flight toward the
//! client makes it readable, and a full buffer the other way makes it unwritable. When the daemon
//! dies, it hangs up.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::fcntl::OFlag;
use nix::sys::socket::{recv, send, setsockopt, sockopt, MsgFlags};
use nix::{unistd, Result};

use crate::sys::{errno, lock, refuse_descriptors};

/// A socket is unwritable once a quarter of its send buffer is in use, and the smallest buffer is
/// under 5 KiB.
const FILLER_BYTES: usize = 2048;

pub struct Readiness {
    ours: UnixStream,
    theirs: UnixStream,
    shown: Mutex<Shown>,
}

struct Shown {
    readable: bool,
    writable: bool,
    /// The two ends of a pipe, while somebody waits for it to be writable.
    waiter: Option<(OwnedFd, OwnedFd)>,
}

impl Readiness {
    /// One that is writable and not readable.
    pub fn new() -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().map_err(errno)?;
        refuse_descriptors(&ours);
        setsockopt(&theirs, sockopt::SndBuf, &0)?;
        let shown = Mutex::new(Shown { readable: false, writable: true, waiter: None });
        Ok(Self { ours, theirs, shown })
    }

    /// Sets what `poll` reports. It makes system calls only for a change.
    pub fn show(&self, readable: bool, writable: bool) {
        let mut shown = lock(&self.shown);
        if readable != shown.readable {
            set_in_flight(&self.ours, &self.theirs, if readable { &[0] } else { &[] });
        }
        if writable != shown.writable {
            set_in_flight(
                &self.theirs,
                &self.ours,
                if writable { &[] } else { &[0; FILLER_BYTES] },
            );
            shown.waiter = None;
        }
        (shown.readable, shown.writable) = (readable, writable);
    }

    /// For a client with rings, which takes the byte back itself.
    pub fn make_readable(&self) {
        set_in_flight(&self.ours, &self.theirs, &[0]);
    }

    /// A descriptor that hangs up as soon as it is writable, and stays so.
    pub fn waiter(&self) -> Result<OwnedFd> {
        let mut shown = lock(&self.shown);
        let pipe = shown.waiter.take().map_or_else(|| unistd::pipe2(OFlag::O_CLOEXEC), Ok)?;
        let waiter = pipe.0.try_clone().map_err(errno);
        shown.waiter = (!shown.writable).then_some(pipe);
        waiter
    }
}

/// The client's end.
impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.theirs.as_fd()
    }
}

/// Sends `bytes`, or if there are none, takes back those sent before. It can only fail for a
/// client that has read, written or shut its end, which has then misled itself.
fn set_in_flight(from: &UnixStream, to: &UnixStream, bytes: &[u8]) {
    let _ = match bytes {
        [] => recv(to.as_raw_fd(), &mut [0; FILLER_BYTES], MsgFlags::MSG_DONTWAIT),
        _ => send(from.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL),
    };
}
