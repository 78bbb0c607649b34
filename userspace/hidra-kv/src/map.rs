//! A sorted map whose clones share their memory, so that a snapshot holds up no write.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many entries the first write after a snapshot copies.
const CHUNK: usize = 128;

/// It is encoded as a `BTreeMap` is: in the order of its keys, whatever its history.
#[derive(Clone)]
pub struct Map<V: Clone>(immutable_chunkmap::map::Map<Arc<str>, V, CHUNK>);

impl<V: Clone> Map<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.0.get(key)
    }

    pub fn set(&mut self, key: String, value: Option<V>) {
        match value {
            Some(value) => self.0.insert_cow(key.into(), value),
            None => self.0.remove_cow::<Arc<str>>(&key.into()),
        };
    }
}

impl<V: Clone> Default for Map<V> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<V: Clone + Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, V: Clone + Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Loader(PhantomData))
    }
}

/// Loads a chunk at a time, which is several times as fast as the library's entry at a time.
struct Loader<V>(PhantomData<V>);

impl<'de, V: Clone + Deserialize<'de>> Visitor<'de> for Loader<V> {
    type Value = Map<V>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Map<V>, A::Error> {
        let (Map(mut map), mut chunk) = (Map::default(), Vec::with_capacity(CHUNK));
        while let Some(entry) = entries.next_entry()? {
            chunk.push(entry);
            if chunk.len() == CHUNK {
                map = map.insert_many(chunk.drain(..));
            }
        }
        Ok(Map(map.insert_many(chunk)))
    }
}
