//! The records that some replica may still lack.

use std::collections::VecDeque;

use super::record::{Index, Record};

/// A batch takes more records only while it is smaller than this.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Log {
    /// The index before the first record.
    start: Index,
    records: VecDeque<Record>,
    bytes: usize,
}

impl Log {
    pub fn starting_after(start: Index) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn push(&mut self, record: Record) {
        self.bytes += record.bytes();
        self.records.push_back(record);
    }

    /// Drops the records up to `index`.
    pub fn trim(&mut self, index: Index) {
        while self.start < index {
            let Some(record) = self.records.pop_front() else { break };
            self.bytes -= record.bytes();
            self.start += 1;
        }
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
        index + self.batch_after(index).len() as Index == self.start + self.records.len() as Index
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
