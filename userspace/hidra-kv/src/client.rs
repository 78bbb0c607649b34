//! What takes a client several calls: large results, and following the history.

use std::mem::take;
use std::time::Duration;

use hidra_orb::CallError;

use crate::store::{ChangesError, PageError};
use crate::{Entry, Event, Field, KeyRange, Outcome, Position, Query, Remainder, StoreAsync};

/// Fetches the entries that were too large for an outcome, as they were when its transaction ran. It
/// fails if the history no longer reaches back to then.
pub async fn complete(
    store: &StoreAsync,
    outcome: &mut Outcome,
) -> Result<(), CallError<PageError>> {
    for answer in &mut outcome.answers {
        if let Some(remainder) = answer.remainder.pop() {
            answer.entries = fetch(store, remainder).await?;
        }
    }
    Ok(())
}

async fn fetch(
    store: &StoreAsync,
    Remainder { query, at }: Remainder,
) -> Result<Vec<Entry>, CallError<PageError>> {
    let keys_only = query.keys_only && query.sort_by != Field::Value;
    let (mut rest, mut entries) = (Query { keys_only, ..query.clone() }, Vec::new());
    loop {
        rest.limit = (query.needs() - entries.len()) as u64;
        let page = store.page(&rest, &at).await?;
        entries.extend(page.entries);
        match entries.last() {
            Some(last) if page.has_more => rest.keys.start = last.next_key(),
            _ => break,
        }
    }
    query.arrange(&mut entries, Entry::fields);
    entries.iter_mut().filter(|_| query.keys_only).for_each(|it| it.value = Vec::new());
    Ok(entries)
}

/// The events of a range of keys, each once and in order, through any failover.
pub struct Feed {
    keys: KeyRange,
    wants_previous: bool,
    next: Position,
    /// The events of a revision that has not come whole yet.
    partial: Vec<Event>,
}

/// The events of some whole revisions.
#[derive(Debug)]
pub struct Batch {
    /// There may be none.
    pub events: Vec<Event>,
    /// The feed has now given all events before this revision.
    pub next_revision: i64,
}

impl Feed {
    /// A feed that begins with this revision.
    pub fn new(keys: KeyRange, revision: i64, wants_previous: bool) -> Self {
        Self { keys, wants_previous, next: Position::before(revision), partial: Vec::new() }
    }

    /// It has given all events before this revision.
    pub fn next_revision(&self) -> i64 {
        self.next.revision
    }

    /// The next events. If the store has had no write at all since the last, it waits up to `patience`
    /// for one. After an error, or if the future is dropped, the feed goes on where it was.
    pub async fn next(
        &mut self,
        store: &StoreAsync,
        patience: Duration,
    ) -> Result<Batch, CallError<ChangesError>> {
        let patience_ms = patience.as_millis().try_into().unwrap_or(u32::MAX);
        loop {
            let changes =
                store.changes(&self.keys, &self.next, self.wants_previous, patience_ms).await?;
            let is_same_revision = changes.next.revision == self.next.revision;
            self.next = changes.next;
            self.partial.extend(changes.events);
            if !is_same_revision || self.next.index == 0 {
                let next_revision = self.next.revision;
                let whole =
                    self.partial.partition_point(|it| it.entry.mod_revision < next_revision);
                let mut events = take(&mut self.partial);
                self.partial = events.split_off(whole);
                return Ok(Batch { events, next_revision });
            }
        }
    }
}
