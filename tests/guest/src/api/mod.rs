//! `hidra-kv` with etcd's API on guests, and the programs that call it.

mod certificates;
mod following;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use hidra_lab::{until, Built, Lab, Process, Signal};
use serde_json::Value;

pub use self::certificates::{Authority, PKI};
pub use self::following::{follow, Revision};
use crate::manual::REPOSITORY;
use crate::{eventually, Cluster, PATIENCE};

/// Where a listener needs no certificates.
pub const LOOPBACK: &str = "127.0.0.1:2379";
/// The tests' own client. It is on the disks, to last through power cuts.
pub const API_CLIENT: &str = "/var/lib/hidra/bin/api-client";
/// Its counterpart of `hidra-kv batch`, for the node's own listener.
pub const API_BATCH: &str = "/var/lib/hidra/bin/api-client batch 127.0.0.1:2379";
const LOG: &str = "/tmp/hidra-kv.log";

/// Puts [`API_CLIENT`] on all guests.
pub fn install_client(lab: &Lab) -> Result<()> {
    let client = Built::by("build --bin=api-client")?.executable("api-client")?;
    lab.on_each(|id| lab.put_file(id, &client, API_CLIENT).and_then(|()| lab.sh(id, "sync")))?;
    Ok(())
}

/// Puts Debian's `etcd` or `etcdctl` on a guest's `PATH`.
pub fn install_debians(lab: &Lab, id: usize, program: &str) -> Result<()> {
    let mut unpack = Command::new(Path::new(REPOSITORY).join("scripts/setup/unpack"));
    let output = unpack.args(["etcd-server", "etcd-client"]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot unpack etcd");
    let folder = PathBuf::from(String::from_utf8(output.stdout)?.trim());
    Ok(lab.put_file(id, folder.join("usr/bin").join(program), &format!("/tmp/{program}"))?)
}

/// The tree with Patroni, PostgreSQL and kube-apiserver, which `make test-etcd` installs.
pub fn clients_tree() -> PathBuf {
    Path::new(REPOSITORY).join("target/trees/etcd-clients")
}

/// The script that gives a guest its IP address, `10.0.0.ID`, after a boot.
pub fn address_script(id: usize) -> String {
    format!("ip address replace 10.0.0.{id}/24 dev eth0")
}

/// A store with a replica on each of nodes 1, 2 and 3.
pub struct Store<'a> {
    cluster: &'a Cluster,
    command: String,
    running: BTreeMap<usize, Process>,
}

impl<'a> Store<'a> {
    /// Creates it. `command` runs a replica, with `NODE` in place of the node's id.
    pub fn create(cluster: &'a Cluster, command: &str) -> Result<Self> {
        let mut store = Self { cluster, command: command.into(), running: BTreeMap::new() };
        store.spawn(1, "--create")?;
        store.await_serving(1)?;
        // One by one, so that they take over in this order.
        store.start(&[2])?;
        store.start(&[3]).map(|()| store)
    }

    /// Starts replicas together, and waits until they serve.
    pub fn start(&mut self, ids: &[usize]) -> Result<()> {
        ids.iter().try_for_each(|&id| self.spawn(id, ""))?;
        ids.iter().try_for_each(|&id| self.await_serving(id))
    }

    /// Starts one with more flags, and does not wait.
    pub fn spawn(&mut self, id: usize, flags: &str) -> Result<()> {
        let (node, command) =
            (self.cluster.node(id), self.command.replace("NODE", &id.to_string()));
        node.sh(&format!("{}; rm -f {LOG}", address_script(id)))?;
        self.running
            .insert(id, node.spawn(&format!("exec {command} --check-in 10s {flags} >{LOG} 2>&1"))?);
        Ok(())
    }

    /// Waits until a replica says that it serves.
    pub fn await_serving(&self, id: usize) -> Result<()> {
        let log = || self.cluster.node(id).run(&format!("cat {LOG}")).map(|it| it.stdout);
        until("hidra-kv to serve", || Ok(log()?.contains("serving kv")))
            .with_context(|| log().unwrap_or_default())
    }

    /// Kills replicas, and returns once they are dead. One may have gone with its guest.
    pub fn kill(&mut self, ids: &[usize]) {
        let processes = Vec::from_iter(ids.iter().filter_map(|id| self.running.remove(id)));
        processes.iter().for_each(|process| process.signal(Signal::SIGKILL));
        processes.into_iter().for_each(|process| _ = process.wait(PATIENCE));
    }

    /// The process id of a replica, in its guest.
    pub fn pid(&self, id: usize) -> u32 {
        self.running[&id].pid()
    }

    /// Waits until all three replicas are current, and returns the serializer's node.
    pub fn await_whole(&self) -> Result<usize> {
        eventually("three current replicas", || {
            let listed: Value = self
                .cluster
                .node(1)
                .run("exec hidractl --json objects")?
                .stdout
                .parse()
                .unwrap_or_default();
            let store = &listed[0]["replication"];
            let serializer = store["replicas"][0]["address"]["node"].as_u64();
            Ok(serializer.filter(|_| store["current_copies"] == 3).map(|it| it as usize))
        })
    }
}
