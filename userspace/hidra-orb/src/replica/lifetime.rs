//! Starting, moving and ending the replicas of an ORB.

use std::sync::Arc;

use hidra_orb_core::replication::{Origin, Stage};
use hidra_orb_core::{retiring_group_of, Peer};

use super::machine::Machine;
use crate::runtime::{Runtime, State, Wire};
use crate::{Error, ErrorKind, Result};

impl Runtime {
    pub(super) fn host(&self, name: &str, machine: Arc<dyn Machine>, origin: Origin) -> Result<()> {
        // One that has ended makes way.
        self.await_state(|state| {
            !matches!(stage(state, name), Stage::Ended(_)) || is_spent(state, name)
        });
        self.with(|state| {
            state.check_open()?;
            state.broker.take_recovered(name);
            state.broker.host(name, machine.kind(), origin, &mut Wire(self))?;
            Ok(state.hosting.machines.insert(name.into(), machine.clone()))
        })
        .map(drop)
    }

    pub(crate) fn machine(&self, name: &str) -> Option<Arc<dyn Machine>> {
        self.state.lock().hosting.machines.get(name).cloned()
    }

    pub(super) fn stage(&self, name: &str) -> Stage {
        stage(&self.state.lock(), name)
    }

    /// Fails if the replica ends first.
    pub(super) fn await_stage(
        &self,
        name: &str,
        is_reached: impl Fn(&Stage) -> bool,
    ) -> Result<()> {
        let mut last = Stage::Waiting;
        self.await_state(|state| {
            last = stage(state, name);
            is_reached(&last) || matches!(last, Stage::Ended(_))
        });
        match last {
            _ if is_reached(&last) => Ok(()),
            Stage::Ended(Err(error)) => Err(error),
            _ => Err(Error::refused(ErrorKind::Gone, "the replica was retired")),
        }
    }

    /// Replicas that retire together are put in order, and each counts only on the later ones.
    pub(super) fn retire(&self, name: &str) -> Result<()> {
        // No other counts on a replica that is not in sync, and is not about to be.
        let at_once = self.with(|state| {
            let stage = stage(state, name);
            (!stage.is_current() && stage != Stage::Seeding).then(|| retire(state, name, &[]))
        });
        let in_turn = |earlier: &[Peer]| self.retire_after(name, earlier);
        at_once.unwrap_or_else(|| self.after_notice(&retiring_group_of(name), in_turn))
    }

    fn retire_after(&self, name: &str, earlier: &[Peer]) -> Result<()> {
        let (mut state, doubts) =
            (self.state.lock(), |it: &mut State| it.broker.doubts_in_sync_set(name));
        self.standing_changed.wait_while_for(&mut state, doubts, self.options.timeout);
        if doubts(&mut state) {
            let message = format!("the other replicas of {name:?} do not answer");
            return Err(Error::refused(ErrorKind::TimedOut, message));
        }
        let outcome = retire(&mut state, name, earlier);
        self.settle(state);
        outcome
    }

    /// Waits until the servants of an ORB that has ended have applied all that they hold.
    pub(super) fn await_spent_replicas(&self) {
        self.await_state(|state| state.hosting.machines.keys().all(|name| is_spent(state, name)));
    }

    /// Those that ended with the port go on. The others move too, so that they can still be saved.
    pub(super) fn move_replicas(&self, next: &Self) {
        let machines = self.state.lock().hosting.machines.clone();
        for (name, machine) in machines {
            let mut taken = None;
            self.await_state(|state| {
                let stage = stage(state, &name);
                taken = state.broker.take_recovered(&name).map(|recovered| (stage, recovered));
                taken.is_some() || state.broker.replica_status(&name).is_none()
            });
            let Some((Stage::Ended(outcome), recovered)) = taken else { continue };
            next.with(|state| {
                let goes_on = outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Closed);
                let ending = (!goes_on).then_some(outcome).or(state.check_open().err().map(Err));
                state.broker.rehost(&name, machine.kind(), recovered, ending, &mut Wire(next));
                state.hosting.machines.insert(name, machine);
            });
        }
    }

    fn await_state(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        self.standing_changed.wait_while(&mut self.state.lock(), |state| !is_done(state));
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
    state.check_open().map(|()| state.broker.end_replica(name, Ok(())))
}

/// One that has just moved on looks as it did when its port ended.
fn stage(state: &State, name: &str) -> Stage {
    let status = state.broker.replica_status(name);
    status.map_or_else(|| Stage::Ended(state.check_open()), |status| status.stage)
}

fn is_spent(state: &State, name: &str) -> bool {
    state.broker.is_replica_spent(name)
}
