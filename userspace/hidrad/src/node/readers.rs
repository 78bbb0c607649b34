//! The clients that follow events, and the thread that wakes them so that the monitor need not.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use hidra_core::membership::{Cursor, Owner};
use hidra_core::time::Instant;
use hidra_uapi::{Event, Rewind};
use nix::errno::Errno;
use nix::Result;

use super::{refused, Beacon, LocalNode};
use crate::sys::lock;

#[derive(Default)]
pub struct Readers {
    table: HashMap<u64, Reader>,
    last_owner: u64,
}

struct Reader {
    owner: Owner,
    cursor: Cursor,
    beacon: Arc<Beacon>,
}

impl LocalNode {
    /// Has `beacon` show the events that follow.
    pub fn add_reader(&self, beacon: Arc<Beacon>) -> Owner {
        let mut readers = lock(&self.readers);
        readers.last_owner += 1;
        let (owner, cursor) = (Owner(readers.last_owner), self.inspect(|it, _| it.newest()));
        let reader = Reader { owner, cursor, beacon };
        self.refresh(&reader);
        readers.table.insert(owner.0, reader);
        owner
    }

    /// Leaves the reader's beacon alone from now on.
    pub fn remove_reader(&self, owner: Owner) {
        lock(&self.readers).table.remove(&owner.0);
    }

    /// Takes the reader's next event.
    pub fn read_event(&self, owner: Owner) -> Result<Event> {
        self.with_cursor(owner, |cursor| {
            self.inspect(|it, now| {
                let event;
                (event, *cursor) = it.peek(now, owner, *cursor).ok_or(Errno::EAGAIN)?;
                it.consume(&event);
                Ok(event)
            })
        })
    }

    /// Answers `Rewind`.
    pub fn rewind(&self, owner: Owner, request: &Rewind) -> Result<()> {
        let start = self.inspect(|it, _| it.rewind(request)).map_err(refused)?;
        self.with_cursor(owner, |cursor| {
            *cursor = start;
            Ok(())
        })
    }

    /// The life of the thread.
    pub(super) fn spread_news(&self) {
        while !self.is_retired.load(Ordering::SeqCst) {
            self.news.wait(&[], Instant::NEVER);
            lock(&self.readers).table.values().for_each(|reader| self.refresh(reader));
        }
    }

    fn with_cursor<T>(
        &self,
        owner: Owner,
        act: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let mut readers = lock(&self.readers);
        let reader = readers.table.get_mut(&owner.0).ok_or(Errno::EISCONN)?;
        let outcome = act(&mut reader.cursor);
        self.refresh(reader);
        outcome
    }

    fn refresh(&self, reader: &Reader) {
        let waits = self.inspect(|it, now| it.peek(now, reader.owner, reader.cursor).is_some());
        reader.beacon.show(waits, false);
    }
}
