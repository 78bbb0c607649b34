//! `make bench`: runs HIDRA and its peers in turn. `docs/performance.md` has the method.

mod chart;
mod corosync;
mod daemons;
mod guests;
mod host;
mod results;
mod row;
mod rows;
mod site;
mod stores;
mod turns;

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::{ensure, Context, Result};
use clap::Parser;

use crate::results::Results;
use crate::rows::BENCHMARKS;

/// Measures HIDRA against Corosync, TIPC, TCP and etcd
#[derive(Parser)]
struct Cli {
    /// Where the results go. Those of benchmarks that are not run stay as they are
    output: PathBuf,
    /// The benchmarks to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// How many turns each contender takes
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    pairs: u16,
}

fn main() -> Result<()> {
    let Cli { output, only, pairs } = Cli::parse();
    turns::PAIRS.store(pairs.into(), Ordering::Relaxed);
    let names = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name));
    for name in &only {
        ensure!(names.contains(&&**name), "{name:?} is none of {}", names.join(", "));
    }
    let mut results = Results::open(&output)?;
    for &(name, run) in BENCHMARKS {
        if only.is_empty() || only.iter().any(|it| it == name) {
            for row in run(name).with_context(|| format!("in {name}"))? {
                println!("{row}");
                results.record(row)?;
            }
        }
    }
    println!("The results and a chart are in {}", output.display());
    Ok(())
}
