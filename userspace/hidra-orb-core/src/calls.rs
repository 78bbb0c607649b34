//! The calls that this ORB has made, and that are not over.

use serde::{Deserialize, Serialize};

use crate::deadlines::Deadlines;
use crate::{DequeMap, Peer, Time};

/// Names a call within the ORB that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);

#[derive(Default)]
pub struct Calls {
    pending: DequeMap<CallId, (Peer, Time)>,
    deadlines: Deadlines,
}

impl Calls {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn insert(&mut self, call: CallId, server: Peer, deadline: Time) {
        self.pending.insert(call, (server, deadline));
        self.deadlines.insert(call, deadline);
    }

    pub fn remove(&mut self, call: CallId) -> bool {
        let removed = self.pending.remove(call);
        removed.map(|(_, deadline)| self.deadlines.remove(call, deadline)).is_some()
    }

    pub fn server(&self, call: CallId) -> Option<Peer> {
        self.pending.get(call).map(|&(server, _)| server)
    }

    pub fn to(&self, wanted: impl Fn(Peer) -> bool) -> Vec<CallId> {
        self.pending.iter().filter(|(_, it)| wanted(it.0)).map(|(call, _)| call).collect()
    }

    /// The call that runs out first.
    pub fn earliest(&self) -> Option<(Time, CallId)> {
        self.deadlines.earliest()
    }
}
