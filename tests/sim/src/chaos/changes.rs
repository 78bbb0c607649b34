//! What operators change while things go wrong.

use hidra_core::errno::Errno;
use hidra_core::wire::Versions;

use super::{draw_timing, Chaos, WATCHDOG_MS};
use crate::{Charter, Id};

/// The releases of a rolling upgrade. Each speaks with the next.
pub(super) const RELEASES: [Versions; 3] = [
    Versions { oldest: 1, newest: 1 },
    Versions { oldest: 1, newest: 2 },
    Versions { oldest: 2, newest: 2 },
];

impl Chaos {
    pub(super) fn operate(&mut self) {
        match self.rng.u32(..12) {
            0..=2 if !self.world.setup.keys.is_empty() => self.rotate_keys(),
            3 if self.upgrades => self.upgrade(),
            4..=8 if self.changes_charter => {
                // Often there is a rival.
                for _ in 0..self.rng.u32(1..=2) {
                    self.propose();
                    self.wait(crate::MS);
                }
            }
            9 if self.changes_charter => {
                for id in self.some(1, 2) {
                    self.world.config(id).charter = self.world.charter();
                }
            }
            _ => {}
        }
    }

    /// Takes the rotation further on some nodes. Its next stage starts when all are through.
    fn rotate_keys(&mut self) {
        if self.world.machines.iter().all(|it| it.config.keys == self.keys) {
            let newest = *self.keys.last().unwrap();
            self.keys = if self.keys.len() == 1 { vec![newest, newest + 1] } else { vec![newest] };
        }
        for id in self.some(3, 4) {
            let outcome = self.world.set_keys(id, &self.keys);
            self.say(format_args!("keys {:?} on {id}: {outcome:?}", self.keys));
            match outcome {
                _ if !self.world.is_up(id) => self.world.config(id).keys.clone_from(&self.keys),
                Ok(()) | Err(Errno::Busy | Errno::NotMember) => {}
                Err(errno) => panic!("new keys were refused with {errno:?}"),
            }
        }
    }

    /// Restarts some nodes with the next release.
    fn upgrade(&mut self) {
        let release = |it: &Self| RELEASES[it.release];
        if self.world.machines.iter().all(|it| it.config.versions == release(self)) {
            self.release = (self.release + 1).min(RELEASES.len() - 1);
        }
        for id in self.some(2, 3) {
            self.say(format_args!("{:?} on {id}", release(self)));
            self.world.resume(id);
            self.world.stop(id);
            self.world.config(id).versions = release(self);
            self.start(id);
        }
    }

    fn propose(&mut self) {
        let servers = self.world.setup.machines().filter(|&id| self.world.serves(id));
        let proposer = self.rng.choice(Vec::from_iter(servers)).unwrap_or_else(|| self.pick());
        if !self.world.is_up(proposer) {
            return;
        }
        let mut charter = Charter::of(&self.world.status(proposer));
        for _ in 0..self.rng.u32(1..=3) {
            charter = self.change_charter(charter);
        }
        if self.wiped.is_some() && charter.is_quorum(&self.blank()) {
            return;
        }
        let outcome = self.world.reconfigure(proposer, &charter);
        self.say(format_args!("{proposer} proposes {charter:?}: {outcome:?}"));
        if outcome.is_ok() {
            for id in charter.ids() {
                if !self.world.config(id).charter.votes.contains_key(&id) {
                    self.world.config(id).charter = charter.clone();
                    self.start(id);
                }
            }
        }
    }

    /// The result may be invalid, and is then refused.
    fn change_charter(&mut self, mut charter: Charter) -> Charter {
        let id: Id = self.rng.u32(self.world.setup.machines());
        let rng = &mut self.rng;
        match rng.u32(..10) {
            0 if !charter.votes.contains_key(&id) => {
                charter.witnesses.insert(id);
                charter.with(id, 1)
            }
            0..=3 => charter.with(id, [0, 1, 1, 1, 2, 5][rng.usize(..6)]),
            4 | 5 => charter.without(id),
            6 => Charter { tie_breaker: id, ..charter },
            7 if self.world.setup.watchdog_ms > 0 => {
                Charter { watchdog_ms: WATCHDOG_MS * rng.u32(0..=4), ..charter }
            }
            _ => Charter { timing: draw_timing(rng), ..charter },
        }
    }
}
