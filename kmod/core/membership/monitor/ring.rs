//! Broken links between live members. The ring of PINGs and the transport find them, and the
//! master evicts one end.

use super::{Monitor, Phase};
use crate::node::{Identity, NodeId, NodeSet};
use crate::time::Instant;
use crate::view::{Ballot, Cause};

/// What this node knows of its own links, in the installed view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Ring {
    /// Heartbeats since the lower neighbour's last PING.
    silence: u16,
    /// A member that the transport cannot reach.
    stalled: Option<NodeId>,
}

impl Monitor {
    /// Names a member that the transport cannot reach in `view`, or none.
    pub fn handle_stall(&mut self, view: u32, peer: Option<NodeId>) {
        if view == self.installed.number() {
            self.ring.stalled = peer;
        }
    }

    pub(super) fn tick_ring(&mut self, now: Instant) {
        self.due.ping = true;
        self.ring.silence = self.ring.silence.saturating_add(1);
        if let (Phase::Leading, Some(suspect)) = (self.phase, self.suspect()) {
            self.evict_one_end(now, self.me.id, suspect);
        }
    }

    pub(super) fn on_ping(&mut self, sender: Identity, ballot: Ballot) {
        if !self.is_from_member(sender, ballot) {
            self.answer_if_stale(sender, ballot);
        } else if self.installed.members.before(self.me.id) == Some(sender.id) {
            self.ring.silence = 0;
        }
    }

    /// A member that this node cannot reach. The wait is twice the master's, who by then has
    /// dealt with a plain crash.
    pub(super) fn suspect(&self) -> Option<NodeId> {
        let unheard = self.ring.silence >= self.patience().saturating_mul(2);
        self.installed.members.before(self.me.id).filter(|_| unheard).or(self.ring.stalled)
    }

    /// Evicts one end of a broken link: the one with more broken links, or else the newer member.
    /// It is never the master, nor a node that the quorum needs.
    pub(super) fn evict_one_end(&mut self, now: Instant, reporter: NodeId, suspect: NodeId) {
        let members = self.installed.members;
        let is_going_silent = suspect != self.me.id && self.silence[suspect] > 2;
        if is_going_silent || !members.without(reporter).contains(suspect) {
            return;
        }
        let rank = |&(id, _): &(NodeId, NodeId)| {
            (self.quarantine.broken_links(id), self.installed.entries[id].joined, id)
        };
        let choice = [(reporter, suspect), (suspect, reporter)]
            .into_iter()
            .filter(|&(id, _)| id != self.me.id && self.charters.is_quorum(members.without(id)))
            .max_by_key(rank);
        if let Some((evicted, kept)) = choice {
            self.reconfigure(now, Cause::BrokenLink { evicted, kept }, NodeSet::of(evicted));
        }
    }
}
