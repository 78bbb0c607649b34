//! Waiting in the caller, for the requests that the node only tries.

use std::os::fd::BorrowedFd;

use hidra_uapi::FOREVER;
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::Result;

use crate::BootTime;

/// When a call gives up, with `EAGAIN`. A signal ends any of its waits with `EINTR`.
#[derive(Clone, Copy)]
pub struct Deadline(Option<BootTime>);

impl Deadline {
    pub fn after(timeout_ns: u64) -> Self {
        let limit = std::time::Duration::from_nanos(timeout_ns);
        Self((timeout_ns != FOREVER).then(|| BootTime::now() + limit))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|end| end <= BootTime::now())
    }

    /// Waits until `source` is readable, or has hung up.
    pub fn await_input(self, source: BorrowedFd) -> Result<()> {
        let limit = self.0.map(|end| end.remaining().into());
        let ready = ppoll(&mut [PollFd::new(source, PollFlags::POLLIN)], limit, None)?;
        (ready > 0).then_some(()).ok_or(Errno::EAGAIN)
    }

    /// Tries `take` whenever `source` is readable, and once in any case if there is no time to wait.
    pub fn when_readable<T>(
        self,
        source: BorrowedFd,
        mut take: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        while !self.has_passed() {
            self.await_input(source)?;
            match take() {
                Err(Errno::EAGAIN) => {}
                outcome => return outcome,
            }
        }
        take()
    }
}
