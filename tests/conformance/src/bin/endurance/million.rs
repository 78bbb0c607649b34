//! A store with a million keys: its pauses, its use of the disk, and its restart.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{ensure, Result};
use hidra_conformance::{files_below, newest_file, KvServer, Plan};
use hidra_orb::{Call, Reference};

use crate::report;
use crate::site::{Site, Waits, NODES};

const IN_FLIGHT: usize = 4096;
/// How often the replicas' folders are looked at.
const SAMPLING: Duration = Duration::from_millis(20);
/// It only bounds a run that fails.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(600);

/// Writes values of 64 bytes under keys of 16.
fn write_all(site: &Site, keys: impl Iterator<Item = u64>) -> Result<()> {
    let (store, mut calls) = (site.store.to_async(), VecDeque::<Call<()>>::new());
    for (count, key) in keys.enumerate() {
        calls.push_back(store.put(&format!("key-{key:012}"), &format!("{count:064}")));
        // Waiting for the last of many spares this thread a wake-up for each.
        if calls.len() == IN_FLIGHT {
            calls.drain(..IN_FLIGHT / 4).rev().try_for_each(Call::wait)?;
        }
    }
    Ok(calls.into_iter().try_for_each(Call::wait)?)
}

/// Saves the store, and returns the file's size.
fn save(site: &Site) -> Result<u64> {
    let (path, mut command) = (site.file("saved"), site.cluster.hidractl(2)?);
    let output = command.args(["save", "kv", "--force"]).arg(&path).output()?;
    ensure!(output.status.success(), "{output:?}");
    Ok(fs::metadata(path)?.len())
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

pub fn fill(site: &Site, keys: u64) -> Result<()> {
    let began = Instant::now();
    write_all(site, 0..keys)?;
    println!("{keys} keys were written in {:.1?}.", began.elapsed());
    Ok(())
}

pub fn measure_pauses(site: &mut Site) -> Result<()> {
    let report = |what: &str, waits: Waits| {
        let is_met = waits.longest() <= Duration::from_millis(50);
        report(format_args!("During {what}: {waits}"), "50 ms", is_met);
    };
    // Large values soon fill the log. A first snapshot may have been under way already.
    let two_snapshots = || (0..2).try_for_each(|_| await_snapshots(site));
    report("two snapshots", site.write_during(&"x".repeat(16 << 10), two_snapshots)?.1);
    report("a save", site.write_during("", || save(site))?.1);
    report("the seeding of a new replica", site.replace_replica()?);
    let rest = || {
        thread::sleep(Duration::from_secs(5));
        Ok(())
    };
    println!("For comparison, with none of these: {}.", site.write_during("", rest)?.1);
    Ok(())
}

/// Waits until each replica has written a new snapshot.
fn await_snapshots(site: &Site) -> Result<()> {
    let (newest, began) = (|id| newest_file(&site.data_dir(id), "snapshot"), Instant::now());
    for (id, before) in NODES.map(|id| (id, newest(id))) {
        let before = before?;
        while newest(id)? <= before {
            ensure!(began.elapsed() < SNAPSHOT_PATIENCE, "node {id} takes no snapshot");
            thread::sleep(SAMPLING);
        }
    }
    Ok(())
}

pub fn measure_disk(site: &Site, keys: u64, overwrites: u64) -> Result<()> {
    // The blocks of the replica that has most.
    let used = || {
        NODES.into_iter().try_fold(0, |most: u64, id| {
            let files = files_below(&site.data_dir(id))?;
            anyhow::Ok(most.max(files.iter().map(|it| it.1.blocks() * 512).sum()))
        })
    };
    let (began, mut peak) = (Instant::now(), 0);
    thread::scope(|scope| {
        let mut random = fastrand::Rng::with_seed(1);
        let writer =
            scope.spawn(move || write_all(site, (0..overwrites).map(|_| random.u64(..keys))));
        while !writer.is_finished() {
            peak = peak.max(used()?);
            thread::sleep(SAMPLING);
        }
        writer.join().expect("it does not panic")
    })?;
    let (took, last, state) = (began.elapsed(), used()?, save(site)?);
    println!("{overwrites} overwrites took {took:.0?}, and the state has {}.", megabytes(state));
    for (when, bytes) in [("After them", last), ("At the peak", peak.max(last))] {
        let times = bytes as f64 / state as f64;
        let figure = format!("{when} a replica had {}, or {times:.2} times that", megabytes(bytes));
        report(figure, "3 times", times <= 3.0);
    }
    Ok(())
}

/// The bytes in the first replica's files of one kind.
fn stored_bytes(site: &Site, extension: &str) -> Result<u64> {
    let files = files_below(&site.data_dir(1))?.into_iter();
    Ok(files
        .filter(|it| it.0.extension().is_some_and(|it| it == extension))
        .map(|it| it.1.len())
        .sum())
}

pub fn measure_restart(site: &mut Site, keys: u64) -> Result<()> {
    // The worst moment is just before a snapshot, which is due at a fifth of the last one's size.
    let mut random = fastrand::Rng::with_seed(2);
    while stored_bytes(site, "log")? < stored_bytes(site, "snapshot")? * 19 / 100 {
        write_all(site, (0..1000).map(|_| random.u64(..keys)))?;
    }
    // A node that starts waits out a lease, so the tests' long one gives way to the default.
    let (heartbeat, lease) = (Duration::from_millis(25), Duration::from_millis(250));
    let count = site.store.add("restarts", 1)?;
    site.cluster.reload(&NODES, &Plan { heartbeat, lease, ..Plan::of(&NODES) })?;
    site.cluster.agree(&NODES)?;
    let log = megabytes(stored_bytes(site, "log")?);
    site.servers.clear();
    NODES.into_iter().try_for_each(|id| site.cluster.crash(id))?;

    let began = Instant::now();
    NODES.into_iter().try_for_each(|id| site.cluster.reboot(id))?;
    site.cluster.agree(&NODES)?;
    let nodes = began.elapsed();
    let servers = NODES.map(|id| site.launch(id, ""));
    for (id, server) in NODES.into_iter().zip(servers) {
        site.servers.insert(id, server.and_then(KvServer::serving)?);
    }
    site.connect()?;
    ensure!(site.store.add("restarts", 1)? == count + 1, "a write was lost");
    let took = began.elapsed();
    let figure = format!(
        "With {log} of log, all replicas served {took:.2?} after a restart of all processes, \
         of which the nodes took {nodes:.2?}"
    );
    report(figure, "3 s", took <= Duration::from_secs(3));
    Ok(())
}
