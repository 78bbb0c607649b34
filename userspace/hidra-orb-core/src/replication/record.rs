//! The records of an object's log, and the names in them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::enrolment::{Enrolment, ReplicaId};
use crate::{limits, Completion, Error, ErrorKind, Peer, Selector, Time};

/// A result or an exception, as the servant wrote it, or else a system error.
pub type Outcome = Result<Bytes, Error>;

/// What a record or a queued call costs beyond its values.
pub const OVERHEAD_BYTES: usize = 256;

/// A replicated object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Its name.
    pub name: String,
    /// Drawn when it was created, so that no later object of that name passes for it.
    pub instance: u64,
}

/// One history of an object. A create, a restore and a forced recovery each begin one, and logs of
/// two lineages are never compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// It is random.
    pub id: u64,
    /// The lineages that an operator has given up for this one, oldest first.
    pub supersedes: Vec<u64>,
}

impl Lineage {
    const MOST_SUPERSEDED: usize = 64;

    pub(super) fn supersede(&mut self, earlier: &Self) {
        for &id in earlier.supersedes.iter().chain([&earlier.id]) {
            self.supersedes.retain(|&it| it != id);
            self.supersedes.push(id);
        }
        self.supersedes.drain(..self.supersedes.len().saturating_sub(Self::MOST_SUPERSEDED));
    }
}

/// Whoever numbers invocations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Session {
    /// A process.
    Client(Peer),
    /// A replicated object, whichever replica speaks for it.
    Object(Identity),
}

/// Names an invocation, however often it is sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId {
    /// Its caller.
    pub session: Session,
    /// Its number there.
    pub sequence: u64,
}

/// A call's part in a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// None.
    Whole,
    /// The operation runs, and its update waits for the verdict.
    Prepare,
    /// The verdict that applies it.
    Commit,
    /// The one that drops it.
    Abort,
}

impl Phase {
    pub(super) fn is_verdict(self) -> bool {
        matches!(self, Self::Commit | Self::Abort)
    }
}

/// A call to a replicated object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The operation.
    pub selector: Selector,
    /// Its arguments.
    pub arguments: Bytes,
    /// The instances of the objects whose invocations wait for this one.
    pub ancestors: Vec<u64>,
    /// Its part in a transaction.
    pub phase: Phase,
}

/// A nested call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    /// The object.
    pub target: Identity,
    /// The operation.
    pub selector: Selector,
    /// Its arguments.
    pub arguments: Bytes,
    /// Its part in a transaction.
    pub phase: Phase,
}

impl Child {
    pub(super) fn verdict(target: Identity, phase: Phase) -> Self {
        Self { target, selector: Selector::Fingerprint(0), arguments: Bytes::new(), phase }
    }
}

/// What an invocation did up to one nested call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// What it drew since its last step.
    pub draws: Vec<Bytes>,
    /// The call.
    pub child: Child,
    /// Its outcome, once that is known.
    pub answer: Option<Outcome>,
}

impl Step {
    pub(super) fn bytes(&self) -> usize {
        let values = self.child.arguments.len() + self.answer.as_ref().map_or(0, outcome_bytes);
        OVERHEAD_BYTES + draw_bytes(&self.draws) + values
    }
}

/// What an execution has come to. It has changed nothing yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionResult {
    pub(super) outcome: Outcome,
    pub(super) update: Option<Bytes>,
    /// What it drew after its last nested call.
    pub(super) draws: Vec<Bytes>,
    /// For how long a read would rather wait for an update than give this outcome.
    #[serde(skip)]
    pub(super) patience: Option<Time>,
}

impl ExecutionResult {
    pub(super) fn failure(error: Error) -> Self {
        Self { outcome: Err(error), update: None, draws: Vec::new(), patience: None }
    }

    /// Itself, or a failure if it is too large to send. Only a style that `reruns` needs the draws.
    pub(super) fn within_limits(mut self, reruns: bool) -> Self {
        if !reruns {
            self.draws.clear();
        }
        let update = self.update.as_ref().map_or(0, Bytes::len);
        let largest = outcome_bytes(&self.outcome).max(update).max(draw_bytes(&self.draws));
        if largest > limits::REPLICATED_BYTES {
            let message = "the result, the update or what was drawn exceeds 4 MiB";
            return Self::failure(Error::new(ErrorKind::TooLarge, Completion::MayHaveRun, message));
        }
        self
    }

    /// A read's result travels alone and is not recorded, so it may be larger.
    pub(super) fn into_read_outcome(self) -> Outcome {
        if outcome_bytes(&self.outcome) > limits::READ_RESULT_BYTES {
            let message = "the result exceeds 12 MiB";
            return Err(Error::new(ErrorKind::TooLarge, Completion::MayHaveRun, message));
        }
        self.outcome
    }

    pub(super) fn digest(&self) -> u64 {
        digest(&(&self.outcome, &self.update))
    }
}

/// What another replica needs, beyond the metadata, to run an invocation as the serializer has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rerun {
    /// It is left out if it has an intent.
    pub invocation: Option<Invocation>,
    /// What it drew after the intent's steps.
    pub draws: Vec<Bytes>,
}

impl Rerun {
    pub(super) fn bytes(&self) -> usize {
        self.invocation.as_ref().map_or(0, Invocation::bytes) + draw_bytes(&self.draws)
    }
}

/// What an invocation does to each replica's state. Variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    None,
    Update(Bytes),
    /// Each runs it for itself, and must come to a result with this digest.
    Rerun {
        rerun: Rerun,
        digest: u64,
    },
    /// Each keeps the update until the verdict.
    Prepare(Option<Bytes>),
    Commit,
    Abort,
}

/// A current replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSyncReplica {
    /// Its port.
    pub peer: Peer,
    /// Its own id, which outlasts the port.
    pub replica: ReplicaId,
    /// The latest format that its program knows.
    pub format: u32,
}

/// One entry of the log. Variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// These are the replicas, oldest first. The first is the serializer of `epoch`. Each was in the
    /// group at `stamp`. `era` grows when the cluster was made anew, and its stamps began again.
    InSync { era: u32, epoch: u64, stamp: u64, replicas: Vec<InSyncReplica> },
    /// An invocation is over. Its result and its effect are one record, so no replica has only one.
    Outcome { request_id: RequestId, floor: u64, outcome: Outcome, effect: Effect },
    /// An invocation is about to make a nested call, whose sequence is this record's index. Its
    /// first intent also has the invocation itself.
    Intent { request_id: RequestId, invocation: Option<Invocation>, step: Step },
    /// That call is over.
    Answer { request_id: RequestId, outcome: Outcome },
    /// A session will not ask again for what is below `floor`.
    Floor { session: Session, floor: u64 },
    /// A client is gone.
    Close { client: Peer },
    /// Each replica takes a digest of its state here.
    Audit,
    /// The object runs no call from here on.
    Halt { reason: String },
    /// The replicas whose disks count from here on.
    Enrol(Enrolment),
    /// The updates that follow are in this format.
    Format(u32),
    /// An operator has had the object go on without replicas that could go on by themselves.
    Fork { lineage: Lineage, enrolment: Enrolment },
}

impl Record {
    /// At least its length in a message.
    pub(super) fn bytes(&self) -> usize {
        let values = match self {
            Self::InSync { replicas, .. } => replicas.len() * size_of::<InSyncReplica>() * 2,
            Self::Outcome { outcome, effect, .. } => {
                let effect = match effect {
                    Effect::Update(update) | Effect::Prepare(Some(update)) => update.len(),
                    Effect::Rerun { rerun, .. } => rerun.bytes(),
                    Effect::None | Effect::Prepare(None) | Effect::Commit | Effect::Abort => 0,
                };
                outcome_bytes(outcome) + effect
            }
            Self::Halt { reason } => reason.len(),
            Self::Intent { invocation, step, .. } => {
                invocation.as_ref().map_or(0, Invocation::bytes) + step.bytes()
            }
            Self::Answer { outcome, .. } => outcome_bytes(outcome),
            Self::Enrol(_) | Self::Fork { .. } => 4 * OVERHEAD_BYTES,
            Self::Floor { .. } | Self::Close { .. } | Self::Audit | Self::Format(_) => 0,
        };
        OVERHEAD_BYTES + values
    }
}

impl Invocation {
    pub(crate) fn bytes(&self) -> usize {
        let name = if let Selector::Name(name) = &self.selector { name.len() } else { 0 };
        OVERHEAD_BYTES + name + self.arguments.len() + self.ancestors.len() * 2 * size_of::<u64>()
    }
}

pub(super) fn outcome_bytes(outcome: &Outcome) -> usize {
    outcome.as_ref().map_or_else(|error| error.message().len(), Bytes::len)
}

fn draw_bytes(draws: &[Bytes]) -> usize {
    draws.iter().map(|draw| draw.len() + size_of::<u64>()).sum()
}

/// Enough to tell a fault, though not a forgery.
pub(super) fn digest(value: &impl Serialize) -> u64 {
    XxHash64::oneshot(0, &postcard::to_stdvec(value).expect("its parts have known lengths"))
}
