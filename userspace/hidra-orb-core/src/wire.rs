//! The messages between ORBs: a version byte, and then a [`Message`] in postcard.
//!
//! Variants are only ever added at the end. A message that cannot be read is ignored, so a later
//! release can offer a new kind and go on with these if no answer comes.

use serde::{Deserialize, Serialize};

use crate::replication::{GroupMessage, Identity, Query, Reply};
use crate::{CallId, Error, JobId, ObjectId, Peer, Target};

const VERSION: u8 = 1;
/// Most messages fit in this.
const USUAL_BYTES: usize = 128;

/// Arguments or a result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    /// The references in it, which the bytes name by their places here.
    pub references: Vec<Target>,
    /// The values.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// Which operation is meant, and how its values are written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    /// The one with this fingerprint, in postcard.
    Fingerprint(u64),
    /// The one with this name, in JSON.
    Name(String),
}

/// A running call that another is nested in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    /// The ORB that runs it.
    pub owner: Peer,
    /// Its id there.
    pub job: JobId,
}

/// What a caller wants back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expects {
    /// A [`Message::Reply`].
    Reply {
        /// The id to answer with.
        call: CallId,
        /// For how many more microseconds it would wait when the call was made.
        patience_us: u64,
        /// The calls that wait for this one, outermost first.
        ancestors: Vec<Ancestor>,
    },
    /// A [`Message::Consumed`].
    Nothing,
}

/// A call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The receiver's object.
    pub object: ObjectId,
    /// The operation.
    pub selector: Selector,
    /// Whether it is one-way.
    pub expects: Expects,
    /// The arguments.
    pub arguments: Payload,
}

/// What one ORB says to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Message {
    /// It only makes the transport report the receiver's end.
    Hello,
    /// From an ORB to itself: whatever `peer` sent has been read by now.
    Ended { peer: Peer },
    /// A call.
    Call(Invocation),
    /// Its outcome.
    Reply { call: CallId, outcome: Result<Payload, Error> },
    /// A one-way call is over, and frees so much of the sender's window.
    Consumed { cost: u32 },
    /// The sender is about to give `holder` a reference to each of the receiver's `objects`.
    Grant { message_id: u64, holder: Peer, objects: Vec<ObjectId> },
    /// They are counted.
    Granted { message_id: u64 },
    /// One of them was not sent after all.
    Revoke { holder: Peer, object: ObjectId },
    /// The sender has dropped so many references that it had from `grantor`.
    Release { grantor: Peer, object: ObjectId, copies: u64 },
    /// `grantor` is gone. Which of the sender's objects did it give to the receiver?
    Recount { grantor: Peer },
    /// The answer, without those that have been released.
    Counts { grantor: Peer, copies: Vec<(ObjectId, u64)> },
    /// From a client to a replica.
    Query { object: Identity, query: Query },
    /// From a replica to a client.
    Replicated { object: Identity, reply: Reply },
    /// A message of the first release's replicas, which only get a refusal. `tags` is how it starts.
    ForeignGroupMessage { name: String, stamp: u64, tags: (u8, u8) },
    /// Between the members of a name's group. The sender has seen its changes up to `stamp`.
    GroupMessage { name: String, stamp: u64, message: GroupMessage },
    /// The sender reads `Queries`. A replica's ORB tells each client once.
    TakesBatches,
    /// Several queries, in order. Their sender reads `Replies`.
    Queries { object: Identity, queries: Vec<Query> },
    /// Several replies, in order.
    Replies { object: Identity, replies: Vec<Reply> },
}

impl Message {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        bytes.push(VERSION);
        postcard::to_extend(self, bytes).expect("a message has a known length")
    }

    /// The message in `bytes`, if this release knows it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
    }
}
