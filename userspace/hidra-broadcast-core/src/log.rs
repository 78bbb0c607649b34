//! The entries that a member holds, and has not delivered.

use std::collections::VecDeque;

use crate::wire::Entry;
use crate::{Index, WINDOW_BYTES};

#[derive(Default)]
pub struct Log {
    /// The place before the first entry.
    pub start: Index,
    pub entries: VecDeque<Entry>,
}

impl Log {
    pub fn end(&self) -> Index {
        self.start + self.entries.len() as Index
    }

    /// As many of the entries after `index` as one message takes.
    pub fn after(&self, index: Index) -> Vec<Entry> {
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            let has_room = bytes < WINDOW_BYTES;
            bytes += entry.bytes();
            has_room
        };
        self.entries.range((index - self.start) as usize..).take_while(fits).cloned().collect()
    }

    /// Takes in a sequencer's entries. Its own are dropped only from the first that differs, since
    /// any before that may have been delivered somewhere, and this member may be the next sequencer.
    pub fn merge(&mut self, after: Index, entries: Vec<Entry>) {
        for (index, entry) in (after..).zip(entries) {
            let Some(place) = index.checked_sub(self.start) else { continue };
            if self.entries.get(place as usize).is_none_or(|own| own.epoch != entry.epoch) {
                self.entries.truncate(place as usize);
                self.entries.push_back(entry);
            }
        }
    }

    pub fn pop(&mut self) -> Option<Entry> {
        self.entries.pop_front().inspect(|_| self.start += 1)
    }
}
