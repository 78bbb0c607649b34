//! Keeping the state file up to date. Writes run beside the protocol, one at a time, so a slow
//! disk stops no heartbeat.

use super::{Monitor, Phase};
use crate::membership::stable::Record;
use crate::time::{Instant, Span};
use crate::uapi;
use crate::view::Ballot;
use crate::wire::control::ViewRef;
use crate::wire::ValueRef;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Disk {
    dirty: bool,
    /// The view and the hold of the write in progress.
    writing: Option<(Ballot, Span)>,
    /// Those of the last write that this run finished.
    written: Option<(Ballot, Span)>,
    /// What this run owes the last one, whose lease may have been configured longer.
    pub(super) inherited_hold: Span,
}

impl Disk {
    pub(super) fn new(inherited_hold: Span) -> Self {
        Self { dirty: true, writing: None, written: None, inherited_hold }
    }

    pub(super) fn mark_dirty(&mut self) {
        self.dirty = true;
    }

    /// Until the incarnation is on disk, the next run could use it again.
    pub(super) fn knows_this_run(&self) -> bool {
        self.written.is_some()
    }
}

impl Monitor {
    /// Whether [`Self::poll_write`] has a record.
    pub fn wants_write(&self) -> bool {
        self.disk.dirty && self.disk.writing.is_none()
    }

    /// The next record to write. [`Self::handle_written`] must follow.
    pub fn poll_write(&mut self) -> Option<Record<'_>> {
        if !self.wants_write() {
            return None;
        }
        let outlived = self.accepted.lists(self.me);
        let inherited = if outlived { Span::ZERO } else { self.disk.inherited_hold };
        let hold = self.longest_hold().max(inherited);
        (self.disk.dirty, self.disk.writing) = (false, Some((self.accepted.ballot, hold)));
        Some(Record {
            cluster: self.cluster,
            node: self.me,
            voter: self.voter,
            hold,
            accepted: ViewRef::of(&self.accepted),
            charters: Some(ValueRef::Memory(&self.charters)),
            charter_history: Some(self.charter_history),
        })
    }

    /// Reports whether the record reached the disk.
    pub fn handle_written(&mut self, now: Instant, succeeded: bool) {
        let Some(written) = self.disk.writing.take() else { return };
        if !succeeded {
            return self.halt(now, uapi::DOWN_DISK_FAILED);
        }
        self.disk.written = Some(written);
        self.due.phase_message |= self.phase == Phase::Accepted;
        self.try_commit(now);
    }

    /// Whether this node counts toward the quorum that will remember the accepted view.
    pub(super) fn is_durable(&self, now: Instant) -> bool {
        self.disk.written.is_some_and(|(ballot, _)| ballot == self.accepted.ballot)
            && now >= self.extension.abstains_until
            && (self.voter || self.accepted.members == self.charters.nodes())
    }

    /// Whether the next run would wait out a lease that this one acknowledged now. After the timing
    /// has changed, it does not until the new hold is on disk. Meanwhile the node gets its leases
    /// from the others' acknowledgements.
    pub(super) fn may_ack_leases(&self) -> bool {
        let covers = |(_, hold): (Ballot, Span)| hold >= self.timing().hold();
        self.disk.written.is_some_and(covers) && self.disk.writing.is_none_or(covers)
    }
}
