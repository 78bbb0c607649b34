//! Invariant 17: a step that waits for fencing starts only once every node that was excluded
//! without an orderly goodbye has been reset.

use std::collections::BTreeMap;

use hidra_core::node::NodeId;
use hidra_core::view::View;

use crate::Id;

/// By node and `joined`: the last view in which a machine that is still on held a lease, under a
/// charter that demands its watchdog.
#[derive(Default)]
pub struct Resets(BTreeMap<(Id, u32), u32>);

impl Resets {
    pub fn leased(&mut self, id: Id, view: &View) {
        self.0.insert((id, view.entries[NodeId::new(id).unwrap()].joined), view.number());
    }

    /// The machine lost power, or an operator has seen to it that it touches nothing.
    pub fn harmless(&mut self, id: Id) {
        self.0.retain(|&(other, _), _| other != id);
    }

    /// A charter without watchdogs is in force, which promises nothing.
    pub fn waive(&mut self) {
        self.0.clear();
    }

    pub fn step_started(&self, at: Id, view: &View) {
        for (&(id, joined), _) in self.0.iter().filter(|(_, &last)| last < view.number()) {
            let node = NodeId::new(id).unwrap();
            assert!(
                view.members.contains(node) && view.entries[node].joined == joined,
                "invariant 17: node {at} started work in {view:?}, and node {id} is not reset",
            );
        }
    }
}
