//! Keeping the members in while their next view waits for a disk.
//!
//! No lease is renewed during a view change, so a slow disk would let `member_until` pass on
//! healthy nodes, whose watchdogs would reset them. EXTEND and EXTENDED move that time on as LEASE
//! and ECHO do, but give no right to serve. A node that acknowledges an extension does not count
//! toward the commit of a view without one of its holders until it has ended, and every quorum has
//! such a node.

use super::{Monitor, Phase};
use crate::node::{Identity, NodeId, NodeSet};
use crate::time::{Instant, Span};
use crate::view::{Ballot, View};
use crate::wire::control::Table;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Extension {
    /// The view in which this node last acknowledged one, for whom, and until when.
    view: u32,
    holders: NodeSet,
    until: Instant,
    /// For how long it acknowledged one, until that has passed. A new charter may have a shorter
    /// hold.
    pub(super) hold: Span,
    /// Before this, the node does not count toward the commit of the view that it has accepted.
    pub(super) abstains_until: Instant,
    /// At the master, the end of the newest that a quorum has acknowledged.
    pub(super) end: Instant,
}

impl Extension {
    pub(super) fn age(&mut self, now: Instant) {
        if now >= self.until {
            self.hold = Span::ZERO;
        }
    }

    /// Notes that a holder has said goodbye.
    pub(super) fn release(&mut self, id: NodeId) {
        self.holders.remove(id);
    }

    /// The members of `view` that joined before the view of the extension.
    fn kept_by(&self, view: &View) -> NodeSet {
        view.members.filter(|id| view.entries[id].joined < self.view)
    }
}

impl Monitor {
    /// Notes that `accepted` has been replaced.
    pub(super) fn review_extension(&mut self) {
        let extension = &mut self.extension;
        // The quorums of another charter may have nobody who acknowledged it.
        if self.charters.pending.is_some()
            || !extension.kept_by(&self.accepted).covers(extension.holders)
        {
            extension.abstains_until = extension.abstains_until.max(extension.until);
        }
        extension.end = Instant::ZERO;
        self.grants.forget_stamps();
    }

    /// The master starts an extension.
    pub(super) fn extend(&mut self, now: Instant) {
        self.grants.master_stamp = now;
        self.ack_extension(now);
        if self.may_ack_leases() {
            self.grants.echoed[self.me.id] = now;
            self.extend_if_echoed(now);
        }
        self.due.extension = true;
    }

    pub(super) fn on_extend(
        &mut self,
        now: Instant,
        sender: Identity,
        ballot: Ballot,
        stamp: Instant,
        remaining: Span,
        echoes: Table<'_, Instant>,
    ) {
        if self.phase != Phase::Accepted || !self.is_from_master(sender, ballot) {
            return;
        }
        if let Some(end) = self.granted(now, remaining, echoes) {
            self.stay_until(end);
        }
        if self.note_master_stamp(now, stamp) {
            self.ack_extension(now);
            self.due.extension = true;
        }
    }

    pub(super) fn on_extended(
        &mut self,
        sender: Identity,
        ballot: Ballot,
        master_stamp: Instant,
        stamp: Instant,
    ) {
        if matches!(self.phase, Phase::Proposing { .. })
            && self.is_from_member(sender, ballot)
            && self.grants.note_echo(sender.id, master_stamp, stamp)
        {
            self.extend_if_echoed(master_stamp);
        }
    }

    fn ack_extension(&mut self, now: Instant) {
        let departed = self.departed(&self.accepted);
        let extension = &mut self.extension;
        extension.view = self.accepted.number();
        extension.holders = extension.kept_by(&self.accepted).minus(departed);
        extension.hold = extension.hold.max(self.charters.timing().hold());
        extension.until = extension.until.max(now.plus(self.charters.timing().hold()));
    }

    fn extend_if_echoed(&mut self, stamp: Instant) {
        if self.is_echoed(self.accepted.members, stamp) {
            self.extension.end = self.extension.end.max(stamp.plus(self.timing().lease()));
            self.stay_until(self.extension.end);
        }
    }

    /// A node that the view gives a new `joined` has been excluded meanwhile, and the others may
    /// wait for its reset.
    fn stay_until(&mut self, end: Instant) {
        if self.joined() == Some(self.accepted.entries[self.me.id].joined) {
            self.lease.stay_until(end);
        }
    }
}
