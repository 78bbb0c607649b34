//! Corosync on the guests.

use std::fmt::Write;

use anyhow::Result;

use crate::guests::Guests;
use crate::site::{Program, Site, NODES};

/// `totem` and `system` have those sections' settings that differ from the defaults.
pub fn start(guests: &Guests, totem: &str, system: &str) -> Result<Vec<Box<dyn Program>>> {
    let mut config = format!(
        "totem {{\nversion: 2\ncluster_name: bench\n{totem}\n}}
        system {{\n{system}\n}}
        logging {{\nto_stderr: no\nto_syslog: no\n}}
        quorum {{\nprovider: corosync_votequorum\n}}
        nodelist {{\n"
    );
    for node in NODES {
        let address = guests.address(node);
        writeln!(config, "node {{\nname: node{node}\nnodeid: {node}\nring0_addr: {address}\n}}")?;
    }
    config += "}\n";
    let start = |node| {
        guests.0.put(node, config.as_bytes(), "/etc/corosync/corosync.conf", 0o644)?;
        guests.spawn(node, "exec corosync -f")
    };
    NODES.into_iter().map(start).collect()
}
