//! Outsiders: how a node without a view finds one, and how members treat it.

use super::{Ban, Monitor, Phase};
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
pub(super) struct Joiners {
    /// Who asked in the present period, and in the one before.
    heard: [NodeSet; 2],
    period_age: u16,
    voters: NodeSet,
    /// The joiners that a master will admit to its next view.
    admissible: NodeSet,
    incarnations: Boxed<PerNode<u32>>,
    /// The members that have answered this node's own JOINs.
    pub(super) reached: NodeSet,
    /// For how many heartbeats the joiners have made a quorum.
    quorate_for: u16,
    /// Heartbeats until this node may begin again.
    pub(super) retry_in: u16,
    /// Whether its last try, since it had a view, was with all joiners.
    pub(super) has_tried: bool,
    /// Heartbeats since this node last had a lease.
    pub(super) viewless_for: u16,
    /// Heartbeats for which a view that was heard of counts as running.
    pub(super) hears_view_for: u16,
    /// The nodes that only small frames reach. They could follow a view, but not use it.
    narrow: NodeSet,
    /// This node's own quarantine, as a master last told it.
    pub(super) own_ban: Ban,
}

impl Joiners {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            heard: [NodeSet::EMPTY; 2],
            period_age: 0,
            voters: NodeSet::EMPTY,
            admissible: NodeSet::EMPTY,
            incarnations: PerNode::boxed()?,
            reached: NodeSet::EMPTY,
            quorate_for: 0,
            retry_in: 0,
            has_tried: false,
            viewless_for: 0,
            hears_view_for: 0,
            narrow: NodeSet::EMPTY,
            own_ban: Ban::default(),
        })
    }

    pub(super) fn all(&self) -> NodeSet {
        self.heard[0] | self.heard[1]
    }

    pub(super) fn age(&mut self, period: u16, has_lease: bool) {
        self.viewless_for = if has_lease { 0 } else { self.viewless_for.saturating_add(1) };
        self.hears_view_for = self.hears_view_for.saturating_sub(1);
        self.retry_in = self.retry_in.saturating_sub(1);
        self.own_ban.heartbeats = self.own_ban.heartbeats.saturating_sub(1);
        self.period_age = self.period_age.saturating_add(1);
        if self.period_age >= period {
            (self.heard, self.period_age) = ([NodeSet::EMPTY, self.heard[0]], 0);
            self.admissible = self.admissible & self.all();
        }
    }

    pub(super) fn forget(&mut self, nodes: NodeSet) {
        self.heard = self.heard.map(|heard| heard.minus(nodes));
        self.admissible = self.admissible.minus(nodes);
    }

    pub(super) fn first_admissible(&self) -> Option<NodeId> {
        self.admissible.first()
    }

    pub(super) fn take_admissible(&mut self) -> impl Iterator<Item = Identity> + '_ {
        let admissible = core::mem::take(&mut self.admissible);
        admissible.into_iter().map(|id| Identity { id, incarnation: self.incarnations[id] })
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
        self.joiners.narrow = nodes;
        self.joiners.reached = self.joiners.reached.minus(nodes);
    }

    pub(super) fn start_joining(&mut self) {
        self.enter(Phase::Joining);
        (self.joiners.reached, self.joiners.quorate_for) = (NodeSet::EMPTY, 0);
    }

    /// Begins a view only when enough nodes ask for one, so that a minority spends no rounds.
    pub(super) fn keep_joining(&mut self, now: Instant) {
        if self.age >= self.patience().saturating_mul(4) {
            // Links change, so old answers prove nothing.
            (self.joiners.reached, self.age) = (NodeSet::EMPTY, 0);
        }
        self.due.phase_message |= self.age % JOIN_PERIOD == 0;
        if !self.may_take_part() {
            return;
        }

        let others = self.joiners.all();
        let voters = others & self.joiners.voters;
        let voters = if self.voter { voters.with(self.me.id) } else { voters };
        let quorate = self.may_form(others.with(self.me.id), voters);
        self.joiners.quorate_for =
            if quorate { self.joiners.quorate_for.saturating_add(1) } else { 0 };
        if self.joiners.quorate_for > self.back_off(others) && self.joiners.retry_in == 0 {
            // The lower ids should have begun by now. If a try with them has failed too, their
            // links may be too poor for a master.
            let lower = others.below(self.me.id);
            let alone = self.joiners.has_tried && self.charters.is_quorum(voters.minus(lower));
            self.joiners.has_tried = !alone;
            // If this fails, those who promised need time to give up too, and to try for themselves.
            self.joiners.retry_in = self.patience().saturating_mul(8);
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
        let Some(barrier) = self.barrier() else { return self.joiners.note(sender, voter) };
        let members = self.installed.members;
        if members.contains(sender.id) {
            if self.provably_runs(now, sender.id) {
                self.due.refuse = Some(sender);
            }
            return;
        }
        self.joiners.note(sender, voter);
        if !(reached.contains(self.me.id) || self.joiners.narrow.contains(sender.id)) {
            self.due.here.insert(sender.id);
        }
        if self.phase != Phase::Leading {
            return;
        }
        if self.quarantine.ban(sender.id).is_some() {
            self.due.barred.insert(sender.id);
        } else if barrier.step == Barrier::OPEN && reached.covers(members) {
            // Only a node that talks with every member is worth a view change.
            self.joiners.admissible.insert(sender.id);
        }
    }

    pub(super) fn on_barred(&mut self, reason: u8, remaining: Span) {
        let heartbeats = remaining.over(self.timing().heartbeat().0).0;
        let heartbeats = u16::try_from(heartbeats).unwrap_or(u16::MAX);
        self.joiners.own_ban = Ban { reason, offence: 0, heartbeats };
    }

    pub(super) fn on_here(&mut self, sender: NodeId, view: u32, members: NodeSet) {
        self.learn_of_view(view, members);
        let is_new = !(self.joiners.reached | self.joiners.narrow).contains(sender);
        if self.phase == Phase::Joining && is_new {
            self.joiners.reached.insert(sender);
            self.due.phase_message |= self.joiners.reached.covers(members);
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
        self.joiners.forget(members.minus(self.joiners.heard[0]));
        self.joiners.hears_view_for = self.patience().saturating_mul(2);
        if self.joined().is_some() {
            self.excluded_by = Some(number);
        }
        let overtaken = match self.phase {
            Phase::Joining => false,
            Phase::Preparing => !self.tally.candidates.incumbent || number >= self.promised.round,
            _ => number >= self.promised.round,
        };
        if overtaken {
            self.start_joining();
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
