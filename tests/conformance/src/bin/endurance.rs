//! `make endurance`: `hidra-kv` on three `hidrad`s, through a million calls and a large state.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use hidra::NodeId;
use hidra_conformance::{Cluster, Running};
use hidra_kv::StoreRef;
use hidra_orb::Reference;

const CALLS: u64 = 1_000_000;
const IN_FLIGHT: usize = 256;
/// How much a process may grow between the first tenth of the calls and the last.
const GROWTH_KIB: u64 = 1024;
const STATE_MIB: u64 = 256;
const VALUE_BYTES: u64 = 64 << 10;

fn serve(cluster: &Cluster, id: NodeId, flags: &[&str]) -> Result<Running> {
    let mut command = cluster.program(id, "hidra-kv")?;
    command.args(["serve", "--check-in", "30s"]).args(flags);
    Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

fn await_serving(server: &mut Running) -> Result<()> {
    let (output, errors) = server.take_output()?;
    let line = BufReader::new(output).lines().next();
    line.with_context(|| std::io::read_to_string(errors).unwrap_or_default())?
        .map(drop)
        .map_err(Into::into)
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

fn measure_seeding(cluster: &Cluster, store: &StoreRef) -> Result<()> {
    let value = "x".repeat(VALUE_BYTES as usize);
    (0..(STATE_MIB << 20) / VALUE_BYTES).try_for_each(|key| store.put(&key.to_string(), &value))?;
    let (began, mut joiner) = (Instant::now(), serve(cluster, 1, &[])?);
    let (mut writes, mut pause) = (0, Duration::ZERO);
    thread::scope(|scope| {
        let seeding = scope.spawn(|| await_serving(&mut joiner));
        while !seeding.is_finished() {
            let asked = Instant::now();
            store.add("count", 1)?;
            (writes, pause) = (writes + 1, pause.max(asked.elapsed()));
        }
        seeding.join().expect("it does not panic")
    })?;
    let took = began.elapsed();
    println!("A new replica got {STATE_MIB} MiB in {took:.1?}. Of {writes} writes meanwhile, the slowest took {pause:.0?}.");
    println!("{}", cluster.run(1, "objects kv --compare")?);
    Ok(())
}

fn main() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut servers = Vec::new();
    for (id, flags) in [(1, &["--create"][..]), (2, &[]), (3, &[])] {
        servers.push(serve(&cluster, id, flags)?);
        await_serving(&mut servers[id as usize - 1])?;
    }
    let store: StoreRef = cluster.orb(2)?.resolve("kv")?;
    println!("Anonymous memory of the serializer, the two cohorts and the client:");
    check_memory(
        &store,
        &Vec::from_iter(servers.iter().map(Running::id).chain([std::process::id()])),
    )?;
    servers.remove(0);
    measure_seeding(&cluster, &store)
}
