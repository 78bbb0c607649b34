//! Changing the charter.
//!
//! A member makes a charter *pending*, and tells the others. Only nodes with the same target take
//! part in a view, and while the target is pending the view needs a quorum of both charters. Its
//! commit puts the charter in force. A node that has accepted such a view is *bound*: it has the
//! charter on disk, and never again counts under the old one alone, unless a later view that was
//! committed without the change shows it void. So whichever view commits, the quorum of every later
//! one includes a node that knows of it.

use super::{Monitor, Phase};
use crate::charter::{Charter, CharterState, Revision};
use crate::errno::Errno;
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi;
use crate::view::Cause;

/// How far view numbers jump at a forced quorum, to pass those that only the lost nodes knew.
const FORCED_ROUNDS: u32 = 1 << 16;
/// For how many times its patience a node keeps to a charter that it took from a bound node, which
/// cannot give way.
const PIN_PATIENCES: u16 = 16;
/// For how many a node with the wrong watchdog listens for a newer charter.
const GRACE: u16 = 4;

/// The newest views of the sender of CHARTER.
#[derive(Clone, Copy)]
pub(super) struct ViewNumbers {
    pub(super) accepted: u32,
    /// The newest view that it knows to have committed under its charter.
    pub(super) installed: u32,
}

impl ViewNumbers {
    /// Whether a view committed without `pending` has overtaken all that `holder` accepted with it.
    fn voids(self, pending: &Revision, holder: Self, is_bound: bool) -> bool {
        self.installed > pending.generation && (!is_bound || self.installed >= holder.accepted)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Gossip {
    /// The nodes that were sent CHARTER in this heartbeat.
    told: NodeSet,
    /// Heartbeats for which this node still keeps to its pending charter.
    pinned_for: u16,
    /// The newest view that has shown a pending charter of this node's void. Without it, the node
    /// would take that charter back from the next one that has not heard.
    voided_by: u32,
    /// Heartbeats for which the charter has not allowed this node's watchdog, if it does not.
    disallowed_for: Option<u16>,
}

impl Monitor {
    /// Reports whether the charter allows this node's watchdog. If not, the node takes part in no
    /// view, and halts unless it soon learns that the charter is out of date.
    pub fn handle_watchdog_allowed(&mut self, is_allowed: bool) {
        self.gossip.disallowed_for = self.gossip.disallowed_for.or(Some(0)).filter(|_| !is_allowed);
        let is_aside = matches!(
            self.phase,
            Phase::Listening { .. } | Phase::Joining | Phase::Leaving | Phase::Halted(_)
        );
        if !is_allowed && !is_aside {
            self.start_joining();
        }
    }

    /// Starts to change the charter. Only a member with a lease may, so a minority cannot.
    pub fn propose_charter(&mut self, now: Instant, charter: &Charter) -> Result<(), Errno> {
        if self.charters.target().charter == *charter {
            return Ok(());
        } else if self.charters.pending.is_some() {
            return Err(Errno::InProgress);
        } else if now >= self.lease.end() {
            return Err(Errno::NotMember);
        } else if !charter.is_quorum(self.installed.members & self.charters.nodes()) {
            // The view that removes a node still lists it, but it will take part in no other.
            return Err(Errno::NoQuorum);
        }
        self.charters.pending = Some(Revision::new(self.installed.number(), charter.clone()));
        self.charters_changed(now);
        Ok(())
    }

    /// Puts a charter of only `survivors` in force, at the operator's request.
    pub fn force_quorum(&mut self, now: Instant, survivors: NodeSet) -> Result<(), Errno> {
        let charter = self.charters.charter().restricted_to(survivors);
        let charter = charter.filter(|_| survivors.contains(self.me.id)).ok_or(Errno::Invalid)?;
        match self.phase {
            Phase::Halted(_) | Phase::Leaving => return Err(Errno::NotMember),
            Phase::Listening { .. } => return Err(Errno::WouldBlock),
            Phase::Leading | Phase::Following if now < self.lease.end() => {
                return Err(Errno::HasView)
            }
            _ if self.joiners.hears_view_for > 0 => return Err(Errno::HasView),
            _ if self.joiners.viewless_for < self.patience().saturating_mul(2) => {
                return Err(Errno::WouldBlock)
            }
            _ => {}
        }
        let generation = self.highest_round.checked_add(FORCED_ROUNDS).ok_or(Errno::Invalid)?;
        self.voter = true;
        self.adopt(now, CharterState::settled(generation, charter));
        Ok(())
    }

    /// Whether this node may take part in a view.
    pub(super) fn may_take_part(&self) -> bool {
        self.charters.nodes().contains(self.me.id)
            && self.phase != Phase::Leaving
            && self.gossip.disallowed_for.is_none()
    }

    pub(super) fn age_gossip(&mut self, now: Instant) {
        let Gossip { told, pinned_for, disallowed_for, .. } = &mut self.gossip;
        (*told, *pinned_for) = (NodeSet::EMPTY, pinned_for.saturating_sub(1));
        *disallowed_for = disallowed_for.map(|heartbeats| heartbeats.saturating_add(1));
        if *disallowed_for > Some(self.charters.timing().patience().saturating_mul(GRACE)) {
            self.halt(now, uapi::DOWN_NO_WATCHDOG);
        }
    }

    /// Notes that `accepted` has been replaced.
    pub(super) fn note_accepted(&mut self) {
        self.charters.bound = self.charters.pending.is_some();
        self.charter_history.note(self.charters.charter());
        self.review_extension();
        self.disk.mark_dirty();
    }

    /// Sends CHARTER to a node whose charters are not this one's.
    pub(super) fn gossip(&mut self, id: NodeId) {
        if !self.gossip.told.contains(id) {
            self.gossip.told.insert(id);
            self.due.charters.insert(id);
        }
    }

    pub(super) fn view_numbers(&self) -> ViewNumbers {
        let installed = self.installed.number().max(self.gossip.voided_by);
        ViewNumbers { accepted: self.accepted.number(), installed }
    }

    pub(super) fn on_charter(&mut self, now: Instant, sender: ViewNumbers, theirs: CharterState) {
        let (ours, current) = (self.view_numbers(), &self.charters.current);
        // A new cluster's first charter is the one under which a view was accepted.
        let only_sender_has_view = ours.accepted == 0 && sender.accepted > 0;
        if theirs.current == *current {
            self.reconcile(now, sender, theirs);
        } else if (theirs.current.generation, only_sender_has_view) > (current.generation, false) {
            self.adopt(now, theirs);
        }
    }

    /// Puts the pending charter in force, since a view has committed under it.
    pub(super) fn settle(&mut self, now: Instant) {
        if self.charters.settle() {
            self.charters_changed(now);
        }
    }

    /// What follows from any change of the charters, even the one that this node's own commit
    /// makes.
    pub(super) fn observe_charters(&mut self, now: Instant) {
        self.note_round(self.charters.target().generation);
        self.disk.mark_dirty();
        self.next_heartbeat = self.next_heartbeat.min(now.plus(self.timing().heartbeat()));
        self.joiners.forget(NodeSet::ALL.minus(self.charters.nodes()));
        if self.charters.nodes().contains(self.me.id) || self.phase == Phase::Leaving {
            return;
        }
        let took_part = self.accepted.lists(self.me)
            && self.accepted.number() > self.charters.current.generation;
        if !took_part && self.joined().is_some() {
            self.excluded_by = Some(self.highest_round);
        }
        if self.installed.lists(self.me) || (took_part && self.phase != Phase::Joining) {
            self.enter(Phase::Leaving);
            self.lease.renounce(now);
        } else {
            // It may yet be added.
            self.start_joining();
        }
    }

    /// Decides between two nodes' pending charters, which follow the same one.
    fn reconcile(&mut self, now: Instant, sender: ViewNumbers, theirs: CharterState) {
        let (ours, CharterState { pending: rival, bound: is_bound, .. }) =
            (self.view_numbers(), theirs);
        if rival == self.charters.pending {
            return;
        }
        let rival = rival.filter(|it| !ours.voids(it, sender, is_bound));
        let gives_way = match (&self.charters.pending, &rival) {
            (None, rival) => rival.is_some(),
            _ if self.gossip.pinned_for > 0 => false,
            (Some(own), _) if sender.voids(own, ours, self.charters.bound) => {
                self.gossip.voided_by = self.gossip.voided_by.max(sender.installed);
                true
            }
            (Some(own), Some(rival)) => {
                !self.charters.bound && (is_bound || rival.digest() < own.digest())
            }
            (Some(_), None) => false,
        };
        if gives_way {
            let patiences = if is_bound && rival.is_some() { PIN_PATIENCES } else { 0 };
            self.gossip.pinned_for = self.patience().saturating_mul(patiences);
            (self.charters.pending, self.charters.bound) = (rival, false);
            if !self.charters.nodes().contains(self.me.id) && self.phase != Phase::Leaving {
                self.start_joining();
            }
            self.charters_changed(now);
        }
    }

    /// Takes charters that were settled without this node.
    fn adopt(&mut self, now: Instant, charters: CharterState) {
        // Also at a forced quorum, since the lost nodes may have gone on without the survivors.
        if self.joined().is_some() && charters.current.generation > self.accepted.number() {
            self.excluded_by = Some(charters.current.generation);
        }
        *self.charters = CharterState { bound: false, ..charters };
        if self.phase != Phase::Leaving {
            self.start_joining();
            self.joiners.retry_in = 0;
        }
        self.charters_changed(now);
    }

    /// Answers that were given under other charters must not count, so a ballot starts again.
    fn charters_changed(&mut self, now: Instant) {
        self.observe_charters(now);
        match self.phase {
            Phase::Proposing { .. } | Phase::Leading => {
                self.reconfigure(now, Cause::Charter, NodeSet::EMPTY);
            }
            Phase::Preparing | Phase::HandingOver { .. } => {
                self.begin(now, self.tally.proposal.cause, self.tally.candidates);
            }
            _ => {}
        }
        self.due.charter = true;
    }
}
