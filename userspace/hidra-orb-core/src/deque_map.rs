//! A sorted map for sequence numbers, which mostly come at the back and go at the front.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Work at either end takes constant time and allocates nothing. It is encoded as a `BTreeMap` is.
#[derive(Clone, Debug)]
pub struct DequeMap<K, V> {
    /// A removal leaves a gap, so that nothing has to move. Neither end is one.
    slots: VecDeque<(K, Option<V>)>,
    len: usize,
}

impl<K, V> Default for DequeMap<K, V> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

#[expect(missing_docs, reason = "each method is that of a `BTreeMap`")]
impl<K: Ord + Copy, V> DequeMap<K, V> {
    /// An empty one keeps room for so many.
    const SPARE: usize = 256;

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.len += 1;
        if self.slots.back().is_none_or(|last| last.0 < key) {
            return self.slots.push_back((key, Some(value)));
        }
        match self.find(key) {
            Ok(place) => self.len -= usize::from(self.slots[place].1.replace(value).is_some()),
            Err(place) => self.slots.insert(place, (key, Some(value))),
        }
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.slots[self.find(key).ok()?].1.as_ref()
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let place = self.find(key).ok()?;
        self.slots[place].1.as_mut()
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let place = self.find(key).ok()?;
        let value = self.slots[place].1.take()?;
        self.len -= 1;
        self.close_gaps();
        Some(value)
    }

    pub fn first(&self) -> Option<(K, &V)> {
        self.slots.front().and_then(Self::entry)
    }

    pub fn last(&self) -> Option<(K, &V)> {
        self.slots.back().and_then(Self::entry)
    }

    pub fn pop_first(&mut self) -> Option<V> {
        self.remove(self.slots.front()?.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.slots.iter().filter_map(Self::entry)
    }

    pub fn range_mut(&mut self, keys: RangeInclusive<K>) -> impl Iterator<Item = (K, &mut V)> {
        let (Ok(start) | Err(start)) = self.find(*keys.start());
        let slots = self.slots.range_mut(start..).take_while(move |slot| slot.0 <= *keys.end());
        slots.filter_map(|(key, value)| Some((*key, value.as_mut()?)))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.slots.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    fn entry((key, value): &(K, Option<V>)) -> Option<(K, &V)> {
        Some((*key, value.as_ref()?))
    }

    fn find(&self, key: K) -> Result<usize, usize> {
        match (self.slots.front(), self.slots.back()) {
            (Some(first), _) if first.0 == key => Ok(0),
            (_, Some(last)) if last.0 < key => Err(self.slots.len()),
            _ => self.slots.binary_search_by_key(&key, |slot| slot.0),
        }
    }

    fn close_gaps(&mut self) {
        while self.slots.front().is_some_and(|slot| slot.1.is_none()) {
            self.slots.pop_front();
        }
        while self.slots.back().is_some_and(|slot| slot.1.is_none()) {
            self.slots.pop_back();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|slot| slot.1.is_some());
        }
        if self.len == 0 {
            self.slots.shrink_to(Self::SPARE);
        }
    }
}

impl<K: Ord + Copy, V> FromIterator<(K, V)> for DequeMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(key, value)| map.insert(key, value));
        map
    }
}

impl<K: Ord + Copy, V: PartialEq> PartialEq for DequeMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Ord + Copy, V: Eq> Eq for DequeMap<K, V> {}

impl<K: Ord + Copy + Serialize, V: Serialize> Serialize for DequeMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len))?;
        self.iter().try_for_each(|(key, value)| map.serialize_entry(&key, value))?;
        map.end()
    }
}

impl<'de, K, V> Deserialize<'de> for DequeMap<K, V>
where
    K: Ord + Copy + Deserialize<'de>,
    V: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_a_tree_does_and_its_gaps_are_bounded() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut tree) = (DequeMap::default(), BTreeMap::new());
        for step in 0..20_000u32 {
            let key = step / 8 + rng.u32(..40);
            match rng.u8(..8) {
                0..3 => _ = (map.insert(key, step), tree.insert(key, step)),
                3..7 => assert_eq!(map.remove(key), tree.remove(&key)),
                _ => assert_eq!(map.pop_first(), tree.pop_first().map(|it| it.1)),
            }
            assert_eq!((map.len(), map.get(key)), (tree.len(), tree.get(&key)));
            assert_eq!(map.last(), tree.last_key_value().map(|(key, value)| (*key, value)));
            let range = tree.range_mut(key..=key + 9).map(|(key, value)| (*key, value));
            assert!(map.range_mut(key..=key + 9).eq(range));
            assert_eq!(postcard::to_stdvec(&map), postcard::to_stdvec(&tree));
            assert!(map.slots.len() <= 2 * map.len());
        }
    }
}
