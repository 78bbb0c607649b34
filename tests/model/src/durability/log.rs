//! A log whose copies share their records, since the checker copies and hashes millions of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::{fmt, iter};

use hidra_orb_core::replication::enrolment::{Enrolled, Enrolment, ReplicaId};
use hidra_orb_core::replication::Index;

pub type Epoch = u32;

#[derive(Hash)]
pub enum Record {
    /// The replicas are listed oldest first.
    InSync(Epoch, Vec<ReplicaId>),
    Enrolment(Enrolment),
    /// The records before it tell it from every other write.
    Write,
}

/// The first record has index 1. An empty log is that of a blank replica.
#[derive(Clone, Default)]
pub struct Log(Option<Arc<Entry>>);

struct Entry {
    record: Record,
    index: Index,
    /// A hash of this record and all before it.
    digest: u64,
    earlier: Log,
}

impl Log {
    pub fn push(&mut self, record: Record) {
        let mut hasher = DefaultHasher::new();
        (self.digest(), &record).hash(&mut hasher);
        let (index, digest) = (self.end() + 1, hasher.finish());
        self.0 = Some(Arc::new(Entry { record, index, digest, earlier: self.clone() }));
    }

    pub fn end(&self) -> Index {
        self.0.as_ref().map_or(0, |it| it.index)
    }

    /// The records up to `end`, or all if there are fewer.
    pub fn prefix(&self, end: Index) -> &Self {
        let mut log = self;
        while let Some(entry) = log.0.as_ref().filter(|it| it.index > end) {
            log = &entry.earlier;
        }
        log
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.prefix(other.end()) == other
    }

    /// The newest in-sync set, with the epoch and index of its record.
    pub fn in_sync(&self) -> ((Epoch, Index), &[ReplicaId]) {
        let found = self.newest_first().find_map(|it| match &it.record {
            Record::InSync(epoch, replicas) => Some(((*epoch, it.index), &replicas[..])),
            _ => None,
        });
        found.unwrap_or_default()
    }

    /// The newest enrolment, with the index of its record. The log must not be empty.
    pub fn enrolment(&self) -> (Index, &Enrolment) {
        let found = self.newest_first().find_map(|it| match &it.record {
            Record::Enrolment(enrolment) => Some((it.index, enrolment)),
            _ => None,
        });
        found.expect("a log starts with an enrolment")
    }

    /// The records up to the newest write, or none if there is no write.
    pub fn up_to_last_write(&self) -> &Self {
        let write = self.newest_first().find(|it| matches!(it.record, Record::Write));
        self.prefix(write.map_or(0, |it| it.index))
    }

    /// What a recovery compares logs by.
    pub fn rank(&self) -> (Epoch, Index) {
        let ((epoch, _), _) = self.in_sync();
        (epoch, self.end())
    }

    fn digest(&self) -> u64 {
        self.0.as_ref().map_or(0, |it| it.digest)
    }

    fn newest_first(&self) -> impl Iterator<Item = &Entry> {
        iter::successors(self.0.as_deref(), |it| it.earlier.0.as_deref())
    }
}

impl PartialEq for Log {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Hash for Log {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.digest().hash(hasher);
    }
}

/// Shows the newest record.
impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(entry) = &self.0 else { return write!(f, "no record") };
        write!(f, "record {}: ", entry.index)?;
        match &entry.record {
            Record::InSync(epoch, replicas) => write!(f, "epoch {epoch}, in sync {replicas:?}"),
            Record::Enrolment(enrolment) => {
                let ids = enrolment.replicas().iter().map(|it: &Enrolled| it.replica);
                let verb = if enrolment.is_changing() { "changing to" } else { "enrolled" };
                write!(f, "{verb} {:?}", Vec::from_iter(ids))
            }
            Record::Write => write!(f, "a write"),
        }
    }
}
