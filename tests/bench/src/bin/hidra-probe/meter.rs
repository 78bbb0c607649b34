//! Measuring one turn.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use crate::report;

/// A warm-up of this part of the turn comes first, in which the emulator translates code.
const WARM_UP_PARTS: u32 = 3;

/// Counts operations. It prints a line when the warm-up is over, and then the turn's report.
pub struct Meter {
    length: Duration,
    first: Option<Instant>,
    /// When the warm-up ended, and the operations until then.
    began: Option<(Instant, f64)>,
    operations: f64,
    latencies: Vec<f64>,
}

impl Meter {
    pub fn new(length: Duration) -> Self {
        Self { length, first: None, began: None, operations: 0.0, latencies: Vec::new() }
    }

    /// Counts work, and says whether the turn goes on.
    pub fn add(&mut self, operations: f64) -> bool {
        self.add_at(Instant::now(), operations)
    }

    fn add_at(&mut self, now: Instant, operations: f64) -> bool {
        self.operations += operations;
        if let Some((began, _)) = self.began {
            return now - began < self.length;
        } else if now - *self.first.get_or_insert(now) >= self.length / WARM_UP_PARTS {
            println!("measuring");
            self.began = Some((Instant::now(), self.operations));
        }
        true
    }

    /// Its figure is the median latency in microseconds if any were taken, and else the rate.
    pub fn report(mut self) -> Result<()> {
        let (began, before) = self.began.expect("the turn is over");
        let per_second = (self.operations - before) / began.elapsed().as_secs_f64();
        self.latencies.sort_by(f64::total_cmp);
        let latency = |percent: usize| self.latencies.get(self.latencies.len() * percent / 100);
        report(&json!({
            "figure": latency(50).unwrap_or(&per_second),
            "p99": latency(99),
            "per_second": per_second,
            "operations": self.operations,
        }))
    }

    /// Keeps so many calls in flight for a turn.
    pub fn rate<C, T>(
        mut self,
        client: &mut C,
        in_flight: usize,
        mut begin: impl FnMut(&mut C) -> Result<T>,
        mut finish: impl FnMut(&mut C, T) -> Result<()>,
    ) -> Result<()> {
        let mut calls = (0..in_flight).map(|_| begin(client)).collect::<Result<VecDeque<_>>>()?;
        while let Some(call) = calls.pop_front() {
            finish(client, call)?;
            if !self.add(1.0) {
                break;
            }
            calls.push_back(begin(client)?);
        }
        self.report()?;
        calls.into_iter().try_for_each(|call| finish(client, call))
    }

    /// Repeats `action` for a turn, one at a time.
    pub fn latency(mut self, mut action: impl FnMut() -> Result<()>) -> Result<()> {
        loop {
            let before = Instant::now();
            action()?;
            let now = Instant::now();
            self.latencies.extend(self.began.map(|_| (now - before).as_secs_f64() * 1e6));
            if !self.add_at(now, 1.0) {
                return self.report();
            }
        }
    }
}
