//! One descriptor that is readable whenever the event loop has something to do.

use std::os::fd::{AsFd, BorrowedFd};

use hidra::{Node, Port};
use hidra_orb_core::{Readiness, Time};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

const PORT: u64 = 0;
const NODE: u64 = 1;
const TIMER: u64 = 2;

pub struct Descriptor {
    epoll: Epoll,
    timer: TimerFd,
}

/// What it is set to report, beyond the node's events.
pub struct Interest {
    port: EpollFlags,
    /// When the timer goes off, or went off.
    alarm: Time,
}

#[derive(Clone, Copy, Default)]
pub struct Ready {
    pub readiness: Readiness,
    pub is_due: bool,
}

impl Interest {
    /// The timer stays readable until it is set again.
    pub fn handle_alarm(&mut self) {
        self.alarm = Time::MAX;
    }
}

impl Descriptor {
    pub fn new(port: &Port, node: &Node) -> nix::Result<(Self, Interest)> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
        for (source, key) in [(port.as_fd(), PORT), (node.as_fd(), NODE), (timer.as_fd(), TIMER)] {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        }
        Ok((Self { epoll, timer }, Interest { port: EpollFlags::EPOLLIN, alarm: Time::MAX }))
    }

    /// An alarm is only ever brought forward. Most deadlines are never reached, and one turn in vain
    /// costs less than setting the timer for each.
    pub fn set_alarm(&self, interest: &mut Interest, time: Time) {
        if time < interest.alarm {
            interest.alarm = time;
            // A time of 0 would stop it.
            let time = Expiration::OneShot(time.max(Time::from_nanos(1)).into());
            self.timer.set(time, TimerSetTimeFlags::TFD_TIMER_ABSTIME).expect("the time is valid");
        }
    }

    pub fn watch_port(&self, interest: &mut Interest, port: &Port, [reads, writes]: [bool; 2]) {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, reads);
        flags.set(EpollFlags::EPOLLOUT, writes);
        if std::mem::replace(&mut interest.port, flags) != flags {
            self.epoll.modify(port, &mut EpollEvent::new(flags, PORT)).expect("the port was added");
        }
    }

    /// Returns `None` if nothing is ready in time, or a signal comes.
    pub fn wait(&self, timeout: EpollTimeout) -> nix::Result<Option<Ready>> {
        let (mut events, mut ready) = ([EpollEvent::empty(); 3], Ready::default());
        let count = match self.epoll.wait(&mut events, timeout) {
            Ok(0) | Err(Errno::EINTR) => return Ok(None),
            count => count?,
        };
        for event in &events[..count] {
            match event.data() {
                PORT => {
                    ready.readiness.is_readable = event.events() != EpollFlags::EPOLLOUT;
                    ready.readiness.is_writable = event.events().contains(EpollFlags::EPOLLOUT);
                }
                NODE => ready.readiness.has_events = true,
                _ => ready.is_due = true,
            }
        }
        Ok(Some(ready))
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
