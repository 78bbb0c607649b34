//! Who may have a reference to each of this ORB's objects, and from whom.

use std::collections::btree_map::Entry;
use std::collections::BTreeMap;

use crate::{ObjectId, Peer};

/// What one giver has given to one holder.
#[derive(Default)]
struct Account {
    copies: BTreeMap<ObjectId, u64>,
    /// The giver is gone, and the holder has said what really arrived.
    is_recounted: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// By holder and giver.
    accounts: BTreeMap<(Peer, Peer), Account>,
    /// In how many accounts each object is.
    entries: BTreeMap<ObjectId, usize>,
    unreferenced: Vec<ObjectId>,
}

impl Ledger {
    /// Counts the first copy of a new object.
    pub fn open(&mut self, me: Peer, object: ObjectId) {
        self.entries.insert(object, 0);
        self.add(me, me, object);
    }

    /// Counts a copy, and says whether it did. An object that is unreferenced stays so.
    pub fn add(&mut self, holder: Peer, giver: Peer, object: ObjectId) -> bool {
        let Some(entries) = self.entries.get_mut(&object) else { return false };
        let account = self.accounts.entry((holder, giver)).or_default();
        let copies = account.copies.entry(object).or_default();
        *entries += usize::from(*copies == 0);
        *copies += 1;
        true
    }

    pub fn subtract(&mut self, holder: Peer, giver: Peer, object: ObjectId, released: u64) {
        let Entry::Occupied(mut account) = self.accounts.entry((holder, giver)) else { return };
        let Entry::Occupied(mut copies) = account.get_mut().copies.entry(object) else { return };
        if *copies.get() > released {
            return *copies.get_mut() -= released;
        }
        copies.remove();
        if account.get().copies.is_empty() {
            account.remove();
        }
        self.strike(object);
    }

    /// Forgets what a peer held. Returns the holders that it may not have sent all that it granted.
    pub fn bury(&mut self, peer: Peer) -> Vec<Peer> {
        let (mut struck, mut doubtful) = (Vec::new(), Vec::new());
        self.accounts.retain(|&(holder, giver), account| {
            if holder == peer {
                struck.extend(account.copies.keys());
            } else if giver == peer && !account.is_recounted {
                doubtful.push(holder);
            }
            holder != peer
        });
        struck.into_iter().for_each(|object| self.strike(object));
        doubtful
    }

    /// Takes the holder's word for what it has from a giver that is gone.
    pub fn recount(&mut self, holder: Peer, giver: Peer, tally: Vec<(ObjectId, u64)>) {
        let Some(account) = self.accounts.get_mut(&(holder, giver)) else { return };
        account.is_recounted = true;
        let held = BTreeMap::from_iter(tally);
        for (object, counted) in account.copies.clone() {
            let lost = counted.saturating_sub(held.get(&object).copied().unwrap_or(0));
            self.subtract(holder, giver, object, lost);
        }
    }

    /// Whether the counts owe nothing more to the peers that `has_left`.
    pub fn is_rebuilt(&self, has_left: impl Fn(Peer) -> bool) -> bool {
        self.accounts.iter().all(|(&(holder, giver), account)| {
            !has_left(holder) && (account.is_recounted || !has_left(giver))
        })
    }

    /// An object whose last copy has gone.
    pub fn poll_unreferenced(&mut self) -> Option<ObjectId> {
        self.unreferenced.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.entries.is_empty()
    }

    /// The object has left one account.
    fn strike(&mut self, object: ObjectId) {
        match self.entries.get_mut(&object) {
            Some(entries @ 2..) => *entries -= 1,
            _ => self.unreferenced.extend(self.entries.remove(&object).map(|_| object)),
        }
    }
}
