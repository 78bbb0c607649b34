//! `hidra-corosync` behind Debian's libraries and tools.

mod callbacks;
mod clients;
mod tools;

use anyhow::Result;
use hidra_guest_tests::corosync::{self, Stack};
use hidra_guest_tests::{Cluster, Fixture, Timing};
use hidra_lab::{Lab, Process};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().memory_mib(512), Timing::PATIENT));

/// Runs a scenario on a ring of three, and hands it their daemons.
fn on(stack: Stack, scenario: impl FnOnce(&Cluster, Vec<Process>) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        corosync::install(cluster.lab())?;
        corosync::showing_logs(cluster.lab(), "", || {
            scenario(cluster, stack.start_all(cluster.lab())?)
        })
    })
}
