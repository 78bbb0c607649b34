//! The two clocks of a node.
//!
//! A time daemon may slow `CLOCK_BOOTTIME` down or speed it up by almost a quarter, so no protocol
//! counts on it. They count on the *steady clock*, which is `CLOCK_MONOTONIC_RAW` plus the time that
//! the machine has slept. Programs can read `CLOCK_BOOTTIME` in one call and set timers on it, so
//! the ABI gives its times on that.

use crate::time::{Instant, Span};

/// Both clocks at one moment. `boot_ns` is read first, so that a delay between the two readings
/// only brings an expiry forward.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    /// `CLOCK_BOOTTIME`.
    pub boot_ns: u64,
    /// The steady clock.
    pub now: Instant,
}

impl Clocks {
    /// What `CLOCK_BOOTTIME` shows at `instant`, if the two clocks keep in step.
    pub fn boot_time(self, instant: Instant) -> u64 {
        match instant {
            Instant::ZERO | Instant::NEVER => instant.0,
            _ => (self.boot_ns.saturating_add(instant.since(self.now).0))
                .saturating_sub(self.now.since(instant).0),
        }
    }

    /// A reading that `CLOCK_BOOTTIME` reaches by `end`, however it is slewed meanwhile.
    pub fn expiry(self, end: Instant) -> u64 {
        // `adjtimex` takes up to a tenth off each tick, and its phase-locked loop up to an eighth of
        // each second.
        let slowest = |span: Span| span.minus(span.over(4));
        self.boot_time(end.min(self.now.plus(slowest(end.since(self.now)))))
    }
}

/// The end of a right, as programs are told of it. It draws nearer to the true end at each update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expiry {
    end: Instant,
    boot_ns: u64,
}

impl Expiry {
    /// Takes the present end.
    pub fn update(&mut self, clocks: Clocks, end: Instant) {
        if end < self.end {
            self.boot_ns = clocks.expiry(end);
        } else if end > self.end || end > clocks.now {
            // What was said before is still true, and a reader may count on it.
            self.boot_ns = self.boot_ns.max(clocks.expiry(end));
        }
        self.end = end;
    }

    /// The end on `CLOCK_BOOTTIME`.
    pub fn boot_ns(self) -> u64 {
        self.boot_ns
    }
}
