//! Clusters whose nodes are network namespaces of one guest, on a bridge.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use anyhow::{Context, Result};
use hidra_lab::mac_address;

use crate::{Cluster, Node, Timing, PATIENCE};

static CLUSTERS: AtomicUsize = AtomicUsize::new(0);

impl Cluster {
    /// Runs a scenario on another cluster, in new namespaces of guest 1. Its nodes are down.
    ///
    /// The guest sees the bridge's end of each node's veth under the name of that node's namespace.
    pub fn in_namespaces(
        &self,
        size: usize,
        timing: Timing,
        scenario: impl FnOnce(&Cluster) -> Result<()>,
    ) -> Result<()> {
        let name = format!("c{}", CLUSTERS.fetch_add(1, Ordering::Relaxed));
        let inner = Cluster::new(Arc::clone(self.lab()), size, timing, Some(name.clone()));
        let guest = self.node(1);
        guest.sh(&format!("modprobe -a veth bridge; ip link add {name} up type bridge"))?;
        guest.sh(&inner.init_script())?;
        for node in inner.nodes() {
            node.create()?;
            node.plug_in(&mac_address(node.id))?;
        }

        inner.dump_on_failure(|| scenario(&inner))?;
        guest.sh(&format!("ip -all netns delete; ip link delete {name}")).map(drop)
    }

    /// Brings all nodes up at once, since blank ones wait for each other.
    pub fn all_up(&self) -> Result<()> {
        let started = self.nodes().map(|node| node.spawn(&node.up_command()));
        for process in started.collect::<Result<Vec<_>>>()? {
            process.wait(PATIENCE)?.success()?;
        }
        Ok(())
    }
}

impl Node<'_> {
    /// Makes the node's namespace.
    pub fn create(&self) -> Result<()> {
        let name = self.namespace().context("a guest is no namespace")?;
        self.cluster.lab().sh(1, &format!("exec ip netns add {name}"))?;
        Ok(())
    }

    /// Gives the node's namespace an `eth0` on the bridge.
    pub fn plug_in(&self, address: &str) -> Result<()> {
        let name = self.namespace().context("a guest is no namespace")?;
        let bridge = self.cluster.namespaces.as_deref().unwrap_or_default();
        self.sh(&format!(
            "ip link add eth0 up address {address} type veth peer {name} netns 1
            nsenter -t 1 -n ip link set {name} up master {bridge}"
        ))
        .map(drop)
    }
}
