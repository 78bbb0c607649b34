//! Arguments that several commands take.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::RangedI64ValueParser;
use hidra::config::{self, Config};
pub use hidra_cli::duration;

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
