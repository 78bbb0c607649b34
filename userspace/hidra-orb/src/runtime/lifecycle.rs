//! Whether the ORB may call and serve, and how it ends.

use std::time::Duration;

use hidra_orb_core::Time;
use nix::sys::epoll::EpollTimeout;

use super::{now, Runtime, State};
use crate::{Completion, Error, ErrorKind, Result};

/// A lease can lapse and be renewed without an event, so one who waits for it looks again.
const LEASE_POLL: Duration = Duration::from_millis(10);

impl Runtime {
    /// Whether a call may be made.
    pub fn check_may_call(&self, state: &State) -> Result<()> {
        state.broker.check_may_call(now(), self.member_until())
    }

    pub(super) fn member_until(&self) -> Option<Time> {
        self.port.lease().map(|lease| lease.member_until.since_boot())
    }

    /// Waits until the node may serve. An error has this `completion`.
    pub(super) fn await_lease(&self, deadline: Time, completion: Completion) -> Result<()> {
        loop {
            if now() >= deadline {
                return Err(Error::new(ErrorKind::TimedOut, completion, "the deadline passed"));
            } else if self.port.may_serve() {
                return Ok(());
            }
            let mut state = self.state.lock();
            state
                .broker
                .check_open()
                .map_err(|it| Error::new(it.kind(), completion, it.message()))?;
            self.status_changed.wait_for(&mut state, LEASE_POLL);
        }
    }

    pub fn drain(&self) {
        self.with(|state| state.broker.drain(now()));
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().broker.ending().is_some()
    }

    pub fn await_end(&self) -> Result<()> {
        while self.is_driven && !self.has_ended() {
            self.poll(EpollTimeout::NONE);
        }
        let mut state = self.state.lock();
        loop {
            match state.broker.ending() {
                Some(outcome) => return outcome.clone(),
                None => self.status_changed.wait(&mut state),
            }
        }
    }

    /// Closes the port, fails all calls and drops all servants.
    pub fn end(&self, outcome: Result<()>) {
        drop(self.close_port(outcome));
        self.status_changed.notify_all();
    }

    /// The same within a call. Its caller may hold a lock that a servant's destructor needs.
    pub(super) fn end_for_caller(&self, outcome: Result<()>) {
        let (servants, orb) = (self.close_port(outcome), self.orb());
        self.workers.execute(move || {
            drop(servants);
            orb.inspect(|orb| _ = orb.runtime().status_changed.notify_all());
        });
    }

    /// Returns the servants, unless it had ended before.
    fn close_port(&self, outcome: Result<()>) -> Option<impl Send + 'static> {
        let state = self.state.lock();
        match state.broker.is_holding() {
            true => self.settle(state),
            false => drop(state),
        }
        self.with(|state| {
            state.broker.check_open().ok()?;
            // One that is fenced is closed already.
            let _ = self.port.close();
            let _ = self.step.get().copied().flatten().map(|step| self.node.drop_step(step));
            state.broker.end(outcome);
            state.claims.fail_waiters();
            Some(std::mem::take(&mut state.servants))
        })
    }
}
