//! The beginner, which is Paxos's proposer: it asks for promises, chooses the next view and hands
//! it to its master.

use super::tally::{Candidates, Promise};
use super::{Monitor, Phase};
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::view::{Ballot, Cause};
use crate::wire::control::ViewRef;

impl Monitor {
    /// A master changes its own view: it drops `evicted`, and admits those that have applied.
    pub(super) fn reconfigure(&mut self, now: Instant, cause: Cause, evicted: NodeSet) {
        let staying = self.accepted.members.minus(evicted).minus(self.departed(&self.accepted));
        let entries = &mut self.tally.proposal.entries;
        for id in staying {
            entries[id] = self.accepted.entries[id];
        }
        let mut nodes = staying;
        for joiner in self.joiners.take_admissible() {
            entries[joiner.id].incarnation = joiner.incarnation;
            self.silence[joiner.id] = 0;
            nodes.insert(joiner.id);
        }
        self.begin(now, cause, Candidates { expected: nodes, eligible: nodes, incumbent: true });
    }

    /// A node without a master tries for a view with `expected`, and whoever else answers.
    pub(super) fn take_over(&mut self, now: Instant, cause: Cause, expected: NodeSet) {
        let expected = expected & self.charters.nodes();
        for id in expected {
            self.silence[id] = 0;
        }
        // An unexpected node must not become master: it may be the one that just failed at it.
        let lowest = expected.with(self.me.id).first().unwrap_or(self.me.id);
        let eligible = self.charters.nodes().minus(self.charters.nodes().below(lowest));
        self.begin(now, cause, Candidates { expected, eligible, incumbent: false });
    }

    /// How many heartbeats to leave to the lower ids among `rivals`. It grows with the logarithm
    /// of the rank, so that neither a crowd of beginners nor a row of dead nodes costs much.
    pub(super) fn back_off(&self, rivals: NodeSet) -> u16 {
        let rank = rivals.below(self.me.id).len().saturating_add(1);
        (rank.checked_ilog2().unwrap_or(0) as u16).saturating_mul(2)
    }

    pub(super) fn on_alive(&mut self, now: Instant, ballot: Ballot, promise: Promise<'_>) {
        if self.is_preparing(ballot) && self.tally.count(now, promise) {
            self.silence[promise.sender.id] = 0;
            self.try_decide();
        }
    }

    pub(super) fn on_outbid(&mut self, sender: NodeId, ballot: Ballot, round: u32) {
        if self.is_preparing(ballot) && self.tally.candidates.eligible.contains(sender) {
            self.note_round(round);
            self.silence[sender] = 0;
            self.tally.outbid = true;
        }
    }

    pub(super) fn keep_preparing(&mut self, now: Instant) {
        let has_timed_out = self.age >= self.patience() && self.awaited().is_empty();
        if self.age >= self.patience().saturating_mul(2) || (has_timed_out && !self.has_quorum()) {
            self.start_joining();
        } else if self.tally.outbid {
            for id in self.tally.proposal.members {
                self.silence[id] = 0;
            }
            // Not sooner than a heartbeat, so that a rival who is ahead can finish.
            self.open_ballot(now);
        } else {
            self.due.phase_message = true;
            self.try_decide();
        }
    }

    pub(super) fn keep_handing_over(&mut self, now: Instant) {
        match self.tally.proposal.members.first() {
            Some(master) if self.age >= self.patience() => {
                let expected = self.tally.proposal.members.without(master);
                for id in expected {
                    self.silence[id] = 0;
                }
                let Candidates { eligible, incumbent, .. } = self.tally.candidates;
                let candidates =
                    Candidates { expected, eligible: eligible.without(master), incumbent };
                self.begin(now, Cause::Silence(master), candidates);
            }
            _ => self.due.phase_message = true,
        }
    }

    /// Neither waits for nor includes a node that has said goodbye.
    pub(super) fn remove_candidate(&mut self, id: NodeId) {
        self.tally.candidates.expected.remove(id);
        self.tally.candidates.eligible.remove(id);
        self.tally.proposal.members.remove(id);
        self.try_decide();
    }

    pub(super) fn begin(&mut self, now: Instant, cause: Cause, candidates: Candidates) {
        let (expected, eligible) =
            (candidates.expected, candidates.eligible & self.charters.nodes());
        let candidates =
            Candidates { expected: expected & self.charters.nodes(), eligible, ..candidates };
        (self.tally.proposal.cause, self.tally.candidates) = (cause, candidates);
        self.enter(Phase::Preparing);
        self.open_ballot(now);
    }

    fn open_ballot(&mut self, now: Instant) {
        let Some(round) = self.highest_round.checked_add(1) else {
            return self.broken_invariant(now);
        };
        self.highest_round = round;
        self.promised = Ballot { round, beginner: self.me };
        self.tally.open(self.promised, &self.installed, self.charters.charter().nodes);
        let own = Promise {
            sender: self.me,
            voter: self.voter,
            joined: self.joined().unwrap_or(0),
            hold: self.acked_leases.as_hold(now),
            last: ViewRef::of(&self.accepted),
        };
        if !self.tally.count(now, own) {
            return self.broken_invariant(now);
        }
        self.due.phase_message = true;
        self.try_decide();
    }

    fn try_decide(&mut self) {
        if self.tally.outbid || !self.awaited().is_empty() || !self.has_quorum() {
            return;
        }
        let outsiders = self.tally.close();
        let commit_at = self.leases_end(self.tally.held, outsiders);
        if self.tally.proposal.master() == Some(self.me) {
            self.accepted.copy_from(&self.tally.proposal);
            self.propose(commit_at);
        } else {
            self.enter(Phase::HandingOver { commit_at });
        }
    }

    fn is_preparing(&self, ballot: Ballot) -> bool {
        self.phase == Phase::Preparing && ballot == self.promised
    }

    fn awaited(&self) -> NodeSet {
        let missing = self.tally.candidates.expected.minus(self.tally.proposal.members);
        missing.minus(self.silent(missing))
    }

    fn has_quorum(&self) -> bool {
        let answered = self.tally.proposal.members;
        // The others cannot make up for nodes that may have committed a view among themselves.
        let forgotten = self.charters.is_any_quorum(self.tally.blank) && self.tally.has_past;
        self.may_form(answered, answered & self.tally.voters) && !forgotten
    }

    /// A node that lost its state file has no vote, unless every node is present to make up for it.
    pub(super) fn may_form(&self, present: NodeSet, voters: NodeSet) -> bool {
        self.charters.is_quorum(voters) || present == self.charters.nodes()
    }
}
