//! Invariant 2: view numbers and incarnations never go back, across reboots too.

use std::collections::BTreeMap;

use hidra_core::membership::monitor::Monitor;

use crate::Id;

#[derive(Default)]
pub struct Growth(BTreeMap<Id, Seen>);

#[derive(Default)]
struct Seen {
    view: u32,
    incarnation: u32,
    /// Whether a run has started that has yet to be seen.
    is_new_run: bool,
    view_of_this_run: u32,
}

impl Growth {
    /// Says whether the node has installed a view since it was last seen.
    pub fn advanced(&mut self, id: Id, monitor: &Monitor) -> bool {
        let seen = self.0.entry(id).or_default();
        if std::mem::take(&mut seen.is_new_run) {
            let incarnation = monitor.identity().incarnation;
            assert!(incarnation > seen.incarnation, "invariant 2: node {id} reused {incarnation}");
            (seen.incarnation, seen.view_of_this_run) = (incarnation, 0);
        }
        let view = monitor.installed().number();
        if view == seen.view_of_this_run {
            return false;
        }
        assert!(view > seen.view, "invariant 2: node {id} went from view {} to {view}", seen.view);
        (seen.view, seen.view_of_this_run) = (view, view);
        true
    }

    pub fn started(&mut self, id: Id) {
        self.0.entry(id).or_default().is_new_run = true;
    }

    /// A new disk starts the incarnations again. The views must still grow.
    pub fn wiped(&mut self, id: Id) {
        self.0.entry(id).or_default().incarnation = 0;
    }
}
