//! Running a transaction. That changes nothing: it gives the outcome, and the edits for all replicas.

use std::cell::Cell;
use std::collections::BTreeMap;

use itertools::{EitherOrBoth, Itertools};

use crate::change::Edit;
use crate::keyspace::{Keyspace, ANSWER_BYTES};
use crate::query::or_all;
use crate::store::TransactError;
use crate::version::{Fields, Version};
use crate::{Answer, Condition, Contents, Deletion, Entry, Field, KeyRange, NoLease, NotFound};
use crate::{Outcome, Page, Position, Put, Query, Remainder, Step, TooCostly, Transaction};

/// A transaction starts no further step once it has looked at so many keys and events, or has found so
/// much more than the store holds. One step over the whole store is always allowed.
const MOST_WORK: usize = 8 << 20;
const MOST_EXTRA_BYTES: u64 = 256 << 20;
/// Sorting a key costs as much as looking at so many.
const SORT_WORK: usize = 8;

struct Execution<'a> {
    contents: &'a Contents,
    /// What the steps so far have made of the keys that they wrote.
    written: BTreeMap<Version, bool>,
    /// How many events they have made.
    events: u64,
    /// How many more bytes of entries the outcome can take.
    room: usize,
    work: Cell<usize>,
    /// The size of the entries that it could not take.
    remainder_bytes: Cell<u64>,
    edits: Vec<Edit>,
    outcome: Outcome,
    /// It is reported only if no write fails, as etcd does.
    failed_query: Option<TransactError>,
}

pub fn run(
    contents: &Contents,
    transaction: Transaction,
) -> Result<(Outcome, Vec<Edit>), TransactError> {
    let (written, work, remainder_bytes, edits, failed_query) = Default::default();
    let outcome = Outcome { revision: 0, held: Vec::new(), answers: Vec::new() };
    let mut execution = Execution {
        contents,
        written,
        events: 0,
        room: ANSWER_BYTES,
        work,
        remainder_bytes,
        edits,
        outcome,
        failed_query,
    };
    execution.branch(transaction, true)?;
    execution.outcome.revision = execution.revision();
    execution.failed_query.map_or(Ok((execution.outcome, execution.edits)), Err)
}

/// How much it can add to the store, whichever way its conditions come out.
pub fn growth(keyspace: &Keyspace, transaction: &Transaction) -> Result<u64, TooCostly> {
    let of_step = |step: &Step| match step {
        Step::Put(Put { key, keeps_value: true, .. }) => {
            Ok(keyspace.get(key).map_or(1, Version::size))
        }
        Step::Put(Put { key, value, .. }) => {
            Ok(Fields { key, value, ..Fields::default() }.size() as u64)
        }
        Step::Nested(nested) => growth(keyspace, nested),
        Step::Query(_) | Step::Deletion(_) => Ok(0),
    };
    let [success, failure] = [&transaction.success, &transaction.failure]
        .map(|it| it.iter().map(of_step).sum::<Result<u64, _>>());
    Some(success?.max(failure?)).filter(|&it| it <= MOST_EXTRA_BYTES).ok_or(TooCostly)
}

pub fn page(keyspace: &Keyspace, query: &Query, at: Position) -> Page {
    let versions = overlay(keyspace, &query.keys, keyspace.undo(&query.keys, at));
    let admitted = versions.map(Version::fields).filter(|it| query.admits(*it));
    fill_page(admitted.take(or_all(query.limit)).map(|it| it.without_value_if(query.keys_only)))
}

pub fn fill_page<'a>(entries: impl Iterator<Item = Fields<'a>>) -> Page {
    let (mut entries, mut bytes) = (entries.peekable(), 0);
    let has_room = |it: &Fields| {
        let before = bytes;
        bytes += it.size();
        before < ANSWER_BYTES
    };
    let taken = Vec::from_iter(entries.peeking_take_while(has_room).map(Entry::from));
    Page { entries: taken, has_more: entries.peek().is_some() }
}

/// The entries in a range, with some keys as `others` has them.
fn overlay<'a>(
    keyspace: &'a Keyspace,
    keys: &'a KeyRange,
    others: impl IntoIterator<Item = (&'a [u8], Option<&'a Version>)>,
) -> impl Iterator<Item = &'a Version> {
    let merged =
        keyspace.range(keys).merge_join_by(others, |present, (key, _)| present.key().cmp(key));
    merged.filter_map(|it| match it {
        EitherOrBoth::Left(present) => Some(present),
        EitherOrBoth::Right((_, other)) | EitherOrBoth::Both(_, (_, other)) => other,
    })
}

impl Execution<'_> {
    /// No step follows the last one, so its writes need not be noted.
    fn branch(&mut self, transaction: Transaction, is_last: bool) -> Result<(), TransactError> {
        let Transaction { conditions, success, failure } = transaction;
        let mut held = true;
        for condition in &conditions {
            held = held && self.check_cost().map(|()| self.holds(condition))?;
        }
        self.outcome.held.push(held);
        let mut steps = if held { success } else { failure }.into_iter();
        while let Some(step) = steps.next() {
            self.check_cost()?;
            let is_last = is_last && steps.len() == 0;
            match step {
                Step::Query(query) => self.query(query),
                Step::Put(put) => self.put(put, is_last)?,
                Step::Deletion(deletion) => self.delete(deletion, is_last),
                Step::Nested(nested) => self.branch(nested, is_last)?,
            }
        }
        Ok(())
    }

    fn check_cost(&self) -> Result<(), TooCostly> {
        let is_small = self.remainder_bytes.get() <= self.contents.size() + MOST_EXTRA_BYTES;
        (is_small && self.work.get() <= MOST_WORK).then_some(()).ok_or(TooCostly)
    }

    fn spend(&self, work: usize) {
        self.work.set(self.work.get() + work);
    }

    fn holds(&self, condition: &Condition) -> bool {
        let mut entries =
            self.contents.keyspace.range(&condition.keys).inspect(|_| self.spend(1)).peekable();
        match entries.peek() {
            None => condition.field != Field::Value && condition.holds_for(Fields::default()),
            Some(_) => entries.all(|it| condition.holds_for(it.fields())),
        }
    }

    fn query(&mut self, query: Query) {
        let keyspace = &self.contents.keyspace;
        let answer = if query.revision <= 0 {
            self.answer(&query, self.position(), self.present(&query.keys))
        } else if let Err(error) = keyspace.check_readable(query.revision) {
            self.failed_query.get_or_insert(error);
            return;
        } else {
            let at = Position::before(query.revision + 1);
            self.spend(keyspace.events_since(at));
            self.answer(&query, at, overlay(keyspace, &query.keys, keyspace.undo(&query.keys, at)))
        };
        self.push(answer, 0);
    }

    fn put(&mut self, put: Put, is_last: bool) -> Result<(), TransactError> {
        let Put { key, value, lease, keeps_value, keeps_lease, wants_previous } = put;
        let query = Query { count_only: !wants_previous, ..Query::of(KeyRange::key(key)) };
        let needs_previous = wants_previous || keeps_value || keeps_lease || !is_last;
        let previous = needs_previous.then(|| self.present(&query.keys).next().cloned()).flatten();
        let kept = |keeps: bool| keeps.then(|| previous.as_ref().ok_or(NotFound)).transpose();
        let (kept_value, lease) =
            (kept(keeps_value)?, kept(keeps_lease)?.map_or(lease, Version::lease));
        if lease != 0 && !self.contents.has_lease(lease) {
            return Err(NoLease.into());
        }
        let answer =
            self.answer(&query, self.position(), previous.iter().filter(|_| wants_previous));
        self.push(answer, 1);
        let key = query.keys.start;
        if !is_last {
            self.spend(kept_value.map_or(0, |it| it.value().len() / 64));
            let first = Version::first(
                &key,
                kept_value.map_or(&value, Version::value),
                lease,
                self.revision(),
            );
            self.note(previous.iter().fold(first, Version::succeeding), true);
        }
        self.edits.push(Edit::Put { key, value: (!keeps_value).then_some(value), lease });
        Ok(())
    }

    fn delete(&mut self, Deletion { keys, wants_previous }: Deletion, is_last: bool) {
        let query = Query { count_only: !wants_previous, ..Query::of(keys) };
        let answer = self.answer(&query, self.position(), self.present(&query.keys));
        let count = answer.count;
        self.push(answer, count);
        if !is_last {
            let doomed = Vec::from_iter(self.present(&query.keys).cloned());
            doomed.into_iter().for_each(|version| self.note(version, false));
        }
        self.edits.extend((count > 0).then_some(Edit::Delete(query.keys)));
    }

    fn note(&mut self, version: Version, exists: bool) {
        // Inserting alone would keep the older version as the map's key.
        self.written.remove(&version);
        self.written.insert(version, exists);
    }

    fn present<'a>(&'a self, keys: &'a KeyRange) -> impl Iterator<Item = &'a Version> {
        let written = keys.bounds().into_iter().flat_map(|it| self.written.range::<[u8], _>(it));
        overlay(
            &self.contents.keyspace,
            keys,
            written.map(|(it, exists)| (it.key(), exists.then_some(it))),
        )
    }

    fn answer<'a>(
        &self,
        query: &Query,
        at: Position,
        range: impl Iterator<Item = &'a Version>,
    ) -> Answer {
        let (mut count, mut chosen) = (0, Vec::new());
        let needed = if query.count_only { 0 } else { query.needs() };
        for version in range {
            count += 1;
            chosen.extend(
                (chosen.len() < needed && query.admits(version.fields())).then_some(version),
            );
        }
        self.spend(count as usize + SORT_WORK * chosen.len());
        let has_more = query.arrange(&mut chosen, |it| it.fields());
        let chosen = chosen.iter().map(|it| it.fields().without_value_if(query.keys_only));
        let (entries, remainder) = match chosen.clone().map(Fields::size).sum::<usize>() {
            bytes if bytes <= self.room => (chosen.map(Entry::from).collect(), Vec::new()),
            bytes => {
                self.remainder_bytes.set(self.remainder_bytes.get() + bytes as u64);
                (Vec::new(), vec![Remainder { query: query.clone(), at }])
            }
        };
        Answer { revision: 0, count, has_more, entries, remainder }
    }

    fn push(&mut self, answer: Answer, events: u64) {
        self.events += events;
        self.room -= answer.entries.iter().map(Entry::size).sum::<usize>();
        self.outcome.answers.push(Answer { revision: self.revision(), ..answer });
    }

    fn revision(&self) -> i64 {
        self.contents.keyspace.revision + i64::from(self.events > 0)
    }

    fn position(&self) -> Position {
        Position { revision: self.contents.keyspace.revision + 1, index: self.events }
    }
}
