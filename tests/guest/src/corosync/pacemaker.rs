//! Debian's Pacemaker on three guests, with fencing and one floating address.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use hidra_lab::{until_within, within, Lab, Process, State};

use super::{sh, Stack};
use crate::services::{public_script, spawn, PowerSwitch, OUTSIDER};
use crate::{Cluster, PATIENCE};

/// The resource, on the public link.
pub const ADDRESS: &str = "192.0.2.10";

const RESOURCES: &str = r#"<resources>
    <primitive id="fence" class="stonith" type="fence_lab"><instance_attributes id="a">
        <nvpair id="b" name="pcmk_host_list" value="node1 node2 node3"/></instance_attributes></primitive>
    <primitive id="web" class="ocf" provider="heartbeat" type="IPaddr2">
        <instance_attributes id="c"><nvpair id="d" name="ip" value="192.0.2.10"/></instance_attributes>
        <meta_attributes id="e"><nvpair id="f" name="resource-stickiness" value="100"/></meta_attributes>
        <operations><op id="g" name="monitor" interval="10s"/></operations></primitive></resources>"#;

/// Gives a guest with a Debian tree the agent `fence_lab`, until it next boots.
pub fn connect_fencing(lab: &Arc<Lab>, id: usize, switch: &PowerSwitch) -> Result<()> {
    lab.put(id, include_bytes!("../../programs/fence_lab"), "/debian/usr/sbin/fence_lab", 0o755)?;
    switch.connect(lab, id)
}

/// A cluster of it.
pub struct Pacemaker<'a> {
    cluster: &'a Cluster,
    stack: Stack,
    /// What its fence agent uses.
    pub switch: PowerSwitch,
    /// The stack's daemon and `pacemakerd`, on each node that has them.
    pub daemons: BTreeMap<usize, [Process; 2]>,
}

impl<'a> Pacemaker<'a> {
    /// Starts it, and waits until the address runs.
    pub fn start(cluster: &'a Cluster, stack: Stack) -> Result<Self> {
        let mut this =
            Self { cluster, stack, switch: PowerSwitch::default(), daemons: BTreeMap::new() };
        cluster.lab().sh(OUTSIDER, &public_script(OUTSIDER))?;
        for id in cluster.lab().nodes() {
            this.prepare(id)?;
            this.launch(id)?;
        }
        Self::configure(|script| sh(cluster.lab(), 1, script))?;
        this.await_calm().map(|_| this)
    }

    /// Gives a new cluster its resources, by running scripts on one of its nodes.
    pub fn configure(sh: impl Fn(&str) -> Result<String>) -> Result<()> {
        let script = format!("crm_mon -1 | grep 'Online: . node1 node2 node3 '; cibadmin --replace --scope resources --xml-text '{RESOURCES}'");
        until_within(3 * PATIENCE, "Pacemaker's start", || Ok(sh(&script).is_ok()))
    }

    /// Waits until all three are online and nothing is left to do. Returns the node that has the address.
    pub fn await_calm_by(sh: impl Fn(&str) -> Result<String>) -> Result<usize> {
        let script = "crm_resource --wait --timeout 20s; crm_mon -1 >/tmp/mon; grep -q 'Online: . node1 node2 node3 ' /tmp/mon
            sed -n 's/.*web.*Started node//p' /tmp/mon";
        within(3 * PATIENCE, "a calm cluster", || {
            Ok(sh(script).ok().and_then(|it| it.trim().parse().ok()))
        })
    }

    /// The same for this cluster.
    pub fn await_calm(&self) -> Result<usize> {
        let holders = self
            .cluster
            .lab()
            .nodes()
            .map(|id| Self::await_calm_by(|script| sh(self.cluster.lab(), id, script)));
        holders.collect::<Result<Vec<_>>>()?.pop().context("there are nodes")
    }

    /// Heals the network, starts a node's daemons after it has been fenced or they have been stopped, and
    /// returns the node that then has the address.
    pub fn restore(&mut self, id: usize) -> Result<usize> {
        let has_lost_power = self.cluster.lab().state(id)? == State::Stopped;
        self.cluster.repair()?;
        if has_lost_power {
            self.prepare(id)?;
        }
        self.launch(id)?;
        self.await_calm()
    }

    fn prepare(&self, id: usize) -> Result<()> {
        self.cluster
            .node(id)
            .sh(&format!("{}; mkdir -p /debian/run/resource-agents", public_script(id)))?;
        connect_fencing(self.cluster.lab(), id, &self.switch)
    }

    fn launch(&mut self, id: usize) -> Result<()> {
        let lab = self.cluster.lab();
        let daemon = self.stack.start(lab, id)?;
        self.daemons.insert(id, [daemon, spawn(lab, id, "exec pacemakerd >/dev/null 2>&1")?]);
        Ok(())
    }
}
