//! The records that some replica may still lack.

use std::collections::VecDeque;

use super::index::Index;
use super::metadata::Metadata;
use super::record::Record;
use super::wire::LogPosition;

/// A batch takes more records only while it is smaller than this.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Log {
    /// The index before the first record.
    start: Index,
    /// The era and the epoch there.
    start_epoch: (u32, u64),
    records: VecDeque<Record>,
    bytes: usize,
}

impl Log {
    pub fn starting_after(metadata: &Metadata) -> Self {
        Self { start: metadata.end, start_epoch: (metadata.era, metadata.epoch), ..Self::default() }
    }

    pub fn push(&mut self, index: Index, record: Record) {
        assert_eq!(index, self.end() + 1, "the log must grow by one record at a time");
        self.bytes += record.bytes();
        self.records.push_back(record);
    }

    /// Drops the records up to `index`, while more than `spare_bytes` are left.
    pub fn trim(&mut self, index: Index, spare_bytes: usize) {
        while self.start < index && self.bytes > spare_bytes {
            let Some(record) = self.records.pop_front() else { break };
            self.start_epoch = epoch_of(&record).unwrap_or(self.start_epoch);
            self.bytes -= record.bytes();
            self.start += 1;
        }
        assert_eq!(self.records.is_empty(), self.bytes == 0, "the log's bytes are miscounted");
    }

    /// Whether another log is a prefix of this one, and all that it lacks is here. One serializer
    /// wrote each epoch, so two logs that agree on an index's epoch agree up to there.
    pub fn continues(&self, other: &LogPosition) -> bool {
        let shared = other.end.checked_sub(self.start).filter(|&it| it <= self.len() as Index);
        shared.is_some_and(|shared| {
            let epoch = self.records.range(..shared as usize).rev().find_map(epoch_of);
            epoch.unwrap_or(self.start_epoch) == (other.era, other.epoch)
        })
    }

    /// As many of the records after `index` as one message takes.
    pub fn batch_after(&self, index: Index) -> Vec<Record> {
        let skipped =
            index.checked_sub(self.start).expect("only what all replicas hold is trimmed");
        let mut bytes = 0;
        let fits = |record: &&Record| {
            let has_room = bytes < BATCH_BYTES;
            bytes += record.bytes();
            has_room
        };
        let first = self.records.len().min(skipped as usize);
        self.records.range(first..).take_while(fits).cloned().collect()
    }

    /// Whether what follows `index` fits in one message.
    pub fn is_near_end(&self, index: Index) -> bool {
        index + self.batch_after(index).len() as Index == self.end()
    }

    /// The index before the first record.
    pub fn start(&self) -> Index {
        self.start
    }

    /// The index of the last record.
    pub fn end(&self) -> Index {
        self.start + self.records.len() as Index
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn epoch_of(record: &Record) -> Option<(u32, u64)> {
    let &Record::InSync { era, epoch, .. } = record else { return None };
    Some((era, epoch))
}
