//! Invariant 4: nobody starts step k+1 before all finished step k, or serves before OPEN.

use std::collections::{BTreeSet, HashSet};

use hidra_core::node::NodeId;
use hidra_core::view::View;

use crate::{Id, Program, Setup};

pub struct Steps {
    programs: Vec<Program>,
    /// The views, and the programs that finished or were given up in them.
    finished: HashSet<(u32, usize)>,
    /// The views whose steps were all found done.
    open: BTreeSet<u32>,
}

impl Steps {
    pub fn new(setup: &Setup) -> Self {
        Self { programs: setup.programs.clone(), finished: HashSet::new(), open: BTreeSet::new() }
    }

    pub fn finished(&mut self, view: u32, program: usize) {
        self.finished.insert((view, program));
    }

    pub fn started(&self, id: Id, view: &View, step: u32) {
        for (place, program) in self.programs.iter().enumerate() {
            let owed =
                program.step < step && view.members.contains(NodeId::new(program.node).unwrap());
            assert!(
                !owed || self.finished.contains(&(view.number(), place)),
                "invariant 4: in {view:?}, node {id} went past {program:?}",
            );
        }
    }

    pub fn served(&mut self, id: Id, view: &View) {
        if self.open.insert(view.number()) {
            self.started(id, view, u32::MAX);
        }
    }
}
