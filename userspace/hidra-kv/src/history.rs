//! The writes since the last compaction, in order. Watches read them forwards, and a read of an
//! earlier revision undoes them.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::version::Version;
use crate::Position;

/// How many events the first write after a snapshot copies.
const CHUNK: usize = 512;
/// About what an event takes in memory beside the versions that only it keeps.
const EVENT_BYTES: u64 = 32;

#[derive(Clone)]
pub struct Record {
    pub version: Version,
    pub previous: Option<Version>,
    /// The size of all events before it, from some point on.
    offset: u64,
}

/// Clones share its chunks.
#[derive(Clone, Default)]
pub struct History {
    /// None is empty.
    chunks: VecDeque<Arc<Vec<Record>>>,
    end_offset: u64,
}

impl History {
    pub fn push(&mut self, version: Version, previous: Option<Version>) {
        let tombstone = Some(&version).filter(|it| it.is_tombstone());
        let size = EVENT_BYTES + previous.iter().chain(tombstone).map(Version::size).sum::<u64>();
        if self.chunks.back().is_none_or(|chunk| chunk.len() == CHUNK) {
            self.chunks.push_back(Vec::with_capacity(CHUNK).into());
        }
        let chunk = Arc::make_mut(self.chunks.back_mut().expect("there is one"));
        chunk.push(Record { version, previous, offset: self.end_offset });
        self.end_offset += size;
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    pub fn since(&self, Position { revision, index }: Position) -> impl Iterator<Item = &Record> {
        self.all_but(move |it| it.version.revision() < revision).skip(index as usize)
    }

    /// What a compaction up to the present would free of the events after a revision.
    pub fn size_after(&self, revision: i64) -> u64 {
        let first = self.all_but(|it| it.version.revision() <= revision).next();
        first.map_or(0, |it| self.end_offset - it.offset)
    }

    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// The last revision after which there is at least so much.
    pub fn last_followed_by(&self, size: u64) -> Option<i64> {
        let (mut chunk, mut place) = self.search(|it| self.end_offset - it.offset >= size);
        if place == 0 {
            chunk = chunk.checked_sub(1)?;
            place = self.chunks[chunk].len();
        }
        Some(self.chunks[chunk][place - 1].version.revision() - 1)
    }

    /// Drops the events before a revision, and what those of that revision have replaced.
    pub fn compact(&mut self, revision: i64) {
        let (chunk, place) = self.search(|it| it.version.revision() < revision);
        self.chunks.drain(..chunk);
        self.chunks.front_mut().into_iter().for_each(|it| _ = Arc::make_mut(it).drain(..place));
        for chunk in self.chunks.iter_mut().take_while(|it| it[0].version.revision() == revision) {
            let records = Arc::make_mut(chunk).iter_mut();
            records
                .take_while(|it| it.version.revision() == revision)
                .for_each(|it| it.previous = None);
        }
    }

    fn all_but<F: Fn(&Record) -> bool>(
        &self,
        is_before: F,
    ) -> impl Iterator<Item = &Record> + use<'_, F> {
        let (chunk, place) = self.search(is_before);
        self.chunks.range(chunk..).flat_map(|chunk| chunk.iter()).skip(place)
    }

    /// The chunk of the first event that is not before, and its place there.
    fn search(&self, is_before: impl Fn(&Record) -> bool) -> (usize, usize) {
        let chunk = self.chunks.partition_point(|it| is_before(&it[it.len() - 1]));
        (chunk, self.chunks.get(chunk).map_or(0, |it| it.partition_point(is_before)))
    }
}
