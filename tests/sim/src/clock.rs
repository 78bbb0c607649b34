//! A machine's clocks. Its oscillator starts anywhere and runs at its own rate, and a time daemon
//! slews `CLOCK_BOOTTIME` against that.

use hidra_core::clocks::Clocks;
use hidra_core::time::Instant;

use crate::Time;

const MILLION: u128 = 1_000_000;
/// The most that Linux lets a daemon slew: a tenth by the tick, an eighth by the phase-locked loop,
/// and 500 ppm each by the frequency and by `adjtime`.
pub const MAX_SLEW_PPM: i64 = 226_000;

/// One clock as a function of another.
#[derive(Clone, Copy)]
struct Line {
    since: u64,
    reading: u64,
    /// Its nanoseconds in a million of the other's.
    rate: u128,
}

impl Line {
    fn new(since: u64, reading: u64, ppm: i64) -> Self {
        Self { since, reading, rate: (MILLION as i64 + ppm) as u128 }
    }

    fn read(&self, at: u64) -> u64 {
        self.reading + (u128::from(at - self.since) * self.rate / MILLION) as u64
    }

    fn when(&self, reading: u64) -> u64 {
        let elapsed = u128::from(reading.saturating_sub(self.reading));
        self.since
            .saturating_add((elapsed * MILLION).div_ceil(self.rate).try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    /// Of the true time.
    steady: Line,
    /// Of the steady clock.
    boot: Line,
}

impl Clock {
    pub fn new(booted: Time, reading: u64, drift_ppm: i64) -> Self {
        Self { steady: Line::new(booted, reading, drift_ppm), boot: Line::new(reading, reading, 0) }
    }

    /// It has stood still for so long.
    pub fn set_back(&mut self, duration: Time) {
        self.steady.since += duration;
    }

    /// It has counted so much that has not passed.
    pub fn set_forward(&mut self, duration: Time) {
        self.steady.reading += duration;
    }

    pub fn slew(&mut self, now: Time, ppm: i64) {
        let Clocks { boot_ns, now } = self.both(now);
        self.boot = Line::new(now.0, boot_ns, ppm);
    }

    pub fn read(&self, now: Time) -> Instant {
        Instant(self.steady.read(now))
    }

    pub fn both(&self, now: Time) -> Clocks {
        let now = self.read(now);
        Clocks { boot_ns: self.boot.read(now.0.max(self.boot.since)), now }
    }

    /// The first true time at which the steady clock shows `instant`.
    pub fn when(&self, instant: Instant) -> Time {
        self.steady.when(instant.0)
    }

    /// What the steady clock shows when `CLOCK_BOOTTIME` reaches `boot_ns`, at its present rate.
    pub fn steady_at(&self, boot_ns: u64) -> Instant {
        Instant(self.boot.when(boot_ns))
    }
}
