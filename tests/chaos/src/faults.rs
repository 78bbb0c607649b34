//! The store's replicas, and what is done to them.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::{eventually, Cluster, PATIENCE};
use hidra_lab::{Process, Signal};
use serde_json::Value;

use crate::client::Load;
use crate::NODES;

/// So many writes must end while each fault lasts, and so many after it.
const WRITES: u64 = 30;
/// A node that is struck again and again stays out for up to so long, with a lease of 2 s.
const LONGEST_QUARANTINE: Duration = Duration::from_secs(256);

/// What strikes one node.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillProcess,
    StopProcess,
    KillNode,
    PauseNode,
    Partition,
}

pub const FAULTS: [Fault; 5] =
    [Fault::KillProcess, Fault::StopProcess, Fault::KillNode, Fault::PauseNode, Fault::Partition];

pub struct Store<'a> {
    cluster: &'a Cluster,
    servers: Vec<Process>,
}

impl<'a> Store<'a> {
    pub fn create(cluster: &'a Cluster) -> Result<Self> {
        let serve = |id| serve(cluster, id, if id == 1 { "--create" } else { "" });
        Ok(Self { cluster, servers: NODES.into_iter().map(serve).collect::<Result<_>>()? })
    }

    /// Waits until every node has a current replica, and returns the serializer's.
    pub fn await_whole(&self) -> Result<usize> {
        eventually("three current replicas", || {
            let output = self.cluster.node(1).run("hidractl --json objects --timeout 10")?;
            let objects: Value = output.stdout.parse().unwrap_or_default();
            let replica = |place: usize| &objects[0]["replication"]["replicas"][place];
            let is_whole =
                [0, 1, 2].map(|it| &replica(it)["role"]) == ["serializer", "cohort", "cohort"];
            Ok(replica(0)["address"]["node"].as_u64().filter(|_| is_whole).map(|id| id as usize))
        })
    }

    /// Strikes, sees the store go on without the victim, and brings that back.
    pub fn suffer(&mut self, fault: Fault, id: usize, load: &Load) -> Result<()> {
        let (lab, rest) =
            (self.cluster.lab(), Vec::from_iter(NODES.into_iter().filter(|&it| it != id)));
        match fault {
            Fault::KillProcess => self.servers[id - 1].signal(Signal::SIGKILL),
            Fault::StopProcess => self.servers[id - 1].signal(Signal::SIGSTOP),
            Fault::KillNode => lab.kill(id)?,
            Fault::PauseNode => lab.pause(id)?,
            Fault::Partition => self.cluster.partition(&[&[id], &rest])?,
        }
        await_writes(load).context("the store did not go on")?;
        self.servers[id - 1].signal(Signal::SIGCONT);
        self.cluster.repair()?;
        self.cluster.agree_within(&NODES, LONGEST_QUARANTINE + PATIENCE)?;
        if let Fault::KillProcess | Fault::KillNode = fault {
            self.servers[id - 1] = serve(self.cluster, id, "")?;
        }
        await_writes(load)
    }

    /// Restarts each node in turn, so that all forget who has flapped. Quarantines would otherwise
    /// grow to minutes, and take up most of a long run.
    pub fn pardon(&self) -> Result<()> {
        for node in self.cluster.nodes() {
            node.down()?;
            self.cluster.restore()?;
            self.await_whole()?;
        }
        Ok(())
    }

    pub fn compare(&self) -> Result<()> {
        let text = self.cluster.node(1).sh("hidractl objects kv --compare")?;
        ensure!(text.contains("3 replicas agree"), "{text}");
        Ok(())
    }
}

fn serve(cluster: &Cluster, id: usize, flags: &str) -> Result<Process> {
    let mut server =
        cluster.node(id).spawn(&format!("exec hidra-kv serve --check-in 3s {flags}"))?;
    server.next_line(PATIENCE)?;
    Ok(server)
}

pub fn await_writes(load: &Load) -> Result<()> {
    let goal = load.written.load(SeqCst) + WRITES;
    eventually("more writes", || Ok((load.written.load(SeqCst) >= goal).then_some(())))
}
