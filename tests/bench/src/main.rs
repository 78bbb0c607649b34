//! `make bench`: runs HIDRA and its peers in turn. `docs/performance.md` has the method.

mod chart;
mod corosync;
mod guests;
mod native;
mod results;
mod row;
mod rows;
mod site;

use std::path::PathBuf;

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
}

fn main() -> Result<()> {
    let Cli { output, only } = Cli::parse();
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
