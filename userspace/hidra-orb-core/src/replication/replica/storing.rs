//! A replica and its disk: loading, snapshots, and leaving service while the disk fails.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::state::{Image, TaskId};
use crate::replication::storage::{
    Chunk, Contents, Found, ImageWriter, Queue, Source, Store, StoreEvent,
};
use crate::{Error, ErrorKind, Event};

/// How far an image may be ahead of the disk that it goes to. A sync of a log can wait for that much.
const IMAGE_WINDOW: u64 = 1 << 20;

/// A snapshot of this replica's, on its way to the disk.
pub struct Checkpoint {
    task: TaskId,
    writer: ImageWriter,
}

impl Replica {
    /// Takes over a folder, and the state in it. A replica that had none before starts again.
    pub fn attach(&mut self, cx: &mut Context, seed: u64, found: Found) {
        let is_volatile = self.has_state() && self.state.metadata.enrolment.is_none();
        if self.state.store.is_none() && !is_volatile && !matches!(self.role, Role::Ended(_)) {
            self.rejoin(cx);
            self.load(seed, found);
        }
    }

    pub(super) fn load(&mut self, seed: u64, found: Found) {
        let (mut store, state) = (Store::new(seed, &found), &mut self.state);
        let object = state.group.name.clone();
        state.id = seed;
        if let Some(warning) = &store.warning {
            tracing::error!(object, "the replica starts blank, since {warning}");
        }
        if let Contents::Intact(mut intact) = found.contents {
            let (head, end) =
                (&intact.head, intact.head.metadata.end + intact.records.len() as u64);
            let formats = [head.format, head.metadata.format];
            if let Err(it) =
                formats.iter().try_for_each(|&it| state.program.check(&head.interface, it))
            {
                let message = format!("the stored data of {object:?} is of {it}");
                return state.ending = Some(Err(Error::refused(ErrorKind::Mismatch, message)));
            }
            tracing::info!(object, "loading the stored state, up to record {end}");
            state.id = store.resume(&mut intact, end);
            state.adopt(intact.head, Some(Image::Stored(intact.snapshot)));
            intact.records.into_iter().for_each(|record| state.append(record));
        }
        state.store = Some(store);
    }

    pub fn handle_stored(&mut self, cx: &mut Context, queue: Queue, outcome: Result<(), String>) {
        match self.state.store.as_mut().and_then(|it| it.handle_done(cx.now, queue, outcome)) {
            Some(StoreEvent::Installed(head, path)) => self.handle_installed(*head, path),
            Some(StoreEvent::NotCreated(cause)) => {
                let message = format!("cannot store {:?}: {cause}", self.state.group.name);
                self.end(cx, Err(Error::refused(ErrorKind::Other, message)));
            }
            None => {}
        }
    }

    /// Takes the next part of a snapshot. Unless it is the last, one `Answered` follows.
    pub fn write_image(&mut self, cx: &mut Context, task: TaskId, chunk: Result<Chunk, Error>) {
        self.writing.extend(chunk.as_ref().is_ok_and(|it| !it.is_last).then_some(task));
        let checkpoint = self.checkpoint.as_mut().filter(|it| it.task == task);
        match (checkpoint.zip(self.state.store.as_mut()), &mut self.role, chunk) {
            (Some((checkpoint, store)), _, Ok(chunk)) => {
                store.write_snapshot(checkpoint.writer.write(chunk), None);
            }
            // The log is whole without it.
            (Some((_, store)), _, Err(error)) if store.has_state() => {
                store.abandon_snapshot();
                store.warning = Some(format!("it cannot take a snapshot: {}", error.message()));
            }
            (Some(_), _, Err(error)) => self.end(cx, Err(error)),
            (None, Role::Leading(it), chunk) => it.send_image(&mut self.state, cx, task, chunk),
            (None, ..) => {}
        }
    }

    pub(super) fn begin_snapshot(&mut self, source: Source) {
        let Some(store) = &mut self.state.store else { return };
        store.begin_snapshot(source);
        let (task, writer) = self.state.capture_image();
        self.checkpoint = Some(Checkpoint { task, writer });
    }

    /// A replica leaves the group when its disk fails, so that the others go on as after a crash. It
    /// does again when the disk works, since they may have made plans without it.
    pub(super) fn check_disk(&mut self, cx: &mut Context) {
        let Some(store) = &mut self.state.store else { return };
        store.handle_time(cx.now);
        if store.fault.is_some() == self.is_faulty {
            return;
        }
        let object = &self.state.group.name;
        match &store.fault {
            _ if matches!(self.role, Role::Ended(_)) => {}
            Some(cause) => tracing::error!(object, "the replica is out of service: {cause}"),
            None => tracing::info!(object, "the replica's disk works again"),
        }
        self.is_faulty = !self.is_faulty;
        match (&self.role, store.fault.clone()) {
            (Role::Ended(_), _) => {}
            (Role::Leading(_), Some(cause)) if !store.has_state() => {
                let message = format!("cannot store {object:?}: {cause}");
                self.end(cx, Err(Error::refused(ErrorKind::Other, message)));
            }
            _ => self.rejoin(cx),
        }
    }

    pub(super) fn advance_storage(&mut self, cx: &mut Context) {
        if let (Some(store), Role::Following(_) | Role::Leading(_)) =
            (&self.state.store, &self.role)
        {
            // The next build may no longer read the old format.
            let is_outdated = store.format < self.state.metadata.format && store.warning.is_none();
            let is_due = store.wants_checkpoint(self.state.program.checkpoint_bytes);
            if is_due || (is_outdated && store.can_checkpoint()) {
                self.begin_snapshot(Source::Checkpoint { format: self.state.metadata.format });
            }
        }
        let name = &self.state.group.name;
        for queue in [Queue::Log, Queue::Snapshot] {
            // A servant may still have to read the snapshot that would be removed.
            let may_install = !self.state.work.is_restoring();
            let job =
                self.state.store.as_mut().and_then(|it| it.next_job(cx.now, queue, may_install));
            cx.events.extend(job.map(|actions| Event::Store(name.clone(), queue, actions)));
        }
        for task in std::mem::take(&mut self.writing) {
            let answer = match self.image_backlog(task) {
                Some(IMAGE_WINDOW..) => {
                    self.writing.insert(task);
                    continue;
                }
                Some(_) => Ok(Default::default()),
                None => Err(Error::failed("the snapshot is no longer wanted")),
            };
            cx.events.push_back(Event::Answered(name.clone(), task, answer));
        }
    }

    /// How much of a task's image has yet to reach a disk, if it is still wanted.
    fn image_backlog(&self, task: TaskId) -> Option<u64> {
        match (&self.checkpoint, &self.role) {
            (Some(it), _) if it.task == task => {
                Some(self.state.store.as_ref()?.snapshot_progress()?.1)
            }
            (_, Role::Leading(serializer)) => serializer.image_backlog(task),
            _ => None,
        }
    }
}
