//! `make overload`: hogs and a flood on three guests, under the default timing.

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use hidra_guest_tests::{Cluster, Fixture, Timing};
use hidra_lab::Lab;

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().two_links(), Timing::Default));

/// Overloads the processor, memory and network of every guest, and fails if a node is excluded
#[derive(Parser)]
struct Arguments {
    /// For how long
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
}

fn main() -> Result<()> {
    let Arguments { duration } = Arguments::parse();
    let spoken = humantime::format_duration(duration);
    THREE.run(|cluster| {
        println!("Overloading three guests for {spoken}.");
        let loads = cluster.overload(duration)?;
        println!("NODE  MIB SENT  MIB RECLAIMED  WORST LATENESS");
        for (node, it) in (1..).zip(loads) {
            let (sent, reclaimed) = (it.sent_bytes >> 20, it.reclaimed_pages >> 8);
            println!("{node:<4}  {sent:>8}  {reclaimed:>13}  {:>14.1?}", it.worst_lateness);
        }
        Ok(())
    })?;
    println!("Passed: {spoken} with no exclusion, no lost message and no kernel warning.");
    Ok(())
}
