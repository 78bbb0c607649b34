//! A member's own messages, which it keeps until it delivers them.

use std::collections::VecDeque;

use crate::{Batch, WINDOW_BYTES};

/// With so many on their way, messages gather into the next.
const BATCHES_IN_FLIGHT: usize = 2;

#[derive(Default)]
pub struct Outgoing {
    open: Vec<u8>,
    /// A sealed batch never changes, so that a sequencer knows it again by its number.
    sealed: VecDeque<Batch>,
    delivered: u64,
    /// How many batches the present sequencer has, or has no need of.
    submitted: u64,
    bytes: usize,
}

impl Outgoing {
    pub fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Says whether it can leave at once.
    pub fn push(&mut self, message: &[u8]) -> bool {
        let before = self.open.len();
        Batch::pack(&mut self.open, message);
        self.bytes += self.open.len() - before;
        self.sealed.len() < BATCHES_IN_FLIGHT
    }

    /// Offers each batch that the sequencer lacks, with its number. Says whether all were taken.
    pub fn submit(&mut self, mut take: impl FnMut(u64, Batch) -> bool) -> bool {
        if !self.open.is_empty() && self.sealed.len() < BATCHES_IN_FLIGHT {
            self.sealed.push_back(Batch(std::mem::take(&mut self.open).into()));
        }
        while let Some(batch) = self.sealed.get((self.submitted - self.delivered) as usize) {
            if !take(self.submitted, batch.clone()) {
                return false;
            }
            self.submitted += 1;
        }
        true
    }

    pub fn handle_new_sequencer(&mut self) {
        self.submitted = self.delivered;
    }

    pub fn handle_delivered(&mut self) {
        self.bytes -= self.sealed.pop_front().map_or(0, |batch| batch.0.len());
        self.delivered += 1;
        self.submitted = self.submitted.max(self.delivered);
    }
}
