//! `make endurance`: `hidra-kv` on three `hidrad`s and a real disk, at sizes that no test has time for.

mod idle;
mod memory;
mod million;
mod site;

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use anyhow::{ensure, Result};
use clap::{Parser, ValueEnum};
use nix::sys::statfs::{statfs, TMPFS_MAGIC};

use crate::site::Site;

/// Measures hidra-kv on three daemons, through many calls and a large state
#[derive(Parser)]
struct Cli {
    /// The parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// A folder on the disk to use
    #[arg(long, default_value = "target")]
    folder: PathBuf,
    /// How many keys the store has for `pauses`, `disk` and `restart`
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// How many writes `disk` makes
    #[arg(long, default_value_t = 10_000_000)]
    overwrites: u64,
    /// How many objects `idle` has
    #[arg(long, default_value_t = 10_000)]
    objects: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Memory over a million calls
    Memory,
    /// A new replica of 256 MiB
    Seeding,
    /// The longest wait of a write, during a snapshot, a save and a new replica
    Pauses,
    /// The disk's use, against the state's size
    Disk,
    /// The time from a restart of all processes to an answered write
    Restart,
    /// What idle objects write
    Idle,
}

/// Prints a figure beside its target. Speed depends on the host, so a miss is no error.
fn report(figure: impl Display, target: &str, is_met: bool) {
    println!("{figure}. The target of {target} is {}.", if is_met { "met" } else { "MISSED" });
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let wants = |part| cli.only.is_empty() || cli.only.contains(&part);
    fs::create_dir_all(&cli.folder)?;
    let folder = cli.folder.canonicalize()?;
    let is_disk = statfs(&folder)?.filesystem_type() != TMPFS_MAGIC;
    ensure!(is_disk, "{} is in memory; give --folder one on a disk", folder.display());

    if wants(Part::Memory) {
        memory::watch_growth(&Site::start(&folder)?)?;
    }
    if wants(Part::Seeding) {
        memory::seed_a_large_state(&mut Site::start(&folder)?)?;
    }
    if [Part::Pauses, Part::Disk, Part::Restart].into_iter().any(wants) {
        let mut site = Site::start(&folder)?;
        million::fill(&site, cli.keys)?;
        if wants(Part::Pauses) {
            million::measure_pauses(&mut site)?;
        }
        if wants(Part::Disk) {
            million::measure_disk(&site, cli.keys, cli.overwrites)?;
        }
        if wants(Part::Restart) {
            million::measure_restart(&mut site, cli.keys)?;
        }
        site.compare()?;
    }
    if wants(Part::Idle) {
        idle::measure(&folder, cli.objects)?;
    }
    Ok(())
}
