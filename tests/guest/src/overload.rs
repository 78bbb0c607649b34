//! Overloading every guest's processor, memory and network at once.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use hidra_lab::{Process, Signal};

use crate::{Cluster, Mesh, Node, PATIENCE};

/// The arguments of `programs/hog.c`, in the order that lets each start soonest.
const HOGS: [&str; 4] = ["memory /var/lib/hidra/sparse", "ordinary", "ordinary", "real-time"];

/// What an overload amounted to on one guest.
#[derive(Debug)]
pub struct Load {
    /// The verified bytes that it sent.
    pub sent_bytes: u64,
    /// The pages that its kernel had to reclaim.
    pub reclaimed_pages: u64,
    /// The longest that a heartbeat came after its time, since the node came up.
    pub worst_lateness: Duration,
}

impl Cluster {
    /// Runs hogs and a flood on every guest for at least `duration`. Fails if a node is excluded.
    pub fn overload(&self, duration: Duration) -> Result<Vec<Load>> {
        self.run_overloaded(duration).with_context(|| {
            let lateness = Vec::from_iter(self.nodes().map(|node| node.worst_lateness().ok()));
            format!("under overload, with a worst lateness of {lateness:?}")
        })
    }

    fn run_overloaded(&self, duration: Duration) -> Result<Vec<Load>> {
        let (before, ids) = (self.agree_on_all()?, Vec::from_iter(self.lab().nodes()));
        let reclaimed_before = self.nodes().map(reclaimed_pages).collect::<Result<Vec<_>>>()?;
        self.nodes().try_for_each(|node| node.install("hog"))?;
        let mut mesh = Mesh::start(self, "0..256KiB")?;
        let mut hogs = Vec::new();
        for kind in HOGS {
            let started = self.nodes().map(|node| node.spawn(&format!("exec hog {kind}")));
            for mut hog in started.collect::<Result<Vec<_>>>()? {
                hog.next_line(PATIENCE)?;
                hogs.push(hog);
            }
        }

        let began = Instant::now();
        while began.elapsed() < duration {
            mesh.await_more(1)?;
            self.expect_no_exclusion(&before, &ids)?;
        }
        end(hogs)?;
        let sent = mesh.finish(&ids)?;
        self.expect_no_exclusion(&before, &ids)?;

        let load = |(node, reclaimed_before): (Node, u64)| {
            let own_streams = sent.iter().filter(|it| it.from.node == node.id);
            let load = Load {
                sent_bytes: own_streams.map(|it| it.bytes).sum(),
                reclaimed_pages: reclaimed_pages(node)? - reclaimed_before,
                worst_lateness: node.worst_lateness()?,
            };
            ensure!(load.reclaimed_pages > 0, "node {} was never short of memory", node.id);
            Ok(load)
        };
        self.nodes().zip(reclaimed_before).map(load).collect()
    }
}

/// Fails unless each hog was still at work.
fn end(hogs: Vec<Process>) -> Result<()> {
    hogs.iter().for_each(|hog| hog.signal(Signal::SIGTERM));
    for hog in hogs {
        let output = hog.wait(PATIENCE)?;
        ensure!(output.status == 128 + Signal::SIGTERM as i32, "a hog ended early: {output:?}");
    }
    Ok(())
}

fn reclaimed_pages(node: Node) -> Result<u64> {
    Ok(node.sh("exec awk '/^pgsteal_file/ { print $2 }' /proc/vmstat")?.trim().parse()?)
}
