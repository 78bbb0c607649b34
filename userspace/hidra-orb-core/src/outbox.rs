//! The messages that the transport has yet to accept.
//!
//! Calls to one peer leave in the order in which they were made. All else passes them, since a
//! call may be waiting for just such a message to be answered.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::Message;
use crate::{limits, CallId, Peer, Target};

/// The most messages that the transport takes at once.
const BATCH: usize = 256;

/// Names a parcel. They only grow, and a call's is its id.
pub type Ticket = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A reply, or a message of the ORBs' own.
    Notice,
    Call(Target),
    Oneway(Target),
    /// One attempt of a call to a replicated object.
    Query {
        instance: u64,
        call: CallId,
    },
}

pub struct Parcel {
    pub to: Peer,
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// The references in it.
    pub cargo: Vec<Target>,
    /// The owners that have yet to count them.
    pub unconfirmed: BTreeSet<Peer>,
}

impl Parcel {
    /// The objects that must last until it has left.
    pub fn needs(&self) -> impl Iterator<Item = Target> + '_ {
        let target = match self.kind {
            Kind::Call(target) | Kind::Oneway(target) => Some(target),
            Kind::Notice | Kind::Query { .. } => None,
        };
        self.cargo.iter().copied().chain(target)
    }

    fn window_cost(&self) -> usize {
        match self.kind {
            Kind::Oneway(_) => oneway_cost(self.bytes.len()),
            Kind::Notice | Kind::Call(_) | Kind::Query { .. } => 0,
        }
    }
}

/// What a one-way message of this length takes of its sender's window.
pub fn oneway_cost(length: usize) -> usize {
    length.max(limits::ONEWAY_COST)
}

/// What waits for one peer.
#[derive(Default)]
struct Line {
    notices: BTreeSet<Ticket>,
    /// The replies that are not among the notices yet.
    unconfirmed: BTreeSet<Ticket>,
    calls: BTreeSet<Ticket>,
    bytes: usize,
    /// The cost of the one-way calls that were sent and are not over.
    window: usize,
    /// Whether the peer's end is sure to be noticed.
    is_watched: bool,
}

impl Line {
    fn lane(&mut self, kind: Kind) -> &mut BTreeSet<Ticket> {
        match kind {
            Kind::Notice | Kind::Query { .. } => &mut self.notices,
            Kind::Call(_) | Kind::Oneway(_) => &mut self.calls,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    parcels: BTreeMap<Ticket, Parcel>,
    lines: BTreeMap<Peer, Line>,
    /// The peers for which something may have become ready.
    due: BTreeSet<Peer>,
    last_ticket: Ticket,
}

impl Outbox {
    pub fn next_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn push(&mut self, ticket: Ticket, parcel: Parcel) {
        let line = self.lines.entry(parcel.to).or_default();
        match parcel.kind {
            Kind::Notice if !parcel.unconfirmed.is_empty() => line.unconfirmed.insert(ticket),
            kind => line.lane(kind).insert(ticket),
        };
        line.bytes += parcel.bytes.len();
        // Nothing holds such a parcel back or withdraws it.
        line.is_watched |= parcel.kind == Kind::Notice && parcel.unconfirmed.is_empty();
        self.due.insert(parcel.to);
        self.parcels.insert(ticket, parcel);
    }

    /// Queues a message that has no references.
    pub fn post(&mut self, to: Peer, kind: Kind, message: &Message) -> Ticket {
        let (ticket, (cargo, unconfirmed)) = (self.next_ticket(), Default::default());
        self.push(ticket, Parcel { to, kind, bytes: message.encode(), cargo, unconfirmed });
        ticket
    }

    pub fn notify(&mut self, to: Peer, message: &Message) {
        self.post(to, Kind::Notice, message);
    }

    pub fn notify_bytes(&mut self, to: Peer, bytes: Vec<u8>) {
        let ticket = self.next_ticket();
        self.push(
            ticket,
            Parcel {
                to,
                kind: Kind::Notice,
                bytes,
                cargo: Vec::new(),
                unconfirmed: Default::default(),
            },
        );
    }

    /// Makes sure that the peer's end will be noticed.
    pub fn watch(&mut self, peer: Peer) {
        if !self.lines.get(&peer).is_some_and(|line| line.is_watched) {
            self.notify(peer, &Message::Greeting);
        }
    }

    /// Takes a parcel back, unless it has left.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<Parcel> {
        let parcel = self.parcels.remove(&ticket)?;
        let line = self.lines.get_mut(&parcel.to)?;
        line.lane(parcel.kind).remove(&ticket);
        line.bytes -= parcel.bytes.len();
        self.due.insert(parcel.to);
        Some(parcel)
    }

    /// Takes out a parcel that the transport has accepted.
    pub fn accepted(&mut self, ticket: Ticket) -> Option<Parcel> {
        let parcel = self.withdraw(ticket)?;
        let line = self.lines.get_mut(&parcel.to)?;
        line.window += parcel.window_cost();
        line.is_watched = true;
        Some(parcel)
    }

    /// Forgets a peer, and returns what was not sent to it.
    pub fn close(&mut self, peer: Peer) -> Vec<(Ticket, Parcel)> {
        let Line { notices, unconfirmed, calls, .. } = self.lines.remove(&peer).unwrap_or_default();
        let tickets = notices.into_iter().chain(unconfirmed).chain(calls);
        tickets.filter_map(|ticket| self.parcels.remove_entry(&ticket)).collect()
    }

    /// The parcel need not wait for `owner` any more.
    pub fn confirm(&mut self, ticket: Ticket, owner: Peer) {
        let Some(parcel) = self.parcels.get_mut(&ticket) else { return };
        parcel.unconfirmed.remove(&owner);
        self.due.insert(parcel.to);
        let line = self.lines.get_mut(&parcel.to).filter(|_| parcel.unconfirmed.is_empty());
        line.into_iter().for_each(|line| line.notices.extend(line.unconfirmed.take(&ticket)));
    }

    /// No parcel need.
    pub fn confirm_all(&mut self, owner: Peer) {
        let waiting = self.parcels.iter().filter(|(_, parcel)| parcel.unconfirmed.contains(&owner));
        for ticket in Vec::from_iter(waiting.map(|(&ticket, _)| ticket)) {
            self.confirm(ticket, owner);
        }
    }

    pub fn widen(&mut self, peer: Peer, cost: usize) {
        if let Some(line) = self.lines.get_mut(&peer) {
            line.window = line.window.saturating_sub(cost);
            self.due.insert(peer);
        }
    }

    pub fn retry(&mut self, peers: impl IntoIterator<Item = Peer>) {
        self.due.extend(peers);
    }

    /// What may be sent now, in order, and to whom.
    pub fn next_batch(&mut self) -> Vec<(Peer, Ticket)> {
        let mut batch = Vec::new();
        while batch.len() < BATCH {
            let Some(peer) = self.next_due() else { break };
            batch.extend(self.ready(peer).take(BATCH - batch.len()).map(|ticket| (peer, ticket)));
        }
        batch
    }

    pub fn bytes(&self, ticket: Ticket) -> &[u8] {
        &self.parcels[&ticket].bytes
    }

    fn next_due(&mut self) -> Option<Peer> {
        let peer = self.due.pop_first()?;
        // No news of its end would come to clear it away.
        if self.lines.get(&peer).is_some_and(|line| !line.is_watched && line.bytes == 0) {
            self.lines.remove(&peer);
        }
        Some(peer)
    }

    fn ready(&self, peer: Peer) -> impl Iterator<Item = Ticket> + '_ {
        self.lines.get(&peer).into_iter().flat_map(|line| {
            let (parcels, mut window) = (&self.parcels, line.window);
            let calls = line.calls.iter().take_while(move |ticket| {
                let parcel = &parcels[ticket];
                window += parcel.window_cost();
                parcel.unconfirmed.is_empty() && window <= limits::ONEWAY_WINDOW
            });
            line.notices.iter().chain(calls).copied()
        })
    }

    pub fn is_crowded(&self, peer: Peer) -> bool {
        self.lines.get(&peer).is_some_and(|line| line.bytes > limits::BACKLOG_BYTES)
    }

    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }
}
