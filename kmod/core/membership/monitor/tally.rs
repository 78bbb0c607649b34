//! A beginner's count of the answers to its CHANGE, and the view that follows from them.

use super::lease::AckedLeases;
use crate::config::Timing;
use crate::host::{boxed, Boxed, NoMemory};
use crate::node::{Identity, NodeSet, PerNode};
use crate::time::Instant;
use crate::view::{Ballot, MemberEntry, View};
use crate::wire::control::{Hold, ViewRef};

/// The contents of an ALIVE, which is Paxos's promise.
#[derive(Clone, Copy)]
pub(super) struct Promise<'a> {
    pub(super) sender: Identity,
    pub(super) voter: bool,
    pub(super) joined: u32,
    pub(super) hold: Hold,
    pub(super) last: ViewRef<'a>,
}

/// Whom a beginner wants in the next view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Candidates {
    /// The nodes worth waiting for.
    pub(super) expected: NodeSet,
    /// The nodes that become members if they answer.
    pub(super) eligible: NodeSet,
    /// Whether a master is changing its own view. It then admits only the incarnations it knows.
    pub(super) incumbent: bool,
}

#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Tally {
    pub(super) candidates: Candidates,
    /// The next view. Its members are those who have answered so far.
    pub(super) proposal: Boxed<View>,
    pub(super) voters: NodeSet,
    /// The nodes without a vote that have not accepted a view of all nodes either.
    pub(super) blank: NodeSet,
    /// Whether some voter has accepted a view, so that this is no new cluster.
    pub(super) has_past: bool,
    /// The nodes of the charter in force. One that is only being added has no past to forget.
    configured: NodeSet,
    /// The newest leases that any answer acknowledges. Those of earlier views ended before they
    /// began.
    pub(super) held: AckedLeases,
    /// Whether some node has promised a higher round.
    pub(super) outbid: bool,
    /// A claim to have been a member since before this is refuted by a view that may have
    /// committed.
    earliest_joined: Boxed<PerNode<u32>>,
    /// Views up to this one add nothing to what the beginner has installed.
    settled: u32,
}

impl Tally {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            candidates: Candidates::default(),
            proposal: boxed(View::default())?,
            voters: NodeSet::EMPTY,
            blank: NodeSet::EMPTY,
            has_past: false,
            configured: NodeSet::EMPTY,
            held: AckedLeases::default(),
            outbid: false,
            earliest_joined: PerNode::boxed()?,
            settled: 0,
        })
    }

    /// Starts the count of `ballot`. The candidates, their incarnations and the cause stay.
    pub(super) fn open(&mut self, ballot: Ballot, installed: &View, configured: NodeSet) {
        (self.proposal.ballot, self.proposal.members) = (ballot, NodeSet::EMPTY);
        (self.voters, self.held, self.outbid) = (NodeSet::EMPTY, AckedLeases::default(), false);
        (self.blank, self.has_past, self.configured) = (NodeSet::EMPTY, false, configured);
        self.earliest_joined.fill(0);
        self.settled = installed.number();
        self.account_for(ViewRef::of(installed));
    }

    /// Adds the sender of `promise` to the view if it is eligible, and says whether it was.
    pub(super) fn count(&mut self, now: Instant, promise: Promise<'_>) -> bool {
        let Identity { id, incarnation } = promise.sender;
        let is_other_run = self.proposal.entries[id].incarnation != incarnation;
        if !self.candidates.eligible.minus(self.proposal.members).contains(id)
            || (self.candidates.incumbent && is_other_run)
        {
            return false;
        }
        self.proposal.members.insert(id);
        self.proposal.entries[id] = MemberEntry { incarnation, joined: promise.joined };
        if promise.voter {
            self.voters.insert(id);
            self.has_past |= promise.last.ballot != Ballot::NONE;
        } else if !promise.last.entries.nodes.covers(self.configured) {
            self.blank.insert(id);
        }
        if promise.last.ballot.round > self.settled {
            self.account_for(promise.last);
        }
        let Hold { view, holders, remaining } = promise.hold;
        let until = now.plus(remaining.min(Timing::MAX_LEASE.times(2)));
        if (view, until) > (self.held.view, self.held.until) {
            self.held = AckedLeases { view, holders, until };
        }
        true
    }

    /// Decides each member's `joined`. Returns the holders of leases that the new view does not
    /// carry over.
    pub(super) fn close(&mut self) -> NodeSet {
        let view = &mut *self.proposal;
        for id in view.members {
            if view.entries[id].joined < self.earliest_joined[id].max(1) {
                view.entries[id].joined = view.ballot.round;
            }
        }
        self.held.holders.minus(view.members.filter(|id| view.entries[id].joined <= self.held.view))
    }

    /// Every reported view counts, not only the highest: a promise does not outlive a reboot, so
    /// a higher view that never committed may be ignorant of a lower one that did.
    fn account_for(&mut self, view: ViewRef<'_>) {
        for id in self.candidates.eligible {
            let after = view.ballot.round.saturating_add(1);
            let earliest = view.entries.get(id).map_or(after, |entry| entry.joined);
            self.earliest_joined[id] = self.earliest_joined[id].max(earliest);
        }
    }
}
