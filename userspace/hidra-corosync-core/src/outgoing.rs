//! A daemon's own requests, which it keeps until it has carried them out.

use std::collections::VecDeque;

use crate::wire::{Entry, Request, VERSION};

/// No further request goes into a batch of this size.
const BATCH_BYTES: usize = 64 << 10;
/// Clients have to wait once there is so much.
const LIMIT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Outgoing {
    batches: VecDeque<Vec<u8>>,
    /// How many of them the broadcast has taken.
    sent: usize,
    bytes: usize,
}

impl Outgoing {
    pub fn has_room(&self) -> bool {
        self.bytes < LIMIT_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_sent_any(&self) -> bool {
        self.sent > 0
    }

    pub fn push(&mut self, request: Request) {
        let open = self.batches.range(self.sent..).next_back();
        if open.is_none_or(|it| it.len() >= BATCH_BYTES) {
            self.batches.push_back(vec![VERSION]);
            self.bytes += 1;
        }
        let batch = self.batches.back_mut().expect("one is open");
        let before = batch.len();
        Entry::Request(request).append_to(batch);
        self.bytes += batch.len() - before;
    }

    pub fn send(&mut self, send: impl FnMut(&[u8])) {
        self.batches.range(self.sent..).map(Vec::as_slice).for_each(send);
        self.sent = self.batches.len();
    }

    /// Takes the oldest batch, whether it was sent or not.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.sent = self.sent.saturating_sub(1);
        self.batches.pop_front().inspect(|batch| self.bytes -= batch.len())
    }
}
