//! The beginner: it asks for promises, chooses the next view and hands it to its master.

use super::tally::{Answer, Invitation};
use super::{Monitor, Phase};
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::view::{Ballot, Cause};
use crate::wire::control::Roster;

impl Monitor {
    /// A master changes its own view: it drops `evicted`, and admits those that have applied.
    pub(super) fn reconfigure(&mut self, now: Instant, cause: Cause, evicted: NodeSet) {
        let staying = self.accepted.members.minus(evicted).minus(self.departed(&self.accepted));
        let seats = &mut self.tally.proposal.seats;
        for id in staying {
            seats[id] = self.accepted.seats[id];
        }
        let mut invited = staying;
        for applicant in self.seekers.take_applicants() {
            seats[applicant.id].incarnation = applicant.incarnation;
            self.silence[applicant.id] = 0;
            invited.insert(applicant.id);
        }
        self.begin(
            now,
            cause,
            Invitation { expected: invited, eligible: invited, incumbent: true },
        );
    }

    /// A node without a master tries for a view with `expected`, and whoever else answers.
    pub(super) fn take_over(&mut self, now: Instant, cause: Cause, expected: NodeSet) {
        let expected = expected & self.terms.nodes();
        for id in expected {
            self.silence[id] = 0;
        }
        // An unexpected node must not become master: it may be the one that just failed at it.
        let lowest = expected.with(self.me.id).first().unwrap_or(self.me.id);
        let eligible = self.terms.nodes().minus(self.terms.nodes().below(lowest));
        self.begin(now, cause, Invitation { expected, eligible, incumbent: false });
    }

    /// How many heartbeats to leave to the lower ids among `rivals`. It grows with the logarithm
    /// of the rank, so that neither a crowd of beginners nor a row of dead nodes costs much.
    pub(super) fn back_off(&self, rivals: NodeSet) -> u16 {
        let rank = rivals.below(self.me.id).len().saturating_add(1);
        (rank.checked_ilog2().unwrap_or(0) as u16).saturating_mul(2)
    }

    pub(super) fn on_alive(&mut self, now: Instant, ballot: Ballot, answer: Answer<'_>) {
        if self.is_canvassing(ballot) && self.tally.count(now, answer) {
            self.silence[answer.sender.id] = 0;
            self.try_decide();
        }
    }

    pub(super) fn on_outbid(&mut self, sender: NodeId, ballot: Ballot, round: u32) {
        if self.is_canvassing(ballot) && self.tally.invitation.eligible.contains(sender) {
            self.note_round(round);
            self.silence[sender] = 0;
            self.tally.outbid = true;
        }
    }

    pub(super) fn keep_canvassing(&mut self, now: Instant) {
        let hopeless = self.age >= self.patience() && self.awaited().is_empty();
        if self.age >= self.patience().saturating_mul(2) || (hopeless && !self.has_quorum()) {
            self.seek();
        } else if self.tally.outbid {
            for id in self.tally.proposal.members {
                self.silence[id] = 0;
            }
            // Not sooner than a heartbeat, so that a rival who is ahead can finish.
            self.open_ballot(now);
        } else {
            self.due.appeal = true;
            self.try_decide();
        }
    }

    pub(super) fn keep_handing(&mut self, now: Instant) {
        match self.tally.proposal.members.first() {
            Some(master) if self.age >= self.patience() => {
                let expected = self.tally.proposal.members.without(master);
                for id in expected {
                    self.silence[id] = 0;
                }
                let Invitation { eligible, incumbent, .. } = self.tally.invitation;
                let invitation =
                    Invitation { expected, eligible: eligible.without(master), incumbent };
                self.begin(now, Cause::Silence(master), invitation);
            }
            _ => self.due.appeal = true,
        }
    }

    /// Neither waits for nor seats a node that has said goodbye.
    pub(super) fn uninvite(&mut self, id: NodeId) {
        self.tally.invitation.expected.remove(id);
        self.tally.invitation.eligible.remove(id);
        self.tally.proposal.members.remove(id);
        self.try_decide();
    }

    pub(super) fn begin(&mut self, now: Instant, cause: Cause, invitation: Invitation) {
        let (expected, eligible) = (invitation.expected, invitation.eligible & self.terms.nodes());
        let invitation =
            Invitation { expected: expected & self.terms.nodes(), eligible, ..invitation };
        (self.tally.proposal.cause, self.tally.invitation) = (cause, invitation);
        self.enter(Phase::Canvassing);
        self.open_ballot(now);
    }

    fn open_ballot(&mut self, now: Instant) {
        let Some(round) = self.highest_round.checked_add(1) else {
            return self.broken_invariant(now);
        };
        self.highest_round = round;
        self.promised = Ballot { round, beginner: self.me };
        self.tally.open(self.promised, &self.installed, self.terms.charter().nodes);
        let own = Answer {
            sender: self.me,
            voter: self.voter,
            joined: self.joined().unwrap_or(0),
            hold: self.vouch.as_hold(now),
            last: Roster::of(&self.accepted),
        };
        if !self.tally.count(now, own) {
            return self.broken_invariant(now);
        }
        self.due.appeal = true;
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
            self.enter(Phase::Handing { commit_at });
        }
    }

    fn is_canvassing(&self, ballot: Ballot) -> bool {
        self.phase == Phase::Canvassing && ballot == self.promised
    }

    fn awaited(&self) -> NodeSet {
        let missing = self.tally.invitation.expected.minus(self.tally.proposal.members);
        missing.minus(self.silent(missing))
    }

    fn has_quorum(&self) -> bool {
        let answered = self.tally.proposal.members;
        // The others cannot make up for nodes that may have committed a view among themselves.
        let forgotten = self.terms.is_any_quorum(self.tally.blank) && self.tally.has_past;
        self.may_form(answered, answered & self.tally.voters) && !forgotten
    }

    /// A node that lost its state file has no vote, unless every node is present to make up for it.
    pub(super) fn may_form(&self, present: NodeSet, voters: NodeSet) -> bool {
        self.terms.is_quorum(voters) || present == self.terms.nodes()
    }
}
