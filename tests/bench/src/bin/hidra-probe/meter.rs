//! Turning work into samples.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;

/// What happens in this time is not counted, since the emulator is still translating code.
const WARM_UP: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
/// How long one round of a measurement takes.
pub const ROUND: Duration = Duration::from_secs(2);

/// Measures a rate, in each interval.
pub struct Meter {
    /// How many times longer than usual the warm-up, the intervals and the round are.
    stretch: u32,
    /// When the first work was done, and when the present interval began.
    times: Option<(Instant, Instant)>,
    amount: usize,
    pub per_second: Vec<f64>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::stretched(1)
    }
}

impl Meter {
    pub fn stretched(stretch: u32) -> Self {
        Self { stretch, times: None, amount: 0, per_second: Vec::new() }
    }

    /// Counts work, and says whether the round goes on.
    pub fn add(&mut self, amount: usize) -> bool {
        let now = Instant::now();
        let (first, began) = self.times.get_or_insert((now, now));
        self.amount += amount;
        if now - *began >= INTERVAL * self.stretch {
            let rate = std::mem::take(&mut self.amount) as f64 / (now - *began).as_secs_f64();
            self.per_second.extend((*began - *first >= WARM_UP * self.stretch).then_some(rate));
            *began = now;
        }
        now - *first < ROUND * self.stretch
    }
}

/// Keeps so many calls in flight for a round, and returns how many ended a second.
pub fn rates<C, T>(
    client: &mut C,
    in_flight: usize,
    mut begin: impl FnMut(&mut C) -> Result<T>,
    mut finish: impl FnMut(&mut C, T) -> Result<()>,
) -> Result<Vec<f64>> {
    let calls = (0..in_flight).map(|_| begin(client));
    let (mut calls, mut meter) = (calls.collect::<Result<VecDeque<_>>>()?, Meter::default());
    while let Some(call) = calls.pop_front() {
        finish(client, call)?;
        if meter.add(1) {
            calls.push_back(begin(client)?);
        }
    }
    Ok(meter.per_second)
}

/// Repeats `action` for a round, and returns how many microseconds it took each time.
pub fn latencies(mut action: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let (first, mut samples) = (Instant::now(), Vec::new());
    while first.elapsed() < ROUND || samples.is_empty() {
        let began = Instant::now();
        action()?;
        samples.extend((began - first >= WARM_UP).then(|| began.elapsed().as_secs_f64() * 1e6));
    }
    Ok(samples)
}
