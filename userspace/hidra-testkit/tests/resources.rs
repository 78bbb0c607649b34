//! This test has a process to itself, so that all threads and descriptors are its own.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{ensure, Result};
use hidra_testkit::Cluster;

const PATIENCE: Duration = Duration::from_secs(90);

fn threads_and_descriptors() -> Result<[usize; 2]> {
    Ok([fs::read_dir("/proc/self/task")?.count(), fs::read_dir("/proc/self/fd")?.count()])
}

#[test]
fn a_dropped_cluster_keeps_no_thread_or_descriptor() -> Result<()> {
    let before = threads_and_descriptors()?;
    let mut cluster = Cluster::start()?;
    cluster.host(1)?;
    cluster.host(2)?;
    cluster.crash([1])?;
    drop(cluster);

    let deadline = Instant::now() + PATIENCE;
    loop {
        let now = threads_and_descriptors()?;
        if now == before {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "there were {before:?}, and are {now:?}");
        thread::sleep(Duration::from_millis(10));
    }
}
