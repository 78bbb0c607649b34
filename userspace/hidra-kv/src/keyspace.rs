//! The keys at the present revision, and their history.

use std::collections::HashMap;
use std::ops::Bound;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::history::{History, Record};
use crate::map::{Counted, Map};
use crate::version::Version;
use crate::{Changes, Compacted, Event, FutureRevision, KeyRange, Position};

/// An answer takes no further entry once it has so many bytes.
pub const ANSWER_BYTES: usize = 1 << 20;
/// One call looks at no more events than this, since it holds up the replica.
const MOST_SCANNED: usize = 1 << 15;
/// A watch that keeps up must not be overtaken by a few large writes.
const LEAST_REVISIONS: i64 = 32;

#[derive(Clone)]
pub struct Keyspace {
    pub revision: i64,
    /// The earliest revision that can be read.
    pub compacted: i64,
    keys: Map<Version>,
    history: History,
    /// The keys of each lease.
    leased: Map<(i64, Version)>,
    keys_size: u64,
    /// The history's offset after the events of `compacted`.
    history_start: u64,
}

impl Keyspace {
    /// These keys, which are no later than `revision`, without a history.
    pub fn new(keys: Map<Version>, revision: i64, compacted: i64) -> Self {
        let (history, leased) = Default::default();
        let mut keyspace = Self {
            revision,
            compacted,
            keys: keys.clone(),
            history,
            leased,
            keys_size: 0,
            history_start: 0,
        };
        keys.into_iter().for_each(|(version, ())| keyspace.count(version, None));
        keyspace
    }

    pub fn get(&self, key: &[u8]) -> Option<&Version> {
        self.keys.get_key(key)
    }

    pub fn range<'a>(&'a self, keys: &'a KeyRange) -> impl Iterator<Item = &'a Version> {
        let bounds = keys.bounds().into_iter();
        bounds.flat_map(|bounds| self.keys.range::<[u8], _>(bounds)).map(|(version, ())| version)
    }

    pub fn leased(&self, lease: i64, start: &[u8]) -> impl Iterator<Item = &Version> {
        let first = Bound::Included((lease, Version::tombstone(start, 0)));
        let leased = self.leased.range((first, Bound::Unbounded)).map(|(it, ())| it);
        leased.take_while(move |it| it.0 == lease).map(|it| &it.1)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn size(&self) -> u64 {
        self.keys_size + self.history_size()
    }

    /// Sets a key as part of the next revision.
    pub fn put(&mut self, key: &[u8], value: &[u8], lease: i64) {
        let first = Version::first(key, value, lease, self.revision + 1);
        let (version, previous) = self.replace(first, |first, previous| first.succeeding(previous));
        self.history.push(version, previous);
    }

    /// Deletes these keys as part of the next revision. Says whether there were any.
    pub fn delete(&mut self, doomed: Vec<Version>) -> bool {
        for key in doomed.iter().map(Version::key) {
            let (tombstone, previous) =
                self.replace(Version::tombstone(key, self.revision + 1), |it, _| it);
            self.history.push(tombstone, previous);
        }
        !doomed.is_empty()
    }

    /// Ends a revision, and drops the history that is well past the limit.
    pub fn commit(&mut self, history_limit: u64) {
        self.revision += 1;
        if self.history_size() > history_limit.saturating_add(history_limit / 8) {
            let revision = self
                .history
                .last_followed_by(history_limit)
                .min(Some(self.revision - LEAST_REVISIONS));
            revision
                .filter(|&it| it > self.compacted.max(0))
                .into_iter()
                .for_each(|it| self.compact(it));
        }
    }

    /// Changes a key with no revision, in a store that has had none.
    pub fn set_unversioned(&mut self, key: &[u8], value: Option<&[u8]>) {
        let first = value.map(|value| Version::first(key, value, 0, self.revision));
        self.replace(first.unwrap_or_else(|| Version::tombstone(key, 0)), |it, _| it);
    }

    pub fn compact(&mut self, revision: i64) {
        self.history.compact(revision);
        self.compacted = revision;
        self.history_start = self.history.end_offset() - self.history.size_after(revision);
    }

    pub fn check_readable<E: From<Compacted> + From<FutureRevision>>(
        &self,
        revision: i64,
    ) -> Result<(), E> {
        self.check_retained(revision)?;
        (revision <= self.revision).then_some(()).ok_or(FutureRevision.into())
    }

    pub fn check_retained(&self, revision: i64) -> Result<(), Compacted> {
        (revision >= self.compacted).then_some(()).ok_or(Compacted { revision: self.compacted })
    }

    /// What the keys in a range that have been written since a point were at that point, in order.
    pub fn undo<'a>(
        &'a self,
        keys: &KeyRange,
        at: Position,
    ) -> Vec<(&'a [u8], Option<&'a Version>)> {
        let since = self.history.since(at).map(|it| (it.version.key(), it.previous.as_ref()));
        let mut earlier = Vec::from_iter(since.filter(|(key, _)| keys.contains(key)));
        earlier.sort_by_key(|&(key, _)| key);
        earlier.dedup_by_key(|&mut (key, _)| key);
        earlier
    }

    pub fn events_since(&self, at: Position) -> usize {
        self.history.since(at).count()
    }

    /// It goes on from `from` if there is nothing after that.
    pub fn changes(&self, keys: &KeyRange, from: Position, wants_previous: bool) -> Changes {
        let (mut events, mut bytes, mut next, mut firsts) = (Vec::new(), 0, from, HashMap::new());
        for (scanned, record) in self.history.since(from).enumerate() {
            if record.version.revision() > next.revision {
                next = Position::before(record.version.revision());
            }
            if scanned == MOST_SCANNED || bytes >= ANSWER_BYTES {
                return Changes { events, next };
            }
            next.index += 1;
            if keys.contains(record.version.key()) {
                let previous =
                    wants_previous.then(|| self.before_revision(record, &mut firsts)).flatten();
                bytes += previous
                    .into_iter()
                    .chain([&record.version])
                    .map(|it| it.fields().size())
                    .sum::<usize>();
                let previous = Vec::from_iter(previous.map(|it| it.fields().into()));
                events.push(Event { entry: record.version.fields().into(), previous });
            }
        }
        Changes { events, next: Position::before(from.revision.max(self.revision + 1)) }
    }

    /// What an event has replaced, or what the first has if its revision wrote the key twice. `firsts`
    /// remembers those of such revisions.
    fn before_revision<'a>(
        &'a self,
        record: &'a Record,
        firsts: &mut HashMap<(i64, &'a [u8]), &'a Record>,
    ) -> Option<&'a Version> {
        let (previous, revision) = (record.previous.as_ref()?, record.version.revision());
        if previous.revision() < revision {
            return Some(previous);
        } else if !firsts.contains_key(&(revision, previous.key())) {
            for it in self
                .history
                .since(Position::before(revision))
                .take_while(|it| it.version.revision() == revision)
            {
                firsts.entry((revision, it.version.key())).or_insert(it);
            }
        }
        firsts.get(&(revision, previous.key()))?.previous.as_ref()
    }

    fn history_size(&self) -> u64 {
        self.history.end_offset() - self.history_start
    }

    /// Puts a version or a tombstone in place, as `succeed` makes it if the key exists. Returns that,
    /// and what it has replaced.
    fn replace(
        &mut self,
        version: Version,
        succeed: impl Fn(Version, &Version) -> Version,
    ) -> (Version, Option<Version>) {
        let mut exchanged = None;
        self.keys.update_cow(version, (), |version, (), previous| {
            let previous = previous.map(|(previous, ())| previous.clone());
            let version = previous.iter().fold(version, &succeed);
            exchanged = Some((version.clone(), previous));
            (!version.is_tombstone()).then_some((version, ()))
        });
        let (version, previous) = exchanged.expect("the map asks once");
        self.count(&version, previous.as_ref());
        (version, previous)
    }

    fn count(&mut self, version: &Version, previous: Option<&Version>) {
        self.keys_size -= previous.map_or(0, Version::size);
        self.keys_size += if version.is_tombstone() { 0 } else { version.size() };
        for (version, is_leased) in [(previous, None), (Some(version), Some(()))] {
            if let Some(version) = version.filter(|it| it.lease() != 0) {
                self.leased.set((version.lease(), version.clone()), is_leased);
            }
        }
    }
}

/// What an event has replaced, in a snapshot. So each version is there once.
#[derive(Serialize, Deserialize)]
enum Replaced<V> {
    Nothing,
    /// The version of the key's last event.
    Last,
    BeforeHistory(V),
}

/// The keys that have no event, and then the events.
impl Serialize for Keyspace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let first = self.history.iter().next().map_or(i64::MAX, |it| it.version.revision());
        let keys = || self.keys.into_iter().filter(|(version, ())| version.revision() < first);
        let events = || {
            self.history.iter().map(|Record { version, previous, .. }| match previous {
                None => (version, Replaced::Nothing),
                Some(previous) if previous.revision() >= first => (version, Replaced::Last),
                Some(previous) => (version, Replaced::BeforeHistory(previous)),
            })
        };
        let (keys, events) = (Counted(keys().count(), keys), Counted(self.history.len(), events));
        (self.revision, self.compacted, keys, events).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Keyspace {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (revision, compacted, keys, events): (_, _, _, Vec<_>) =
            Deserialize::deserialize(deserializer)?;
        let mut keyspace = Self::new(keys, revision, compacted);
        for (version, replaced) in events {
            let (version, last) = keyspace.replace(version, |it, _| it);
            let previous = match replaced {
                Replaced::Nothing => None,
                Replaced::Last => last,
                Replaced::BeforeHistory(previous) => Some(previous),
            };
            keyspace.history.push(version, previous);
        }
        keyspace.compact(compacted);
        Ok(keyspace)
    }
}
