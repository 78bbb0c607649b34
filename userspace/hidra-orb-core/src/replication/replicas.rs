//! An ORB's replicas. A message names one once, and all else goes by its handle.

use std::collections::HashMap;

use slab::Slab;

use super::replica::Replica;

/// A later replica may get the handle of one that was removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(usize);

#[derive(Default)]
pub struct Replicas {
    all: Slab<Box<Replica>>,
    /// It is never iterated, since its order would differ between two runs of a simulation.
    by_name: HashMap<String, Handle>,
}

impl Replicas {
    pub fn insert(&mut self, name: &str, replica: Replica) -> Handle {
        self.remove(name);
        let handle = Handle(self.all.insert(replica.into()));
        self.by_name.insert(name.into(), handle);
        handle
    }

    pub fn remove(&mut self, name: &str) -> Option<Replica> {
        self.all.try_remove(self.by_name.remove(name)?.0).map(|replica| *replica)
    }

    pub fn find(&self, name: &str) -> Option<Handle> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, handle: Handle) -> Option<&Replica> {
        self.all.get(handle.0).map(|replica| &**replica)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Replica> {
        self.all.get_mut(handle.0).map(|replica| &mut **replica)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &Replica)> {
        self.all.iter().map(|(key, replica)| (Handle(key), &**replica))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Handle, &mut Replica)> {
        self.all.iter_mut().map(|(key, replica)| (Handle(key), &mut **replica))
    }
}
