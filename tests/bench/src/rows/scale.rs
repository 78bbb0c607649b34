//! What a view change costs in larger clusters: from a node's goodbye until all others are open.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Timing};
use hidra_sim::{Setup, World, MS};

use crate::guests::Guests;
use crate::row::{Platform, Row, Series};
use crate::site::Program;

const IN_NAMESPACES: [usize; 4] = [3, 8, 32, 64];
const SIMULATED: u32 = 128;

pub fn view_changes(name: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |size: usize, platform, times, frames| {
        let (times, frames) = (Series::new("HIDRA", times), Series::new("HIDRA", frames));
        rows.push(Row::new(&format!("{name}-{size}"), "ms", platform, times));
        rows.push(Row::new(&format!("{name}-{size}-frames"), "frames", platform, frames));
    };
    for size in IN_NAMESPACES {
        let guest = Cluster::boot(Guests::builder().nodes(1), Timing::Default)?;
        // One emulated processor sends the heartbeats of them all.
        let heartbeat = 25.max(10 * size as u32);
        guest.in_namespaces(
            size,
            Timing::Millis { heartbeat, lease: 10 * heartbeat },
            |cluster| {
                cluster.all_up()?;
                cluster.agree_on_all()?;
                let namespaces = cluster.nodes().flat_map(|node| node.namespace());
                let mut probe = guest.node(1).spawn(&format!(
                    "cd /run/netns; exec hidra-probe views {} {} {}",
                    cluster.config_file(),
                    cluster.node(size).state_file(),
                    Vec::from_iter(namespaces).join(" ")
                ))?;
                add(size, Platform::Emulated, probe.samples()?, probe.samples()?);
                Ok(())
            },
        )?;
    }

    let mut world = World::formed(Setup::new(SIMULATED));
    world.run_for(world.lease());
    world.sent.clear();
    let began = world.now();
    world.stop(SIMULATED);
    world.await_view(&Vec::from_iter(1..SIMULATED));
    let (time, frames) = (world.now() - began, hidra_sim::frames::beyond_heartbeats(&world.sent));
    add(
        SIMULATED as usize,
        Platform::Simulated,
        vec![time as f64 / MS as f64],
        vec![frames as f64],
    );
    Ok(rows)
}
