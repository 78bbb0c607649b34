//! Where the parts of replication put their output.

use std::collections::VecDeque;

use super::record::{Identity, Invocation, Outcome, Roi, Session};
use super::wire::Reply;
use crate::outbox::Outbox;
use crate::wire::Message;
use crate::{Event, Peer, Time};

/// A nested call, or the end of one, on its way between a serializer and this ORB's client side.
pub enum Errand {
    Call {
        /// The invocation that waits, and its object's name.
        parent: (String, Roi),
        target: Identity,
        roi: Roi,
        floor: u64,
        invocation: Invocation,
        /// It waits for a dormant object, as one must that an earlier serializer may have sent.
        is_repeated: bool,
    },
    Forget {
        target: Identity,
        session: Session,
        floor: u64,
    },
    Answer {
        parent: (String, Roi),
        sequence: u64,
        outcome: Outcome,
    },
}

pub struct Post<'a> {
    pub me: Peer,
    pub now: Time,
    pub outbox: &'a mut Outbox,
    pub events: &'a mut VecDeque<Event>,
    pub errands: &'a mut VecDeque<Errand>,
}

impl Post<'_> {
    pub fn send(&mut self, to: Peer, message: &Message) {
        self.outbox.notify(to, message);
    }

    pub fn reply(&mut self, to: Peer, object: Identity, reply: Reply) {
        self.send(to, &Message::Replicated { object, reply });
    }
}
