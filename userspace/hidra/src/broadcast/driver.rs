//! Drives a member over a port, on a thread of its own, so that the group need not wait for the
//! program.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use hidra_broadcast_core::{Change, Member};
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex};

use crate::{Address, Delivery, Error, Gone, Inbox, Port, Result, Wait};

/// How soon a refused send is tried again. A port is writable or not as a whole, so `poll` cannot
/// tell when one peer has room.
const RETRY_DELAY: Duration = Duration::from_millis(1);

/// How often a member with this patience checks in.
pub fn period(patience: Duration) -> Duration {
    (patience / 4).clamp(RETRY_DELAY, Duration::from_secs(1))
}

pub struct Driver {
    pub port: Port,
    pub state: Mutex<State>,
    /// The member has delivered something, or has ended.
    pub progress: Condvar,
    /// Wakes the thread.
    waker: EventFd,
    /// What the program polls.
    readiness: EventFd,
    patience: Duration,
}

pub struct State {
    pub member: Member<Address, Gone>,
    is_stalled: bool,
    /// Whether the program has read all since the last check-in, or had little to read.
    has_kept_up: bool,
    ending: Option<Gone>,
    /// Whether `readiness` is readable. It costs system calls, so it is kept up only once it has been asked for.
    is_shown_ready: Option<bool>,
}

impl State {
    pub fn check_open(&self) -> Result<()> {
        self.ending.map_or(Ok(()), |reason| Err(Error::Expelled(reason)))
    }
}

impl Driver {
    pub fn new(port: Port, patience: Duration) -> io::Result<Self> {
        let member = Member::new(port.address());
        let state = State {
            member,
            is_stalled: false,
            has_kept_up: true,
            ending: None,
            is_shown_ready: None,
        };
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        let readiness = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { port, state: state.into(), progress: Condvar::new(), waker, readiness, patience })
    }

    pub fn run(&self) {
        self.end(self.serve().unwrap_or(Gone::NodeLeft));
    }

    pub fn flush(&self, state: &mut State) {
        state.has_kept_up |= !state.member.is_congested();
        let mut transmit = |to, bytes: &[u8]| self.port.send(to, bytes, Wait::Never).is_ok();
        let is_stalled = !state.member.flush(&mut transmit);
        if !std::mem::replace(&mut state.is_stalled, is_stalled) && is_stalled {
            self.wake();
        }
        self.show_readiness(state);
        self.progress.notify_all();
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        let mut state = self.state.lock();
        state.is_shown_ready.get_or_insert(false);
        self.show_readiness(&mut state);
        self.readiness.as_fd()
    }

    pub fn show_readiness(&self, state: &mut State) {
        let is_ready = state.member.has_events() || state.ending.is_some();
        if state.is_shown_ready == Some(!is_ready) {
            state.is_shown_ready = Some(is_ready);
            // Its count is 0 or 1, so neither fails.
            let _ = if is_ready {
                self.readiness.write(1).map(drop)
            } else {
                self.readiness.read().map(drop)
            };
        }
    }

    pub fn end(&self, reason: Gone) {
        let mut state = self.state.lock();
        state.ending.get_or_insert(reason);
        self.show_readiness(&mut state);
        drop(state);
        // It fails only if the port has ended already.
        let _ = self.port.close();
        self.progress.notify_all();
        self.wake();
    }

    /// Returns why the port has ended.
    fn serve(&self) -> Result<Gone> {
        let (mut inbox, mut checked_in) = (Inbox::default(), Instant::now());
        let period = period(self.patience);
        let mut timeout = period;
        loop {
            self.await_port(timeout)?;
            let deliveries = match self.port.receive(&mut inbox, Wait::Never) {
                Err(Error::TimedOut | Error::Interrupted) => None,
                received => Some(received?),
            };
            let mut state = self.state.lock();
            deliveries.into_iter().flatten().for_each(|delivery| handle(&mut state, delivery));
            self.flush(&mut state);
            if let Some(reason) = state.ending {
                return Ok(reason);
            }
            if checked_in.elapsed() >= period {
                checked_in = Instant::now();
                // If it is too late, the port's last delivery says so.
                let _ = std::mem::take(&mut state.has_kept_up).then(|| self.port.check_in());
            }
            timeout = period.saturating_sub(checked_in.elapsed());
            timeout = if state.is_stalled { timeout.min(RETRY_DELAY) } else { timeout };
        }
    }

    fn await_port(&self, limit: Duration) -> Result<()> {
        let mut fds =
            [self.waker.as_fd(), self.port.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let polled = ppoll(&mut fds, Some(limit.into()), None).and_then(|_| match fds[0].any() {
            Some(true) => self.waker.read().map(drop),
            _ => Ok(()),
        });
        match polled {
            Ok(()) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(Error::general("wait for the port", errno)),
        }
    }

    fn wake(&self) {
        // It fails only if it was woken 2^64 times.
        let _ = self.waker.write(1);
    }
}

fn handle(State { member, ending, .. }: &mut State, delivery: Delivery) {
    match delivery {
        Delivery::Message { from, bytes } => member.handle_message(from, bytes),
        Delivery::Joined { address, stamp, .. } => {
            member.handle_change(Change { address, stamp, departure: None });
        }
        Delivery::Left { address, stamp, reason, .. } => {
            member.handle_change(Change { address, stamp, departure: Some(reason) });
        }
        Delivery::Fenced { reason } => _ = ending.get_or_insert(reason),
        // The group reports it too.
        Delivery::Gone { .. } => {}
        // The port does not ask for these.
        Delivery::Drain | Delivery::Drained => {}
    }
}
