//! Starting, moving and ending the replicas of an ORB.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hidra_orb_core::replication::{Origin, Program, Stage, Status};
use hidra_orb_core::{retiring_group_of, Peer};

use super::tasks::Hosted;
use crate::runtime::{now, PortTransport, Runtime, State};
use crate::{Completion, Error, ErrorKind, Result};

/// How often one looks who waits for a commit, of which no event tells.
const COMMIT_POLL: Duration = Duration::from_millis(2);

impl Runtime {
    /// Waits until a replica of this name that has ended has let go of its files.
    pub(super) fn make_way(&self, name: &str) -> Result<()> {
        self.await_state(|state| !has_ended(state, name) || is_finished(state, name));
        let state = self.state.lock();
        let message = format!("this process already has a replica of {name:?}");
        state.broker.check_open()?;
        is_finished(&state, name)
            .then_some(())
            .ok_or(Error::refused(ErrorKind::AlreadyBound, message))
    }

    pub(super) fn host(&self, name: &str, hosted: Hosted, origin: Origin) -> Result<()> {
        let former = self.with(|state| {
            state.broker.check_open()?;
            state.broker.take_recovered(name);
            let is_free = state.broker.replica_status(name).is_none();
            let outcome = state.broker.host(name, hosted.program, origin, &mut PortTransport(self));
            // Even one that has ended at once may have tasks.
            let former =
                is_free.then(|| state.hosting.replicas.insert(name.into(), Arc::new(hosted)));
            Ok::<_, Error>((outcome, former))
        });
        former?.0
    }

    pub(crate) fn program(&self, name: &str) -> Option<Program> {
        self.state.lock().hosting.replicas.get(name).map(|hosted| hosted.program)
    }

    pub(super) fn stage(&self, name: &str) -> Stage {
        stage(&self.state.lock(), name)
    }

    /// Fails if the replica ends first.
    pub(super) fn await_status(
        &self,
        name: &str,
        is_reached: impl Fn(&Status) -> bool,
    ) -> Result<()> {
        let mut outcome = None;
        self.await_state(|state| {
            outcome = match state.broker.replica_status(name) {
                Some(status) if is_reached(&status) => Some(Ok(())),
                _ => match stage(state, name) {
                    Stage::Ended(Ok(())) => {
                        Some(Err(Error::refused(ErrorKind::Gone, "the replica was retired")))
                    }
                    Stage::Ended(error) => Some(error),
                    _ => None,
                },
            };
            outcome.is_some()
        });
        outcome.unwrap_or(Ok(()))
    }

    /// Returns once the change is on the disks.
    pub(crate) fn drop_replicas(&self, name: &str, nodes: &[u32]) -> Result<()> {
        self.with(|state| state.broker.drop_replicas(name, nodes))?;
        let (mut state, deadline) = (self.state.lock(), Instant::now() + self.options.timeout);
        let end = state.broker.replica_status(name).map_or(0, |status| status.end);
        loop {
            match state.broker.replica_status(name).filter(|it| it.stage == Stage::Serializer) {
                Some(status) if status.commit >= end => return Ok(()),
                Some(_) if Instant::now() < deadline => {}
                _ => {
                    let message =
                        format!("{name:?} has not stored the change; see `hidractl objects`");
                    return Err(Error::new(ErrorKind::TimedOut, Completion::MayHaveRun, message));
                }
            }
            self.status_changed.wait_for(&mut state, COMMIT_POLL);
        }
    }

    /// Has all replicas hand over, and waits until their files are complete.
    pub(super) fn close_replicas(&self) -> Result<()> {
        let names = self.with(|state| {
            let names = state.broker.replicas();
            names.iter().for_each(|name| state.broker.close_replica(now(), name));
            names
        });
        let deadline = Instant::now() + self.options.timeout;
        let flushed = names.iter().map(|name| self.await_flush(name, deadline));
        flushed.fold(Ok(()), Result::and)
    }

    fn await_flush(&self, name: &str, deadline: Instant) -> Result<()> {
        let mut state = self.state.lock();
        self.status_changed.wait_while_until(&mut state, |it| !is_finished(it, name), deadline);
        let details = state.broker.replica_status(name).map(|it| (it.end, it.details));
        let cause = match details {
            _ if !is_finished(&state, name) => "its disk or its servant is still busy".into(),
            Some((end, it)) if (1..end).contains(&it.stored) => it.disk_fault.unwrap_or_default(),
            _ => return Ok(()),
        };
        let message = format!("the replica of {name:?} has stopped, but could not flush: {cause}");
        Err(Error::new(ErrorKind::Other, Completion::MayHaveRun, message))
    }

    /// Replicas that retire together are put in order, and each counts only on the later ones.
    pub(super) fn retire(&self, name: &str) -> Result<()> {
        // No other counts on a replica that is not in sync, and is not about to be.
        let at_once = self.with(|state| {
            let stage = stage(state, name);
            (!stage.is_current() && stage != Stage::Seeding).then(|| retire(state, name, &[]))
        });
        let in_turn = |earlier: &[Peer]| self.retire_after(name, earlier);
        at_once.unwrap_or_else(|| self.after_notice(&retiring_group_of(name), in_turn))?;
        // It is retired even if its files could not be deleted.
        let _ = self.await_flush(name, Instant::now() + self.options.timeout);
        Ok(())
    }

    fn retire_after(&self, name: &str, earlier: &[Peer]) -> Result<()> {
        let silent = |completion| {
            Error::new(
                ErrorKind::TimedOut,
                completion,
                format!("the other replicas of {name:?} do not answer"),
            )
        };
        let (mut state, is_unconfirmed) =
            (self.state.lock(), |it: &mut State| it.broker.is_in_sync_set_unconfirmed(name));
        self.status_changed.wait_while_for(&mut state, is_unconfirmed, self.options.timeout);
        if is_unconfirmed(&mut state) {
            return Err(silent(Completion::DidNotRun));
        }
        let outcome = retire(&mut state, name, earlier);
        self.settle(state);
        outcome?;
        let mut state = self.state.lock();
        self.status_changed.wait_while_for(
            &mut state,
            |it| !has_ended(it, name),
            self.options.timeout,
        );
        if let Stage::Ended(outcome) = stage(&state, name) {
            return outcome;
        }
        state.broker.stop_retiring(name);
        self.settle(state);
        Err(silent(Completion::MayHaveRun))
    }

    /// Waits until the servants of an ORB that has ended have applied all that they hold.
    pub(super) fn await_spent_replicas(&self) {
        let names = self.state.lock().broker.replicas();
        names.iter().for_each(|name| self.await_state(|state| is_finished(state, name)));
    }

    /// Those that ended with the port go on. The others move too, so that they can still be saved.
    pub(super) fn move_replicas(&self, next: &Self) {
        let replicas = self.state.lock().hosting.replicas.clone();
        for (name, hosted) in replicas {
            let mut taken = None;
            self.await_state(|state| {
                let stage = stage(state, &name);
                taken = state.broker.take_recovered(&name).map(|recovered| (stage, recovered));
                taken.is_some() || state.broker.replica_status(&name).is_none()
            });
            let Some((Stage::Ended(outcome), recovered)) = taken else { continue };
            next.with(|state| {
                let goes_on = outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Closed);
                let ending =
                    (!goes_on).then_some(outcome).or(state.broker.check_open().err().map(Err));
                state.broker.rehost(
                    &name,
                    hosted.program,
                    recovered,
                    ending,
                    &mut PortTransport(next),
                );
                state.hosting.replicas.insert(name, hosted);
            });
        }
    }

    fn await_state(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        self.status_changed.wait_while(&mut self.state.lock(), |state| !is_done(state));
    }
}

fn retire(state: &mut State, name: &str, leaving: &[Peer]) -> Result<()> {
    if state.broker.is_last_replica(name, leaving) {
        let message = format!("this is the only replica of {name:?}; add another first");
        return Err(Error::refused(ErrorKind::TooFewReplicas, message));
    }
    if stage(state, name) == Stage::Dormant {
        let message = format!("{name:?} is dormant, and may need this replica to wake");
        return Err(Error::refused(ErrorKind::Dormant, message));
    }
    state.broker.check_open()?;
    state.broker.retire_replica(name)
}

/// One that has just moved on looks as it did when its port ended.
fn stage(state: &State, name: &str) -> Stage {
    let status = state.broker.replica_status(name);
    status.map_or_else(|| Stage::Ended(state.broker.check_open()), |status| status.stage)
}

fn has_ended(state: &State, name: &str) -> bool {
    matches!(stage(state, name), Stage::Ended(_))
}

fn is_finished(state: &State, name: &str) -> bool {
    state.broker.is_replica_finished(name)
}
