//! `make chaos`.

use clap::Parser;

/// Drives hidra-kv on three guests under faults, and checks that its history is linearizable
#[derive(Parser)]
struct Arguments {
    /// The least number of answered operations
    #[arg(long, default_value_t = 100_000)]
    operations: u64,
    /// The least number of faults
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Decides the faults and requests [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { operations, faults, seed } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("Seed {seed}.");
    hidra_chaos::run(seed, operations, faults)
}
