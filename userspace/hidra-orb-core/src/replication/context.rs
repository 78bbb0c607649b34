//! Where the parts of replication put their output.

use std::collections::VecDeque;

use super::record::{Identity, Invocation, Outcome, RequestId, Session};
use super::wire::Reply;
use crate::outbox::Outbox;
use crate::wire::Message;
use crate::{Event, Peer, Time};

/// How long a nested call may take to run. It is less than its parent's caller usually waits.
pub const NESTED_PATIENCE: Time = Time::from_secs(20);
/// After so long, a nested call holds up only the calls that conflict with its parent.
pub const STALL: Time = Time::from_secs(1);

/// A nested call, or the end of one, on its way between a serializer and this ORB's client side.
pub enum NestedCall {
    Start {
        parent: Parent,
        target: Identity,
        request_id: RequestId,
        floor: u64,
        invocation: Invocation,
        /// It waits for a dormant object, as one must that an earlier serializer may have sent.
        is_repeated: bool,
        /// It waits too, unless the object is known to be lost.
        is_patient: bool,
    },
    Forget {
        target: Identity,
        session: Session,
        floor: u64,
    },
    Answer {
        parent: Parent,
        sequence: u64,
        outcome: Outcome,
    },
}

/// The invocation that waits for a nested call.
pub struct Parent {
    pub object: String,
    /// A later serializer makes the call again, and only that sending's answer tells whether it ran.
    pub epoch: u64,
    pub request_id: RequestId,
}

pub struct Context<'a> {
    pub me: Peer,
    pub now: Time,
    /// The nodes of the charter, or none if that is not known.
    pub charter: &'a [u32],
    pub outbox: &'a mut Outbox,
    pub events: &'a mut VecDeque<Event>,
    pub nested_calls: &'a mut VecDeque<NestedCall>,
}

impl Context<'_> {
    /// Whether a node is no longer in the charter.
    pub fn has_left(&self, node: u32) -> bool {
        !self.charter.is_empty() && !self.charter.contains(&node)
    }

    pub fn send(&mut self, to: Peer, message: &Message) {
        self.outbox.notify(to, message);
    }

    pub fn reply(&mut self, to: Peer, object: Identity, reply: Reply) {
        self.send(to, &Message::Replicated { object, reply });
    }
}
