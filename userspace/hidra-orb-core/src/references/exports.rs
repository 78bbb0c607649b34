//! Who may have a reference to each of this ORB's objects, and from whom.

use std::collections::btree_map::Entry;
use std::collections::BTreeMap;

use crate::{ObjectId, Peer};

/// What one grantor has given to one holder.
#[derive(Default)]
struct GrantCounts {
    copies: BTreeMap<ObjectId, u64>,
    /// The grantor is gone, and the holder has said what really arrived.
    is_recounted: bool,
}

#[derive(Default)]
pub struct ExportTable {
    /// By holder and grantor.
    by_peers: BTreeMap<(Peer, Peer), GrantCounts>,
    /// For how many pairs of holder and grantor each object is counted.
    entries: BTreeMap<ObjectId, usize>,
    unreferenced: Vec<ObjectId>,
}

impl ExportTable {
    /// Counts the first copy of a new object.
    pub fn open(&mut self, me: Peer, object: ObjectId) {
        self.entries.insert(object, 0);
        self.add(me, me, object);
    }

    /// Counts a copy, and says whether it did. An object that is unreferenced stays so.
    pub fn add(&mut self, holder: Peer, grantor: Peer, object: ObjectId) -> bool {
        let Some(entries) = self.entries.get_mut(&object) else { return false };
        let counts = self.by_peers.entry((holder, grantor)).or_default();
        let copies = counts.copies.entry(object).or_default();
        *entries += usize::from(*copies == 0);
        *copies += 1;
        true
    }

    pub fn subtract(&mut self, holder: Peer, grantor: Peer, object: ObjectId, released: u64) {
        let Entry::Occupied(mut counts) = self.by_peers.entry((holder, grantor)) else { return };
        let Entry::Occupied(mut copies) = counts.get_mut().copies.entry(object) else { return };
        if *copies.get() > released {
            return *copies.get_mut() -= released;
        }
        copies.remove();
        if counts.get().copies.is_empty() {
            counts.remove();
        }
        self.remove_entry(object);
    }

    /// Forgets what a peer held. Returns the holders that it may not have sent all that it granted.
    pub fn forget_peer(&mut self, peer: Peer) -> Vec<Peer> {
        let (mut removed, mut doubtful) = (Vec::new(), Vec::new());
        self.by_peers.retain(|&(holder, grantor), counts| {
            if holder == peer {
                removed.extend(counts.copies.keys());
            } else if grantor == peer && !counts.is_recounted {
                doubtful.push(holder);
            }
            holder != peer
        });
        removed.into_iter().for_each(|object| self.remove_entry(object));
        doubtful
    }

    /// Takes the holder's word for what it has from a grantor that is gone.
    pub fn recount(&mut self, holder: Peer, grantor: Peer, reported: Vec<(ObjectId, u64)>) {
        let Some(counts) = self.by_peers.get_mut(&(holder, grantor)) else { return };
        counts.is_recounted = true;
        let held = BTreeMap::from_iter(reported);
        for (object, counted) in counts.copies.clone() {
            let lost = counted.saturating_sub(held.get(&object).copied().unwrap_or(0));
            self.subtract(holder, grantor, object, lost);
        }
    }

    /// Whether the counts owe nothing more to the peers that `has_left`.
    pub fn is_rebuilt(&self, has_left: impl Fn(Peer) -> bool) -> bool {
        self.by_peers.iter().all(|(&(holder, grantor), counts)| {
            !has_left(holder) && (counts.is_recounted || !has_left(grantor))
        })
    }

    /// An object whose last copy has gone.
    pub fn poll_unreferenced(&mut self) -> Option<ObjectId> {
        self.unreferenced.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.by_peers.is_empty() && self.entries.is_empty()
    }

    /// The object is no longer counted for one pair.
    fn remove_entry(&mut self, object: ObjectId) {
        match self.entries.get_mut(&object) {
            Some(entries @ 2..) => *entries -= 1,
            _ => self.unreferenced.extend(self.entries.remove(&object).map(|_| object)),
        }
    }
}
