//! Running the event loop: on a thread of its own, or in the program's loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, io, thread};

use hidra_orb_core::Failure;
use nix::sys::epoll::EpollTimeout;

use super::descriptor::Ready;
use super::platform::Process;
use super::{now, Runtime, State};
use crate::{Error, ErrorKind, Result};

/// The event loop of an ORB from [`Orb::open_driven`](crate::Orb::open_driven).
///
/// Its descriptor is readable whenever [`drive`](Self::drive) has work, timers included. Calls that
/// are awaited on the thread that drives it are sent and answered with no change of threads. Dropping
/// it ends the ORB.
#[must_use = "the ORB ends when this is dropped"]
pub struct EventLoop(pub(super) Arc<Runtime>);

impl EventLoop {
    /// Takes one turn without blocking, and says whether there was work. With an edge-triggered
    /// poller, call it until there is none. It fails once the ORB has ended.
    pub fn drive(&self) -> Result<bool> {
        let had_work = self.0.poll(EpollTimeout::ZERO);
        self.0.state.lock().broker.check_open().map(|()| had_work)
    }

    pub(crate) fn spawn(self) -> io::Result<()> {
        let run = move || {
            while !self.0.has_ended() {
                self.0.poll(EpollTimeout::NONE);
            }
        };
        thread::Builder::new().name("orb-loop".into()).spawn(run).map(drop)
    }
}

impl AsFd for EventLoop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor.as_fd()
    }
}

impl AsRawFd for EventLoop {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.0.end(Ok(()));
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventLoop({})", self.0.me)
    }
}

/// How the ORB is to end after a turn, if it is.
pub(super) type Ending = Option<Result<()>>;

pub(super) fn ended_by(cause: Failure) -> Error {
    Error::refused(ErrorKind::Closed, format!("this ORB has ended: {cause}"))
}

impl Runtime {
    /// Takes a turn if the descriptor is ready in time, and says whether it was.
    pub(super) fn poll(&self, timeout: EpollTimeout) -> bool {
        let ending = match self.descriptor.wait(timeout) {
            Ok(None) => return false,
            Ok(Some(ready)) => self.take_turn(ready),
            Err(errno) => Some(Err(ended_by(errno.into()))),
        };
        ending.into_iter().for_each(|outcome| self.end(outcome));
        true
    }

    /// Even after a bug, no caller may be left waiting.
    pub(super) fn take_turn(&self, ready: Ready) -> Ending {
        let goes_on = catch_unwind(AssertUnwindSafe(|| self.drive(ready)));
        match goes_on.unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(goes_on) => (!goes_on).then_some(Ok(())),
            Err(cause) => Some(Err(ended_by(cause))),
        }
    }

    fn drive(&self, ready: Ready) -> Result<bool, Failure> {
        let mut state = self.state.lock();
        let State { broker, claims, hosting, inbox, interest, .. } = &mut *state;
        if broker.ending().is_some() {
            return Ok(false);
        } else if ready.is_due {
            interest.handle_alarm();
        }
        let mut process = Process::new(self, inbox, claims, hosting);
        let goes_on = broker.drive(now(), ready.readiness, &mut process);
        process.released.into_iter().for_each(|target| broker.release(target));
        self.settle(state);
        goes_on
    }
}
