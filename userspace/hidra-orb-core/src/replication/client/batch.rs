//! Gathering the calls of one flush into one message for each replica.

use crate::outbox::{Kind, MessageId, Outbox};
use crate::replication::record::Identity;
use crate::replication::wire::Query;
use crate::wire::Message;
use crate::{limits, CallId, Peer};

struct Batch {
    to: Peer,
    message_id: MessageId,
    first: CallId,
    last: CallId,
    queries: Vec<Query>,
    bytes: usize,
}

/// Calls are added in rising order. [`Self::post`] must follow.
#[derive(Default)]
pub struct Batches(Vec<Batch>);

/// Takes a call out of its message, unless that has left. The others keep their place in the outbox.
pub fn withdraw(outbox: &mut Outbox, message_id: MessageId, call: CallId) {
    let Some(outgoing) = outbox.withdraw(message_id) else { return };
    if let Some(Message::Queries { object, mut queries }) = Message::decode(&outgoing.bytes) {
        queries.retain(|query| query.call() != Some(call));
        if !queries.is_empty() {
            let bytes = Message::Queries { object, queries }.encode();
            outbox.post(message_id, outgoing.to, outgoing.kind, bytes);
        }
    }
}

impl Batches {
    /// Returns the message that the call is in.
    pub fn add(
        &mut self,
        outbox: &mut Outbox,
        (to, call): (Peer, CallId),
        query: Query,
        bytes: usize,
    ) -> MessageId {
        let has_room = |it: &&mut Batch| it.bytes < limits::BATCH_BYTES && outbox.takes_batches(to);
        if let Some(batch) = self.0.iter_mut().rfind(|it| it.to == to).filter(has_room) {
            (batch.last, batch.bytes) = (call, batch.bytes + bytes);
            batch.queries.push(query);
            return batch.message_id;
        }
        let (message_id, queries) = (outbox.next_message_id(), vec![query]);
        self.0.push(Batch { to, message_id, first: call, last: call, queries, bytes });
        message_id
    }

    pub fn post(self, outbox: &mut Outbox, object: &Identity) {
        for Batch { to, message_id, first, last, queries, .. } in self.0 {
            let (kind, object) =
                (Kind::Queries { instance: object.instance, first, last }, object.clone());
            let message = match <[Query; 1]>::try_from(queries) {
                Ok([query]) => Message::Query { object, query },
                Err(queries) => Message::Queries { object, queries },
            };
            outbox.post(message_id, to, kind, message.encode());
        }
    }
}
