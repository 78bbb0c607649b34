//! Leases: the right to serve, and what it takes to be sure that another node has lost it.
//!
//! The master's lease runs from the newest of its timestamps that a quorum has echoed. A slave's
//! runs from its own timestamp that the master echoed, for what the master had left. So delay only
//! shortens a lease, and each ends before the hold of some node in any quorum.

use super::{Monitor, Phase};
use crate::host::{Boxed, NoMemory};
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::view::Ballot;
use crate::wire::control::{Hold, Table};

/// This node's own lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    end: Instant,
    /// The latest end that any view gave it. The others wait for it, even if it was given up.
    member_until: Instant,
}

impl Lease {
    pub(super) fn end(&self) -> Instant {
        self.end
    }

    pub(super) fn member_until(&self) -> Instant {
        self.member_until
    }

    pub(super) fn suspend(&mut self) {
        self.end = Instant::ZERO;
    }

    /// Before a goodbye, after which nobody waits.
    pub(super) fn renounce(&mut self, now: Instant) {
        self.member_until = self.member_until.min(now);
    }

    pub(super) fn stay_until(&mut self, end: Instant) {
        self.member_until = self.member_until.max(end);
    }

    fn renew(&mut self, end: Instant) {
        self.end = self.end.max(end);
        self.stay_until(end);
    }
}

/// The leases that this node has acknowledged with its timestamps and echoes. Others rely on it to
/// wait them out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct AckedLeases {
    pub(super) view: u32,
    pub(super) holders: NodeSet,
    pub(super) until: Instant,
}

impl AckedLeases {
    pub(super) fn as_hold(&self, now: Instant) -> Hold {
        Hold { view: self.view, holders: self.holders, remaining: self.until.since(now) }
    }
}

/// The timestamps that travel in LEASE and ECHO, or in EXTEND and EXTENDED.
#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Grants {
    /// The master's newest timestamp.
    pub(super) master_stamp: Instant,
    /// Each slave's newest timestamp, on its own clock. A slave keeps only its own, and the master's
    /// entry. That is zero unless the master, were it to restart, would not wait out these leases.
    pub(super) slave_stamps: Boxed<PerNode<Instant>>,
    /// The newest of the master's timestamps that each node has echoed.
    pub(super) echoed: Boxed<PerNode<Instant>>,
    /// When the master last took a timestamp from each node, itself included.
    heard_at: Boxed<PerNode<Instant>>,
    /// The slaves that have yet to echo anything in this view.
    unheard: NodeSet,
}

impl Grants {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            master_stamp: Instant::ZERO,
            slave_stamps: PerNode::boxed()?,
            echoed: PerNode::boxed()?,
            heard_at: PerNode::boxed()?,
            unheard: NodeSet::EMPTY,
        })
    }

    pub(super) fn reset(&mut self, now: Instant, slaves: NodeSet) {
        self.forget_stamps();
        // A lease from an earlier view may be younger than any timestamp of this one.
        self.heard_at.fill(now);
        self.unheard = slaves;
    }

    pub(super) fn forget_stamps(&mut self) {
        self.master_stamp = Instant::ZERO;
        self.slave_stamps.fill(Instant::ZERO);
        self.echoed.fill(Instant::ZERO);
    }

    /// Takes in a slave's answer, and says whether it is a new one.
    pub(super) fn note_echo(&mut self, id: NodeId, master_stamp: Instant, stamp: Instant) -> bool {
        let is_new = master_stamp <= self.master_stamp && stamp > self.slave_stamps[id];
        if is_new {
            self.slave_stamps[id] = stamp;
            self.echoed[id] = self.echoed[id].max(master_stamp);
        }
        is_new
    }
}

impl Monitor {
    /// The master starts a renewal.
    pub(super) fn start_renewal(&mut self, now: Instant) {
        (self.grants.master_stamp, self.grants.heard_at[self.me.id]) = (now, now);
        if self.may_ack_leases() {
            (self.grants.echoed[self.me.id], self.grants.slave_stamps[self.me.id]) =
                (now, Instant::ZERO);
        } else {
            self.grants.slave_stamps[self.me.id] = now;
        }
        self.ack_leases(now);
        self.renew_if_echoed(now);
        self.due.renewal = true;
    }

    pub(super) fn on_lease(
        &mut self,
        now: Instant,
        sender: Identity,
        ballot: Ballot,
        stamp: Instant,
        remaining: Span,
        echoes: Table<'_, Instant>,
    ) {
        if self.phase != Phase::Following || !self.is_from_master(sender, ballot) {
            self.answer_if_stale(sender, ballot);
            return self.learn_of_view(ballot.round, echoes.nodes);
        }
        if let Some(end) = self.granted(now, remaining, echoes) {
            self.lease.renew(end);
        }
        if self.note_master_stamp(now, stamp) {
            self.grants.slave_stamps[sender.id] = echoes.get(sender.id).unwrap_or_default();
            self.ack_leases(now);
            self.due.renewal = true;
        }
    }

    pub(super) fn on_echo(
        &mut self,
        now: Instant,
        sender: Identity,
        ballot: Ballot,
        master_stamp: Instant,
        stamp: Instant,
        suspect: Option<NodeId>,
    ) {
        if self.phase != Phase::Leading || !self.is_from_member(sender, ballot) {
            return self.answer_if_stale(sender, ballot);
        }
        let (grants, id) = (&mut self.grants, sender.id);
        if !grants.note_echo(id, master_stamp, stamp) {
            return;
        }
        grants.heard_at[id] = now;
        let first_round_done = grants.unheard.remove(id) && grants.unheard.is_empty();
        self.renew_if_echoed(master_stamp);
        if first_round_done {
            // The slaves have no lease yet, and need not wait a heartbeat for it.
            self.start_renewal(now);
        }
        if let Some(suspect) = suspect {
            self.evict_one_end(now, id, suspect);
        }
    }

    /// Whether the member with this id surely ran within the last lease. A restarted node listens
    /// for longer than that, so whoever now asks to join in its name is a clone.
    pub(super) fn provably_runs(&self, now: Instant, id: NodeId) -> bool {
        match self.phase {
            Phase::Leading => {
                let echoed = self.grants.echoed[id];
                echoed != Instant::ZERO && now.since(echoed) < self.timing().lease()
            }
            Phase::Following => {
                self.installed.members.first() == Some(id)
                    && now < self.lease.end
                    && self.grants.slave_stamps[id] == Instant::ZERO
            }
            _ => false,
        }
    }

    /// When the leases that the view of `held` gave to `outsiders` have surely ended.
    pub(super) fn leases_end(&self, held: AckedLeases, mut outsiders: NodeSet) -> Instant {
        let is_installed = held.view == self.installed.number();
        if is_installed {
            outsiders = outsiders.minus(self.departed(&self.installed));
        }
        if self.charters.pending.is_some() {
            // Later views may have shorter holds, and quorums that acknowledged none of these.
            held.until
        } else if outsiders.is_empty() {
            Instant::ZERO
        } else if is_installed && self.installed.master() == Some(self.me) {
            // The master granted each lease itself, so it knows better than the holds do.
            let heard = outsiders.into_iter().map(|id| self.grants.heard_at[id]).max();
            heard.unwrap_or_default().plus(self.timing().hold())
        } else {
            held.until
        }
    }

    /// Sets the timestamps for a slave's answer to LEASE or EXTEND, and says whether one is due. It
    /// is not if a newer frame has been answered.
    pub(super) fn note_master_stamp(&mut self, now: Instant, stamp: Instant) -> bool {
        if stamp < self.grants.master_stamp {
            return false;
        }
        if self.may_ack_leases() {
            self.grants.master_stamp = stamp;
        }
        self.grants.slave_stamps[self.me.id] = now;
        true
    }

    /// Until when the master's frame covers this slave.
    pub(super) fn granted(
        &self,
        now: Instant,
        remaining: Span,
        echoes: Table<'_, Instant>,
    ) -> Option<Instant> {
        let ours = echoes.get(self.me.id).filter(|&at| at != Instant::ZERO && at <= now)?;
        Some(ours.plus(remaining.min(self.timing().lease()).minus(self.timing().drift())))
    }

    /// Whether a quorum among `members` has acknowledged this timestamp of the master's.
    pub(super) fn is_echoed(&self, members: NodeSet, stamp: Instant) -> bool {
        stamp != Instant::ZERO
            && self.charters.is_quorum(members.filter(|id| self.grants.echoed[id] >= stamp))
    }

    fn ack_leases(&mut self, now: Instant) {
        self.acked_leases = AckedLeases {
            view: self.installed.number(),
            holders: self.installed.members,
            until: now.plus(self.timing().hold()),
        };
    }

    fn renew_if_echoed(&mut self, stamp: Instant) {
        let end = stamp.plus(self.timing().lease());
        if end > self.lease.end && self.is_echoed(self.installed.members, stamp) {
            self.lease.renew(end);
        }
    }
}
