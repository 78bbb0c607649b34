//! How far the clients have come.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::eventually;

/// So many writes to the store, and so many transfers, show that the objects serve.
const WRITES: u64 = 30;
const TRANSFERS: u64 = 6;
const RECHECK: Duration = Duration::from_millis(50);

/// What all clients share.
#[derive(Default)]
pub struct Load {
    pub is_over: AtomicBool,
    /// The power is cut, and no server has been started since.
    pub is_booting: AtomicBool,
    /// The store's operations that were answered.
    pub answered: AtomicU64,
    /// The writes among those.
    pub written: AtomicU64,
    /// The transfers that were answered.
    pub transferred: AtomicU64,
    /// The last number that a request was given.
    numbered: AtomicU64,
}

impl Load {
    /// Whether a client is to make another request. Retries would only slow a boot, so it waits that out.
    pub fn goes_on(&self) -> bool {
        while self.is_booting.load(SeqCst) && !self.is_over.load(SeqCst) {
            thread::sleep(RECHECK);
        }
        !self.is_over.load(SeqCst)
    }

    /// A number that no other request has.
    pub fn next_number(&self) -> u64 {
        self.numbered.fetch_add(1, SeqCst) + 1
    }

    /// Waits until both the store and the bank have answered some more writes.
    pub fn await_writes(&self) -> Result<()> {
        let goals =
            [("writes", &self.written, WRITES), ("transfers", &self.transferred, TRANSFERS)]
                .map(|(what, count, more)| (what, count, count.load(SeqCst) + more));
        goals.into_iter().try_for_each(|(what, count, goal)| {
            eventually(&format!("more {what}"), || Ok((count.load(SeqCst) >= goal).then_some(())))
        })
    }
}
