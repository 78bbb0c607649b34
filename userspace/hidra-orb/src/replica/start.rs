//! How a replica gets its first state.

use hidra_orb_core::replication::Settings;

use crate::Style;

/// How a replica starts. An object is only ever created on request, so that one whose replicas are
/// all away is not replaced by an empty one.
#[must_use]
pub struct Start<S> {
    pub(super) state: Option<S>,
    pub(super) snapshot: Option<Vec<u8>>,
    pub(super) is_volatile: bool,
    pub(super) trusts_lease: bool,
    pub(super) is_nonblocking: bool,
    min_replicas: Option<usize>,
    style: Option<Style>,
}

impl<S> Start<S> {
    /// It resumes the data that it has stored. Without any, it gets the state from the object's
    /// replicas, and waits until there is one.
    pub fn join() -> Self {
        Self {
            state: None,
            snapshot: None,
            is_volatile: false,
            trusts_lease: false,
            is_nonblocking: false,
            min_replicas: None,
            style: None,
        }
    }

    /// It creates the object with this state, which fails if the name is in use. If it has stored
    /// data, it joins instead.
    pub fn create(state: S) -> Self {
        Self { state: Some(state), ..Self::join() }
    }

    /// It creates the object from the contents of a snapshot file, with the settings saved there.
    /// Stored data is moved aside, here and on each replica that comes back. It fails if the object
    /// has a current replica.
    pub fn restore(snapshot: Vec<u8>) -> Self {
        Self { snapshot: Some(snapshot), ..Self::join() }
    }

    /// The object that it creates answers a write once that is on so many nodes' disks. The default
    /// is half of its replicas, rounded up, and 1 for a volatile object.
    pub fn min_replicas(self, min_replicas: usize) -> Self {
        Self { min_replicas: Some(min_replicas.max(1)), ..self }
    }

    /// The object that it creates is replicated in this way. A replica that joins follows the object.
    pub fn style(self, style: Style) -> Self {
        Self { style: Some(style), ..self }
    }

    /// This replica uses no disk, and the object that it creates is lost with its last replica.
    pub fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    /// This replica answers reads on its lease alone, which saves a round trip. They can then be
    /// stale on a virtual machine that was frozen together with its clock.
    pub fn lease_reads(self) -> Self {
        Self { trusts_lease: true, ..self }
    }

    /// This replica's operations and updates take microseconds and never wait, so they run in the event
    /// loop and need no other thread. They may make no calls, and may not use their `Host` or `Replica`.
    /// One that blocks holds up all of its host.
    pub fn nonblocking(self) -> Self {
        Self { is_nonblocking: true, ..self }
    }

    /// What was asked for, and otherwise what was `saved`.
    pub(super) fn settings(&self, saved: Settings) -> Settings {
        Settings {
            min_replicas: self.min_replicas.or(saved.min_replicas),
            style: self.style.unwrap_or(saved.style),
            is_volatile: self.is_volatile || saved.is_volatile,
        }
    }
}
