//! The references that this ORB holds, to its own objects too.

use std::collections::BTreeMap;

use crate::{ObjectId, Peer, Target};

/// How many copies came from each giver.
type Copies = BTreeMap<Peer, u64>;

#[derive(Default)]
struct Holding {
    /// The program's handles, and the jobs and parcels that need the object.
    holds: usize,
    copies: Copies,
}

#[derive(Default)]
pub struct Holdings(BTreeMap<Target, Holding>);

impl Holdings {
    /// A copy has arrived, and whoever gets it has a hold.
    pub fn receive(&mut self, target: Target, giver: Peer) {
        let holding = self.0.entry(target).or_default();
        holding.holds += 1;
        *holding.copies.entry(giver).or_default() += 1;
    }

    /// Whether the object is held, and on no copy from this giver.
    pub fn has_from_others(&self, target: Target, giver: Peer) -> bool {
        self.0.get(&target).is_some_and(|holding| !holding.copies.contains_key(&giver))
    }

    /// Adds a hold to one that exists.
    pub fn hold(&mut self, target: Target) {
        if let Some(holding) = self.0.get_mut(&target) {
            holding.holds += 1;
        }
    }

    /// Ends a hold. After the last one, it returns the copies that the owner is to forget.
    pub fn release(&mut self, target: Target) -> Copies {
        match self.0.get_mut(&target) {
            Some(Holding { holds: holds @ 2.., .. }) => {
                *holds -= 1;
                Copies::new()
            }
            _ => self.0.remove(&target).unwrap_or_default().copies,
        }
    }

    /// The copies of one owner's objects that came from `giver`.
    pub fn tally(&self, owner: Peer, giver: Peer) -> Vec<(ObjectId, u64)> {
        let [first, last] = [0, u64::MAX].map(|id| Target { owner, object: ObjectId(id) });
        let held = self.0.range(first..=last);
        held.filter_map(|(target, it)| Some((target.object, *it.copies.get(&giver)?))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
