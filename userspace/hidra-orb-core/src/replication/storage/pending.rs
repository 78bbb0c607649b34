//! A snapshot that is on its way to the disk.

use std::mem::take;

use bytes::Bytes;

use super::{Action, Head, PARTIAL};
use crate::replication::index::Index;

/// Where a snapshot comes from.
pub enum Source {
    /// The replica has created the object, whose log ends at `end`.
    Creation { end: Index, format: u32 },
    /// It takes one of its own, to shorten its log.
    Checkpoint { format: u32 },
    /// The serializer sends it. Its head is known once all has come.
    Download(Option<Box<Head>>),
}

pub(super) struct PendingSnapshot {
    pub generation: u64,
    pub source: Source,
    /// What is in no job yet.
    pub chunks: Vec<Bytes>,
    /// How much has been given, how much of that is in jobs, and how much on the disk.
    pub given: u64,
    pub planned: u64,
    pub written: u64,
    pub is_complete: bool,
    pub is_staged: bool,
}

impl PendingSnapshot {
    /// Each part is synced, so that no sync of a log has to wait for much.
    pub fn write_chunks(&mut self) -> Vec<Action> {
        let mut actions = Vec::new();
        if self.planned == 0 {
            actions.extend([Action::MakeFolder(".".into()), Action::Remove(PARTIAL.into())]);
        }
        for bytes in take(&mut self.chunks) {
            let offset = self.planned;
            self.planned += bytes.len() as u64;
            actions.push(Action::Write { path: PARTIAL.into(), offset, bytes });
        }
        actions.push(Action::Sync(vec![PARTIAL.into()]));
        actions
    }
}
