//! Whether the ORB may call and serve, and how it ends.

use std::panic::{catch_unwind, AssertUnwindSafe};
use std::time::Duration;

use hidra::Status;
use hidra_orb_core::Time;

use super::{now, Runtime, State};
use crate::{Completion, Error, ErrorKind, Result};

/// How long a closing ORB waits for its calls.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// A lease can lapse and be renewed without an event, so one who waits for it looks again.
const LEASE_POLL: Duration = Duration::from_millis(10);

const NO_QUORUM: &str = "this node has lost touch with the quorum; see `hidractl status`";

/// Why one of the ORB's own threads cannot go on.
pub type Failure = Box<dyn std::error::Error>;

pub enum Phase {
    Serving,
    Draining { until: Time },
    Ended(Result<()>),
}

impl State {
    pub fn check_open(&self) -> Result<()> {
        match &self.phase {
            Phase::Ended(Ok(())) => Err(Error::refused(ErrorKind::Closed, "this ORB was closed")),
            Phase::Ended(Err(error)) => Err(error.clone()),
            Phase::Serving | Phase::Draining { .. } => Ok(()),
        }
    }
}

/// A node on the side of the quorum has its next view well within this.
pub fn grace(status: &Status) -> Duration {
    Duration::from_secs(1) + 4 * status.lease
}

impl Runtime {
    /// Whether a call may be made.
    pub fn check_may_call(&self, state: &State) -> Result<()> {
        state.check_open()?;
        match now() < self.cut_off_at(state) {
            true => Ok(()),
            false => Err(Error::refused(ErrorKind::NoQuorum, NO_QUORUM)),
        }
    }

    /// A node that is cut off never hears that the others are gone. Its calls fail from this time.
    pub(super) fn cut_off_at(&self, state: &State) -> Time {
        self.port.lease().map_or(Time::MAX, |it| it.member_until.since_boot() + state.grace)
    }

    pub(super) fn abandon_if_cut_off(&self, now: Time, state: &mut State) {
        if now >= self.cut_off_at(state) {
            state.broker.abandon_calls(ErrorKind::NoQuorum, NO_QUORUM);
            state.claims.fail_waiters();
        }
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
            state.check_open().map_err(|it| Error::new(it.kind(), completion, it.message()))?;
            self.status_changed.wait_for(&mut state, LEASE_POLL);
        }
    }

    pub fn drain(&self) {
        self.with(|state| {
            if let Phase::Serving = state.phase {
                state.phase = Phase::Draining { until: now() + DRAIN_TIME };
                state.broker.drain();
            }
        });
    }

    pub fn await_end(&self) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            match &state.phase {
                Phase::Ended(outcome) => return outcome.clone(),
                _ => self.status_changed.wait(&mut state),
            }
        }
    }

    /// Runs one of the ORB's own threads. Even after a bug, no caller may be left waiting.
    pub(super) fn guarded(life: impl FnOnce() -> Result<(), Failure>) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(life));
        outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|cause| {
            Error::refused(ErrorKind::Closed, format!("this ORB has ended: {cause}"))
        })
    }

    /// Closes the port, fails all calls and drops all servants.
    pub fn end(&self, outcome: Result<()>) {
        self.release_calls();
        let servants = self.with(|state| {
            state.check_open().ok()?;
            // One that is fenced is closed already.
            let _ = self.port.close();
            let _ = self.step.get().copied().flatten().map(|step| self.node.drop_step(step));
            state.phase = Phase::Ended(outcome);
            let error = state.check_open().err()?;
            state.broker.abandon_calls(error.kind(), error.message());
            for name in state.broker.replicas() {
                state.broker.end_replica(&name, Err(error.clone()));
            }
            state.claims.fail_waiters();
            Some(std::mem::take(&mut state.servants))
        });
        self.wake_poller();
        drop(servants);
        self.status_changed.notify_all();
    }
}
