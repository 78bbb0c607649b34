//! The rest of invariant 1: a view holds a quorum of the charter before it and of the one after it.
//! All its members take the same charter from it, which somebody proposed.

use std::collections::BTreeMap;

use hidra_core::node::NodeId;
use hidra_core::view::View;

use crate::{Charter, Id};

pub struct Charters {
    /// The cluster's first, and each that a node has taken up as a proposal.
    pub known: Vec<Charter>,
    /// By view: its members, and the charter in force once it has committed.
    views: BTreeMap<u32, (Vec<Id>, Charter)>,
    /// Each set of nodes that an operator has vouched for.
    survivors: Vec<Vec<Id>>,
}

impl Charters {
    pub fn new(first: Charter) -> Self {
        let views = [(0, (Vec::new(), first.clone()))].into();
        Self { known: vec![first], views, survivors: Vec::new() }
    }

    pub fn proposed(&mut self, charter: &Charter) {
        self.known.push(charter.clone());
    }

    /// Takes the last proposal back.
    pub fn refused(&mut self) {
        self.known.pop();
    }

    pub fn forced(&mut self, survivors: &[Id]) {
        self.survivors.push(survivors.to_vec());
    }

    /// The charter of the newest committed view.
    pub fn in_force(&self) -> &Charter {
        &self.views.values().next_back().unwrap().1
    }

    /// Whether the node needs a watchdog in this committed view.
    pub fn fences(&self, id: Id, view: &View) -> bool {
        let (_, charter) = &self.views[&view.number()];
        charter.watchdog_ms > 0 && !charter.witnesses.contains(&id)
    }

    pub fn installed(&mut self, id: Id, view: &View, charter: Charter) {
        if let Some((_, known)) = self.views.get(&view.number()) {
            return assert_eq!(*known, charter, "invariant 1: node {id}'s charter in {view:?}");
        }
        let members: Vec<Id> = view.members.into_iter().map(NodeId::get).collect();
        assert!(
            charter.is_quorum(&members),
            "invariant 1: {view:?} has no quorum of {charter:?}, which follows it"
        );
        assert!(
            self.known.contains(&charter) || self.survivors.contains(&charter.ids()),
            "invariant 1: nobody proposed {charter:?}"
        );
        if !self.known.contains(&charter) {
            self.known.push(charter.clone());
        }
        self.views.insert(view.number(), (members, charter));
        // A view may be seen after a later one, so both its neighbours are checked.
        let (&earlier, _) = self.views.range(..view.number()).next_back().unwrap();
        let pairs = self.views.range(earlier..).zip(self.views.range(view.number()..));
        for ((_, (_, before)), (number, (members, after))) in pairs {
            let forced = before != after && self.survivors.contains(&after.ids());
            assert!(
                forced || before.is_quorum(members),
                "invariant 1: view {number} of {members:?} has no quorum of {before:?}"
            );
        }
    }
}
