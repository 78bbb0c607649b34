//! Corosync on the guests.

use anyhow::Result;

use crate::guests::Guests;
use crate::site::{Program, Site, NODES};

/// `totem` and `system` have those sections' settings that differ from the defaults.
pub fn configuration(totem: &str, system: &str) -> String {
    let mut config = format!(
        "totem {{\nversion: 2\ncluster_name: bench\n{totem}\n}}
        system {{\n{system}\n}}
        logging {{\nto_stderr: no\nto_syslog: no\n}}
        quorum {{\nprovider: corosync_votequorum\n}}
        nodelist {{\n"
    );
    for node in NODES {
        config +=
            &format!("node {{\nname: node{node}\nnodeid: {node}\nring0_addr: 10.0.0.{node}\n}}\n");
    }
    config + "}\n"
}

pub fn start(guests: &Guests, totem: &str, system: &str) -> Result<Vec<Box<dyn Program>>> {
    let config = configuration(totem, system);
    let start = |node| {
        guests.0.put(node, config.as_bytes(), "/etc/corosync/corosync.conf", 0o644)?;
        guests.spawn(node, "exec corosync -f")
    };
    NODES.into_iter().map(start).collect()
}
