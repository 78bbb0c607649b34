//! A sorted map whose clones share their memory, so that a snapshot holds up no write.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many entries the first write after a snapshot copies.
const CHUNK: usize = 128;

type Tree<K, V> = immutable_chunkmap::map::Map<K, V, CHUNK>;

/// It is encoded as a `BTreeMap` is: in the order of its keys, whatever its history.
#[derive(Clone)]
pub struct Map<K: Ord + Clone, V: Clone = ()>(Tree<K, V>);

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.0.insert_cow(key, value),
            None => self.0.remove_cow(&key),
        };
    }
}

impl<K: Ord + Clone, V: Clone> Deref for Map<K, V> {
    type Target = Tree<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Ord + Clone, V: Clone> DerefMut for Map<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K: Ord + Clone, V: Clone> Default for Map<K, V> {
    fn default() -> Self {
        Self(Default::default())
    }
}

/// Takes a chunk at a time. For sorted keys, that is several times as fast as an entry at a time.
impl<K: Ord + Clone, V: Clone> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let (mut tree, mut entries) = (Tree::new(), entries.into_iter().peekable());
        while entries.peek().is_some() {
            tree = tree.insert_many(entries.by_ref().take(CHUNK));
        }
        Self(tree)
    }
}

impl<K: Ord + Clone + Serialize, V: Clone + Serialize> Serialize for Map<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Counted(self.len(), || self.0.into_iter()).serialize(serializer)
    }
}

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de>
    for Map<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Loader(PhantomData))
    }
}

/// So many items, which are encoded as a sequence without being collected.
pub struct Counted<F>(pub usize, pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Counted<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;
        let mut sequence = serializer.serialize_seq(Some(self.0))?;
        self.1().try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }
}

struct Loader<K, V>(PhantomData<(K, V)>);

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> Visitor<'de>
    for Loader<K, V>
{
    type Value = Map<K, V>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_element().transpose()).collect()
    }
}
