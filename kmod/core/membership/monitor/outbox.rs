//! Turning what is due into messages.

use core::mem::take;

use super::{Ban, Monitor, Phase, ViewNumbers};
use crate::node::{Identity, NodeSet};
use crate::time::Instant;
use crate::view::Ballot;
use crate::wire::control::{Barrier, Message, Table, ViewRef};
use crate::wire::{Recipient, ValueRef};

const ALL: Recipient = None;

/// The messages that this node owes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Due {
    /// The phase's own message: JOIN, CHANGE, SETMEM, ALIVE, NEWMEM, ENDS, ENDP or GOODBYE.
    pub(super) phase_message: bool,
    pub(super) step: bool,
    /// LEASE or ECHO.
    pub(super) renewal: bool,
    /// EXTEND or EXTENDED.
    pub(super) extension: bool,
    pub(super) ping: bool,
    pub(super) here: NodeSet,
    pub(super) barred: NodeSet,
    pub(super) outbid: Option<Ballot>,
    pub(super) refuse: Option<Identity>,
    pub(super) goodbyes: u8,
    /// CHARTER, to all and to some.
    pub(super) charter: bool,
    pub(super) charters: NodeSet,
}

impl Due {
    /// Nobody is left to repeat a goodbye, so it goes twice.
    pub(super) const GOODBYES: u8 = 2;

    pub(super) fn restart(&mut self) {
        *self = Self {
            phase_message: true,
            charter: self.charter,
            charters: self.charters,
            ..Self::default()
        };
    }
}

impl Monitor {
    /// The next message to send. What the node publishes about its lease must be brought up to
    /// date first, since a message may say that the lease was given up.
    pub fn poll_message(&mut self, now: Instant) -> Option<(Recipient, Message<'_>)> {
        let (ballot, members) = (self.accepted.ballot, self.accepted.members);
        let has_phase_message =
            !matches!(self.phase, Phase::Listening { .. } | Phase::Leading | Phase::Halted(_));
        let neighbour = members.after(self.me.id);

        // The charters go first, since nothing that follows is heeded without them.
        if take(&mut self.due.charter) {
            self.due.charters = NodeSet::EMPTY;
            Some((ALL, self.charter()))
        } else if let Some(id) = self.due.charters.pop_first() {
            Some((Some(id), self.charter()))
        } else if take(&mut self.due.phase_message) && has_phase_message {
            self.phase_message(now)
        } else if take(&mut self.due.step) {
            Some((ALL, Message::Step { ballot, barrier: self.barrier }))
        } else if take(&mut self.due.renewal) {
            Some(self.lease_or_echo(now))
        } else if take(&mut self.due.extension) {
            Some(self.extend_or_extended(now))
        } else if let Some(outsider) = self.due.barred.pop_first() {
            let Ban { reason, heartbeats, .. } = self.ban(outsider).unwrap_or_default();
            let remaining = self.timing().heartbeat().times(heartbeats.into());
            Some((Some(outsider), Message::Barred { reason, remaining }))
        } else if take(&mut self.due.ping) && neighbour.is_some() {
            Some((neighbour, Message::Ping { ballot }))
        } else if let Some(outsider) = self.due.here.pop_first() {
            Some((Some(outsider), Message::Here { view: ballot.round, members }))
        } else if let Some(ballot) = self.due.outbid.take() {
            Some((Some(ballot.beginner.id), Message::Outbid { ballot, round: self.promised.round }))
        } else if let Some(impostor) = self.due.refuse.take() {
            Some((ALL, Message::Refuse { impostor }))
        } else {
            self.due.goodbyes = self.due.goodbyes.checked_sub(1)?;
            Some((ALL, self.goodbye()))
        }
    }

    fn charter(&self) -> Message<'_> {
        let ViewNumbers { accepted, installed } = self.view_numbers();
        Message::Charter { accepted, installed, charters: ValueRef::Memory(&self.charters) }
    }

    fn goodbye(&self) -> Message<'_> {
        Message::Goodbye { view: self.installed.number(), orderly: self.phase.is_orderly_end() }
    }

    fn phase_message(&self, now: Instant) -> Option<(Recipient, Message<'_>)> {
        let (ballot, voter) = (self.promised, self.voter);
        let (accepted, master) = (ViewRef::of(&self.accepted), self.accepted.members.first());
        let ends = |next_step| Message::EndS { ballot, next_step, durable: self.is_durable(now) };
        Some(match self.phase {
            Phase::Joining => {
                (ALL, Message::Join { round: ballot.round, voter, reached: self.joiners.reached })
            }
            Phase::Leaving => (ALL, self.goodbye()),
            Phase::Preparing => (ALL, Message::Change { ballot }),
            Phase::HandingOver { commit_at } => {
                let view = ViewRef::of(&self.tally.proposal);
                (view.entries.nodes.first(), Message::SetMem { wait: commit_at.since(now), view })
            }
            Phase::Promised { .. } => {
                let (joined, hold) = (self.joined().unwrap_or(0), self.acked_leases.as_hold(now));
                let alive = Message::Alive { ballot, voter, joined, hold, last: accepted };
                (Some(ballot.beginner.id), alive)
            }
            Phase::Proposing { .. } => (ALL, Message::NewMem { view: accepted }),
            Phase::Accepted => (master, ends(0)),
            Phase::Following if self.next_step == Barrier::OPEN => {
                (master, Message::EndP { ballot })
            }
            Phase::Following => (master, ends(self.next_step)),
            Phase::Listening { .. } | Phase::Leading | Phase::Halted(_) => return None,
        })
    }

    fn extend_or_extended(&self, now: Instant) -> (Recipient, Message<'_>) {
        let (ballot, members) = (self.accepted.ballot, self.accepted.members);
        let (master_stamp, stamps) = (self.grants.master_stamp, &self.grants.slave_stamps);
        if self.is_master() {
            let (remaining, echoes) = (self.extension.end.since(now), Table::of(members, stamps));
            (ALL, Message::Extend { ballot, stamp: master_stamp, remaining, echoes })
        } else {
            (members.first(), Message::Extended { ballot, master_stamp, stamp: stamps[self.me.id] })
        }
    }

    fn lease_or_echo(&self, now: Instant) -> (Recipient, Message<'_>) {
        let (ballot, members) = (self.installed.ballot, self.installed.members);
        let (master_stamp, stamps) = (self.grants.master_stamp, &self.grants.slave_stamps);
        if self.phase == Phase::Leading {
            let (barrier, remaining) = (self.barrier, self.lease.end().since(now));
            let echoes = Table::of(members, stamps);
            (ALL, Message::Lease { ballot, barrier, stamp: master_stamp, remaining, echoes })
        } else {
            let (stamp, next_step, suspect) = (stamps[self.me.id], self.next_step, self.suspect());
            (members.first(), Message::Echo { ballot, master_stamp, stamp, next_step, suspect })
        }
    }
}
