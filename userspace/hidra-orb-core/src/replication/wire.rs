//! The messages of replication. Variants are only ever added at the end.

use serde::{Deserialize, Serialize};

use super::enrolment::ReplicaId;
use super::index::Index;
use super::record::{
    ExecutionResult, Invocation, Lineage, Outcome, Record, RequestId, Rerun, Step,
};
use super::storage::Chunk;
use crate::{CallId, Error, Peer};

/// From a client to a replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// Where is the object? It is answered once the replica knows of an epoch past `after`.
    Locate { after: u64 },
    /// A call to a `local` operation, for any replica.
    Read { call: CallId, invocation: Invocation },
    /// Any other call.
    Write(WriteQuery),
    /// Only raises the session's floor, to the sequence of `request_id`.
    Forget { call: CallId, epoch: u64, request_id: RequestId },
    /// A write that was refused, and may have run before. It waits until there are enough replicas.
    WriteWhenAble(WriteQuery),
}

/// A call for the serializer of `epoch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteQuery {
    pub call: CallId,
    pub epoch: u64,
    pub request_id: RequestId,
    pub floor: u64,
    pub patience_us: u64,
    pub invocation: Invocation,
}

impl Query {
    pub fn call(&self) -> Option<CallId> {
        match *self {
            Self::Write(WriteQuery { call, .. })
            | Self::WriteWhenAble(WriteQuery { call, .. })
            | Self::Read { call, .. }
            | Self::Forget { call, .. } => Some(call),
            Self::Locate { .. } => None,
        }
    }

    /// The answer of one that cannot serve it.
    pub fn refusal(&self, absence: Absence) -> Reply {
        match *self {
            Self::Write(WriteQuery { epoch, .. })
            | Self::WriteWhenAble(WriteQuery { epoch, .. })
            | Self::Forget { epoch, .. } => Reply::Deposed { epoch },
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
    /// This sending of a write will not run. Too few replicas are left to record even that, so it
    /// says nothing about an earlier one.
    Refused { call: CallId, error: Error },
    /// The object is lost once it has no replica.
    Volatile,
    /// The nodes whose replicas a dormant object waits for.
    Awaiting(Vec<u32>),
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
    Creating,
    /// It has no state that counts. Its program knows formats up to `format`.
    Blank { replica: ReplicaId, format: u32 },
    /// It will say what it has once that is on its disk.
    Flushing { replica: ReplicaId },
    /// Its disk has failed. It joins anew when that works again.
    Faulty { replica: ReplicaId },
    /// It has the state that it had when it stopped.
    Stale { lineage: Lineage, is_volatile: bool, position: LogPosition, format: u32 },
    /// It is current, or is taking the log of a replica that is. The object is in `format`.
    Live { replica: ReplicaId, lineage: Lineage, interface: String, format: u32 },
}

impl MemberStatus {
    pub fn replica(&self) -> Option<ReplicaId> {
        match *self {
            Self::Foreign | Self::Creating => None,
            Self::Stale { position: LogPosition { replica, .. }, .. }
            | Self::Blank { replica, .. }
            | Self::Flushing { replica }
            | Self::Faulty { replica }
            | Self::Live { replica, .. } => Some(replica),
        }
    }
}

/// How new a stale replica's state is. The greatest goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    /// The era of its last record.
    pub era: u32,
    /// That record's epoch.
    pub epoch: u64,
    /// Its index.
    pub end: Index,
    /// Nobody would wait for one that no in-sync set names, so it must not win a tie.
    pub is_in_sync: bool,
    /// It breaks any other tie.
    pub replica: ReplicaId,
}

/// From one member of an object's group to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupMessage {
    /// It is sent to each member on joining, and on any change.
    MemberStatus(MemberStatus),
    /// The sender is to be the serializer. Its log ends at `end`.
    Takeover { epoch: u64, end: Index },
    /// Records past that, the first of which follows `after`.
    Tail { epoch: u64, after: Index, records: Vec<Record> },
    /// The last answer to `Takeover`: where the sender's log ends, if it is current.
    Report { epoch: u64, end: Option<Index> },
    /// From a serializer.
    ToCohort { epoch: u64, body: ToCohort },
    /// To one.
    ToSerializer { epoch: u64, body: ToSerializer },
    /// Is the sender still current? It knows the in-sync set of this era, epoch and index.
    Confirm { round: u64, in_sync: (u32, u64, Index) },
    /// As far as the sender knows, it is.
    Confirmed { round: u64 },
}

/// What a serializer tells another replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToCohort {
    /// The next records.
    Append { records: Vec<Record>, watermarks: Watermarks },
    /// The receiver is to coordinate an invocation, which has made these nested calls before.
    Execute { request_id: RequestId, invocation: Invocation, steps: Vec<Step> },
    /// The outcome of its latest nested call.
    Answer { request_id: RequestId, outcome: Outcome },
    /// If the receiver's status is still `seen`, it is to learn the log, which ends at `end` now.
    Offer { seen: MemberStatus, end: Index, method: CatchUpMethod },
    /// The next part of the image that was offered.
    Seed(Chunk),
    /// It cannot be made a replica.
    Reject(Error),
    /// It is to run an invocation up to its next nested call or its end, and report a digest.
    Check { round: u64, request_id: RequestId, rerun: Rerun },
    /// It has asked to retire, and no longer counts.
    Release,
}

/// How a learner gets what it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatchUpMethod {
    /// Its own log is continued.
    Log,
    /// An image comes first.
    Image { is_volatile: bool },
}

/// How far an object's replicas are, taken together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermarks {
    /// Every current replica holds the records up to this.
    pub held: Index,
    /// They are on enough disks too.
    pub commit: Index,
    /// They are on the disks of all enrolled replicas, so none can return without them.
    pub everywhere: Index,
}

impl Watermarks {
    /// What one whose log ends at `end` may take from them.
    pub fn up_to(self, end: Index) -> Self {
        let [held, commit, everywhere] =
            [self.held, self.commit, self.everywhere].map(|it| it.min(end));
        Self { held, commit, everywhere }
    }
}

/// What a replica tells its serializer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToSerializer {
    /// How far it is.
    Ack(Ack),
    /// An invocation that it coordinates wants to make a nested call.
    Nest { request_id: RequestId, step: Step },
    /// One is over.
    Executed { request_id: RequestId, result: ExecutionResult },
    /// It has so much of the image.
    Seeded { offset: u64 },
    /// The answer to `Check`.
    Checked { round: u64, digest: u64 },
    /// Its state's digest at an `Audit`, if the object is checked.
    Audited { index: Index, digest: u64 },
    /// It has changed since the status that an offer was for.
    Declined,
    /// It has given up an execution that waited for a nested call, and held up other work.
    Suspended { request_id: RequestId },
}

/// How far a replica is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// Where its log ends.
    pub held: Index,
    /// How much of it is on its disk.
    pub stored: Index,
    /// How much of it the servant has yet to apply.
    pub backlog_mib: usize,
    /// Its reads are waiting to hear of this index's commit.
    pub wanted: Index,
    pub is_retiring: bool,
}
