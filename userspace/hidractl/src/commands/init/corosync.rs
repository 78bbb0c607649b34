//! What a `corosync.conf` says of a cluster's name, nodes and votes.

use std::collections::BTreeSet;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{bail, ensure, Context, Result};
use hidra::{NodeId, MAX_NODES};
use hidra_cli::corosync_conf::{self, Line};

use super::{Cluster, NodeSpec};
use crate::output::printable;

const NODE_SECTION: &str = "nodelist.node";

/// The settings that have a counterpart which only the operator can choose.
const COUNTERPARTS: [(&str, &str); 8] = [
    ("nodelist.node.ring1_addr", "HIDRA's second link is that of --second-addresses"),
    ("quorum.device.", "add a [[node]] with `witness = true` to the file in its place"),
    ("quorum.last_man_standing", "the quorum never shrinks by itself; see force-quorum"),
    (
        "quorum.wait_for_all",
        "a new cluster waits for all its nodes once, and later only for a quorum",
    ),
    ("quorum.two_node", "of two nodes, only the tie-breaker goes on alone; add a witness"),
    ("resources.watchdog_device", "see --watchdog"),
    ("totem.netmtu", "see --mtu"),
    ("totem.token", "a silent node is out after one lease; see [timing] in the file"),
];

pub struct Import {
    pub cluster: Cluster,
    /// What was changed or left behind.
    pub remarks: Vec<String>,
}

/// A `node` section.
#[derive(Default)]
struct Listed {
    id: Option<u32>,
    votes: Option<u8>,
    name: Option<String>,
    address: Option<String>,
}

#[derive(Default)]
struct Settings {
    name: Option<String>,
    nodes: Vec<Listed>,
    breaks_ties: bool,
    tie_breaker: Option<String>,
    /// Only their paths, since a value may be a secret.
    others: BTreeSet<String>,
}

pub fn read(path: &Path) -> Result<Import> {
    let mut settings = Settings::default();
    corosync_conf::read(path, |line| match line {
        Line::Section(section) => {
            settings.nodes.extend((section == NODE_SECTION).then(Listed::default));
            Ok(())
        }
        Line::Setting { section, key, value } => settings.set(section, key, value),
    })?;
    settings.import()
}

impl Settings {
    fn set(&mut self, section: &str, key: &str, value: &str) -> Result<()> {
        match (section, key, self.nodes.last_mut()) {
            ("totem", "cluster_name", _) => self.name = Some(value.into()),
            ("quorum", "auto_tie_breaker", _) => self.breaks_ties = value != "0",
            ("quorum", "auto_tie_breaker_node", _) => self.tie_breaker = Some(value.to_lowercase()),
            (NODE_SECTION, "nodeid", Some(node)) => {
                node.id = Some(value.parse().context("nodeid is no number")?);
            }
            (NODE_SECTION, "quorum_votes", Some(node)) => {
                node.votes = Some(value.parse().context("quorum_votes must be from 0 to 255")?);
            }
            (NODE_SECTION, "name", Some(node)) => node.name = Some(value.into()),
            (NODE_SECTION, "ring0_addr", Some(node)) => node.address = Some(value.into()),
            // `hidra-corosync` reads them where they are.
            ("uidgid", _, _) => {}
            _ => _ = self.others.insert(format!("{section}.{key}")),
        }
        Ok(())
    }

    fn import(self) -> Result<Import> {
        ensure!(!self.nodes.is_empty(), "it has no nodelist; write the cluster without --from");
        ensure!(self.nodes.len() <= MAX_NODES as usize, "a cluster has at most {MAX_NODES} nodes");
        let old_ids = Vec::from_iter(self.nodes.iter().map(|node| node.id));
        let taken = BTreeSet::from_iter(old_ids.iter().flatten());
        ensure!(taken.len() == old_ids.iter().flatten().count(), "two nodes have the same nodeid");

        let mut free = (1..=MAX_NODES).filter(|id| !taken.contains(id));
        let (mut nodes, mut remarks) = (Vec::new(), Vec::new());
        for Listed { id: old_id, votes, name, address } in self.nodes {
            let label = printable(&Vec::from_iter(name.iter().chain(&address).cloned()).join(", "));
            let id = old_id.filter(|id| (1..=MAX_NODES).contains(id)).or_else(|| free.next());
            let id = id.context("no id is left")?;
            if old_id != Some(id) {
                remarks.push(format!("{label} is now node {id}: ids run from 1 to {MAX_NODES}"));
            }
            let ip = address.as_deref().and_then(resolve);
            if ip.is_none() {
                remarks.push(format!("no IP address is known for node {id} ({label}) that others could reach; give it an `ip` if DLM is to run"));
            }
            // So does Pacemaker, which would take a node of another name for a new one.
            let name = name.or(address.filter(|it| it.parse::<IpAddr>().is_err()));
            nodes.push(NodeSpec { id, votes: votes.unwrap_or(1), label, name, ip });
        }
        let renamed = old_ids.iter().copied().zip(nodes.iter().map(|node| node.id));
        let setting = self.tie_breaker.as_deref().filter(|_| self.breaks_ties);
        let tie_breaker = tie_breaker(setting, renamed)?;
        remarks
            .push(format!("when the votes split evenly, only node {tie_breaker}'s half goes on"));
        remarks.extend(self.others.iter().map(|path| left_behind(path)));
        Ok(Import { cluster: Cluster { name: self.name, nodes, tie_breaker }, remarks })
    }
}

/// A host's own name often stands for a loopback address, which is of no use to the others.
fn resolve(address: &str) -> Option<IpAddr> {
    let found =
        || (address, 0).to_socket_addrs().ok()?.map(|it| it.ip()).find(|it| !it.is_loopback());
    address.parse().ok().filter(|it: &IpAddr| !it.is_loopback()).or_else(found)
}

/// `ids` has each node's old id and its new one.
fn tie_breaker(
    setting: Option<&str>,
    mut ids: impl Iterator<Item = (Option<u32>, NodeId)>,
) -> Result<NodeId> {
    // Corosync takes a list, and falls back on its later nodes.
    let chosen = match setting.and_then(|list| list.split_whitespace().next()) {
        None | Some("lowest") => ids.min_by_key(|&(old, _)| old.unwrap_or(u32::MAX)),
        Some("highest") => ids.max(),
        Some(first) => ids.find(|&(old, _)| old.is_some() && old == first.parse().ok()),
    };
    let Some((_, id)) = chosen else {
        bail!("auto_tie_breaker_node names no node of the nodelist")
    };
    Ok(id)
}

fn left_behind(path: &str) -> String {
    let matches = |known: &str| path == known || (known.ends_with('.') && path.starts_with(known));
    let advice = COUNTERPARTS.iter().find(|(known, _)| matches(known));
    let advice = advice.map(|(_, advice)| format!(" ({advice})")).unwrap_or_default();
    format!("left behind: {}{advice}", printable(path))
}
