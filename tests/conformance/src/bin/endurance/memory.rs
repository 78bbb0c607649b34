//! Memory over a million calls, and a new replica of a large state.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use hidra_conformance::KvServer;
use hidra_kv::StoreRef;
use hidra_orb::Reference;

use crate::site::Site;

const CALLS: u64 = 1_000_000;
const IN_FLIGHT: usize = 256;
/// How much a process may grow between the first tenth of the calls and the last.
const GROWTH_KIB: u64 = 1024;
const STATE_MIB: usize = 256;
const VALUE_BYTES: usize = 64 << 10;

pub fn watch_growth(site: &Site) -> Result<()> {
    println!("Anonymous memory of the serializer, the two cohorts and the client:");
    let pids = site.servers.values().map(KvServer::id).chain([std::process::id()]);
    check_memory(&site.store, &Vec::from_iter(pids))
}

pub fn seed_a_large_state(site: &mut Site) -> Result<()> {
    let value = "x".repeat(VALUE_BYTES);
    let mut keys = 0..(STATE_MIB << 20) / VALUE_BYTES;
    keys.try_for_each(|key| site.store.put(&key.to_string(), &value))?;
    let began = Instant::now();
    let waits = site.replace_replica()?;
    println!("A new replica got {STATE_MIB} MiB in {:.1?}: {waits}.", began.elapsed());
    site.compare()
}

fn resident_kib(pid: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// Half of the calls are writes.
fn check_memory(store: &StoreRef, pids: &[u32]) -> Result<()> {
    let (store, mut calls, mut samples) = (store.to_async(), VecDeque::new(), Vec::new());
    for round in 1..=CALLS / 2 {
        calls.push_back((store.add("count", 1), store.get("count")));
        let is_tenth = round % (CALLS / 20) == 0;
        while calls.len() > if is_tenth { 0 } else { IN_FLIGHT / 2 } {
            let (write, read) = calls.pop_front().context("there is one")?;
            write.wait()?;
            // The first reads may overtake the first write.
            ensure!(read.wait().is_ok() || round <= IN_FLIGHT as u64, "a read failed");
        }
        if is_tenth {
            samples.push(pids.iter().map(|&pid| resident_kib(pid)).collect::<Result<Vec<_>>>()?);
            println!("{:>9} calls: {:?} KiB", 2 * round, samples[samples.len() - 1]);
        }
    }
    ensure!(store.get("count").wait()? == (CALLS / 2).to_string(), "the count is wrong");
    let mut growths = samples[0].iter().zip(&samples[samples.len() - 1]);
    ensure!(growths.all(|(first, last)| *last <= first + GROWTH_KIB), "memory grew");
    Ok(())
}
