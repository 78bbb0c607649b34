//! How a replica starts.

use super::log::Log;
use super::metadata::Metadata;
use super::record::Lineage;
use super::settings::Settings;
use super::storage::{Found, Store};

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
