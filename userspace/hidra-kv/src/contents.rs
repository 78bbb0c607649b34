//! The store's state, and how each update changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use hidra_orb::{Earlier, Replicated, Result, Timers};
use serde::{Deserialize, Serialize};

use crate::change::{Change, Edit, Kind};
use crate::keyspace::Keyspace;
use crate::lock::{count_from_clock, Lock};
use crate::map::Map;
use crate::version::Version;
use crate::{earlier, KeyRange, Member};

/// Each snapshot has the whole history, so a store that nobody asks for more keeps little.
const HISTORY_BYTES: u64 = 4 << 20;
const LEASE_BYTES: u64 = 96;

/// All keys, leases and locks. A clone shares the keys and their history, and serves as the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub(crate) keyspace: Keyspace,
    pub(crate) history_limit: u64,
    pub(crate) is_history_limit_default: bool,
    pub(crate) leases: Timers<i64>,
    pub(crate) locks: Map<Arc<str>, Lock>,
    pub(crate) last_token: u64,
    pub(crate) alarms: BTreeSet<u64>,
    pub(crate) members: BTreeMap<u32, Member>,
    pub(crate) import: Import,
}

/// What an import has gathered.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Import {
    /// It grows at each start and end of one.
    pub number: u64,
    keys: Map<Version>,
    leases: Map<i64, u64>,
}

impl Import {
    /// The latest revision of its keys, unless one of them has a lease that it lacks.
    pub fn last_revision(&self) -> Result<i64, &'static str> {
        self.keys.into_iter().try_fold(0, |last, (version, ())| {
            let is_whole = version.lease() == 0 || self.leases.get(&version.lease()).is_some();
            is_whole
                .then_some(version.revision().max(last))
                .ok_or("a key has a lease that was not staged")
        })
    }
}

/// An empty store, whose tokens are above those of any that was created earlier.
impl Default for Contents {
    fn default() -> Self {
        Self::new(Map::default(), Map::default(), count_from_clock(0))
    }
}

impl Contents {
    /// A store at its first revision.
    pub(crate) fn new(keys: Map<Version>, locks: Map<Arc<str>, Lock>, last_token: u64) -> Self {
        let (leases, alarms, members, import) = Default::default();
        let (keyspace, history_limit) = (Keyspace::new(keys, 1, -1), HISTORY_BYTES);
        Self {
            keyspace,
            history_limit,
            is_history_limit_default: true,
            leases,
            locks,
            last_token,
            alarms,
            members,
            import,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.keyspace.size() + LEASE_BYTES * self.leases.len() as u64
    }

    fn edit(&mut self, edit: Edit) {
        let keyspace = &mut self.keyspace;
        match edit {
            Edit::Put { key, value: Some(value), lease } => keyspace.put(&key, &value, lease),
            Edit::Put { key, value: None, lease } => {
                let kept = keyspace.get(&key).expect("the transaction saw the key").clone();
                keyspace.put(&key, kept.value(), lease);
            }
            Edit::Delete(keys) => _ = keyspace.delete(keyspace.range(&keys).cloned().collect()),
        }
    }

    fn revise(&mut self, edits: impl IntoIterator<Item = Edit>) {
        self.give_up_import();
        edits.into_iter().for_each(|edit| self.edit(edit));
        self.keyspace.commit(self.history_limit);
    }

    fn revoke(&mut self, lease: i64) {
        self.leases.cancel(&lease);
        if self.keyspace.delete(self.keyspace.leased(lease, &[]).cloned().collect()) {
            self.keyspace.commit(self.history_limit);
        }
    }

    /// None can finish in a store that is in use, and what it has gathered would stay for ever.
    fn give_up_import(&mut self) {
        if self.import.keys.len() + self.import.leases.len() > 0 {
            self.take_import();
        }
    }

    fn take_import(&mut self) -> Import {
        let import = take(&mut self.import);
        self.import.number = import.number + 1;
        import
    }
}

impl Replicated for Contents {
    type Update = Change;
    type Snapshot = Self;

    const FORMAT: u32 = 3;
    const OLDEST_FORMAT: u32 = 1;

    fn apply(&mut self, Change(change): Change) {
        match change {
            Kind::Value(key, None) => self.revise([Edit::Delete(KeyRange::key(key))]),
            Kind::Value(key, Some(value)) => {
                self.revise([Edit::Put { key: key.into(), value: Some(value.into()), lease: 0 }]);
            }
            Kind::Unversioned(key, value) => {
                self.keyspace.set_unversioned(key.as_bytes(), value.as_ref().map(String::as_bytes));
            }
            Kind::Lock(name, lock) => {
                self.last_token = self.last_token.max(lock.as_ref().map_or(0, |it| it.token));
                self.locks.set(name.into(), lock);
            }
            Kind::Revision(edits) => self.revise(edits),
            Kind::Compact(revision) => self.keyspace.compact(revision),
            Kind::HistoryLimit { size, is_default } => {
                (self.history_limit, self.is_history_limit_default) = (size, is_default);
            }
            Kind::Lease { id, ttl_ms } => {
                self.give_up_import();
                self.leases.set(id, Duration::from_millis(ttl_ms));
            }
            Kind::Revoke(id) => self.revoke(id),
            Kind::Tick(tick) => {
                self.leases.advance(tick).into_iter().for_each(|id| self.revoke(id))
            }
            Kind::Alarm { member, is_raised: true } => _ = self.alarms.insert(member),
            Kind::Alarm { member, is_raised: false } => _ = self.alarms.remove(&member),
            Kind::Member(member) if member.urls.is_empty() => _ = self.members.remove(&member.node),
            Kind::Member(member) => _ = self.members.insert(member.node, member),
            Kind::BeginImport => _ = self.take_import(),
            Kind::Stage { versions, leases } => {
                *self.import.keys =
                    self.import.keys.insert_many(versions.into_iter().map(|it| (it, ())));
                *self.import.leases = self.import.leases.insert_many(leases);
            }
            Kind::FinishImport { revision } => {
                let Import { keys, leases, .. } = self.take_import();
                self.keyspace = Keyspace::new(keys, revision, revision);
                leases
                    .into_iter()
                    .for_each(|(&id, &ms)| self.leases.set(id, Duration::from_millis(ms)));
            }
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
    }

    /// Since the file was saved, any of its locks may have gone to another holder, and its revisions
    /// have gone on. Clients that have seen those must find them compacted.
    fn after_restore(&mut self) {
        self.locks = Map::default();
        self.last_token = count_from_clock(self.last_token);
        let revision =
            count_from_clock(self.keyspace.revision as u64).min(i64::MAX as u64 / 2) as i64;
        self.keyspace.revision = revision.max(self.keyspace.revision);
        self.keyspace.compact(self.keyspace.revision);
        for id in Vec::from_iter(self.leases.keys(..).copied()) {
            self.leases.set(id, self.leases.length(&id).unwrap_or_default());
        }
        self.take_import();
    }

    fn next_tick(&self) -> Option<Duration> {
        self.leases.next_tick()
    }

    fn migrate_snapshot(old: &mut Earlier) -> Result<Self> {
        earlier::read_snapshot(old)
    }

    fn migrate_update(old: &mut Earlier) -> Result<Change> {
        earlier::read_update(old)
    }

    fn is_readable_in(Change(change): &Change, format: u32) -> bool {
        match change {
            Kind::Value(..) | Kind::Lock(_, None) => true,
            Kind::Lock(_, Some(_)) => format >= 2,
            _ => false,
        }
    }
}
