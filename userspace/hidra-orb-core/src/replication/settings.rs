//! What is chosen for an object, and for each of its replicas.

use serde::{Deserialize, Serialize};

use super::style::Style;
use crate::Interface;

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
    /// Whether its operations and updates never block, so that the event loop can run them.
    pub is_nonblocking: bool,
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
