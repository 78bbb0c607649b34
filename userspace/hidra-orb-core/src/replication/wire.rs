//! The messages of replication. Variants are only ever added at the end.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::{Index, Invocation, Outcome, Product, Record, RequestId, Rerun, Step};
use crate::{CallId, Error, Peer};

/// From a client to a replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// Where is the object? It is answered once the replica knows of an epoch past `after`.
    Locate { after: u64 },
    /// A call to a `local` operation, for any replica.
    Read { call: CallId, invocation: Invocation },
    /// Any other call, for the serializer of `epoch`.
    Write {
        call: CallId,
        epoch: u64,
        request_id: RequestId,
        floor: u64,
        patience_us: u64,
        invocation: Invocation,
    },
    /// Only raises the session's floor, to the sequence of `request_id`.
    Forget { call: CallId, epoch: u64, request_id: RequestId },
}

impl Query {
    /// The answer of one that cannot serve it.
    pub fn refusal(&self, absence: Absence) -> Reply {
        match *self {
            Self::Write { epoch, .. } | Self::Forget { epoch, .. } => Reply::Deposed { epoch },
            Self::Locate { .. } | Self::Read { .. } => Reply::Absent(absence),
        }
    }
}

/// From a replica to a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The answer to `Locate`.
    Located(Location),
    /// The sender is no current replica of that object.
    Absent(Absence),
    /// It is no longer the serializer of `epoch`.
    Deposed { epoch: u64 },
    /// A call is over. `in_sync_index` shows whether the client's location is out of date.
    Done { call: CallId, in_sync_index: Index, outcome: Outcome },
}

/// What one that is no current replica has instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    /// Nothing.
    Blank,
    /// A state of the object that may be out of date.
    Dormant,
    /// A current replica of another object, which has taken the name.
    Replaced,
}

/// Where an object's replicas are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub epoch: u64,
    pub in_sync_index: Index,
    pub serializer: Peer,
    pub replicas: Vec<Peer>,
    /// The fingerprints of the `local` operations that need no record.
    pub locals: Vec<u64>,
    /// Whether those too are for the serializer.
    pub has_primary: bool,
}

/// What a member of an object's group is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberStatus {
    /// No replica: it wants the name for a plain object, or is leaving.
    Foreign,
    /// It is about to create the object.
    Founding,
    /// It has no state.
    Blank { replica: u64 },
    /// It has the state that it had when it was fenced.
    Stale { instance: u64, position: LogPosition },
    /// It is current, or is taking the log of a replica that is.
    Live { instance: u64, kind: Kind },
}

/// How new a stale replica's state is. The greatest goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub epoch: u64,
    pub end: Index,
    /// Nobody would wait for one that no in-sync set names, so it must not win a tie.
    pub is_in_sync: bool,
    pub replica: u64,
}

/// What replicas must agree on to share a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    /// The repository id of the interface.
    pub interface: String,
    /// The program's version of its snapshots and updates.
    pub format: u32,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in format {}", self.interface, self.format)
    }
}

/// From one member of an object's group to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// It is sent to each member on joining, and on any change.
    MemberStatus(MemberStatus),
    /// The sender is to be the serializer. Its log ends at `end`.
    Takeover { epoch: u64, end: Index },
    /// Records past that, the first of which follows `after`.
    Tail { epoch: u64, after: Index, records: Vec<Record> },
    /// The last answer to `Takeover`: where the sender's log ends, if it is current.
    Report { epoch: u64, end: Option<Index> },
    /// From a serializer.
    Order { epoch: u64, order: Order },
    /// To one.
    Progress { epoch: u64, progress: Progress },
}

/// What a serializer tells another replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The next records, and the index up to which all replicas hold them.
    Append { records: Vec<Record>, commit: Index },
    /// The receiver is to coordinate an invocation, which has made these nested calls before.
    Execute { request_id: RequestId, invocation: Invocation, steps: Vec<Step> },
    /// The outcome of its latest nested call.
    Answer { request_id: RequestId, outcome: Outcome },
    /// Part of an image of `total` bytes: the metadata, and then a snapshot.
    Seed { offset: u64, total: u64, bytes: Bytes },
    /// It cannot be made a replica.
    Dismiss(Error),
    /// It is to run an invocation up to its next nested call or its end, and report a digest.
    Check { round: u64, request_id: RequestId, rerun: Rerun },
}

/// What a replica tells its serializer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// How far it is.
    Ack(Ack),
    /// An invocation that it coordinates wants to make a nested call.
    Nest { request_id: RequestId, step: Step },
    /// One is over.
    Executed { request_id: RequestId, product: Product },
    /// It has so much of the image.
    Seeded { offset: u64 },
    /// The answer to `Check`.
    Checked { round: u64, digest: u64 },
    /// Its state's digest at an `Audit`, if the object is checked.
    Audited { index: Index, digest: u64 },
}

/// How far a replica is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// Where its log ends.
    pub held: Index,
    /// How much of it the servant has yet to apply.
    pub backlog_mib: usize,
    /// Its reads are waiting to hear of this index's commit.
    pub wanted: Index,
}
