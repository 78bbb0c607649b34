//! A machine's clock, which starts anywhere and runs at its own rate.

use hidra_core::time::Instant;

use crate::Time;

const MILLION: u128 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Clock {
    booted: Time,
    reading_at_boot: u64,
    /// Its nanoseconds in a million true ones.
    rate: u128,
}

impl Clock {
    pub fn new(booted: Time, reading_at_boot: u64, drift_ppm: i64) -> Self {
        Self { booted, reading_at_boot, rate: (MILLION as i64 + drift_ppm) as u128 }
    }

    /// It has stood still for so long.
    pub fn set_back(&mut self, duration: Time) {
        self.booted += duration;
    }

    pub fn read(&self, now: Time) -> Instant {
        Instant(self.reading_at_boot + (u128::from(now - self.booted) * self.rate / MILLION) as u64)
    }

    /// The first true time at which the clock shows `instant`.
    pub fn when(&self, instant: Instant) -> Time {
        let elapsed = u128::from(instant.0.saturating_sub(self.reading_at_boot));
        let true_elapsed = Time::try_from((elapsed * MILLION).div_ceil(self.rate));
        self.booted.saturating_add(true_elapsed.unwrap_or(Time::MAX))
    }
}
