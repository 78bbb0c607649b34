//! The messages that the transport has yet to accept.
//!
//! Calls to one peer leave in the order in which they were made. All else passes them, since a
//! call may be waiting for just such a message to be answered.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::Message;
use crate::{limits, CallId, Peer, Target};

/// The most messages that the transport takes at once.
const BATCH: usize = 256;

/// Names a message. They only grow, and a call's is its id.
pub type MessageId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A reply, or a message of the ORBs' own.
    Notice,
    Call(Target),
    Oneway(Target),
    /// Calls to a replicated object, whose ids lie between these two.
    Queries {
        instance: u64,
        first: CallId,
        last: CallId,
    },
}

pub struct Outgoing {
    pub to: Peer,
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// The references in it.
    pub references: Vec<Target>,
    /// The owners that have yet to count them.
    pub unconfirmed: BTreeSet<Peer>,
}

impl Outgoing {
    /// The objects that must last until it has left.
    pub fn needs(&self) -> impl Iterator<Item = Target> + '_ {
        let target = match self.kind {
            Kind::Call(target) | Kind::Oneway(target) => Some(target),
            Kind::Notice | Kind::Queries { .. } => None,
        };
        self.references.iter().copied().chain(target)
    }

    fn window_cost(&self) -> usize {
        match self.kind {
            Kind::Oneway(_) => oneway_cost(self.bytes.len()),
            Kind::Notice | Kind::Call(_) | Kind::Queries { .. } => 0,
        }
    }
}

/// What a one-way message of this length takes of its sender's window.
pub fn oneway_cost(length: usize) -> usize {
    length.max(limits::ONEWAY_COST)
}

/// What waits for one peer.
#[derive(Default)]
struct PeerQueue {
    notices: BTreeSet<MessageId>,
    /// The replies that are not among the notices yet.
    unconfirmed: BTreeSet<MessageId>,
    calls: BTreeSet<MessageId>,
    bytes: usize,
    /// The cost of the one-way calls that were sent and are not over.
    window: usize,
    /// Whether the peer's end is sure to be noticed.
    is_watched: bool,
    /// Whether it has been told that this ORB takes batches, and whether it is known to.
    knows_of_batches: bool,
    takes_batches: bool,
}

impl PeerQueue {
    fn set_for(&mut self, kind: Kind) -> &mut BTreeSet<MessageId> {
        match kind {
            Kind::Notice | Kind::Queries { .. } => &mut self.notices,
            Kind::Call(_) | Kind::Oneway(_) => &mut self.calls,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    messages: BTreeMap<MessageId, Outgoing>,
    queues: BTreeMap<Peer, PeerQueue>,
    /// The peers for which something may have become ready.
    due: BTreeSet<Peer>,
    last_message_id: MessageId,
}

impl Outbox {
    pub fn next_message_id(&mut self) -> MessageId {
        self.last_message_id += 1;
        self.last_message_id
    }

    pub fn push(&mut self, message_id: MessageId, outgoing: Outgoing) {
        let queue = self.queues.entry(outgoing.to).or_default();
        match outgoing.kind {
            Kind::Notice if !outgoing.unconfirmed.is_empty() => {
                queue.unconfirmed.insert(message_id)
            }
            kind => queue.set_for(kind).insert(message_id),
        };
        queue.bytes += outgoing.bytes.len();
        // Nothing holds such a message back or withdraws it.
        queue.is_watched |= outgoing.kind == Kind::Notice && outgoing.unconfirmed.is_empty();
        self.due.insert(outgoing.to);
        self.messages.insert(message_id, outgoing);
    }

    /// Queues a message that has no references.
    pub fn post(&mut self, message_id: MessageId, to: Peer, kind: Kind, bytes: Vec<u8>) {
        let (references, unconfirmed) = Default::default();
        self.push(message_id, Outgoing { to, kind, bytes, references, unconfirmed });
    }

    pub fn notify(&mut self, to: Peer, message: &Message) {
        self.notify_bytes(to, message.encode());
    }

    pub fn notify_bytes(&mut self, to: Peer, bytes: Vec<u8>) {
        let message_id = self.next_message_id();
        self.post(message_id, to, Kind::Notice, bytes);
    }

    /// Tells a client that it may send batches, unless it knows.
    pub fn offer_batches(&mut self, client: Peer) {
        if !std::mem::replace(&mut self.queues.entry(client).or_default().knows_of_batches, true) {
            self.notify(client, &Message::TakesBatches);
        }
    }

    pub fn handle_takes_batches(&mut self, peer: Peer) {
        self.queues.entry(peer).and_modify(|queue| queue.takes_batches = true);
    }

    pub fn takes_batches(&self, peer: Peer) -> bool {
        self.queues.get(&peer).is_some_and(|queue| queue.takes_batches)
    }

    /// Makes sure that the peer's end will be noticed.
    pub fn watch(&mut self, peer: Peer) {
        if !self.queues.get(&peer).is_some_and(|queue| queue.is_watched) {
            self.notify(peer, &Message::Hello);
        }
    }

    /// Takes a message back, unless it has left.
    pub fn withdraw(&mut self, message_id: MessageId) -> Option<Outgoing> {
        let outgoing = self.messages.remove(&message_id)?;
        let queue = self.queues.get_mut(&outgoing.to)?;
        queue.set_for(outgoing.kind).remove(&message_id);
        queue.bytes -= outgoing.bytes.len();
        self.due.insert(outgoing.to);
        Some(outgoing)
    }

    /// Takes out a message that the transport has accepted.
    pub fn accepted(&mut self, message_id: MessageId) -> Option<Outgoing> {
        let outgoing = self.withdraw(message_id)?;
        let queue = self.queues.get_mut(&outgoing.to)?;
        queue.window += outgoing.window_cost();
        queue.is_watched = true;
        Some(outgoing)
    }

    /// Forgets a peer, and returns what was not sent to it.
    pub fn close(&mut self, peer: Peer) -> Vec<(MessageId, Outgoing)> {
        let PeerQueue { notices, unconfirmed, calls, .. } =
            self.queues.remove(&peer).unwrap_or_default();
        let message_ids = notices.into_iter().chain(unconfirmed).chain(calls);
        message_ids.filter_map(|message_id| self.messages.remove_entry(&message_id)).collect()
    }

    /// The message need not wait for `owner` any more.
    pub fn confirm(&mut self, message_id: MessageId, owner: Peer) {
        let Some(outgoing) = self.messages.get_mut(&message_id) else { return };
        outgoing.unconfirmed.remove(&owner);
        self.due.insert(outgoing.to);
        let queue = self.queues.get_mut(&outgoing.to).filter(|_| outgoing.unconfirmed.is_empty());
        queue
            .into_iter()
            .for_each(|queue| queue.notices.extend(queue.unconfirmed.take(&message_id)));
    }

    /// No message need.
    pub fn confirm_all(&mut self, owner: Peer) {
        let waiting =
            self.messages.iter().filter(|(_, outgoing)| outgoing.unconfirmed.contains(&owner));
        for message_id in Vec::from_iter(waiting.map(|(&message_id, _)| message_id)) {
            self.confirm(message_id, owner);
        }
    }

    pub fn release_window(&mut self, peer: Peer, cost: usize) {
        if let Some(queue) = self.queues.get_mut(&peer) {
            queue.window = queue.window.saturating_sub(cost);
            self.due.insert(peer);
        }
    }

    pub fn retry(&mut self, peers: impl IntoIterator<Item = Peer>) {
        self.due.extend(peers);
    }

    /// What may be sent now, in order, and to whom.
    pub fn next_batch(&mut self) -> Vec<(Peer, MessageId)> {
        let mut batch = Vec::new();
        while batch.len() < BATCH {
            let Some(peer) = self.next_due() else { break };
            batch.extend(
                self.ready(peer).take(BATCH - batch.len()).map(|message_id| (peer, message_id)),
            );
        }
        batch
    }

    pub fn bytes(&self, message_id: MessageId) -> &[u8] {
        &self.messages[&message_id].bytes
    }

    fn next_due(&mut self) -> Option<Peer> {
        let peer = self.due.pop_first()?;
        // No news of its end would come to clear it away.
        if self.queues.get(&peer).is_some_and(|queue| !queue.is_watched && queue.bytes == 0) {
            self.queues.remove(&peer);
        }
        Some(peer)
    }

    fn ready(&self, peer: Peer) -> impl Iterator<Item = MessageId> + '_ {
        self.queues.get(&peer).into_iter().flat_map(|queue| {
            let (messages, mut window) = (&self.messages, queue.window);
            let calls = queue.calls.iter().take_while(move |message_id| {
                let outgoing = &messages[message_id];
                window += outgoing.window_cost();
                outgoing.unconfirmed.is_empty() && window <= limits::ONEWAY_WINDOW
            });
            queue.notices.iter().chain(calls).copied()
        })
    }

    pub fn is_backlogged(&self, peer: Peer) -> bool {
        self.queues.get(&peer).is_some_and(|queue| queue.bytes > limits::BACKLOG_BYTES)
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}
