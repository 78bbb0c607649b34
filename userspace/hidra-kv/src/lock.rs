//! When a lock expires, and where its tokens start.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::{clock_gettime, ClockId};
use serde::{Deserialize, Serialize};

/// A grant or a renewal of a lock.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lock {
    pub owner: Arc<str>,
    pub token: u64,
    ttl_ms: u32,
    /// When this replica decoded it, from an update or a snapshot. That is after the holder asked
    /// for it, so no replica lets it expire early, and no two clocks are ever compared.
    #[serde(skip, default = "now")]
    since: Duration,
}

impl Lock {
    pub fn new(owner: Arc<str>, token: u64, ttl_ms: u32) -> Self {
        Self { owner, token, ttl_ms, since: now() }
    }

    pub fn remaining(&self) -> Duration {
        (self.since + Duration::from_millis(self.ttl_ms.into())).saturating_sub(now())
    }
}

/// Unlike `Instant`'s clock, this one is not sped up by a time daemon that corrects the wall clock.
fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC_RAW).expect("Linux has this clock").into()
}

/// The number that a store counts its tokens or revisions from, given the last that it knows of.
///
/// It cannot know of the later ones. But a store gives out less than one a microsecond, so they stay
/// behind the wall clock, which the tokens of format 1 were read from. If the clock is not ahead of
/// `last`, one of the two is wrong, and their sum still skips all that can have followed.
pub fn count_from_clock(last: u64) -> u64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
    if wall > last {
        wall
    } else {
        last.saturating_add(wall)
    }
}
