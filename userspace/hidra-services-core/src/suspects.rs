//! The nodes that may still have some of a service, although none of their holders is in its line.
//!
//! A manager that has just joined suspects all nodes. From then on it sees how each holder ends.

use std::collections::BTreeMap;

use crate::{NodeId, Peer, Stamp, View};

#[derive(Clone, Copy)]
struct Suspicion {
    /// It is about what happened up to this change of the groups.
    since: Stamp,
    /// And about memberships of the node that began in this view or earlier.
    joined: u32,
    /// Whether the node is known to have had a holder.
    is_known: bool,
}

#[derive(Default)]
pub struct Suspects(BTreeMap<NodeId, Suspicion>);

impl Suspects {
    pub fn all(view: &View, since: Stamp) -> Self {
        let suspicion = Suspicion { since, joined: view.number, is_known: false };
        Self(view.hosts().map(|node| (node, suspicion)).collect())
    }

    /// A holder has ended without confirming its stop.
    pub fn add(&mut self, holder: Peer, since: Stamp) {
        self.0.insert(holder.node, Suspicion { since, joined: holder.joined, is_known: true });
    }

    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn clear(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// `is_harmless` is given a node, and the latest view in which the suspected membership can have begun.
    pub fn clear_if(&mut self, is_harmless: impl Fn(NodeId, u32) -> bool) {
        self.0.retain(|&node, it| !is_harmless(node, it.joined));
    }

    /// Another manager had the same doubts as of `seen`, so what it no longer suspects has been cleared.
    pub fn learn(&mut self, theirs: &BTreeMap<NodeId, bool>, seen: Stamp) {
        self.0.retain(|node, it| {
            it.is_known |= theirs.get(node) == Some(&true);
            seen < it.since || theirs.contains_key(node)
        });
    }

    /// Whether a node has been out of the view since it had a holder.
    pub fn has_dropped_out(&self, node: NodeId, view: &View) -> bool {
        let is_back = |it: &Suspicion| it.is_known && view.members.get(&node) > Some(&it.joined);
        !view.has(node) || self.0.get(&node).is_some_and(is_back)
    }

    /// Each, and whether it is known to have had a holder.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, bool)> + '_ {
        self.0.iter().map(|(&node, it)| (node, it.is_known))
    }
}
