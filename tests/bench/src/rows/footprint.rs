//! What a node of three takes while nothing happens.

use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Node, Timing};
use hidra_lab::Lab;

use crate::guests::MEMORY_MIB;
use crate::row::{Platform::Emulated, Row, Series};

const WATCH: Duration = Duration::from_secs(10);
const MOST_MIB: f64 = 4.0;

/// The cluster has a key, as it does by default.
pub fn idle(name: &str) -> Result<Vec<Row>> {
    let cluster = Cluster::boot(Lab::builder().memory_mib(MEMORY_MIB), Timing::Default)?;
    let times = || cluster.nodes().map(seconds_run).collect::<Result<Vec<_>>>();
    let (before, began) = (times()?, Instant::now());
    std::thread::sleep(WATCH);
    let (after, elapsed) = (times()?, began.elapsed().as_secs_f64());
    let shares = before.iter().zip(after).map(|(before, after)| 100.0 * (after - before) / elapsed);
    let processor = Series::new("the module's threads", shares.collect());

    let memory =
        || cluster.nodes().map(|it| Ok(it.kernel_memory()?.total)).collect::<Result<Vec<_>>>();
    let loaded = memory()?;
    cluster.lab().on_each(|node| cluster.lab().sh(node, "rmmod hidra"))?;
    let freed = loaded.iter().zip(memory()?).map(|(&with, without)| with as f64 - without as f64);
    let memory = Series::new("code and data", freed.map(|bytes| bytes / 1048576.0).collect());
    ensure!(memory.most < MOST_MIB, "an idle node takes {} MiB", memory.most);
    Ok(vec![
        Row::new(&format!("{name}-cpu"), "% of a processor", Emulated, processor),
        Row::new(&format!("{name}-memory"), "MiB", Emulated, memory),
    ])
}

fn seconds_run(node: Node) -> Result<f64> {
    let script = r#"for pid in $(pidof hidra-monitor hidra-data hidra-state); do
        cut -d' ' -f1 /proc/$pid/schedstat; done"#;
    node.sh(script)?.lines().map(|nanoseconds| Ok(nanoseconds.parse::<f64>()? / 1e9)).sum()
}
