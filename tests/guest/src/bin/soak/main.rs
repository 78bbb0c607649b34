//! `make soak`: random faults on three guests with two links, keys and verified traffic.

mod fault;
mod growth;
mod round;
mod sabotage;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use hidra_guest_tests::{Cluster, Timing};
use hidra_lab::{Backend, Lab};

use fault::Generator;
use growth::Growth;
use round::Round;
use sabotage::Sabotage;

const NODES: [usize; 3] = [1, 2, 3];
const HEARTBEATS_PER_LEASE: u32 = 20;

/// Strikes three guests with random faults, and checks the guarantees after each
#[derive(Parser)]
struct Arguments {
    /// For how long new faults begin
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Decides the faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The cluster's lease, which must outlast any stall of the host
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    lease: Duration,
    /// Break something behind the checks' back, to see them notice
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

#[derive(Default)]
struct Summary {
    faults: BTreeMap<String, u32>,
    messages: u64,
    bytes: u64,
    slowest_recovery: Duration,
    growth: Growth,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let folder = tempfile::TempDir::with_prefix_in("soak.", hidra_lab::image())
        .context("cannot find the guests' image, which `make images` builds")?;
    println!("Seed {seed}, lease {:?}.", arguments.lease);

    let cluster = boot(folder.path(), seed, arguments.lease)?;
    let began = Instant::now();
    let mut summary = Summary::default();
    let outcome = soak(&cluster, &arguments, seed, &mut summary);
    if outcome.is_err() {
        cluster.dump();
    }
    summary.print(began.elapsed());
    if let Err(error) = outcome.and_then(|()| summary.growth.verdict()) {
        let logs = folder.keep();
        return Err(error.context(format!("seed {seed} failed; see {}", logs.display())));
    }
    println!("Passed: no guarantee broken, every recovery complete, no kernel warning.");
    Ok(())
}

/// Boots a copy of the image, so that a build does not change the module halfway.
fn boot(folder: &Path, seed: u64, lease: Duration) -> Result<Cluster> {
    for file in [Backend::of(&hidra_lab::image()).kernel_file(), "initrd"] {
        fs::copy(hidra_lab::image().join(file), folder.join(file))
            .with_context(|| format!("cannot copy the image's {file}"))?;
    }
    let lease = u32::try_from(lease.as_millis())?;
    let builder = Lab::builder().two_links().seed(seed).image(folder).directory(folder);
    // With red zones, a slab cache stands alone and counts exactly the objects that are in use.
    let builder = builder.kernel_arg("slub_debug=Z");
    Cluster::boot(builder, Timing::Millis { heartbeat: lease / HEARTBEATS_PER_LEASE, lease })
}

fn soak(cluster: &Cluster, arguments: &Arguments, seed: u64, summary: &mut Summary) -> Result<()> {
    let (began, mut faults) = (Instant::now(), Generator::new(seed, arguments.lease));
    while began.elapsed() < arguments.duration {
        let (link_fault, fault) = faults.next(began.elapsed() > arguments.duration / 2);
        let description = match link_fault {
            Some(link_fault) => format!("{fault:?} during {link_fault:?}"),
            None => format!("{fault:?}"),
        };
        println!("{:>5} s  {description}", began.elapsed().as_secs());

        let round = Round { cluster, lease: arguments.lease, sabotage: arguments.sabotage };
        let outcome = round.run(link_fault, fault).context(description)?;
        for fault in link_fault.into_iter().chain([fault]) {
            *summary.faults.entry(fault.name()).or_default() += 1;
        }
        summary.messages += outcome.delivered.iter().map(|it| it.messages).sum::<u64>();
        summary.bytes += outcome.delivered.iter().map(|it| it.bytes).sum::<u64>();
        summary.slowest_recovery = summary.slowest_recovery.max(outcome.recovery);
        summary.growth.sample(cluster, began.elapsed())?;
    }
    Ok(())
}

impl Summary {
    fn print(&self, elapsed: Duration) {
        let faults = Vec::from_iter(self.faults.iter().map(|(name, n)| format!("{name} {n}")));
        let total: u32 = self.faults.values().sum();
        println!("\n{total} faults in {} s: {}.", elapsed.as_secs(), faults.join(", "));
        println!("{} messages of {} MiB arrived whole.", self.messages, self.bytes >> 20);
        println!("The slowest recovery took {:.1?}, with boots.", self.slowest_recovery);
        self.growth.print();
    }
}
