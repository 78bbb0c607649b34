//! One comparison, and its statistics.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::turns::Turn;

/// What one contender measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub label: String,
    pub samples: usize,
    pub median: f64,
    pub most: f64,
    /// The first quartile and the third.
    pub spread: (f64, f64),
    /// If it took turns with others, the figure of each, in order.
    pub turns: Vec<f64>,
    /// The median of the turns' 99th percentiles, for a latency.
    pub p99: Option<f64>,
    /// The median of the time that the host's processors spent on one operation.
    pub processor_us: Option<f64>,
}

/// By nearest rank.
fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> Option<f64> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples.get((samples.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

impl Series {
    pub fn new(label: &str, samples: Vec<f64>) -> Self {
        let rank = |percent| percentile(samples.clone(), percent).expect("there is a sample");
        Self {
            label: label.into(),
            samples: samples.len(),
            median: rank(50),
            most: rank(100),
            spread: (rank(25), rank(75)),
            turns: Vec::new(),
            p99: None,
            processor_us: None,
        }
    }

    pub fn of_turns(label: &str, turns: &[Turn]) -> Self {
        let figures = Vec::from_iter(turns.iter().map(|it| it.figure));
        Self {
            turns: figures.clone(),
            p99: percentile(turns.iter().filter_map(|it| it.p99), 50),
            processor_us: percentile(
                turns.iter().map(|it| it.processors / it.per_second * 1e6),
                50,
            ),
            ..Self::new(label, figures)
        }
    }
}

/// A bound on a row's ratio.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    /// How many times better than the peer a ratio is.
    pub fn advantage(self, ratio: f64) -> f64 {
        match self {
            Self::AtMost(_) => 1.0 / ratio,
            Self::AtLeast(_) => ratio,
        }
    }

    pub fn wanted_advantage(self) -> f64 {
        let (Self::AtMost(ratio) | Self::AtLeast(ratio)) = self;
        self.advantage(ratio)
    }
}

/// Where a figure is from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    Emulated,
    Native,
    Simulated,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub unit: String,
    pub platform: Platform,
    pub hidra: Series,
    pub peer: Option<Series>,
    pub target: Option<Target>,
    /// What is shown beside the two, and counts for nothing.
    pub others: Vec<Series>,
}

impl Row {
    pub fn new(name: &str, unit: &str, platform: Platform, hidra: Series) -> Self {
        let (name, unit) = (name.into(), unit.into());
        Self { name, unit, platform, hidra, peer: None, target: None, others: Vec::new() }
    }

    /// Compares it with one peer, or with itself under other conditions.
    pub fn beside(self, baseline: Series) -> Self {
        Self { peer: Some(baseline), ..self }
    }

    /// Compares it with the best of `peers`.
    pub fn against(mut self, mut peers: Vec<Series>, target: Target) -> Self {
        let score = |series: &Series| target.advantage(series.median);
        peers.sort_by(|left, right| score(left).total_cmp(&score(right)));
        (self.peer, self.target) = (peers.pop(), Some(target));
        self.showing(peers)
    }

    pub fn showing(mut self, others: Vec<Series>) -> Self {
        self.others.extend(others);
        self
    }

    /// HIDRA's figure over its peer's. If they took turns, it is the median of the pairs' ratios.
    pub fn ratio(&self) -> Option<f64> {
        self.paired_ratio(50).or(Some(self.hidra.median / self.peer.as_ref()?.median))
    }

    fn paired_ratio(&self, percent: usize) -> Option<f64> {
        let pairs = self.hidra.turns.iter().zip(&self.peer.as_ref()?.turns);
        percentile(pairs.map(|(hidra, peer)| hidra / peer), percent)
    }

    pub fn meets_target(&self) -> Option<bool> {
        let (ratio, target) = self.ratio().zip(self.target)?;
        Some(target.advantage(ratio) >= target.wanted_advantage())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, platform, hidra, peer, others, .. } = self;
        writeln!(f, "{name}, in {unit} ({})", format!("{platform:?}").to_lowercase())?;
        for series in [hidra].into_iter().chain(peer).chain(others) {
            let Series { label, samples, median, spread: (low, high), .. } = series;
            let [median, low, high] = [median, low, high].map(|&it| rounded(it));
            write!(
                f,
                "  {label:<32} median {median:>8}   quartiles {low} to {high}, of {samples}"
            )?;
            series.p99.iter().try_for_each(|&it| write!(f, "; p99 {}", rounded(it)))?;
            series
                .processor_us
                .iter()
                .try_for_each(|&it| write!(f, "; {} us each", rounded(it)))?;
            writeln!(f)?;
        }
        let Some(ratio) = self.ratio() else { return Ok(()) };
        write!(f, "  ratio {}", rounded(ratio))?;
        if let (Some(low), Some(high)) = (self.paired_ratio(25), self.paired_ratio(75)) {
            write!(f, " ({} to {})", rounded(low), rounded(high))?;
        }
        let verdict = if self.meets_target() == Some(true) { "met" } else { "MISSED" };
        match self.target {
            Some(Target::AtMost(it)) => writeln!(f, "; at most {}: {verdict}", rounded(it)),
            Some(Target::AtLeast(it)) => writeln!(f, "; at least {}: {verdict}", rounded(it)),
            None => writeln!(f),
        }
    }
}

/// With three digits, or all that are before the point.
pub fn rounded(number: f64) -> String {
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).max(0.0) } else { 0.0 };
    format!("{number:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(median: f64) -> Series {
        Series::new("", vec![median])
    }

    #[test]
    fn percentiles_are_samples_by_nearest_rank() {
        let series = Series::new("", (1..=200).rev().map(f64::from).collect());
        assert_eq!((series.median, series.most, series.spread), (100.0, 200.0, (50.0, 150.0)));
    }

    #[test]
    fn a_host_that_drifts_between_pairs_leaves_the_ratio_alone() {
        let series = |turns: Vec<f64>| Series { turns: turns.clone(), ..Series::new("", turns) };
        let row = Row::new("", "", Platform::Native, series(vec![2.0, 20.0, 4.0]));
        assert_eq!(row.beside(series(vec![1.0, 10.0, 40.0])).ratio(), Some(2.0));
    }

    #[test]
    fn the_best_peer_decides_whether_a_target_is_met() {
        let verdict = |target| {
            let row = Row::new("", "", Platform::Native, series(100.0));
            let row = row.against(vec![series(60.0), series(400.0), series(40.0)], target);
            (row.ratio(), row.meets_target())
        };
        assert_eq!(verdict(Target::AtLeast(2.0)), (Some(0.25), Some(false)));
        assert_eq!(verdict(Target::AtLeast(0.25)), (Some(0.25), Some(true)));
        assert_eq!(verdict(Target::AtMost(1.1)), (Some(2.5), Some(false)));
        assert_eq!(verdict(Target::AtMost(3.0)), (Some(2.5), Some(true)));
    }
}
