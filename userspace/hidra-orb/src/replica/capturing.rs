//! Writing a state out while its replica goes on: as an image, as a digest, or as a snapshot file.

use std::hash::Hasher;
use std::sync::{mpsc, Arc};
use std::thread;
use std::time::{Duration, Instant};

use hidra_orb_core::replication::storage::Chunk;
use hidra_orb_core::replication::{Index, SnapshotPurpose, TaskId};
use twox_hash::XxHash64;

use super::machine::{Capture, Chunks};
use super::saving::SnapshotFile;
use super::snapshot;
use super::tasks::{guarded, Hosted};
use crate::runtime::{now, Runtime};
use crate::{ErrorKind, Result};

/// So many comparisons of digests can be under way at once.
const DIGESTS: usize = 16;
/// How long a save waits for open nested calls to end, and how often it looks.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);
const SAVE_POLL: Duration = Duration::from_millis(2);
/// How many chunks a snapshot file is written ahead of its reader.
const CHUNKS_AHEAD: usize = 4;

impl Runtime {
    /// A snapshot file, with every write that this replica holds.
    pub fn save(&self, name: &str, whole: bool) -> Result<SnapshotFile> {
        let ((sender, chunks), began) = (mpsc::sync_channel(CHUNKS_AHEAD), Instant::now());
        loop {
            let asked = self.with(|state| {
                let task = state.broker.save(now(), name, whole)?;
                state.hosting.saves.insert((name.into(), task), sender.clone());
                Ok(())
            });
            match asked as Result<()> {
                Err(error)
                    if error.kind() == ErrorKind::Conflict && began.elapsed() < SAVE_PATIENCE =>
                {
                    thread::sleep(SAVE_POLL);
                }
                asked => return asked.map(|()| SnapshotFile { chunks, is_over: false }),
            }
        }
    }

    pub(super) fn capture(
        &self,
        (name, id): (&str, TaskId),
        hosted: &Arc<Hosted>,
        purpose: SnapshotPurpose,
    ) {
        let capture = guarded(|| hosted.machine.capture());
        let file = self.with(|state| {
            state.broker.finish_task(now(), (name, id));
            state.hosting.saves.remove(&(name.into(), id))
        });
        match (purpose, file) {
            (SnapshotPurpose::Image, _) => {
                let mut take = |chunk| self.write_image((name, id), hosted, Ok(chunk));
                let written =
                    capture.and_then(|it| guarded(|| Chunks::stream(Vec::new(), it, &mut take)));
                written
                    .unwrap_or_else(|error| _ = self.write_image((name, id), hosted, Err(error)));
            }
            (SnapshotPurpose::Audit(index), _) => self.take_digest(name, index, capture),
            (SnapshotPurpose::Save(settings, lineage), Some(file)) => {
                let take = |chunk| self.workers.while_blocked(|| file.send(Ok(chunk)).is_ok());
                let write = |it| {
                    guarded(|| snapshot::write(&hosted.program, &(settings, lineage), it, take))
                };
                capture.and_then(write).unwrap_or_else(|error| _ = file.send(Err(error)));
            }
            (SnapshotPurpose::Save(..), None) => {}
        }
    }

    /// Waits until the next chunk is wanted, and says whether it ever will be.
    fn write_image(
        &self,
        (name, id): (&str, TaskId),
        hosted: &Arc<Hosted>,
        chunk: Result<Chunk>,
    ) -> bool {
        let (waiter, answer) = oneshot::channel();
        self.with(|state| {
            // A later replica of the same name numbers its tasks anew.
            if state.hosting.replicas.get(name).is_some_and(|it| Arc::ptr_eq(it, hosted)) {
                if chunk.as_ref().is_ok_and(|it| !it.is_last) {
                    state.hosting.waiters.insert((name.into(), id), waiter);
                }
                state.broker.write_image((name, id), chunk);
            }
        });
        let ready = answer.try_recv().ok();
        let wait = || self.workers.while_blocked(|| answer.recv().ok());
        ready.or_else(wait).is_some_and(|it| it.is_ok())
    }

    fn take_digest(&self, name: &str, index: Index, capture: Result<Capture>) {
        let mut hasher = XxHash64::with_seed(0);
        let mut take = |chunk: Chunk| {
            hasher.write(&chunk.bytes);
            true
        };
        if capture.and_then(|it| guarded(|| Chunks::stream(Vec::new(), it, &mut take))).is_err() {
            // To a checked object, that is a state unlike the others.
            return self.with(|state| state.broker.audited(name, index, 0));
        }
        self.with(|state| {
            let digests = state.hosting.digests.entry(name.into()).or_default();
            digests.insert(index, hasher.finish());
            (digests.len() > DIGESTS).then(|| digests.pop_first());
            state.broker.audited(name, index, hasher.finish());
        });
        self.status_changed.notify_all();
    }
}
