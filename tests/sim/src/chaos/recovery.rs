//! Invariant 15: once the faults stop, the cluster recovers.

use std::collections::BTreeSet;

use hidra_core::errno::Errno;
use hidra_core::membership::monitor::{Monitor, Phase};
use hidra_core::uapi;

use super::Chaos;
use crate::network::Conditions;
use crate::{ids_in, Charter, Id, World, MS, US};

impl Chaos {
    /// First only the links within some quorum are healed, and then all.
    pub(super) fn recover(&mut self) {
        self.stop_faults();
        let (charters, setup) = (self.charters().to_vec(), self.world.setup.clone());
        let votes = |id| {
            let listed = charters.iter().all(|it| it.votes.contains_key(&id));
            self.wiped != Some(id) && setup.bootstrap && listed
        };
        let (quorum, rest): (Vec<Id>, Vec<Id>) =
            setup.machines().partition(|&id| votes(id) && self.rng.u32(..4) > 0);
        if charters.iter().all(|it| it.is_quorum(&quorum)) {
            if self.rng.bool() {
                self.expect_view(&quorum, &rest);
            } else {
                self.expect_service(&quorum, &rest);
            }
        }
        self.expect_agreement(&Vec::from_iter(setup.machines()));
    }

    /// Some nodes never come back. If they are too many, an operator forces a quorum.
    pub(super) fn recover_from_disaster(&mut self) {
        self.stop_faults();
        let operator = self.pick();
        self.start(operator);
        if !self.world.is_up(operator) {
            return self.recover();
        }
        let configured = ids_in(self.world.status(operator).configured);
        let survivors: Vec<Id> =
            configured.filter(|&id| id == operator || self.rng.bool()).collect();
        self.say(format_args!("only {survivors:?} survive"));
        for id in self.world.setup.machines().filter(|id| !survivors.contains(id)) {
            self.world.crash(id);
        }
        self.world.network.heal();
        self.bring_up(&survivors);
        // A frame of the dead that was lost may still take effect, but only once.
        self.replay();
        self.wait_out_faults();
        for _ in 0..100 {
            self.bring_up(&survivors);
            if survivors.iter().any(|&id| self.world.serves(id)) {
                return self.expect_agreement(&survivors);
            }
            // They may have learned from each other that some of them were removed.
            let is_listed = |id| ids_in(self.world.status(id).configured).any(|it| it == id);
            let Some(&operator) =
                survivors.iter().find(|&&id| self.world.is_up(id) && is_listed(id))
            else {
                return;
            };
            let configured = ids_in(self.world.status(operator).configured);
            let listed: Vec<Id> = configured.filter(|id| survivors.contains(id)).collect();
            let outcome = self.world.force_quorum(operator, &listed);
            self.say(format_args!("{operator} forces {listed:?}: {outcome:?}"));
            if outcome == Err(Errno::NotMember) {
                // It was removed and added again, and only a restart lets it join.
                self.world.stop(operator);
            }
            if outcome.is_ok() {
                self.bootstrap_blank_quorum(operator);
                return self.expect_agreement(&listed);
            }
            self.world.run_for(2 * self.world.lease());
        }
        panic!("invariant 15: {survivors:?} neither got a view nor could force one");
    }

    /// Forcing a quorum does not vouch for the other survivors' state files.
    fn bootstrap_blank_quorum(&mut self, operator: Id) {
        let (charter, mut blank) = (Charter::of(&self.world.status(operator)), self.blank());
        blank.retain(|&id| id != operator && charter.votes.contains_key(&id));
        if charter.is_quorum(&blank) {
            for id in blank {
                self.world.stop(id);
                self.world.config(id).bootstrap = true;
            }
        }
    }

    /// A node that is being removed or added again stays down until it is given a file that lists
    /// it, although the change may need its vote.
    fn restart_the_awaited(&mut self, nodes: &[Id]) {
        let up = Vec::from_iter(nodes.iter().copied().filter(|&id| self.world.is_up(id)));
        let charters = up.iter().filter_map(|&id| self.world.monitor(id)).map(Monitor::charters);
        let awaited = BTreeSet::from_iter(charters.flat_map(|it| it.nodes()).map(|id| id.get()));
        let in_force = up.iter().map(|&id| Charter::of(&self.world.status(id)));
        let charters = Vec::from_iter(self.charters().iter().cloned().chain(in_force));
        for &id in nodes.iter().filter(|id| awaited.contains(id)) {
            let phase = self.world.monitor(id).map(Monitor::phase);
            let is_out = matches!(phase, None | Some(Phase::Leaving | Phase::Halted(_)));
            if let Some(charter) = charters.iter().rfind(|it| is_out && it.votes.contains_key(&id))
            {
                self.world.stop(id);
                self.world.config(id).charter = charter.clone();
                self.start(id);
            }
        }
    }

    /// A slow disk can miss a node's first view altogether, and then looks like a lost one. If such
    /// nodes are a quorum of a charter that others may have committed, only an operator can tell.
    fn bootstrap_unwritten_quorum(&mut self, nodes: &[Id]) {
        let accepted = |id| self.world.monitor(id).map(|it| it.accepted().number());
        let mut unwritten = self.blank();
        unwritten
            .retain(|&id| accepted(id) == Some(0) && nodes.contains(&id) && self.wiped != Some(id));
        let has_past = nodes.iter().any(|&id| accepted(id) > Some(0));
        if has_past && self.charters().iter().any(|it| it.is_quorum(&unwritten)) {
            self.say(format_args!("bootstrap {unwritten:?}"));
            for id in unwritten {
                self.world.stop(id);
                self.world.config(id).bootstrap = true;
            }
        }
    }

    fn stop_faults(&mut self) {
        self.world.network.conditions =
            Conditions { delay: 10 * US..=300 * US, ..Conditions::HEALTHY };
        self.world.alloc_failure_rate = 0.0;
    }

    /// Of two links one may stay as bad as it likes.
    fn heal(&mut self) {
        self.world.network.heal();
        if self.world.setup.second_link && self.rng.bool() {
            let link = self.pick_link();
            (0..self.rng.u32(1..=3)).for_each(|_| self.add_path_fault(link));
        }
    }

    /// Brings nodes up as an operator would, with the present configuration if the old one fails.
    fn bring_up(&mut self, nodes: &[Id]) {
        let charter = self.world.charter();
        for &id in nodes {
            self.world.resume(id);
            if self.world.is_up(id) || !charter.votes.contains_key(&id) {
                continue;
            }
            if self.changes_charter {
                self.world.config(id).charter = charter.clone();
            }
            let unfit = |it: &&Monitor| it.phase() == Phase::Halted(uapi::DOWN_NO_WATCHDOG);
            if let Some(monitor) = self.world.monitor(id).filter(unfit) {
                let demanded = &monitor.charters().target().charter;
                let (watchdog_ms, timing) = (demanded.watchdog_ms, demanded.timing);
                self.world.config(id).charter = Charter { watchdog_ms, timing, ..charter.clone() };
            }
            let outcome = self.world.try_start(id);
            assert!(matches!(outcome, Ok(()) | Err(Errno::Busy)), "node {id}: {outcome:?}");
        }
    }

    /// Delayed frames, stalled disks, resets and complaints about the old links may still come.
    fn wait_out_faults(&mut self) {
        let slowest_retry = if self.world.actors.is_empty() { 0 } else { 1_000 * MS };
        self.world.run_for(5 * self.world.lease() + slowest_retry);
    }

    /// Keeps `nodes` up until `wanted` names some that then serve in a view of their own.
    fn await_view(&mut self, nodes: &[Id], wanted: impl Fn(&World) -> Vec<Id>) -> Vec<Id> {
        self.bring_up(nodes);
        self.wait_out_faults();
        for round in 0..160 {
            if round == 100 {
                self.restart_the_awaited(nodes);
            } else if round == 120 {
                self.bootstrap_unwritten_quorum(nodes);
            }
            let members = wanted(&self.world);
            let pending =
                |&id: &Id| self.world.status(id).flags & uapi::STATUS_CHARTER_PENDING != 0;
            if self.world.open_view(&members).is_some() && !members.iter().any(pending) {
                return members;
            }
            self.bring_up(nodes);
            self.world.run_for(self.world.lease());
        }
        panic!(
            "invariant 15: {:?} settled on no view: {}",
            wanted(&self.world),
            self.world.phases()
        );
    }

    fn expect_view(&mut self, members: &[Id], outsiders: &[Id]) {
        self.say(format_args!("heal {members:?}"));
        self.heal();
        self.world.network.partition(members, outsiders);
        self.await_view(members, |_| members.to_vec());
        self.world.assert_stays_open(members, 3);
    }

    /// All of `alive` that the final charter lists must agree on it and serve, and the others go.
    fn expect_agreement(&mut self, alive: &[Id]) {
        self.say(format_args!("heal {alive:?}"));
        self.heal();
        alive.iter().for_each(|&id| self.start(id));
        let listed = |world: &World| {
            Vec::from_iter(world.charter().ids().into_iter().filter(|id| alive.contains(id)))
        };
        let members = self.await_view(alive, listed);
        self.replay();
        self.world.assert_stays_open(&members, 3);
        for &id in &members {
            let status = self.world.status(id);
            assert_ne!(status.flags & uapi::STATUS_VOTER, 0, "invariant 15");
            assert_eq!(Charter::of(&status), self.world.charter(), "invariant 15: node {id}");
        }
        for &id in alive.iter().filter(|id| !members.contains(id)) {
            let lingers = self.world.is_up(id) && self.world.joined(id).is_some();
            assert!(!lingers, "invariant 15: node {id} never learned that it was removed");
        }
    }

    /// With links to the outsiders half broken, any view will do, but one must come to last.
    fn expect_service(&mut self, quorum: &[Id], outsiders: &[Id]) {
        self.world.network.heal();
        for id in self.world.setup.machines() {
            self.start(id);
            for link in outsiders.iter().flat_map(|&other| [(id, other), (other, id)]) {
                if self.rng.u32(..3) == 0 {
                    self.say(format_args!("cut {link:?}"));
                    self.world.network.cut(link.0, link.1);
                }
            }
        }
        let serving = |world: &World| {
            let server = world.setup.machines().find(|&id| world.serves(id));
            server.map(|id| world.status(id).view)
        };
        let lasts = |_| {
            self.bring_up(quorum);
            let before = serving(&self.world);
            self.world.run_for(5 * self.world.lease());
            before.is_some() && before == serving(&self.world)
        };
        assert!((0..100).any(lasts), "invariant 15: {quorum:?} got no view");
    }
}
