//! Writing a snapshot. It grows in `partial`, and takes effect by one rename.

use std::mem::take;
use std::path::PathBuf;

use super::log_file::{Entry, LogFile};
use super::pending::{PendingSnapshot, Source};
use super::store::{Goal, Store, StoreEvent};
use super::{log_path, snapshot_path, Action, Chunk, Head, ASIDE, CURRENT, INCOMING, PARTIAL};
use crate::Time;

/// What is kept of the log for an absent replica, as multiples of the snapshot and within bounds.
/// Past that, the snapshot is the cheaper way to bring it back.
const RETAINED: (u64, u64, u64) = (4, 1 << 20, 64 << 20);

impl Store {
    /// A restart takes several times as long over a byte of the log as over one of the snapshot. With
    /// the old snapshot and the new, the files also stay below three times the state.
    pub fn wants_checkpoint(&self, least_log_bytes: u64) -> bool {
        self.logged_bytes > least_log_bytes.max(self.snapshot_bytes / 5) && self.can_checkpoint()
    }

    pub fn can_checkpoint(&self) -> bool {
        let is_free = self.pending.is_none() && self.snapshot_jobs.waiting.is_empty();
        is_free && self.has_state() && self.fault.is_none()
    }

    pub fn retained_log_bytes(&self) -> usize {
        (RETAINED.0 * self.snapshot_bytes).clamp(RETAINED.1, RETAINED.2) as usize
    }

    /// Starts a snapshot, in place of any that is being written.
    pub fn begin_snapshot(&mut self, source: Source) {
        self.abandon_snapshot();
        self.last_generation += 1;
        let generation = self.last_generation;
        match source {
            Source::Creation { end, .. } => self.end = end,
            Source::Checkpoint { .. } => self.start_next_log(generation),
            Source::Download(_) => {}
        }
        self.pending = Some(PendingSnapshot {
            generation,
            source,
            chunks: Vec::new(),
            given: 0,
            planned: 0,
            written: 0,
            is_complete: false,
            is_staged: false,
        });
    }

    /// Takes the next bytes of the image. The last of a download come with its head.
    pub fn write_snapshot(&mut self, chunk: Chunk, head: Option<Head>) {
        let Some(pending) = &mut self.pending else { return };
        pending.given += chunk.bytes.len() as u64;
        pending.chunks.push(chunk.bytes);
        pending.is_complete = chunk.is_last;
        if let Source::Download(slot) = &mut pending.source {
            *slot = head.map(Box::new);
        }
    }

    /// How many bytes of the snapshot are on the disk, and how many are not.
    pub fn snapshot_progress(&self) -> Option<(u64, u64)> {
        self.pending.as_ref().map(|it| (it.written, it.given - it.written))
    }

    pub fn abandon_snapshot(&mut self) {
        let Some(PendingSnapshot { source, .. }) = self.pending.take() else { return };
        if let Source::Creation { .. } = source {
            (self.entries, self.end) = (Vec::new(), 0);
        }
        self.snapshot_jobs.waiting.push_back((vec![Action::Remove(PARTIAL.into())], Goal::Tidied));
    }

    pub(super) fn plan_snapshot(&mut self, may_install: bool) {
        let Some(mut pending) = self.pending.take() else { return };
        let (generation, length) = (pending.generation, pending.given);
        let is_checkpoint = matches!(pending.source, Source::Checkpoint { .. });
        let may_publish = if is_checkpoint { self.linked == generation } else { may_install };
        let actions = if !pending.chunks.is_empty() {
            pending.write_chunks()
        } else if pending.is_complete && !pending.is_staged && !is_checkpoint {
            pending.is_staged = true;
            self.stage(generation)
        } else if pending.is_complete && may_publish {
            self.snapshot_bytes = length;
            let (actions, source) = (self.publish(generation), pending.source);
            let goal = Goal::Published { generation, source };
            return self.snapshot_jobs.waiting.push_back((actions, goal));
        } else {
            Vec::new()
        };
        self.pending = Some(pending);
        if !actions.is_empty() {
            self.snapshot_jobs.waiting.push_back((actions, Goal::Written { generation, length }));
        }
    }

    pub(super) fn written(&mut self, generation: u64, length: u64) {
        if let Some(pending) = self.pending.as_mut().filter(|it| it.generation == generation) {
            assert!(
                (pending.written..=pending.planned).contains(&length),
                "a snapshot must reach the disk in order"
            );
            pending.written = length;
        }
    }

    pub(super) fn fail_snapshot(
        &mut self,
        now: Time,
        generation: u64,
        cause: String,
    ) -> Option<StoreEvent> {
        let pending = self.pending.as_ref().filter(|it| it.generation == generation)?;
        let is_creation = matches!(pending.source, Source::Creation { .. });
        let is_checkpoint = matches!(pending.source, Source::Checkpoint { .. });
        self.abandon_snapshot();
        // The log is whole without it, so the replica goes on for as long as that has room.
        if is_checkpoint {
            tracing::warn!("cannot write a snapshot: {cause}");
            self.warning = Some(format!("it cannot write a snapshot: {cause}"));
            return None;
        }
        self.fail(now, cause.clone());
        is_creation.then_some(StoreEvent::NotCreated(cause))
    }

    pub(super) fn published(&mut self, generation: u64, source: Source) -> Option<StoreEvent> {
        self.warning = None;
        self.format = match &source {
            Source::Creation { format, .. } | Source::Checkpoint { format } => *format,
            Source::Download(head) => head.as_ref()?.metadata.format,
        };
        let (end, head) = match source {
            Source::Creation { end, .. } => (end, None),
            Source::Download(Some(head)) => (head.metadata.end, Some(head)),
            Source::Checkpoint { .. } | Source::Download(None) => return None,
        };
        self.log = Some(LogFile::empty(self.replica, generation));
        (self.stored, self.linked, self.logged_bytes) = (end, generation, 0);
        let head = head.inspect(|_| self.end = end)?;
        Some(StoreEvent::Installed(head, snapshot_path(CURRENT, generation)))
    }

    /// The next file is on the disk before the last one names it.
    fn start_next_log(&mut self, generation: u64) {
        let next = LogFile::empty(self.replica, generation);
        let made = Action::Sync(vec![log_path(CURRENT, generation), CURRENT.into()]);
        self.push_entry(&Entry::Next(generation));
        self.seal_entries(generation);
        if let Some((actions, _)) = self.log_jobs.waiting.back_mut() {
            actions.splice(..0, [next.write_header(CURRENT), made]);
        }
        self.generations.push(generation);
        (self.log, self.logged_bytes) = (Some(next), 0);
    }

    /// Gives a snapshot that continues no log an empty one. Nothing depends on it yet.
    fn stage(&mut self, generation: u64) -> Vec<Action> {
        let header = |folder| LogFile::empty(self.replica, generation).write_header(folder);
        if self.has_state() {
            self.generations.push(generation);
            let made = Action::Sync(vec![log_path(CURRENT, generation), CURRENT.into()]);
            return vec![header(CURRENT), made];
        }
        vec![
            Action::Remove(INCOMING.into()),
            Action::MakeFolder(INCOMING.into()),
            header(INCOMING),
            Action::Rename { from: PARTIAL.into(), to: snapshot_path(INCOMING, generation) },
            Action::Sync(vec![log_path(INCOMING, generation), INCOMING.into(), ".".into()]),
        ]
    }

    fn publish(&mut self, generation: u64) -> Vec<Action> {
        let older = std::mem::replace(&mut self.generations, vec![generation]);
        let sync = |folders: &[&str]| Action::Sync(folders.iter().map(PathBuf::from).collect());
        if self.has_state() {
            let to = snapshot_path(CURRENT, generation);
            let mut actions = vec![Action::Rename { from: PARTIAL.into(), to }, sync(&[CURRENT])];
            for old in older.into_iter().filter(|&old| old != generation) {
                actions
                    .extend([snapshot_path, log_path].map(|it| Action::Remove(it(CURRENT, old))));
            }
            actions.push(sync(&[CURRENT]));
            return actions;
        }
        let mut actions = Vec::new();
        if take(&mut self.must_move_aside) {
            self.last_aside += 1;
            let to = format!("{ASIDE}{}", self.last_aside).into();
            actions.push(Action::Rename { from: CURRENT.into(), to });
        }
        actions.push(Action::Rename { from: INCOMING.into(), to: CURRENT.into() });
        actions.push(sync(&[".", ".."]));
        actions
    }
}
