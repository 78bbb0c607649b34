//! A sorted map that grows fallibly.

use crate::host::{List, NoMemory};

/// Lookups are binary searches. Its users bound its length to some thousands, since inserting and
/// removing shift the entries.
#[derive(Debug)]
pub struct Map<K, V>(List<(K, V)>);

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(List::default())
    }
}

impl<K: Ord + Copy, V> Map<K, V> {
    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of `key`.
    pub fn get(&self, key: K) -> Option<&V> {
        self.0.get(self.search(key).ok()?).map(|(_, value)| value)
    }

    /// The value of `key`.
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let place = self.search(key).ok()?;
        self.0.get_mut(place).map(|(_, value)| value)
    }

    /// Makes sure that the next `additional` insertions succeed.
    pub fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.0.reserve(additional)
    }

    /// Adds an entry, in the place of any with that key.
    pub fn insert(&mut self, key: K, value: V) -> Result<(), NoMemory> {
        self.0.reserve(1)?;
        self.remove(key);
        let (Ok(place) | Err(place)) = self.search(key);
        self.0.push((key, value))?;
        if let Some(tail @ [_, ..]) = self.0.get_mut(place..) {
            tail.rotate_right(1);
        }
        Ok(())
    }

    /// Takes out the entry of `key`.
    pub fn remove(&mut self, key: K) -> Option<V> {
        let place = self.search(key).ok()?;
        if let Some(tail @ [_, ..]) = self.0.get_mut(place..) {
            tail.rotate_left(1);
        }
        self.0.pop().map(|(_, value)| value)
    }

    /// Keeps the entries that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(K, &mut V) -> bool) {
        self.0.retain(|(key, value)| keep(*key, value));
    }

    /// The entries, by rising key.
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.0.iter().map(|(key, value)| (*key, value))
    }

    /// The entries, by rising key.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (*key, value))
    }

    /// The entries from `key` on.
    pub fn from(&self, key: K) -> impl Iterator<Item = (K, &V)> {
        let (Ok(place) | Err(place)) = self.search(key);
        self.0.iter().skip(place).map(|(key, value)| (*key, value))
    }

    fn search(&self, key: K) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |(key, _)| *key)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn behaves_as_a_tree() {
        let (mut map, mut model) = (Map::default(), BTreeMap::new());
        for n in 0..2000u32 {
            let key = n.wrapping_mul(2_654_435_761) % 97;
            if n % 3 == 0 {
                assert_eq!(map.remove(key), model.remove(&key));
            } else {
                map.insert(key, n).unwrap();
                model.insert(key, n);
            }
            assert!(map.from(n % 97).eq(model.range(n % 97..).map(|(key, value)| (*key, value))));
        }
    }
}
