//! What a replica has on its disk, and what it has yet to put there.

use std::collections::VecDeque;
use std::mem::take;

use super::load::{Contents, Found};
use super::log_file::{Entry, LogFile};
use super::pending::{PendingSnapshot, Source};
use super::{Action, Head, Queue, CURRENT, INCOMING, PARTIAL, RETIRED};
use crate::replication::enrolment::ReplicaId;
use crate::replication::index::Index;
use crate::replication::record::Record;
use crate::{limits, Time};

/// A disk that takes this long over one job counts as failed.
const PATIENCE: Time = Time::from_secs(10);
/// A failed job is tried again after the first time, which doubles up to the second.
const RETRY_DELAYS: (Time, Time) = (Time::from_millis(100), Time::from_millis(3_200));

pub struct Store {
    pub(super) replica: ReplicaId,
    /// The replica's log is on the disk up to this index, or none of it is.
    pub stored: Index,
    /// Why the replica may not take part.
    pub fault: Option<String>,
    /// What was wrong with the files that it found, or why its last snapshot failed, until it has
    /// written another.
    pub warning: Option<String>,
    /// The object's format in the snapshot on the disk.
    pub format: u32,
    /// Where records go, once `current` is this replica's.
    pub(super) log: Option<LogFile>,
    /// The encoded entries that are in no job yet, and the index of the last.
    pub(super) entries: Vec<u8>,
    pub(super) end: Index,
    /// The generation of the last log file that the disk has reached.
    pub(super) linked: u64,
    pub(super) pending: Option<PendingSnapshot>,
    /// Those that files in `current` may be named by.
    pub(super) generations: Vec<u64>,
    pub(super) last_generation: u64,
    /// Whether `current` has data that is not this replica's.
    pub(super) must_move_aside: bool,
    pub(super) last_aside: u64,
    pub(super) snapshot_bytes: u64,
    /// How much was logged since the last snapshot began.
    pub(super) logged_bytes: u64,
    pub(super) log_jobs: Jobs,
    pub(super) snapshot_jobs: Jobs,
    /// How long the last append to the log took.
    last_append: Time,
    retry_at: Option<Time>,
    retry_delay: Time,
}

#[derive(Default)]
pub(super) struct Jobs {
    pub waiting: VecDeque<(Vec<Action>, Goal)>,
    /// When the first was handed to the driver.
    began: Option<Time>,
}

/// What is so once a job is done.
pub(super) enum Goal {
    Appended {
        end: Index,
        linked: u64,
    },
    /// A snapshot has so many bytes. If this fails, the snapshot is given up.
    Written {
        generation: u64,
        length: u64,
    },
    Published {
        generation: u64,
        source: Source,
    },
    Deleted,
    /// Nothing depends on it.
    Tidied,
}

/// What a replica has to act on.
pub enum StoreEvent {
    /// The image that it was sent is now its state on the disk.
    Installed(Box<Head>, std::path::PathBuf),
    /// The first snapshot of a new object could not be written.
    NotCreated(String),
}

impl Store {
    /// A store that is blank, unless [`Self::resume`] follows.
    pub fn new(replica: ReplicaId, found: &Found) -> Self {
        Self {
            replica,
            stored: 0,
            fault: None,
            warning: match &found.contents {
                Contents::Damaged(cause) => Some(format!("its files are damaged: {cause}")),
                Contents::Nothing | Contents::Intact(_) => None,
            },
            format: 0,
            log: None,
            entries: Vec::new(),
            end: 0,
            linked: 0,
            pending: None,
            generations: found.generations.clone(),
            last_generation: found.generations.iter().copied().max().unwrap_or(0),
            must_move_aside: found.has_current,
            last_aside: found.last_aside,
            snapshot_bytes: 0,
            logged_bytes: 0,
            log_jobs: Jobs::default(),
            snapshot_jobs: Jobs::default(),
            last_append: Time::MAX,
            retry_at: None,
            retry_delay: RETRY_DELAYS.0,
        }
    }

    /// Goes on with files whose log ends at `end`. Returns the id that they belong to.
    pub fn resume(&mut self, intact: &mut super::Intact, end: Index) -> ReplicaId {
        let log = intact.last_log;
        (self.replica, self.log, self.end) = (log.replica, Some(log), end);
        (self.snapshot_bytes, self.logged_bytes) = (intact.snapshot_bytes, intact.logged_bytes);
        (self.format, self.must_move_aside) = (intact.head.metadata.format, false);
        let goal = Goal::Appended { end, linked: log.generation };
        self.log_jobs.waiting.push_back((take(&mut intact.repair), goal));
        self.replica
    }

    /// Starts again as a blank replica. The files go aside when others are ready to replace them.
    pub fn start_blank(&mut self, replica: ReplicaId) {
        self.abandon_snapshot();
        self.must_move_aside |= self.log.take().is_some();
        (self.replica, self.stored, self.end) = (replica, 0, 0);
    }

    /// Deletes this replica's files, and none that were moved aside.
    pub fn delete(&mut self) {
        self.abandon_snapshot();
        self.entries.clear();
        self.snapshot_jobs.waiting.push_back((vec![Action::Remove(RETIRED.into())], Goal::Tidied));
        let mut actions = Vec::new();
        if self.log.take().is_some() {
            // A folder that was partly deleted would look damaged.
            actions.push(Action::Rename { from: CURRENT.into(), to: RETIRED.into() });
            actions.push(Action::Sync(vec![".".into()]));
        }
        let has_others = self.last_aside > 0 || self.must_move_aside;
        let own: &[_] = if has_others { &[RETIRED, INCOMING, PARTIAL] } else { &["."] };
        actions.extend(own.iter().map(|it| Action::Remove(it.into())));
        self.snapshot_jobs.waiting.push_back((actions, Goal::Deleted));
    }

    pub fn append(&mut self, index: Index, record: &Record) {
        if self.end > 0 {
            assert_eq!(index, self.end + 1, "the log on the disk must have no gap");
            self.end = index;
            self.push_entry(&Entry::Record(record));
        }
    }

    /// Whether the replica's state is, or is about to be, the one on the disk.
    pub fn has_state(&self) -> bool {
        self.log.is_some()
    }

    /// Whether the next snapshot moves data aside.
    pub fn has_other_data(&self) -> bool {
        self.must_move_aside
    }

    /// Whether the disk has the replica's whole log, and no other state is on its way there.
    pub fn is_flushed(&self) -> bool {
        let replaces_state = |(_, goal): &(_, Goal)| match goal {
            Goal::Published { source, .. } => !matches!(source, Source::Checkpoint { .. }),
            goal => matches!(goal, Goal::Deleted),
        };
        self.entries.is_empty()
            && self.log_jobs.waiting.is_empty()
            && !self.snapshot_jobs.waiting.iter().any(replaces_state)
    }

    /// Whether the last append to the log took less than this.
    pub fn is_quicker_than(&self, time: Time) -> bool {
        self.has_state() && self.last_append < time
    }

    pub fn is_idle(&self) -> bool {
        self.is_flushed() && self.snapshot_jobs.waiting.is_empty() && self.pending.is_none()
    }

    pub fn has_jobs_under_way(&self) -> bool {
        self.log_jobs.began.or(self.snapshot_jobs.began).is_some()
    }

    /// Notices that the disk has become slow, or well again.
    pub fn handle_time(&mut self, now: Time) {
        self.retry_at.take_if(|time| *time <= now);
        if self.fault.is_none() && self.deadline().is_some_and(|time| time <= now) {
            self.fault = Some(format!("its disk has taken over {PATIENCE:?} for a write"));
        } else if self.fault.is_none() && self.entries.len() > limits::UNSYNCED_BYTES {
            self.fault = Some("its disk cannot keep up with the others".into());
        } else if self.retry_at.is_none() && self.is_idle() {
            self.fault = None;
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let began = self.log_jobs.began.into_iter().chain(self.snapshot_jobs.began).min();
        self.retry_at.or(began.filter(|_| self.fault.is_none()).map(|it| it + PATIENCE))
    }

    /// The next job of a queue, if it has none under way. An image that was sent replaces the
    /// snapshot only if `may_install`.
    pub fn next_job(&mut self, now: Time, queue: Queue, may_install: bool) -> Option<Vec<Action>> {
        if self.jobs(queue).began.is_some() || self.retry_at.is_some() {
            return None;
        } else if self.jobs(queue).waiting.is_empty() {
            match queue {
                Queue::Log => self.seal_entries(self.linked),
                Queue::Snapshot => self.plan_snapshot(may_install),
            }
        }
        // A write to a folder that is being deleted would fail for good.
        let is_log_busy = !self.log_jobs.waiting.is_empty();
        let jobs = self.jobs(queue);
        let (actions, goal) = jobs.waiting.front()?;
        if matches!(goal, Goal::Deleted) && is_log_busy {
            return None;
        }
        jobs.began = Some(now);
        Some(actions.clone())
    }

    pub fn handle_done(
        &mut self,
        now: Time,
        queue: Queue,
        outcome: Result<(), String>,
    ) -> Option<StoreEvent> {
        let jobs = self.jobs(queue);
        let began = jobs.began.take()?;
        let (actions, goal) = jobs.waiting.pop_front()?;
        match (goal, outcome) {
            (Goal::Appended { end, linked }, Ok(())) => {
                assert!(
                    (self.stored..=self.end).contains(&end),
                    "the stored log must only grow, and only by records that were appended"
                );
                (self.stored, self.linked) = (end, linked);
                self.last_append = now.saturating_sub(began);
                if self.fault.is_none() {
                    self.retry_delay = RETRY_DELAYS.0;
                }
            }
            (Goal::Written { generation, length }, Ok(())) => self.written(generation, length),
            (Goal::Written { generation, .. }, Err(cause)) => {
                return self.fail_snapshot(now, generation, cause);
            }
            (Goal::Published { generation, source }, Ok(())) => {
                return self.published(generation, source);
            }
            (Goal::Deleted, Ok(())) | (Goal::Tidied, _) => {}
            // The bytes are written anew, since a sync that is only repeated can succeed falsely.
            (goal, Err(cause)) => {
                self.jobs(queue).waiting.push_front((actions, goal));
                self.fail(now, cause);
            }
        }
        None
    }

    pub(super) fn fail(&mut self, now: Time, cause: String) {
        (self.fault, self.retry_at) = (Some(cause), Some(now + self.retry_delay));
        self.retry_delay = RETRY_DELAYS.1.min(2 * self.retry_delay);
    }

    pub(super) fn push_entry(&mut self, entry: &Entry<&Record>) {
        let entries = postcard::to_extend(entry, take(&mut self.entries));
        self.entries = entries.expect("its parts have known lengths");
    }

    /// Makes a job of the entries, after which the disk has reached the log file `linked`.
    pub(super) fn seal_entries(&mut self, linked: u64) {
        if let Some(log) = self.log.as_mut().filter(|_| !self.entries.is_empty()) {
            self.logged_bytes += self.entries.len() as u64;
            let goal = Goal::Appended { end: self.end, linked };
            self.log_jobs.waiting.push_back((log.append(&take(&mut self.entries)), goal));
        }
    }

    fn jobs(&mut self, queue: Queue) -> &mut Jobs {
        match queue {
            Queue::Log => &mut self.log_jobs,
            Queue::Snapshot => &mut self.snapshot_jobs,
        }
    }
}
