//! The references that this ORB holds, to its own objects too.

use std::collections::BTreeMap;

use crate::{ObjectId, Peer, Target};

/// How many copies came from each grantor.
type Counts = BTreeMap<Peer, u64>;

#[derive(Default)]
struct Import {
    /// The program's handles, and the jobs and messages that need the object.
    holds: usize,
    copies: Counts,
}

#[derive(Default)]
pub struct ImportTable(BTreeMap<Target, Import>);

impl ImportTable {
    /// A copy has arrived, and whoever gets it has a hold.
    pub fn receive(&mut self, target: Target, grantor: Peer) {
        let import = self.0.entry(target).or_default();
        import.holds += 1;
        *import.copies.entry(grantor).or_default() += 1;
    }

    /// Whether the object is held, and on no copy from this grantor.
    pub fn has_from_others(&self, target: Target, grantor: Peer) -> bool {
        self.0.get(&target).is_some_and(|import| !import.copies.contains_key(&grantor))
    }

    /// Adds a hold to one that exists.
    pub fn hold(&mut self, target: Target) {
        if let Some(import) = self.0.get_mut(&target) {
            import.holds += 1;
        }
    }

    /// Ends a hold. After the last one, it returns the copies that the owner is to forget.
    pub fn release(&mut self, target: Target) -> Counts {
        match self.0.get_mut(&target) {
            Some(Import { holds: holds @ 2.., .. }) => {
                *holds -= 1;
                Counts::new()
            }
            _ => self.0.remove(&target).unwrap_or_default().copies,
        }
    }

    /// The copies of one owner's objects that came from `grantor`.
    pub fn counts_from(&self, owner: Peer, grantor: Peer) -> Vec<(ObjectId, u64)> {
        let [first, last] = [0, u64::MAX].map(|id| Target { owner, object: ObjectId(id) });
        let held = self.0.range(first..=last);
        held.filter_map(|(target, it)| Some((target.object, *it.copies.get(&grantor)?))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
