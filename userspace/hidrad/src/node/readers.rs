//! The clients that follow events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hidra_core::membership::{Cursor, Owner};
use hidra_driver::Platform;
use hidra_uapi::Event;
use nix::errno::Errno;
use nix::Result;

use super::local::LocalNode;
use super::readiness::Readiness;
use crate::sys::lock;

pub struct Readers {
    node: Arc<LocalNode>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    by_owner: HashMap<u64, Reader>,
    last_owner: u64,
}

struct Reader {
    owner: Owner,
    cursor: Cursor,
    readiness: Arc<Readiness>,
}

impl Readers {
    pub(super) fn new(node: Arc<LocalNode>) -> Self {
        Self { node, table: Mutex::default() }
    }

    /// Has `readiness` show the events that follow.
    pub fn add(&self, readiness: Arc<Readiness>) -> Owner {
        let mut table = lock(&self.table);
        table.last_owner += 1;
        let (owner, cursor) =
            (Owner(table.last_owner), self.node.driver().inspect(|it, _| it.newest()));
        let reader = Reader { owner, cursor, readiness };
        self.refresh(&reader);
        table.by_owner.insert(owner.0, reader);
        owner
    }

    /// Leaves the reader's descriptor alone from now on.
    pub fn remove(&self, owner: Owner) {
        lock(&self.table).by_owner.remove(&owner.0);
    }

    /// Takes the reader's next event.
    pub fn read(&self, owner: Owner) -> Result<Event> {
        self.with_cursor(owner, |cursor| {
            self.node.driver().inspect(|it, now| {
                let event;
                (event, *cursor) = it.peek(now, owner, *cursor).ok_or(Errno::EAGAIN)?;
                it.consume(&event);
                Ok(event)
            })
        })
    }

    /// Has the reader go on from `start`.
    pub fn seek(&self, owner: Owner, start: Cursor) -> Result<()> {
        self.with_cursor(owner, |cursor| {
            *cursor = start;
            Ok(())
        })
    }

    pub(super) fn refresh_all(&self) {
        lock(&self.table).by_owner.values().for_each(|reader| self.refresh(reader));
    }

    fn with_cursor<T>(
        &self,
        owner: Owner,
        act: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let mut table = lock(&self.table);
        let reader = table.by_owner.get_mut(&owner.0).ok_or(Errno::EISCONN)?;
        let outcome = act(&mut reader.cursor);
        self.refresh(reader);
        outcome
    }

    fn refresh(&self, &Reader { owner, cursor, ref readiness }: &Reader) {
        let waits = self.node.driver().inspect(|it, now| it.peek(now, owner, cursor).is_some());
        readiness.show(waits, false);
    }
}
