//! The core of `hidra-corosync` on the real broadcast, on simulated nodes: invariants 25 to 27.

mod chaos;
mod history;
mod process;

use std::collections::BTreeMap;

use hidra_corosync_core::Daemon;

pub use self::chaos::{draw, run};
use self::history::History;
use self::process::DaemonProcess;
use crate::{Id, Time, World};

/// A world with a daemon on each node.
pub struct Site {
    /// The nodes and their network.
    pub world: World,
    daemons: BTreeMap<Id, DaemonProcess>,
    history: History,
    /// Whether the daemons' clients do nothing.
    pub is_quiet: bool,
    /// The longest that a daemon has claimed a quorum after a view without its node.
    pub longest_claim: Time,
}

impl Site {
    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Time) {
        let end = self.world.now() + duration;
        while let Some(id) = self.world.run_until_woken(end) {
            self.note_exclusions();
            let Some(daemon) = self.daemons.get_mut(&id) else { continue };
            let (now, excluded_at) = (self.world.now(), daemon.excluded_at);
            let claim =
                excluded_at.filter(|_| daemon.observer.is_quorate()).map_or(0, |it| now - it);
            if daemon.take_turn(&mut self.world, &mut self.history, self.is_quiet) {
                self.longest_claim = self.longest_claim.max(claim);
                self.check_claim(id);
            }
        }
    }

    /// Cuts a machine's power.
    pub fn crash(&mut self, id: Id) {
        self.world.crash(id);
        self.daemons.remove(&id);
    }

    /// Has a machine run, with its node up, and with a daemon unless it is a witness.
    pub fn revive(&mut self, id: Id) {
        self.world.resume(id);
        let _ = self.world.try_start(id);
        if !self.world.setup.witnesses.contains(&id) {
            self.daemons.entry(id).or_insert_with(|| DaemonProcess::new(&self.world, id));
        }
        self.world.wake_at(self.world.now(), id);
    }

    /// Kills a daemon and its clients, unless the machine is paused.
    pub fn kill_daemon(&mut self, id: Id) {
        if self.world.is_running(id) {
            self.daemons
                .remove(&id)
                .and_then(|it| it.port())
                .into_iter()
                .for_each(|it| self.world.release(it));
        }
    }

    /// A node's daemon, which must run.
    pub fn daemon(&self, id: Id) -> &Daemon {
        &self.daemons[&id].core
    }

    /// The time by which a node is told.
    fn bound(&self) -> Time {
        2 * self.world.lease()
    }

    /// The machine that commits a view is woken at that moment.
    fn note_exclusions(&mut self) {
        let (now, bound) = (self.world.now(), self.bound());
        for (&id, daemon) in self.daemons.iter_mut().filter(|it| it.1.excluded_at.is_none()) {
            if daemon.port().is_some_and(|it| !self.world.is_member(it)) {
                daemon.excluded_at = Some(now);
                self.world.wake_at(now + bound, id);
            }
        }
    }

    fn check_claim(&self, id: Id) {
        let daemon = &self.daemons[&id];
        let is_late = daemon.excluded_at.is_some_and(|it| self.world.now() >= it + self.bound());
        let may_claim = daemon.port().is_some() && !is_late;
        assert!(
            may_claim || !daemon.observer.is_quorate(),
            "invariant 26: node {id} still claims a quorum"
        );
    }
}
