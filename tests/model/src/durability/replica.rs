//! What one replica holds and believes.

use std::fmt;

use hidra_orb_core::replication::Index;

use super::log::{Epoch, Log};

/// How many replicas a run may have in all. A replica's id is its place among them.
pub const MAX_REPLICAS: usize = 6;

#[derive(Clone, PartialEq, Hash)]
pub struct Replica {
    pub node: u32,
    pub role: Role,
    /// What it has in memory. That of a stale replica is what it has on disk.
    pub log: Log,
    pub disk: Log,
    /// The group has evicted it, and it does not know.
    pub is_frozen: bool,
    pub is_retiring: bool,
    /// While it lacks a committed write: who has confirmed a read that began when it first did.
    pub confirmed: [bool; MAX_REPLICAS],
}

#[derive(Clone, PartialEq, Hash)]
pub enum Role {
    /// It is down, dormant or a learner. It may start at any moment, so these need no distinction.
    Stale,
    Following(Epoch),
    Leading(Serializer),
    /// It has retired, or its disk or its node is lost. Only the checks look at its disk.
    Gone,
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Serializer {
    pub epoch: Epoch,
    pub committed: Index,
    /// How much of the log each follower has acknowledged in memory.
    pub held: [u8; MAX_REPLICAS],
    /// How much of it each replica has acknowledged on disk, in this epoch.
    pub on_disk: [u8; MAX_REPLICAS],
}

impl Replica {
    pub fn blank(node: u32) -> Self {
        Self {
            node,
            role: Role::Stale,
            log: Log::default(),
            disk: Log::default(),
            is_frozen: false,
            is_retiring: false,
            confirmed: [false; MAX_REPLICAS],
        }
    }

    /// The epoch in which it believes that it is current.
    pub fn epoch(&self) -> Option<Epoch> {
        match &self.role {
            Role::Following(epoch) | Role::Leading(Serializer { epoch, .. }) => Some(*epoch),
            Role::Stale | Role::Gone => None,
        }
    }

    /// Whether it is current, and not only believes so.
    pub fn is_live(&self) -> bool {
        self.epoch().is_some() && !self.is_frozen
    }

    pub fn serializer(&self) -> Option<&Serializer> {
        match &self.role {
            Role::Leading(serializer) => Some(serializer),
            _ => None,
        }
    }

    /// Whether its disk has a state of this log.
    pub fn stores(&self, log: &Log) -> bool {
        self.disk.end() > 0 && log.starts_with(&self.disk)
    }

    /// Syncs one more record of a log, or replaces what the disk has by all of it.
    pub fn store(&mut self, log: &Log) {
        let end = if self.stores(log) { self.disk.end() + 1 } else { log.end() };
        self.disk = log.prefix(end).clone();
    }

    /// Loses all that is not on disk. A gentler stop is this one after more syncs.
    pub fn stop(&mut self, role: Role) {
        let (log, disk) = (self.disk.clone(), self.disk.clone());
        *self = Self { role, log, disk, ..Self::blank(self.node) };
    }
}

/// Shows its role, and then the epoch and end of its log in memory and on disk.
impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let role = match self.role {
            Role::Stale => "stale",
            Role::Following(_) => "follows",
            Role::Leading(_) => "leads",
            Role::Gone => return f.pad("gone"),
        };
        let frozen = if self.is_frozen { "frozen, " } else { "" };
        let ((epoch, end), (disk_epoch, disk_end)) = (self.log.rank(), self.disk.rank());
        f.pad(&format!("{frozen}{role} {epoch}:{end} disk {disk_epoch}:{disk_end}"))
    }
}
