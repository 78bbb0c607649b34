//! Ordered broadcast against Corosync's CPG. All three guests send, and each delivers all.

use anyhow::{Context, Result};
use hidra_guest_tests::corosync::Stack;

use crate::guests::Guests;
use crate::row::{rounded, Platform, Row, Target};
use crate::site::{Program, Site, NODES};
use crate::turns::{in_turn, Turn};

pub const TURN_MS: u32 = 1_500;
/// On one processor, a real-time Corosync could starve its own clients.
const ORDINARY: &str = "sched_rr: no";
pub const COROSYNCS: [(&str, Stack); 3] = [
    ("knet", Stack::Corosync("", "")),
    ("knet, not real-time", Stack::Corosync("", ORDINARY)),
    ("udpu", Stack::Corosync("transport: udpu", ORDINARY)),
];
/// A flooded CPG collapses, so each member has only so many of its messages on their way.
const WINDOWS: [u32; 6] = [16, 64, 256, 512, 1024, 2048];

/// The settings and the pace at which CPG delivers most.
pub struct Best {
    pub label: String,
    pub stack: Stack,
    pub window: u32,
}

pub fn best_of(guests: &Guests, stacks: &[(&str, Stack)]) -> Result<Best> {
    let mut trials = Vec::new();
    for &(label, stack) in stacks {
        let daemons = stack.start_all(&guests.0)?;
        for window in WINDOWS {
            let rate = take_turn(guests, &format!("cpg {TURN_MS} {window}"))?.figure;
            let label = format!("CPG over {label}, a window of {window}");
            println!("{label}: {}", rounded(rate));
            trials.push((rate, Best { label, stack, window }));
        }
        super::stacks::end(daemons)?;
    }
    let best = trials.into_iter().max_by(|one, other| one.0.total_cmp(&other.0));
    Ok(best.context("nothing was tried")?.1)
}

pub fn rate(name: &str) -> Result<Vec<Row>> {
    let guests = Guests::boot(Guests::builder())?;
    let Best { label, stack, window } = best_of(&guests, &COROSYNCS)?;
    let _daemons = stack.start_all(&guests.0)?;
    let contenders = [
        ("HIDRA", format!("hidra-probe --turn {TURN_MS} broadcast")),
        (&*label, format!("cpg {TURN_MS} {window}")),
    ];
    let [hidra, cpg] = in_turn(contenders, |command| take_turn(&guests, command))?;
    let row = Row::new(name, "messages/s", Platform::Emulated, hidra);
    Ok(vec![row.against(vec![cpg], Target::AtLeast(3.0))])
}

pub fn take_turn(guests: &Guests, command: &str) -> Result<Turn> {
    let members = NODES.map(|node| guests.spawn(node, &format!("exec {command}")));
    let mut members = members.into_iter().collect::<Result<Vec<_>>>()?;
    let turn = Turn::of(&mut *members[1])?;
    members.into_iter().try_for_each(Program::kill).map(|()| turn)
}
