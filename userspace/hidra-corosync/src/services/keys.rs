//! The keys in which cmap describes the cluster.

use std::collections::BTreeMap;

use hidra::Backend;
use hidra_corosync_core::{Daemon, NodeId};

use super::cmap::{Keys, Value};
use crate::settings::Settings;

/// Whether a key is the daemon's. A client could change nothing by writing to it.
pub fn is_own(key: &[u8]) -> bool {
    let prefixes = ["nodelist.", "quorum.", "runtime.", "totem.", "uidgid.config."];
    // pcs writes this one, and there is no wait to cancel.
    prefixes.iter().any(|it| key.starts_with(it.as_bytes())) && key != b"quorum.cancel_wait_for_all"
}

/// `joins` has the other nodes that have been in the ring.
pub fn describe(daemon: &Daemon, settings: &Settings, joins: &BTreeMap<NodeId, u32>) -> Keys {
    let (config, hosts, mut keys) = (&settings.config, settings.hosts(), Keys::new());
    let mut set = |key: &str, value: Value| _ = keys.insert(key.into(), value);
    set("totem.cluster_name", config.name().into());
    set("totem.version", 2u32.into());
    set("totem.transport", "hidra".into());
    for link in 0..config.link_count() {
        let medium = if config.backend() == Backend::Module { "ethernet" } else { "udp" };
        set(&format!("totem.interface.{link}.knet_transport"), medium.into());
    }
    let lease_ms = daemon.charter().lease.as_millis() as u32;
    set("totem.token", lease_ms.into());
    set("runtime.config.totem.token", lease_ms.into());
    set("runtime.config.totem.consensus", 0u32.into());
    set("quorum.provider", "corosync_votequorum".into());
    set("runtime.votequorum.this_node_id", daemon.node().into());
    for key in
        ["quorum.two_node", "runtime.votequorum.two_node", "runtime.votequorum.wait_for_all_status"]
    {
        set(key, 0u8.into());
    }
    for (place, node) in (0u32..).zip(hosts.values()) {
        let key = |name| format!("nodelist.node.{place}.{name}");
        set(&key("nodeid"), node.id.into());
        set(&key("quorum_votes"), daemon.charter().votes_of(&[node.id].into()).into());
        node.name.iter().for_each(|it| set(&key("name"), it.as_str().into()));
        node.ip_address()
            .iter()
            .for_each(|it| set(&key("ring0_addr"), it.to_string().as_str().into()));
        if node.id == daemon.node() {
            set("nodelist.local_node_pos", place.into());
        }
    }
    for (&node, &count) in joins.iter().chain([(&daemon.node(), &1)]) {
        let key = |name| format!("runtime.members.{node}.{name}");
        set(
            &key("status"),
            if daemon.ring().members.contains(&node) { "joined" } else { "left" }.into(),
        );
        set(&key("join_count"), count.into());
        let ip = hosts.get(&node).and_then(|it| it.ip_address());
        ip.iter().for_each(|it| set(&key("ip"), format!("r(0) ip({it}) ").as_str().into()));
    }
    for (kind, ids) in [("uid", &settings.access.uids), ("gid", &settings.access.gids)] {
        ids.iter().for_each(|id| set(&format!("uidgid.config.{kind}.{id}"), 1u8.into()));
    }
    keys
}
