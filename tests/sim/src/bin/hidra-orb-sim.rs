//! The command line of the ORB's simulator.

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use hidra_sim::chaos::try_seeds;
use hidra_sim::orb::chaos::{self, STYLES};

/// Runs the protocols above the transport under seeded faults.
#[derive(Parser)]
struct Cli {
    /// What the programs do.
    #[arg(long, global = true, default_value = "objects")]
    workload: Workload,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// Call coordinator-cohort objects, and pass references.
    Objects,
    /// Call objects of the other styles, by turns.
    Styles,
    /// Make transactions, in each style by turns.
    Transactions,
    /// Broadcast.
    Broadcast,
    /// Manage and hold services.
    Services,
    /// Serve Corosync's rings and process groups.
    Rings,
}

#[derive(Subcommand)]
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

impl Workload {
    fn run(self, seed: u64, verbose: bool) {
        match self {
            Self::Objects => chaos::run(seed, verbose),
            Self::Styles => _ = chaos::run_style(STYLES[1 + seed as usize % 4], seed / 4, verbose),
            Self::Transactions => _ = chaos::run_transactions(seed, verbose),
            Self::Broadcast => _ = chaos::run_broadcast(seed, verbose),
            Self::Rings => _ = hidra_sim::rings::run(seed, verbose),
            Self::Services => _ = hidra_sim::services::run(seed, verbose),
        }
    }
}

fn main() -> ExitCode {
    let Cli { workload, command } = Cli::parse();
    match command {
        Command::Run { count, from } => {
            let name = workload.to_possible_value().expect("none is skipped");
            let replay = format!("orb-replay WORKLOAD={}", name.get_name());
            let run = |seed| workload.run(seed, false);
            if !try_seeds(from..from.saturating_add(count), &replay, run).is_empty() {
                return ExitCode::FAILURE;
            }
            println!("{count} seeds passed");
        }
        Command::Replay { seed } => workload.run(seed, true),
    }
    ExitCode::SUCCESS
}
