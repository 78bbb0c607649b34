//! The slave: it promises, accepts and follows, and steps in when its leader falls silent.

use super::{Monitor, Phase};
use crate::node::{Identity, NodeSet};
use crate::time::Instant;
use crate::view::{Ballot, Cause};
use crate::wire::control::{Barrier, Roster};

impl Monitor {
    pub(super) fn on_change(&mut self, now: Instant, sender: Identity, ballot: Ballot) {
        if ballot.beginner != sender {
            return;
        }
        self.note_round(ballot.round);
        if self.resync_with(now, sender, ballot.round) {
            return;
        }
        let from_leader = self.leader() == Some(sender);
        if !from_leader && self.is_loyal(now) {
            return self.tell_outsider(sender);
        }
        if ballot < self.promised || ballot.round <= self.accepted.number() {
            self.due.outbid = Some(ballot);
            return;
        }
        self.promised = ballot;
        self.silence[sender.id] = 0;
        let loyal = from_leader && self.phase != Phase::Promised { loyal: false };
        self.enter(Phase::Promised { loyal });
    }

    pub(super) fn on_newmem(&mut self, sender: Identity, view: Roster<'_>) {
        if view.master() != Some(sender) || view.ballot != self.promised {
            return;
        }
        if self.may_accept(view) {
            view.copy_to(&mut self.accepted);
            self.bind();
            self.enter(Phase::Accepted);
        } else if self.phase == Phase::Accepted {
            self.due.appeal = true;
        } else if matches!(self.phase, Phase::Promised { .. }) {
            self.seek();
        }
        self.silence[sender.id] = 0;
    }

    /// STEP, or its repetition in LEASE. The first one says that the view is committed.
    pub(super) fn on_step(&mut self, sender: Identity, ballot: Ballot, barrier: Barrier) {
        if !self.is_from_master(sender, ballot) {
            return;
        }
        if self.phase == Phase::Accepted {
            self.install(Phase::Following);
            self.grants.reset(Instant::ZERO, NodeSet::EMPTY);
        }
        if self.phase == Phase::Following {
            self.silence[sender.id] = 0;
            // The cluster cannot be past a step that this node has yet to do.
            if barrier.step > self.barrier.step && barrier.step <= self.next_step {
                self.barrier = barrier;
            }
        }
    }

    /// Reports that this node has no work left before `next_step` of the installed view.
    pub fn handle_next_step(&mut self, next_step: u16) {
        if self.barrier().is_none() || next_step <= self.next_step {
            return;
        }
        self.next_step = next_step;
        if self.phase == Phase::Leading {
            self.pass_barrier(self.me.id, next_step);
        } else {
            self.due.appeal = true;
        }
    }

    pub(super) fn keep_following(&mut self, now: Instant) {
        if self.phase == Phase::Following {
            self.turn_ring(now);
        }
        self.step_in_if_abandoned(now);
    }

    pub(super) fn on_goodbye(&mut self, now: Instant, sender: Identity, view: u32, orderly: bool) {
        // A node that lost its state file uses its incarnations again.
        if self.installed.lists(sender) && view < self.installed.seats[sender.id].joined {
            return;
        }
        self.farewells[sender.id] = sender.incarnation;
        if self.accepted.lists(sender) {
            self.extension.excuse(sender.id);
        }
        self.orderly =
            if orderly { self.orderly.with(sender.id) } else { self.orderly.without(sender.id) };
        self.seekers.forget(NodeSet::of(sender.id));
        if self.is_master() && self.accepted.lists(sender) {
            self.reconfigure(now, Cause::Goodbye(sender.id), NodeSet::EMPTY);
        } else if self.phase == Phase::Canvassing {
            if self.accepted.lists(sender) || self.tally.proposal.lists(sender) {
                self.uninvite(sender.id);
            }
        } else if self.leader() == Some(sender) {
            self.silence[sender.id] = self.silence[sender.id].max(self.abandoned_after());
            self.step_in_if_abandoned(now);
        }
    }

    /// Whether `view` is the one of the promised ballot, and has a seat for this very run.
    pub(super) fn may_accept(&self, view: Roster<'_>) -> bool {
        let members = view.seats.nodes;
        view.ballot == self.promised
            && view.ballot.round > self.accepted.number()
            && view.lists(self.me)
            && self.terms.nodes().covers(members)
            && self.terms.is_quorum(members)
    }

    pub(super) fn is_from_master(&self, sender: Identity, ballot: Ballot) -> bool {
        ballot == self.accepted.ballot && self.accepted.master() == Some(sender)
    }

    fn step_in_if_abandoned(&mut self, now: Instant) {
        let Some(leader) = self.leader() else { return };
        let gone = self.departed(&self.accepted).with(leader.id);
        let others = self.accepted.members.minus(gone);
        if self.silence[leader.id] < self.abandoned_after().saturating_add(self.back_off(others)) {
            return;
        }
        if self.phase == (Phase::Promised { loyal: false }) {
            // Otherwise the nodes of a minority would take turns at beginning, for ever.
            self.seek();
        } else if self.has_departed(leader) {
            self.take_over(now, Cause::Goodbye(leader.id), others);
        } else {
            self.take_over(now, Cause::Silence(leader.id), others);
        }
    }

    /// One more than the master's patience, so that a master who is alive acts first.
    fn abandoned_after(&self) -> u16 {
        self.patience().saturating_add(1)
    }

    /// The node that this one waits to hear from.
    fn leader(&self) -> Option<Identity> {
        match self.phase {
            Phase::Promised { .. } => Some(self.promised.beginner),
            Phase::Accepted | Phase::Following => self.accepted.master(),
            _ => None,
        }
    }

    /// Whether this node stands by a master, so that an outsider cannot disturb the cluster.
    fn is_loyal(&self, now: Instant) -> bool {
        match (self.phase, self.leader()) {
            (Phase::Proposing { .. } | Phase::Leading, _) => true,
            (Phase::Canvassing | Phase::Handing { .. }, _) => self.tally.invitation.incumbent,
            (Phase::Promised { loyal: false }, _) | (_, None) => false,
            (_, Some(leader)) => {
                let heard = self.silence[leader.id] < self.patience().saturating_sub(2);
                (heard || now < self.lease.end()) && !self.has_departed(leader)
            }
        }
    }

    fn has_departed(&self, node: Identity) -> bool {
        self.farewells[node.id] == node.incarnation
    }
}
