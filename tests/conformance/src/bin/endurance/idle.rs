//! What many objects write to disk while nobody calls them. Their hosts are in this process.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{ensure, Context, Result};
use hidra_conformance::{Cluster, PATIENCE};
use hidra_kv::{Contents, StoreRef};
use hidra_orb::{Options, Start};

use crate::report;
use crate::site::NODES;

/// Objects that start together share their syncs.
const THREADS: usize = 32;
/// The commits and the releases of the last calls have been stored by then.
const SETTLING: Duration = Duration::from_secs(5);
const IDLENESS: Duration = Duration::from_secs(30);

/// The bytes that Linux has had to write for this process, in whole pages.
fn written_bytes() -> Result<u64> {
    let counters = fs::read_to_string("/proc/self/io")?;
    let line = counters.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(line.context("Linux counts no write_bytes")?.parse()?)
}

fn for_each_name(count: usize, action: impl Fn(&str) -> Result<()> + Sync) -> Result<()> {
    let share =
        |first| (first..count).step_by(THREADS).try_for_each(|it| action(&format!("kv-{it}")));
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|first| scope.spawn(move || share(first))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}

pub fn measure(parent: &Path, count: usize) -> Result<()> {
    let (cluster, folder) = (Cluster::start()?, tempfile::tempdir_in(parent)?);
    let (began, at_first, mut hosts) = (Instant::now(), written_bytes()?, Vec::new());
    for id in NODES {
        let options = Options::default().timeout(PATIENCE).check_in(PATIENCE);
        let host = cluster.host_with(id, options.data_dir(folder.path().join(id.to_string())))?;
        for_each_name(count, |name| {
            let start = if id == 1 { Start::create(Contents::default()) } else { Start::join() };
            Ok(host.replicate_by_updates::<StoreRef, _>(name, start)?.wait_until_current()?)
        })?;
        hosts.push(host);
    }
    let orb = cluster.orb(2)?;
    let resolve = |name: &str| orb.resolve::<StoreRef>(name);
    for_each_name(count, |name| Ok(resolve(name)?.put("name", name)?))?;
    let (took, busy) = (began.elapsed(), written_bytes()? - at_first);
    ensure!(busy > 0, "Linux counts no writes to {}", parent.display());
    println!(
        "{count} objects got three replicas and a write each in {took:.1?}, writing {} MB.",
        busy / 1_000_000
    );

    thread::sleep(SETTLING);
    let before = written_bytes()?;
    thread::sleep(IDLENESS);
    let idle = written_bytes()? - before;
    report(format_args!("Idle for {IDLENESS:?}, they wrote {idle} bytes"), "0", idle == 0);
    for_each_name(count, |name| {
        ensure!(resolve(name)?.get("name")? == name, "{name} has another value");
        Ok(())
    })
}
