//! Ordered broadcast against Corosync's CPG. All three guests send, and each delivers all.

use anyhow::Result;

use crate::corosync;
use crate::guests::Guests;
use crate::row::{Platform, Row, Target};
use crate::site::{in_turn, Site, NODES};

/// On one processor, a real-time Corosync could starve its own clients.
const ORDINARY: &str = "sched_rr: no";

pub fn rate(name: &str) -> Result<Vec<Row>> {
    let guests = Guests::boot(Guests::builder())?;
    // Each has its daemon only during its turn. HIDRA's nodes stay up, and idle.
    let contenders = [
        ("HIDRA", ("hidra-probe broadcast", None)),
        ("CPG", ("cpg flood", Some(("", "")))),
        ("CPG, not real-time", ("cpg flood", Some(("", ORDINARY)))),
        ("CPG, not real-time, over udpu", ("cpg flood", Some(("transport: udpu", ORDINARY)))),
    ];
    let [hidra, peers @ ..] = in_turn(contenders, |&(command, settings)| {
        let daemons =
            settings.map(|(totem, system)| corosync::start(&guests, totem, system)).transpose()?;
        let members = NODES.map(|node| guests.spawn(node, &format!("exec {command}")));
        let mut members = members.into_iter().collect::<Result<Vec<_>>>()?;
        let samples = members[1].samples()?;
        members.into_iter().chain(daemons.into_iter().flatten()).try_for_each(|it| it.kill())?;
        guests.0.on_each(|node| guests.0.sh(node, "rm -rf /dev/shm/qb-*"))?;
        Ok(samples)
    })?;
    let row = Row::new(name, "messages/s", Platform::Emulated, hidra);
    Ok(vec![row.against(peers.into(), Target::AtLeast(2.0))])
}
