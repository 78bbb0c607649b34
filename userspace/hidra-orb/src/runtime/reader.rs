//! A thread that waits for an answer reads the port itself, which saves a change of threads.

use std::future::Future;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use hidra_orb_core::{Readiness, Time};
use nix::errno::Errno;
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::epoll::EpollTimeout;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::descriptor::Ready;
use super::event_loop::{ended_by, Ending};
use super::{now, Runtime};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

/// Wakes the reader when another thread has its answer.
pub struct ReaderWaker {
    state: AtomicU8,
    event: EventFd,
}

impl ReaderWaker {
    pub fn new() -> nix::Result<Arc<Self>> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Arc::new(Self { state: AtomicU8::new(AWAKE), event }))
    }
}

impl Wake for ReaderWaker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::SeqCst) == ASLEEP {
            // It fails only if it was woken 2^64 times.
            let _ = self.event.write(1);
        }
    }
}

/// A thread that reads the port in place of the event loop.
pub struct Reader<'a> {
    runtime: &'a Runtime,
    /// The first has the runtime's.
    waker: Arc<ReaderWaker>,
}

impl Runtime {
    /// Sends what is being held, and takes over the port unless another thread has. If the program drives
    /// the loop, each caller has to read, since any may be the thread that would.
    pub fn become_reader(&self) -> Option<Reader<'_>> {
        let mut state = self.state.lock();
        let waker = match std::mem::replace(&mut state.has_reader, true) {
            false => Some(self.reader_waker.clone()),
            true => self.is_driven.then(ReaderWaker::new).and_then(Result::ok),
        };
        // The loop's thread stops waiting for the port before any answer can come.
        self.update_interest(&mut state);
        let reader = waker.map(|waker| Reader { runtime: self, waker });
        self.settle(state);
        reader
    }
}

impl Reader<'_> {
    /// Returns `None` if the deadline comes first.
    pub fn block_on<F: Future>(self, future: F, deadline: Option<Time>) -> Option<F::Output> {
        let (state, mut future) = (&self.waker.state, pin!(future));
        let waker = Waker::from(self.waker.clone());
        loop {
            state.store(AWAKE, Ordering::SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            let timeout = match deadline {
                Some(deadline) => Some(deadline.checked_sub(now())?),
                None => None,
            };
            if state.swap(ASLEEP, Ordering::SeqCst) == AWAKE {
                let ending =
                    self.wait(timeout).unwrap_or_else(|errno| Some(Err(ended_by(errno.into()))));
                ending.into_iter().for_each(|outcome| self.runtime.end_for_caller(outcome));
            }
        }
    }

    /// A program that drives the loop may be the one that waits, so then this does all the loop's work.
    fn wait(&self, timeout: Option<Time>) -> nix::Result<Ending> {
        let (Runtime { port, descriptor, is_driven, .. }, reader_waker) =
            (self.runtime, &self.waker);
        let source = if *is_driven { descriptor.as_fd() } else { port.as_fd() };
        let mut fds =
            [source, reader_waker.event.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        match ppoll(&mut fds, timeout.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => reader_waker.state.store(AWAKE, Ordering::SeqCst),
            Err(errno) => return Err(errno),
        }
        let [is_ready, is_woken] = fds.map(|fd| fd.any() != Some(false));
        if is_woken {
            reader_waker.event.read()?;
        }
        let readiness = Readiness { is_readable: true, ..Readiness::default() };
        let ready = match is_ready && *is_driven {
            true => descriptor.wait(EpollTimeout::ZERO)?,
            false => is_ready.then_some(Ready { readiness, is_due: false }),
        };
        Ok(ready.and_then(|ready| self.runtime.take_turn(ready)))
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if Arc::ptr_eq(&self.waker, &self.runtime.reader_waker) {
            let mut state = self.runtime.state.lock();
            state.has_reader = false;
            self.runtime.update_interest(&mut state);
        }
    }
}
