//! Arguments that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedI64ValueParser;
use hidra::config::{self, Config};

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(long = "config", short = 'c', value_name = "FILE", env = "HIDRA_CONFIG")]
    #[arg(default_value = config::DEFAULT_PATH)]
    pub path: PathBuf,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config> {
        Config::load(&self.path).with_context(|| self.path.display().to_string())
    }
}

/// Reads a node's id, or a number of nodes.
pub fn up_to_max_nodes() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(hidra::MAX_NODES))
}

/// Reads a number of seconds, or a time with a unit.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .ok_or("write seconds, like 2.5, or a time with its unit, like 500ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        for (text, millis) in [("0", 0), ("2.5", 2500), ("500ms", 500), ("1m 1s", 61_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e99", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
