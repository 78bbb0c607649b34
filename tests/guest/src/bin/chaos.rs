//! `make chaos`.

use clap::Parser;
use hidra_guest_tests::chaos::Plan;

/// Drives hidra-kv and a bank on three guests through faults and power cuts, and checks their answers
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    /// Decides the faults and requests [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { plan, seed } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("Seed {seed}.");
    hidra_guest_tests::chaos::run(seed, &plan)
}
