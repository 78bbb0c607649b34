//! What can be seen of a replica.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::index::Index;
use super::style::Style;
use super::wire::LogPosition;
use crate::{Error, Peer};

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
    /// It travels apart, since programs of the first release read the rest.
    #[serde(skip)]
    pub details: Details,
}

/// More of a replica's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// How new its state is.
    pub position: LogPosition,
    /// How much of its log all current replicas are known to hold.
    pub held: Index,
    /// How much of it is on its disk.
    pub stored: Index,
    /// The format of the object's updates.
    pub format: u32,
    /// The nodes of the enrolled replicas. A volatile object has none.
    pub enrolled: Vec<u32>,
    /// Those of them that are not current or, if this one is dormant, that it waits for.
    pub awaited: Vec<u32>,
    /// On how many nodes there is a current replica that counts.
    pub current_copies: usize,
    /// Whether those are enough for a read.
    pub can_read: bool,
    /// Whether they are for a write.
    pub can_write: bool,
    /// Whether it is current, has the state, and is enrolled if it ever will be.
    pub is_ready: bool,
    /// Whether it has not created the object, and its servant has the state that it had stored.
    pub has_resumed: bool,
    /// What is wrong with its disk.
    pub disk_fault: Option<String>,
}

impl Status {
    /// How many records a serializer has that may have been answered, and are not committed.
    pub fn at_risk(&self) -> Index {
        match self.stage {
            Stage::Serializer => (self.end - self.commit).min(self.style.max_loss()),
            _ => 0,
        }
    }
}

/// "node 2", or "nodes 2 3".
pub fn name_nodes(nodes: &[u32]) -> String {
    let noun = if nodes.len() == 1 { "node" } else { "nodes" };
    BTreeSet::from_iter(nodes).into_iter().fold(noun.into(), |text, node| format!("{text} {node}"))
}
