//! Corosync on the guests.

use anyhow::Result;
use hidra_guest_tests::corosync::configuration;

use crate::guests::Guests;
use crate::site::{Program, Site, NODES};

pub fn start(guests: &Guests, totem: &str, system: &str) -> Result<Vec<Box<dyn Program>>> {
    let config = configuration(totem, system);
    let start = |node| {
        guests.0.put(node, config.as_bytes(), "/etc/corosync/corosync.conf", 0o644)?;
        guests.spawn(node, "exec corosync -f")
    };
    NODES.into_iter().map(start).collect()
}
