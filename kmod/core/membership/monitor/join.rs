//! Outsiders: how a node without a view finds one, and how members treat it.

use super::{Monitor, Phase, Sentence};
use crate::host::{Boxed, NoMemory};
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::uapi;
use crate::view::{Ballot, Cause};
use crate::wire::control::Barrier;

/// Heartbeats between two JOINs.
const JOIN_PERIOD: u16 = 2;

/// What JOINs have told this node.
#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Seekers {
    /// Who asked in the present period, and in the one before.
    heard: [NodeSet; 2],
    period_age: u16,
    voters: NodeSet,
    /// The seekers that a master will admit to its next view.
    applicants: NodeSet,
    incarnations: Boxed<PerNode<u32>>,
    /// The members that have answered this node's own JOINs.
    pub(super) reached: NodeSet,
    /// For how many heartbeats the seekers have made a quorum.
    quorate_for: u16,
    /// Heartbeats until this node may begin again.
    pub(super) resting_for: u16,
    /// Whether its last try, since it had a view, was with all seekers.
    pub(super) has_tried: bool,
    /// Heartbeats since this node last had a lease.
    pub(super) viewless_for: u16,
    /// Heartbeats for which a view that was heard of counts as running.
    pub(super) hears_view_for: u16,
    /// The nodes that only small frames reach. They could follow a view, but not use it.
    narrow: NodeSet,
    /// This node's own quarantine, as a master last told it.
    pub(super) own_sentence: Sentence,
}

impl Seekers {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            heard: [NodeSet::EMPTY; 2],
            period_age: 0,
            voters: NodeSet::EMPTY,
            applicants: NodeSet::EMPTY,
            incarnations: PerNode::boxed()?,
            reached: NodeSet::EMPTY,
            quorate_for: 0,
            resting_for: 0,
            has_tried: false,
            viewless_for: 0,
            hears_view_for: 0,
            narrow: NodeSet::EMPTY,
            own_sentence: Sentence::default(),
        })
    }

    pub(super) fn all(&self) -> NodeSet {
        self.heard[0] | self.heard[1]
    }

    pub(super) fn age(&mut self, period: u16, has_lease: bool) {
        self.viewless_for = if has_lease { 0 } else { self.viewless_for.saturating_add(1) };
        self.hears_view_for = self.hears_view_for.saturating_sub(1);
        self.resting_for = self.resting_for.saturating_sub(1);
        self.own_sentence.heartbeats = self.own_sentence.heartbeats.saturating_sub(1);
        self.period_age = self.period_age.saturating_add(1);
        if self.period_age >= period {
            (self.heard, self.period_age) = ([NodeSet::EMPTY, self.heard[0]], 0);
            self.applicants = self.applicants & self.all();
        }
    }

    pub(super) fn forget(&mut self, nodes: NodeSet) {
        self.heard = self.heard.map(|heard| heard.minus(nodes));
        self.applicants = self.applicants.minus(nodes);
    }

    pub(super) fn first_applicant(&self) -> Option<NodeId> {
        self.applicants.first()
    }

    pub(super) fn take_applicants(&mut self) -> impl Iterator<Item = Identity> + '_ {
        let applicants = core::mem::take(&mut self.applicants);
        applicants.into_iter().map(|id| Identity { id, incarnation: self.incarnations[id] })
    }

    fn note(&mut self, Identity { id, incarnation }: Identity, voter: bool) {
        self.heard[0].insert(id);
        self.incarnations[id] = incarnation;
        self.voters = if voter { self.voters.with(id) } else { self.voters.without(id) };
    }
}

impl Monitor {
    /// Names the nodes that only small frames reach. None of them is joined, or let in.
    pub fn handle_narrow(&mut self, nodes: NodeSet) {
        self.seekers.narrow = nodes;
        self.seekers.reached = self.seekers.reached.minus(nodes);
    }

    pub(super) fn seek(&mut self) {
        self.enter(Phase::Joining);
        (self.seekers.reached, self.seekers.quorate_for) = (NodeSet::EMPTY, 0);
    }

    /// Begins a view only when enough nodes seek one, so that a minority spends no rounds.
    pub(super) fn keep_seeking(&mut self, now: Instant) {
        if self.age >= self.patience().saturating_mul(4) {
            // Links change, so old answers prove nothing.
            (self.seekers.reached, self.age) = (NodeSet::EMPTY, 0);
        }
        self.due.appeal |= self.age % JOIN_PERIOD == 0;
        if !self.is_party() {
            return;
        }

        let others = self.seekers.all();
        let voters = others & self.seekers.voters;
        let voters = if self.voter { voters.with(self.me.id) } else { voters };
        let quorate = self.may_form(others.with(self.me.id), voters);
        self.seekers.quorate_for =
            if quorate { self.seekers.quorate_for.saturating_add(1) } else { 0 };
        if self.seekers.quorate_for > self.back_off(others) && self.seekers.resting_for == 0 {
            // The lower ids should have begun by now. If a try with them has failed too, their
            // links may be too poor for a master.
            let lower = others.below(self.me.id);
            let alone = self.seekers.has_tried && self.terms.is_quorum(voters.minus(lower));
            self.seekers.has_tried = !alone;
            // If this fails, those who promised need time to give up too, and to try for themselves.
            self.seekers.resting_for = self.patience().saturating_mul(8);
            self.take_over(now, Cause::Formed, if alone { others.minus(lower) } else { others });
        }
    }

    pub(super) fn on_join(
        &mut self,
        now: Instant,
        sender: Identity,
        round: u32,
        voter: bool,
        reached: NodeSet,
    ) {
        self.note_round(round);
        if self.resync_with(now, sender, round) {
            return;
        }
        let Some(barrier) = self.barrier() else { return self.seekers.note(sender, voter) };
        let members = self.installed.members;
        if members.contains(sender.id) {
            if self.provably_runs(now, sender.id) {
                self.due.refuse = Some(sender);
            }
            return;
        }
        self.seekers.note(sender, voter);
        if !(reached.contains(self.me.id) || self.seekers.narrow.contains(sender.id)) {
            self.due.here.insert(sender.id);
        }
        if self.phase != Phase::Leading {
            return;
        }
        if self.quarantine.sentence(sender.id).is_some() {
            self.due.barred.insert(sender.id);
        } else if barrier.step == Barrier::OPEN && reached.covers(members) {
            // Only a node that talks with every member is worth a view change.
            self.seekers.applicants.insert(sender.id);
        }
    }

    pub(super) fn on_barred(&mut self, reason: u8, remaining: Span) {
        let heartbeats = remaining.over(self.timing().heartbeat().0).0;
        let heartbeats = u16::try_from(heartbeats).unwrap_or(u16::MAX);
        self.seekers.own_sentence = Sentence { reason, offence: 0, heartbeats };
    }

    pub(super) fn on_here(&mut self, sender: NodeId, view: u32, members: NodeSet) {
        self.learn_of_view(view, members);
        let is_news = !(self.seekers.reached | self.seekers.narrow).contains(sender);
        if self.phase == Phase::Joining && is_news {
            self.seekers.reached.insert(sender);
            self.due.appeal |= self.seekers.reached.covers(members);
        }
    }

    /// A run that has been a member is the original, and the JOIN was an old one of its own.
    pub(super) fn on_refuse(&mut self, impostor: Identity) {
        if impostor == self.me && self.installed.members.is_empty() {
            self.enter(Phase::Halted(uapi::DOWN_DUPLICATE_ID));
        }
    }

    /// Takes in that a view of this number was committed.
    pub(super) fn learn_of_view(&mut self, number: u32, members: NodeSet) {
        self.note_round(number);
        let without_me = number > self.accepted.number() || !members.contains(self.me.id);
        if number <= self.installed.number() || !without_me {
            return;
        }
        self.seekers.forget(members.minus(self.seekers.heard[0]));
        self.seekers.hears_view_for = self.patience().saturating_mul(2);
        if self.joined().is_some() {
            self.excluded_by = Some(number);
        }
        let overtaken = match self.phase {
            Phase::Joining => false,
            Phase::Canvassing => !self.tally.invitation.incumbent || number >= self.promised.round,
            _ => number >= self.promised.round,
        };
        if overtaken {
            self.seek();
        }
    }

    /// Tells the sender of a frame from an earlier view that it has been left behind.
    pub(super) fn answer_if_stale(&mut self, sender: Identity, ballot: Ballot) {
        if ballot.round < self.installed.number() {
            self.tell_outsider(sender);
        }
    }

    pub(super) fn tell_outsider(&mut self, sender: Identity) {
        if self.barrier().is_some() && !self.installed.members.contains(sender.id) {
            self.due.here.insert(sender.id);
        }
    }
}
