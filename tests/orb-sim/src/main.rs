//! The command line of the ORB's simulator.

use std::process::ExitCode;

use clap::Parser;
use hidra_orb_sim::chaos;
use hidra_sim::chaos::try_seeds;

/// Runs the ORB's protocols under seeded faults.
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
    /// Run one seed, and print its faults and events.
    Replay {
        /// The seed.
        seed: u64,
    },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run { count, from } => {
            let run = |seed| chaos::run(seed, false);
            if !try_seeds(from..from.saturating_add(count), "orb-replay", run).is_empty() {
                return ExitCode::FAILURE;
            }
            println!("{count} seeds passed");
        }
        Command::Replay { seed } => chaos::run(seed, true),
    }
    ExitCode::SUCCESS
}
