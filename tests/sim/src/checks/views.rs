//! Invariant 1: one view number has one member set and one master. All its members accepted it.

use std::collections::{BTreeMap, HashSet};

use hidra_core::membership::monitor::Monitor;
use hidra_core::node::{Identity, PerNode};
use hidra_core::view::{Ballot, View};

#[derive(Default)]
pub struct Views {
    acceptances: HashSet<(Identity, Ballot)>,
    /// Each node's last entry in `acceptances`, which spares most of the hashing.
    latest: PerNode<Option<(Identity, Ballot)>>,
    pub committed: BTreeMap<u32, View>,
}

impl Views {
    pub fn accepted(&mut self, monitor: &Monitor) {
        let acceptance = (monitor.identity(), monitor.accepted().ballot);
        if self.latest[acceptance.0.id].replace(acceptance) != Some(acceptance) {
            self.acceptances.insert(acceptance);
        }
    }

    /// Says whether this is the first node to install `view`.
    pub fn installed(&mut self, view: &View) -> bool {
        if let Some(known) = self.committed.get(&view.number()) {
            assert_eq!(known, view, "invariant 1: two views have one number");
            return false;
        }
        for id in view.members {
            let member = Identity { id, incarnation: view.entries[id].incarnation };
            let accepted = self.acceptances.contains(&(member, view.ballot));
            assert!(accepted, "invariant 1: node {id:?} never accepted {view:?}");
        }
        self.committed.insert(view.number(), view.clone());
        true
    }
}
