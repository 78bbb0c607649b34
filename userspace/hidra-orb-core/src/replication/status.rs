//! How a replica starts, and what can be seen of it.

use serde::{Deserialize, Serialize};

use super::metadata::Metadata;
use super::record::Index;
use super::Style;
use crate::{Error, Peer};

/// Where a replica comes from. Each `seed` must be random.
pub enum Origin {
    /// It creates the object, from the state that its servant has.
    Create {
        /// The object's instance.
        seed: u64,
        /// How many replicas a write needs.
        min_replicas: usize,
        /// How it is replicated.
        style: Style,
    },
    /// It has no state, and waits to be given one.
    Join {
        /// The replica's id.
        seed: u64,
    },
    /// It was a replica on an earlier port, and its servant still has that state.
    Return(RecoveredState),
}

/// What a replica takes from one port to the next.
pub struct RecoveredState {
    pub(super) id: u64,
    pub(super) metadata: Box<Metadata>,
}

/// What a replica is doing. Variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It has no state, and no replica has offered one.
    Waiting,
    /// It has a state that may be out of date, and waits for the other replicas.
    Dormant,
    /// It is getting the state.
    Seeding,
    /// It is current.
    Cohort,
    /// It is current, and orders the writes.
    Serializer,
    /// It was retired, or could not go on.
    Ended(Result<(), Error>),
}

impl Stage {
    /// Whether it serves, and commits wait for it.
    pub fn is_current(&self) -> bool {
        matches!(self, Self::Cohort | Self::Serializer)
    }
}

/// A replica at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// What it is doing.
    pub stage: Stage,
    /// The object's instance, or 0 if it has no state.
    pub instance: u64,
    /// The current replicas as it knows them, the serializer first.
    pub replicas: Vec<Peer>,
    /// How many a write needs.
    pub min_replicas: usize,
    /// Where its log ends.
    pub end: Index,
    /// How much of it is known to be committed.
    pub commit: Index,
    /// How much of it the servant has applied.
    pub applied: Index,
    /// How many records it keeps.
    pub logged: usize,
    /// How many results it keeps for retries.
    pub retained_results: usize,
    /// How many invocations have made nested calls, and are not over.
    pub intents: usize,
    /// How the object is replicated.
    pub style: Style,
    /// The name of the object whose verdict it awaits.
    pub prepared_for: Option<String>,
    /// Why the object has stopped for good.
    pub halted: Option<String>,
}

impl Status {
    /// How many records a serializer has that may have been answered, and are not committed.
    pub fn at_risk(&self) -> Index {
        match self.stage {
            Stage::Serializer => (self.end - self.commit).min(self.style.slack()),
            _ => 0,
        }
    }
}
