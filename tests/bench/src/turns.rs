//! Contenders take short turns, one after another, so that the host's drift favours none.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::row::Series;
use crate::site::Program;

/// How many turns each contender takes.
pub static PAIRS: AtomicUsize = AtomicUsize::new(0);
/// The unit of `/proc/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// What a probe reports of one turn.
#[derive(Clone, Copy, Deserialize)]
pub struct Turn {
    /// A median latency, or a rate.
    pub figure: f64,
    pub p99: Option<f64>,
    pub per_second: f64,
    /// With those of its warm-up.
    pub operations: f64,
    /// How many of the host's processors were busy meanwhile.
    #[serde(skip)]
    pub processors: f64,
}

impl Turn {
    /// Follows a probe from the end of its warm-up to its report.
    pub fn of(probe: &mut dyn Program) -> Result<Self> {
        probe.next_line()?;
        let (began, (_, before)) = (Instant::now(), idle_seconds()?);
        let text = probe.next_line()?.text;
        let (elapsed, (processors, after)) = (began.elapsed().as_secs_f64(), idle_seconds()?);
        let turn = serde_json::from_str(&text).with_context(|| format!("{text:?} is no report"))?;
        Ok(Self { processors: processors as f64 - (after - before) / elapsed, ..turn })
    }

    /// The turn of two probes that ran side by side.
    pub fn plus(self, other: Self) -> Self {
        Self {
            figure: self.figure + other.figure,
            per_second: self.per_second + other.per_second,
            operations: self.operations + other.operations,
            ..self
        }
    }
}

/// How many processors the host has, and how long they have been idle in all.
fn idle_seconds() -> Result<(usize, f64)> {
    let text = fs::read_to_string("/proc/stat")?;
    let idle_and_waiting = text.split_whitespace().skip(4).take(2).map(str::parse::<f64>);
    let ticks = idle_and_waiting.sum::<Result<f64, _>>()?;
    Ok((text.matches("\ncpu").count(), ticks / TICKS_PER_SECOND))
}

/// Measures each contender in turn, many times over. Every other round goes backward.
pub fn in_turn<T, const N: usize>(
    contenders: [(&str, T); N],
    mut measure: impl FnMut(&T) -> Result<Turn>,
) -> Result<[Series; N]> {
    let mut turns = [const { Vec::new() }; N];
    for round in 0..PAIRS.load(Ordering::Relaxed) {
        for step in 0..N {
            let place = if round % 2 == 0 { step } else { N - 1 - step };
            let (label, contender) = &contenders[place];
            turns[place].push(measure(contender).with_context(|| label.to_string())?);
        }
    }
    Ok(std::array::from_fn(|place| Series::of_turns(contenders[place].0, &turns[place])))
}
