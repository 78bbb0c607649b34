//! Handing messages to the transport.

use std::collections::BTreeSet;
use std::mem::take;

use super::client::gone;
use super::Broker;
use crate::outbox::{Kind, MessageId, Outgoing};
use crate::wire::Message;
use crate::{CallId, Completion, Error, Payload, Peer, Target, Time};

/// How soon a refused send is tried again. A port is writable or not as a whole, so even a
/// blocked send cannot count on being woken.
const RETRY_DELAY: Time = Time::from_millis(10);

/// Why the transport accepted nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It would have to wait.
    Blocked,
    /// The peer's node is not in this node's view.
    Absent,
    /// The peer's port is no more.
    Closed,
    /// Anything else, which says nothing about the peer.
    Other,
}

/// An ORB's port.
pub trait Transport {
    /// The number of the node's latest view.
    fn view(&self) -> u32;
    /// Sends messages in order, without waiting, and returns how many were accepted. A refusal is
    /// about the first.
    fn send(&mut self, messages: &[(Peer, &[u8])]) -> Result<usize, Refusal>;
    /// Whether the port holds a lease in an open view, at this very moment.
    fn may_serve(&self) -> bool;
    /// Whether the node with this id is in the view.
    fn has_node(&self, node: u32) -> bool;
    /// Asks to join a group, and returns the membership.
    fn join(&mut self, group: &str) -> Result<u32, Error>;

    /// The same for a replica, which must get in although clients have taken all that they could.
    fn join_reserved(&mut self, group: &str) -> Result<u32, Error>;
    /// Asks to leave one.
    fn leave(&mut self, membership: u32);
    /// The members of a group, as the node knows them.
    fn members(&self, group: &str) -> Vec<Peer>;
}

/// The peers for which a send was refused for the moment.
#[derive(Default)]
pub(super) struct Stalls {
    blocked: BTreeSet<Peer>,
    others: BTreeSet<Peer>,
    retry_at: Option<Time>,
}

impl Stalls {
    pub(super) fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    pub(super) fn take_due(&mut self, now: Time) -> BTreeSet<Peer> {
        match self.retry_at.take_if(|time| *time <= now) {
            Some(_) => &take(&mut self.blocked) | &take(&mut self.others),
            None => BTreeSet::new(),
        }
    }

    fn add(&mut self, now: Time, peer: Peer, refusal: Refusal) {
        let peers = if refusal == Refusal::Blocked { &mut self.blocked } else { &mut self.others };
        peers.insert(peer);
        self.retry_at.get_or_insert(now + RETRY_DELAY);
    }
}

impl Broker {
    /// Sends all that can be sent.
    pub fn flush(&mut self, now: Time, transport: &mut impl Transport) {
        (self.now, self.event_loop.held_since) = (now, None);
        self.replicate(|it, cx| it.advance(cx, transport));
        while let batch @ &[(peer, _), ..] = &self.outbox.next_batch()[..] {
            let messages =
                batch.iter().map(|&(to, message_id)| (to, self.outbox.bytes(message_id)));
            let view = transport.view();
            let sent = transport.send(&Vec::from_iter(messages));
            let (accepted, rest) = batch.split_at(sent.unwrap_or(0));
            self.outbox.retry(rest.iter().map(|it| it.0).filter(|&to| sent.is_ok() || to != peer));
            match sent {
                Ok(_) => accepted.iter().for_each(|&(_, message_id)| self.handle_sent(message_id)),
                Err(Refusal::Closed) => self.handle_refused(peer),
                // A peer that joined in a later view than this node has seen is alive.
                Err(Refusal::Absent) if peer.joined <= view => self.handle_refused(peer),
                Err(refusal) => self.stalls.add(now, peer, refusal),
            }
        }
    }

    /// Whether a turn is wanted when the port becomes writable.
    pub fn is_blocked(&self) -> bool {
        !self.stalls.blocked.is_empty()
    }

    /// Acts on the port's becoming writable.
    pub(super) fn handle_writable(&mut self) {
        self.outbox.retry(take(&mut self.stalls.blocked));
    }

    /// Queues a message. Its references and its target are held until it has left, so that their
    /// release follows it.
    pub(super) fn post(
        &mut self,
        message_id: MessageId,
        to: Peer,
        kind: Kind,
        bytes: Vec<u8>,
        references: Vec<Target>,
    ) {
        let unconfirmed = self.grant(message_id, to, &references);
        let outgoing = Outgoing { to, kind, bytes, references, unconfirmed };
        outgoing.needs().for_each(|target| self.imports.hold(target));
        self.outbox.push(message_id, outgoing);
    }

    /// Undoes [`Self::post`].
    pub(super) fn cancel_post(&mut self, outgoing: &Outgoing) {
        self.revoke(outgoing);
        outgoing.needs().for_each(|target| self.release(target));
    }

    /// Gives up on what waits for a peer that has ended.
    pub(super) fn drop_queue(&mut self, peer: Peer) {
        for (message_id, outgoing) in self.outbox.close(peer) {
            self.cancel_post(&outgoing);
            self.conclude(CallId(message_id), Err(gone(peer, Completion::DidNotRun)));
        }
    }

    fn handle_sent(&mut self, message_id: MessageId) {
        let Some(outgoing) = self.outbox.accepted(message_id) else { return };
        outgoing.needs().for_each(|target| self.release(target));
        match outgoing.kind {
            Kind::Oneway(_) => self.conclude(CallId(message_id), Ok(Payload::default())),
            Kind::Queries { instance, first, last } => {
                self.replicate(|it, cx| it.handle_sent(cx, instance, message_id, first..=last))
            }
            Kind::Notice | Kind::Call(_) => {}
        }
    }

    /// The peer's last messages may lie unread in the port. A message to itself queues up behind.
    fn handle_refused(&mut self, peer: Peer) {
        self.drop_queue(peer);
        if peer != self.me {
            self.outbox.notify(self.me, &Message::Ended { peer });
        }
    }
}
