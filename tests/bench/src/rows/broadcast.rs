//! Ordered broadcast against Corosync's CPG. All three guests send, and each delivers all.

use anyhow::{Context, Result};

use crate::corosync;
use crate::guests::Guests;
use crate::row::{rounded, Platform, Row, Target};
use crate::site::{Program, Site, NODES};
use crate::turns::{in_turn, Turn};

const TURN_MS: u32 = 1_500;
/// On one processor, a real-time Corosync could starve its own clients.
const ORDINARY: &str = "sched_rr: no";
/// Each with the settings of its `totem` and `system` sections.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("knet", "", ""),
    ("knet, not real-time", "", ORDINARY),
    ("udpu", "transport: udpu", ORDINARY),
];
/// A flooded CPG collapses, so each member has only so many of its messages on their way.
const WINDOWS: [u32; 5] = [16, 64, 256, 512, 1024];

/// Corosync first gets to find its best settings and pace.
pub fn rate(name: &str) -> Result<Vec<Row>> {
    let (guests, mut trials) = (Guests::boot(Guests::builder())?, Vec::new());
    for setting @ (label, totem, system) in SETTINGS {
        let daemons = corosync::start(&guests, totem, system)?;
        for window in WINDOWS {
            let rate = take_turn(&guests, &format!("cpg {TURN_MS} {window}"))?.figure;
            println!("CPG over {label}, with a window of {window}: {}", rounded(rate));
            trials.push((rate, setting, window));
        }
        daemons.into_iter().try_for_each(Program::kill)?;
        guests.0.on_each(|node| guests.0.sh(node, "rm -rf /dev/shm/qb-*"))?;
    }
    let best = trials.into_iter().max_by(|one, other| one.0.total_cmp(&other.0));
    let (_, (label, totem, system), window) = best.context("nothing was tried")?;

    let _daemons = corosync::start(&guests, totem, system)?;
    let label = format!("CPG over {label}, a window of {window}");
    let contenders = [
        ("HIDRA", format!("hidra-probe --turn {TURN_MS} broadcast")),
        (&*label, format!("cpg {TURN_MS} {window}")),
    ];
    let [hidra, cpg] = in_turn(contenders, |command| take_turn(&guests, command))?;
    let row = Row::new(name, "messages/s", Platform::Emulated, hidra);
    Ok(vec![row.against(vec![cpg], Target::AtLeast(3.0))])
}

fn take_turn(guests: &Guests, command: &str) -> Result<Turn> {
    let members = NODES.map(|node| guests.spawn(node, &format!("exec {command}")));
    let mut members = members.into_iter().collect::<Result<Vec<_>>>()?;
    let turn = Turn::of(&mut *members[1])?;
    members.into_iter().try_for_each(Program::kill).map(|()| turn)
}
