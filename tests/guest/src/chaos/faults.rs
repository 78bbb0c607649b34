//! What is done to the replicas, and what must follow.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_lab::Signal;

use crate::chaos::load::Load;
use crate::chaos::servers::{Servers, DATA_DIR};
use crate::chaos::NODES;
use crate::{NodeFault, PATIENCE};

/// A node that is struck again and again stays out for up to so long, with a lease of 2 s.
const LONGEST_QUARANTINE: Duration = Duration::from_secs(256);

/// What strikes while the cluster has power. A write needs two of the three replicas.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillProcess,
    StopProcess,
    Node(NodeFault),
    /// It spares the chosen node, and kills the processes of both others.
    KillOthers,
}

pub const FAULTS: [Fault; 7] = [
    Fault::KillProcess,
    Fault::StopProcess,
    Fault::Node(NodeFault::Kill),
    Fault::Node(NodeFault::Pause),
    Fault::Node(NodeFault::Freeze),
    Fault::Node(NodeFault::Isolate),
    Fault::KillOthers,
];

/// How the objects come back after all nodes have lost power.
#[derive(Debug)]
pub struct PowerCut {
    /// The power fails again so long after the first view, which is amid the recovery.
    pub again_after: Option<Duration>,
    /// This node's replicas start only once the other two serve. Those must have every answered write.
    pub latecomer: Option<usize>,
}

impl Servers<'_> {
    /// Strikes, sees the objects go on or refuse as they should, and brings all back.
    pub fn suffer(&mut self, fault: Fault, id: usize, load: &Load) -> Result<()> {
        let (cluster, rest) = (self.cluster, others(Some(id)));
        match fault {
            Fault::KillProcess => self.kill(&[id])?,
            Fault::StopProcess => self.signal(id, Signal::SIGSTOP),
            Fault::Node(fault) => cluster.node(id).suffer(fault)?,
            Fault::KillOthers => self.kill(&rest)?,
        }
        match fault {
            Fault::KillOthers => self.expect_refusal(id).context("with a lone survivor")?,
            _ => load.await_writes().context("the objects did not go on")?,
        }
        cluster.repair()?;
        cluster.agree_within(&NODES, LONGEST_QUARANTINE + PATIENCE)?;
        match fault {
            Fault::KillProcess => self.start(&[id])?,
            Fault::Node(fault) if fault.ends_programs() => self.start(&[id])?,
            Fault::KillOthers => self.start(&rest)?,
            Fault::StopProcess => self.signal(id, Signal::SIGCONT),
            Fault::Node(_) => {}
        }
        load.await_writes()
    }

    /// Kills all guests at once, boots them, and sees the objects serve again with no operator.
    /// `meanwhile` is a script that each guest runs before its replicas start.
    pub fn cut_power(
        &mut self,
        cut: &PowerCut,
        meanwhile: Option<&str>,
        load: &Load,
    ) -> Result<()> {
        if let Some(delay) = cut.again_after {
            self.power_cycle(load)?;
            self.start(&NODES)?;
            thread::sleep(delay);
        }
        self.power_cycle(load)?;
        if let Some(script) = meanwhile {
            self.cluster.lab().on_each(|id| self.cluster.lab().sh(id, script))?;
        }
        self.start(&others(cut.latecomer))?;
        load.is_booting.store(false, SeqCst);
        load.await_writes().context("the objects did not come back")?;
        self.start(cut.latecomer.as_slice())
    }

    /// Restarts each node in turn, so that all forget who has flapped. Quarantines would otherwise
    /// grow to minutes, and take up most of a long run.
    pub fn restart_in_turn(&self) -> Result<()> {
        for node in self.cluster.nodes() {
            node.down()?;
            self.cluster.restore()?;
            self.await_whole()?;
        }
        Ok(())
    }

    /// A guest's page cache ends with it, and so does the write cache of a native guest's disk.
    fn power_cycle(&self, load: &Load) -> Result<()> {
        let lab = self.cluster.lab();
        lab.on_each(|id| lab.kill(id))?;
        load.is_booting.store(true, SeqCst);
        self.cluster.restore().map(drop)
    }

    fn expect_refusal(&self, survivor: usize) -> Result<()> {
        let is_short =
            |it: &serde_json::Value| it["current_copies"] == 1 && it["state"] != "serving";
        self.await_objects(survivor, "each object to be short of replicas", is_short)?;
        self.cluster.node(survivor).refuses("hidra-kv put refused 1", &["did not run"])
    }
}

/// The script that loses answered writes: it keeps a copy of the data at one power cut, and goes back
/// to that at the next.
pub fn rollback_script() -> String {
    format!(
        "if [ -e {DATA_DIR}.old ]; then rm -r {DATA_DIR}; mv {DATA_DIR}.old {DATA_DIR}
        else cp -a {DATA_DIR} {DATA_DIR}.old; fi
        sync"
    )
}

fn others(id: Option<usize>) -> Vec<usize> {
    NODES.into_iter().filter(|&it| Some(it) != id).collect()
}
