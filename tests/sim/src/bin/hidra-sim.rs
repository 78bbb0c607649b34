//! The simulator's command line.

use std::process::ExitCode;

use clap::Parser;
use hidra_sim::{chaos, forgery, frames};

/// Runs HIDRA's protocol core under seeded faults.
#[derive(Parser)]
enum Command {
    /// Run many seeds.
    Run {
        /// How many.
        count: u64,
        /// The first.
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Feed live nodes forged frames, and check that none panics or exceeds its memory.
    Forge {
        /// How many seeds.
        count: u64,
    },
    /// Run one seed, and print its faults and events.
    Replay {
        /// The seed.
        seed: u64,
    },
    /// Count the frames that each kind of change costs.
    Frames,
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run { count, from } => {
            if !chaos::run_all(from..from.saturating_add(count)).is_empty() {
                return ExitCode::FAILURE;
            }
            println!("{count} seeds passed");
        }
        Command::Forge { count } => {
            println!("{} frames forged", (0..count).map(forgery::run).sum::<u64>())
        }
        Command::Replay { seed } => drop(chaos::run(seed, true)),
        Command::Frames => println!("{}", frames::table().join("\n")),
    }
    ExitCode::SUCCESS
}
