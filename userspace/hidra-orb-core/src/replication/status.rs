//! How a replica starts, and what can be seen of it.

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::metadata::Metadata;
use super::record::{Index, Lineage};
use super::storage::{Found, Store};
use super::wire::LogPosition;
use super::Style;
use crate::{Error, Interface, Peer};

/// What an object is given when it is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How many replicas a write needs, if not the default.
    pub min_replicas: Option<usize>,
    /// How it is replicated.
    pub style: Style,
    /// Whether it is kept in memory only.
    pub is_volatile: bool,
}

/// What a replica's program is, and has chosen for itself.
#[derive(Clone, Copy)]
pub struct Program {
    /// The object's interface.
    pub interface: &'static Interface,
    /// The version of the snapshots and updates that it writes.
    pub format: u32,
    /// The earliest that it can read.
    pub oldest_format: u32,
    /// Whether it answers reads on the lease alone.
    pub trusts_lease: bool,
    /// It takes no snapshot of its own accord until it has logged so much.
    pub checkpoint_bytes: u64,
}

impl Program {
    /// Whether it can read a state of this interface and format. If not, says what the two are.
    pub fn check(&self, interface: &str, format: u32) -> Result<(), String> {
        let Self { interface: own, format: latest, oldest_format: oldest, .. } = *self;
        if interface == own.id && (oldest..=latest).contains(&format) {
            return Ok(());
        }
        let known = match oldest < latest {
            true => format!("formats {oldest} to {latest}"),
            false => format!("format {latest}"),
        };
        Err(format!("{interface} in format {format}, not {} in {known}", own.id))
    }
}

/// Where a replica comes from. Each `seed` must be random. One that has not `found` a folder stores
/// nothing.
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Origin {
    /// It creates the object from the state that its servant has, unless the folder has a state.
    Create { seed: u64, settings: Settings, found: Option<Found> },
    /// It creates the object in any case, in place of the lineage that the state was `saved` from.
    Restore { seed: u64, settings: Settings, found: Option<Found>, saved: Option<Lineage> },
    /// It has the folder's state, or else waits to be given one.
    Join { seed: u64, found: Option<Found> },
    /// It was a replica on an earlier port, and its servant still has that state.
    Return(Box<RecoveredState>),
}

/// What a replica takes from one port to the next.
pub struct RecoveredState {
    pub(super) id: u64,
    pub(super) metadata: Metadata,
    pub(super) log: Log,
    pub(super) store: Option<Store>,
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
            Stage::Serializer => (self.end - self.commit).min(self.style.slack()),
            _ => 0,
        }
    }
}
