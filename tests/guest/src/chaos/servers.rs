//! The processes that host the replicas: on each guest a `hidra-kv` and a `bank`, with their defaults.

use std::collections::BTreeMap;

use anyhow::{ensure, Result};
use hidra_lab::{Process, Signal};
use serde_json::Value;

use crate::api::LOOPBACK;
use crate::chaos::{install, NODES};
use crate::{eventually, Cluster, PATIENCE};

/// Where root's replicas store by default.
pub const DATA_DIR: &str = "/var/lib/hidra/objects";
const OBJECTS: [&str; 3] = ["kv", "bank", "ledger"];
/// Nobody reads a server's output, which would stop it once the pipe was full.
const LOG: &str = "/tmp/servers.log";

pub struct Servers<'a> {
    pub cluster: &'a Cluster,
    running: BTreeMap<usize, [Process; 2]>,
}

impl<'a> Servers<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, running: BTreeMap::new() }
    }

    /// Node 1 always has the command lines that create the objects, which must resume stored ones.
    pub fn start(&mut self, ids: &[usize]) -> Result<()> {
        for &id in ids {
            let (flag, verb) = if id == 1 { ("--create", "create") } else { ("", "join") };
            let spawn =
                |command| self.cluster.node(id).spawn(&format!("exec {command} >>{LOG} 2>&1"));
            let store = spawn(format!("hidra-kv serve --check-in 3s --listen {LOOPBACK} {flag}"))?;
            self.running.insert(id, [store, spawn(format!("{} {verb}", install::BANK))?]);
        }
        Ok(())
    }

    pub fn signal(&self, id: usize, signal: Signal) {
        self.running[&id].iter().for_each(|server| server.signal(signal));
    }

    /// Returns once they are dead.
    pub fn kill(&mut self, ids: &[usize]) -> Result<()> {
        ids.iter().for_each(|&id| self.signal(id, Signal::SIGKILL));
        let mut servers = ids.iter().filter_map(|id| self.running.remove(id)).flatten();
        Ok(servers.try_for_each(|server| server.wait(PATIENCE).map(drop))?)
    }

    /// Waits until `accept` likes what a node lists of every object. Returns the store's listing.
    pub fn await_objects(
        &self,
        id: usize,
        what: &str,
        accept: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(what, || {
            let output = self.cluster.node(id).run("exec hidractl --json objects --timeout 10")?;
            let listed: Vec<Value> = serde_json::from_str(&output.stdout).unwrap_or_default();
            let find =
                |name| listed.iter().find(|it| it["name"] == name).map(|it| &it["replication"]);
            let objects = OBJECTS.map(|name| find(name).filter(|it| accept(it)));
            Ok(objects[0].filter(|_| objects.iter().all(Option::is_some)).cloned())
        })
    }

    /// Waits until every node has a current, enrolled replica of each object. Returns the node of
    /// the store's serializer.
    pub fn await_whole(&self) -> Result<usize> {
        let store = self.await_objects(1, "three current replicas of each object", is_whole)?;
        Ok(serde_json::from_value(store["replicas"][0]["address"]["node"].clone())?)
    }

    /// Waits for the transfers that outlived their callers.
    pub fn await_idle(&self) -> Result<()> {
        let is_idle = |it: &Value| {
            is_whole(it) && (0..NODES.len()).all(|at| it["replicas"][at]["intents"] == 0)
        };
        self.await_objects(1, "the last nested calls to end", is_idle).map(drop)
    }

    /// Checks that the replicas are equal, and that they were on the guests' disks.
    pub fn compare(&self) -> Result<()> {
        for name in OBJECTS {
            let text = self.cluster.node(1).sh(&format!("hidractl objects {name} --compare"))?;
            ensure!(text.contains("3 replicas agree"), "{text}");
        }
        for node in self.cluster.nodes() {
            let text = node.sh(&format!("df {DATA_DIR}"))?;
            ensure!(text.contains("/dev/vda"), "{DATA_DIR} is not on the disk: {text}");
        }
        Ok(())
    }

    /// Prints what the nodes and the servers have to say, for a run that failed.
    pub fn dump(&self) {
        self.cluster.dump();
        for node in self.cluster.nodes() {
            let script = format!("exec 2>&1; tail -n 40 {LOG}; top -bn1 | head; hidractl objects");
            let output = node.run(&script);
            let text = output.map_or_else(|error| error.to_string(), |it| it.stdout);
            eprintln!("--- the servers of node {} ---\n{text}", node.id);
        }
    }
}

fn is_whole(object: &Value) -> bool {
    let roles = [0, 1, 2].map(|place| &object["replicas"][place]["role"]);
    roles == ["serializer", "cohort", "cohort"]
        && object["is_durable"] == true
        && object["current_copies"] == NODES.len()
}
