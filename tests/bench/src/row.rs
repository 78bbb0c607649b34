//! One comparison, and its statistics.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one contender measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub label: String,
    pub samples: usize,
    pub median: f64,
    pub p99: f64,
    /// The first quartile and the third.
    pub spread: (f64, f64),
}

impl Series {
    pub fn new(label: &str, mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let rank = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        let (median, p99, spread) = (rank(50), rank(99), (rank(25), rank(75)));
        Self { label: label.into(), samples: samples.len(), median, p99, spread }
    }
}

/// A bound on HIDRA's median over its peer's.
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
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

    /// Compares HIDRA with itself under other conditions.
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

    pub fn ratio(&self) -> Option<f64> {
        self.peer.as_ref().map(|peer| self.hidra.median / peer.median)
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
            let Series { label, samples, median, p99, spread: (low, high) } = series;
            let [median, p99, low, high] = [median, p99, low, high].map(|&it| rounded(it));
            write!(f, "  {label:<32} median {median:>8}   p99 {p99:>8}")?;
            writeln!(f, "   quartiles {low} to {high}, of {samples}")?;
        }
        let Some(ratio) = self.ratio() else { return Ok(()) };
        write!(f, "  ratio {}", rounded(ratio))?;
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
        assert_eq!((series.median, series.p99, series.spread), (100.0, 198.0, (50.0, 150.0)));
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
