//! The slave: it promises, accepts and follows, and steps in when its leader falls silent.

use super::{Monitor, Phase};
use crate::node::{Identity, NodeSet};
use crate::time::Instant;
use crate::view::{Ballot, Cause};
use crate::wire::control::{Barrier, ViewRef};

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
        if !from_leader && self.is_sticky(now) {
            return self.tell_outsider(sender);
        }
        if ballot < self.promised || ballot.round <= self.accepted.number() {
            self.due.outbid = Some(ballot);
            return;
        }
        self.promised = ballot;
        self.silence[sender.id] = 0;
        let sticky = from_leader && self.phase != Phase::Promised { sticky: false };
        self.enter(Phase::Promised { sticky });
    }

    pub(super) fn on_newmem(&mut self, sender: Identity, view: ViewRef<'_>) {
        if view.master() != Some(sender) || view.ballot != self.promised {
            return;
        }
        if self.may_accept(view) {
            view.copy_to(&mut self.accepted);
            self.note_accepted();
            self.enter(Phase::Accepted);
        } else if self.phase == Phase::Accepted {
            self.due.phase_message = true;
        } else if matches!(self.phase, Phase::Promised { .. }) {
            self.start_joining();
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
            self.due.phase_message = true;
        }
    }

    pub(super) fn keep_following(&mut self, now: Instant) {
        if self.phase == Phase::Following {
            self.tick_ring(now);
        }
        self.take_over_if_leader_silent(now);
    }

    pub(super) fn on_goodbye(&mut self, now: Instant, sender: Identity, view: u32, orderly: bool) {
        // A node that lost its state file uses its incarnations again.
        if self.installed.lists(sender) && view < self.installed.entries[sender.id].joined {
            return;
        }
        self.goodbyes[sender.id] = sender.incarnation;
        if self.accepted.lists(sender) {
            self.extension.release(sender.id);
        }
        self.orderly =
            if orderly { self.orderly.with(sender.id) } else { self.orderly.without(sender.id) };
        self.joiners.forget(NodeSet::of(sender.id));
        if self.is_master() && self.accepted.lists(sender) {
            self.reconfigure(now, Cause::Goodbye(sender.id), NodeSet::EMPTY);
        } else if self.phase == Phase::Preparing {
            if self.accepted.lists(sender) || self.tally.proposal.lists(sender) {
                self.remove_candidate(sender.id);
            }
        } else if self.leader() == Some(sender) {
            self.silence[sender.id] = self.silence[sender.id].max(self.leader_timeout());
            self.take_over_if_leader_silent(now);
        }
    }

    /// Whether `view` is the one of the promised ballot, and lists this very run.
    pub(super) fn may_accept(&self, view: ViewRef<'_>) -> bool {
        let members = view.entries.nodes;
        view.ballot == self.promised
            && view.ballot.round > self.accepted.number()
            && view.lists(self.me)
            && self.charters.nodes().covers(members)
            && self.charters.is_quorum(members)
    }

    pub(super) fn is_from_master(&self, sender: Identity, ballot: Ballot) -> bool {
        ballot == self.accepted.ballot && self.accepted.master() == Some(sender)
    }

    fn take_over_if_leader_silent(&mut self, now: Instant) {
        let Some(leader) = self.leader() else { return };
        let gone = self.departed(&self.accepted).with(leader.id);
        let others = self.accepted.members.minus(gone);
        if self.silence[leader.id] < self.leader_timeout().saturating_add(self.back_off(others)) {
            return;
        }
        if self.phase == (Phase::Promised { sticky: false }) {
            // Otherwise the nodes of a minority would take turns at beginning, for ever.
            self.start_joining();
        } else if self.has_departed(leader) {
            self.take_over(now, Cause::Goodbye(leader.id), others);
        } else {
            self.take_over(now, Cause::Silence(leader.id), others);
        }
    }

    /// One more than the master's patience, so that a master who is alive acts first.
    fn leader_timeout(&self) -> u16 {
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

    /// Whether this node sticks to a master, so that an outsider cannot disturb the cluster.
    fn is_sticky(&self, now: Instant) -> bool {
        match (self.phase, self.leader()) {
            (Phase::Proposing { .. } | Phase::Leading, _) => true,
            (Phase::Preparing | Phase::HandingOver { .. }, _) => self.tally.candidates.incumbent,
            (Phase::Promised { sticky: false }, _) | (_, None) => false,
            (_, Some(leader)) => {
                let heard = self.silence[leader.id] < self.patience().saturating_sub(2);
                (heard || now < self.lease.end()) && !self.has_departed(leader)
            }
        }
    }

    fn has_departed(&self, node: Identity) -> bool {
        self.goodbyes[node.id] == node.incarnation
    }
}
