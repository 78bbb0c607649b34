//! An entry as the store keeps it.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::iter::repeat_n;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use crate::{Entry, Field};

/// The four numbers, and the length of the key.
const HEAD_BYTES: usize = 4 * 8 + 4;
/// About what an entry takes in memory beside its own bytes.
const OVERHEAD_BYTES: usize = 32;

/// One allocation, which the map, the history and the snapshots share. Versions compare by their keys.
#[derive(Clone)]
pub struct Version(Arc<[u8]>);

/// The fields of a [`Version`] or an [`Entry`].
#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

impl Version {
    pub fn new(fields: Fields) -> Self {
        let Fields { key, value, .. } = fields;
        let mut shared = Arc::from_iter(repeat_n(0, HEAD_BYTES + key.len() + value.len()));
        let bytes = Arc::get_mut(&mut shared).expect("it is new");
        let numbers = [fields.create_revision, fields.mod_revision, fields.version, fields.lease];
        bytes[..32].copy_from_slice(numbers.map(i64::to_ne_bytes).as_flattened());
        bytes[32..HEAD_BYTES].copy_from_slice(&(key.len() as u32).to_ne_bytes());
        bytes[HEAD_BYTES..][..key.len()].copy_from_slice(key);
        bytes[HEAD_BYTES + key.len()..].copy_from_slice(value);
        Self(shared)
    }

    /// The first version of a key.
    pub fn first(key: &[u8], value: &[u8], lease: i64, revision: i64) -> Self {
        Self::new(Fields {
            key,
            value,
            create_revision: revision,
            mod_revision: revision,
            version: 1,
            lease,
        })
    }

    pub fn tombstone(key: &[u8], revision: i64) -> Self {
        Self::new(Fields { key, mod_revision: revision, ..Fields::default() })
    }

    /// Turns a first version into the successor of another.
    pub fn succeeding(mut self, previous: &Self) -> Self {
        let bytes = Arc::make_mut(&mut self.0);
        bytes[..8].copy_from_slice(&previous.number(0).to_ne_bytes());
        bytes[16..24].copy_from_slice(&previous.number(2).saturating_add(1).to_ne_bytes());
        self
    }

    pub fn key(&self) -> &[u8] {
        let length = u32::from_ne_bytes(self.0[32..HEAD_BYTES].try_into().expect("four bytes"));
        &self.0[HEAD_BYTES..][..length as usize]
    }

    pub fn value(&self) -> &[u8] {
        &self.0[HEAD_BYTES + self.key().len()..]
    }

    pub fn revision(&self) -> i64 {
        self.number(1)
    }

    pub fn is_tombstone(&self) -> bool {
        self.number(2) == 0
    }

    pub fn lease(&self) -> i64 {
        self.number(3)
    }

    pub fn size(&self) -> u64 {
        (self.0.len() + OVERHEAD_BYTES) as u64
    }

    pub fn fields(&self) -> Fields {
        let [create_revision, mod_revision, version, lease] =
            [0, 1, 2, 3].map(|it| self.number(it));
        Fields {
            key: self.key(),
            value: self.value(),
            create_revision,
            mod_revision,
            version,
            lease,
        }
    }

    fn number(&self, place: usize) -> i64 {
        i64::from_ne_bytes(self.0[place * 8..][..8].try_into().expect("eight bytes"))
    }
}

impl Fields<'_> {
    pub fn without_value_if(self, keys_only: bool) -> Self {
        Self { value: if keys_only { &[] } else { self.value }, ..self }
    }

    /// No less than it takes in a message.
    pub fn size(self) -> usize {
        self.key.len() + self.value.len() + 48
    }

    pub fn compare(self, other: Self, by: Field) -> Ordering {
        match by {
            Field::Key => self.key.cmp(other.key),
            Field::Value => self.value.cmp(other.value),
            Field::CreateRevision => self.create_revision.cmp(&other.create_revision),
            Field::ModRevision => self.mod_revision.cmp(&other.mod_revision),
            Field::Version => self.version.cmp(&other.version),
            Field::Lease => self.lease.cmp(&other.lease),
        }
    }
}

impl From<Fields<'_>> for Entry {
    fn from(Fields { key, value, create_revision, mod_revision, version, lease }: Fields) -> Self {
        Self { key: key.into(), value: value.into(), create_revision, mod_revision, version, lease }
    }
}

impl Entry {
    /// Whether the write deleted the key.
    pub fn is_deleted(&self) -> bool {
        self.version == 0
    }

    /// The least key after its own, where the next page starts.
    pub fn next_key(&self) -> Vec<u8> {
        [&self.key[..], &[0]].concat()
    }

    /// About how many bytes it takes in a message.
    pub fn size(&self) -> usize {
        self.fields().size()
    }

    pub(crate) fn fields(&self) -> Fields {
        let &Self { ref key, ref value, create_revision, mod_revision, version, lease } = self;
        Fields { key, value, create_revision, mod_revision, version, lease }
    }
}

impl Borrow<[u8]> for Version {
    fn borrow(&self) -> &[u8] {
        self.key()
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Version {}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Fields { key, value, create_revision, mod_revision, version, lease } = self.fields();
        (Bytes::new(key), Bytes::new(value), create_revision, mod_revision, version, lease)
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (key, value, create_revision, mod_revision, version, lease) =
            Deserialize::deserialize(deserializer)?;
        Ok(Self::new(Fields { key, value, create_revision, mod_revision, version, lease }))
    }
}
