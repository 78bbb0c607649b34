//! How a replica gets its first state.

use crate::Style;

/// How a replica starts. An object is only ever created on request, so that one whose replicas are
/// all away is not replaced by an empty one.
#[must_use]
pub struct Start<S> {
    pub(super) state: Option<S>,
    pub(super) snapshot: Option<Vec<u8>>,
    pub(super) min_replicas: usize,
    pub(super) style: Style,
}

impl<S> Start<S> {
    /// It gets the state from the object's replicas, and waits until there is one.
    pub fn join() -> Self {
        Self { state: None, snapshot: None, min_replicas: 1, style: Style::default() }
    }

    /// It creates the object with this state. That fails if the name is in use.
    pub fn create(state: S) -> Self {
        Self { state: Some(state), ..Self::join() }
    }

    /// It creates the object from the contents of a snapshot file, likewise.
    pub fn restore(snapshot: Vec<u8>) -> Self {
        Self { snapshot: Some(snapshot), ..Self::join() }
    }

    /// The object that it creates refuses writes while it has fewer replicas. The default is 1.
    pub fn min_replicas(self, min_replicas: usize) -> Self {
        Self { min_replicas, ..self }
    }

    /// The object that it creates is replicated in this way. A replica that joins follows the object.
    pub fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }
}
