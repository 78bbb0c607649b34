//! A sorted map for tables that are too large for a [`Map`](crate::map::Map).

use crate::host::{List, NoMemory};

/// A node's place in the list. One that is out of range is no node.
type Place = u32;
const NOWHERE: Place = Place::MAX;

/// A treap in one list: it is ordered by key, and is a heap by a hash of each node's place. So its
/// depth is logarithmic, nothing recurses, and room can be reserved.
#[derive(Debug)]
pub struct Tree<K, V> {
    nodes: List<Node<K, V>>,
    root: Place,
    /// The first unused node. Each has the next on its left.
    free: Place,
    len: usize,
}

#[derive(Debug)]
struct Node<K, V> {
    entry: Option<(K, V)>,
    left: Place,
    right: Place,
}

/// Where a subtree hangs.
#[derive(Clone, Copy)]
enum Edge {
    Root,
    Left(Place),
    Right(Place),
}

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self { nodes: List::default(), root: NOWHERE, free: NOWHERE, len: 0 }
    }
}

impl<K: Ord + Copy, V> Tree<K, V> {
    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value of `key`.
    pub fn get(&self, key: K) -> Option<&V> {
        self.entry(self.follow(self.seek(&key, 0))).map(|(_, value)| value)
    }

    /// The value of `key`.
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let place = self.follow(self.seek(&key, 0));
        self.nodes.get_mut(place as usize)?.entry.as_mut().map(|(_, value)| value)
    }

    /// Makes sure that the next `additional` insertions succeed.
    pub fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.nodes.reserve(self.len.saturating_add(additional).saturating_sub(self.nodes.len()))
    }

    /// Adds an entry, in the place of any with that key.
    pub fn insert(&mut self, key: K, value: V) -> Result<(), NoMemory> {
        self.reserve(1)?;
        self.remove(key);
        if self.free == NOWHERE {
            let place = self.nodes.len() as Place;
            self.nodes.push(Node { entry: None, left: NOWHERE, right: NOWHERE })?;
            self.free = place;
        }
        let new = self.free;
        self.free = self.follow(Edge::Left(new));
        self.nodes.get_mut(new as usize).ok_or(NoMemory)?.entry = Some((key, value));
        self.len = self.len.saturating_add(1);

        // What hung in its place is split between its two sides.
        let edge = self.seek(&key, rank(new));
        let (mut rest, mut lower, mut higher) =
            (self.follow(edge), Edge::Left(new), Edge::Right(new));
        self.attach(edge, new);
        while let Some(is_lower) = self.entry(rest).map(|(other, _)| *other < key) {
            let (side, next) = if is_lower {
                (&mut lower, Edge::Right(rest))
            } else {
                (&mut higher, Edge::Left(rest))
            };
            self.attach(core::mem::replace(side, next), rest);
            rest = self.follow(next);
        }
        self.attach(lower, NOWHERE);
        self.attach(higher, NOWHERE);
        Ok(())
    }

    /// Takes out the entry of `key`.
    pub fn remove(&mut self, key: K) -> Option<V> {
        let mut edge = self.seek(&key, 0);
        let old = self.follow(edge);
        let unused = Node { entry: None, left: self.free, right: NOWHERE };
        let Node { entry, mut left, mut right } =
            core::mem::replace(self.nodes.get_mut(old as usize)?, unused);
        (self.free, self.len) = (old, self.len.saturating_sub(1));

        // Its two sides are zipped together.
        while left != NOWHERE && right != NOWHERE {
            let (side, next) = if rank(left) > rank(right) {
                let next = Edge::Right(left);
                (&mut left, next)
            } else {
                let next = Edge::Left(right);
                (&mut right, next)
            };
            self.attach(edge, core::mem::replace(side, self.follow(next)));
            edge = next;
        }
        self.attach(edge, left.min(right));
        entry.map(|(_, value)| value)
    }

    /// The entries from `key` on.
    pub fn from(&self, key: K) -> impl Iterator<Item = (K, &V)> {
        let first = self.first_where(|other| *other >= key);
        let entries =
            core::iter::successors(first, |(last, _)| self.first_where(|other| other > last));
        entries.map(|(key, value)| (*key, value))
    }

    /// The values, in no order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.nodes.iter_mut().filter_map(|node| node.entry.as_mut()).map(|(_, value)| value)
    }

    /// `is_past` must hold for all keys from some key on.
    fn first_where(&self, is_past: impl Fn(&K) -> bool) -> Option<&(K, V)> {
        let (mut place, mut found) = (self.root, None);
        while let Some(entry) = self.entry(place) {
            let is_past = is_past(&entry.0);
            found = if is_past { Some(entry) } else { found };
            place = self.follow(if is_past { Edge::Left(place) } else { Edge::Right(place) });
        }
        found
    }

    /// Goes toward `key` until it is found, or the nodes rank below `floor`, or there are none.
    fn seek(&self, key: &K, floor: u32) -> Edge {
        let mut edge = Edge::Root;
        loop {
            let place = self.follow(edge);
            edge = match self.entry(place).filter(|_| rank(place) >= floor) {
                Some((other, _)) if key < other => Edge::Left(place),
                Some((other, _)) if key > other => Edge::Right(place),
                _ => return edge,
            };
        }
    }

    fn entry(&self, place: Place) -> Option<&(K, V)> {
        self.nodes.get(place as usize)?.entry.as_ref()
    }

    fn follow(&self, edge: Edge) -> Place {
        match edge {
            Edge::Root => self.root,
            Edge::Left(parent) => self.nodes.get(parent as usize).map_or(NOWHERE, |it| it.left),
            Edge::Right(parent) => self.nodes.get(parent as usize).map_or(NOWHERE, |it| it.right),
        }
    }

    fn attach(&mut self, edge: Edge, child: Place) {
        let link = match edge {
            Edge::Root => Some(&mut self.root),
            Edge::Left(parent) => self.nodes.get_mut(parent as usize).map(|it| &mut it.left),
            Edge::Right(parent) => self.nodes.get_mut(parent as usize).map(|it| &mut it.right),
        };
        if let Some(link) = link {
            *link = child;
        }
    }
}

/// Scrambles places, one to one. The factor is 2^32 over the golden ratio.
fn rank(place: Place) -> u32 {
    let mixed = place.wrapping_mul(0x9e37_79b9);
    (mixed ^ (mixed >> 15)).wrapping_mul(0x9e37_79b9)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn depth(tree: &Tree<u32, ()>, place: Place) -> usize {
        let below = |node: &Node<_, _>| depth(tree, node.left).max(depth(tree, node.right));
        tree.nodes.get(place as usize).map_or(0, |node| 1 + below(node))
    }

    #[test]
    fn behaves_as_the_standard_tree() {
        let (mut tree, mut model) = (Tree::default(), BTreeMap::new());
        for n in 0..5000u32 {
            let key = rank(n) % 197;
            if n % 5 < 2 {
                assert_eq!(tree.remove(key), model.remove(&key));
            } else {
                tree.insert(key, n).unwrap();
                model.insert(key, n);
            }
            assert_eq!((tree.len(), tree.get(n % 197)), (model.len(), model.get(&(n % 197))));
            assert!(tree
                .from(n % 197)
                .eq(model.range(n % 197..).map(|(key, value)| (*key, value))));
        }
        assert!(tree.nodes.len() <= 197, "a node was not used again");
    }

    #[test]
    fn rising_keys_leave_it_shallow() {
        let mut tree = Tree::default();
        for key in 0..100_000u32 {
            tree.insert(key, ()).unwrap();
            key.checked_sub(32_768).map(|oldest| tree.remove(oldest));
        }
        assert!(depth(&tree, tree.root) < 60);
    }
}
