//! What each kind of change costs in frames. A broadcast is one frame.

use std::collections::BTreeMap;

use crate::network::Kind;
use crate::{Id, Program, Setup, World, MS};

/// The monitor's frames in a cluster of some size, beyond those of its heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// The heartbeats of one period.
    pub idle: u64,
    /// From the last node's `up` until the view with it is open.
    pub join: u64,
    /// From a slave's crash until the next view is open.
    pub slave_crash: u64,
    /// From the master's crash until the next view is open.
    pub master_crash: u64,
    /// What one step that every node has adds to a view change.
    pub step: u64,
    /// What the transport adds to a slave's crash, to level the groups.
    pub groups: u64,
}

/// Counts the frames in a cluster of `nodes`.
pub fn costs(nodes: u32) -> Costs {
    const PERIODS: u64 = 100;
    let mut world = World::formed(Setup::new(nodes));
    world.run_for(world.lease());
    world.sent.clear();
    world.run_for(PERIODS * world.setup.timing.heartbeat().0);
    let idle = world.sent.values().sum::<u64>() / PERIODS;

    let slave_crash = crash(&mut world, nodes);
    world.run_for(world.lease());
    let groups = world.sent[&Kind::Data];
    world.sent.clear();
    world.start(nodes);
    world.await_view(&Vec::from_iter(1..=nodes));
    let join = beyond_heartbeats(&world.sent);

    let programs = (1..=nodes).map(|node| Program::new(node, 1, MS)).collect();
    let with_step = crash(&mut World::formed(Setup { programs, ..Setup::new(nodes) }), nodes);
    Costs {
        idle,
        join,
        groups,
        slave_crash,
        master_crash: crash(&mut world, 1),
        step: with_step - slave_crash,
    }
}

fn crash(world: &mut World, victim: Id) -> u64 {
    world.run_for(world.lease());
    world.sent.clear();
    world.crash(victim);
    world.await_view(&Vec::from_iter(world.setup.ids().filter(|&id| id != victim)));
    beyond_heartbeats(&world.sent)
}

/// The frames that a change caused, among all that were `sent`.
pub fn beyond_heartbeats(sent: &BTreeMap<Kind, u64>) -> u64 {
    let counts = |kind: &Kind| {
        !matches!(
            kind,
            Kind::Ping | Kind::Lease | Kind::Echo | Kind::Probe | Kind::Answer | Kind::Data
        )
    };
    sent.iter().filter(|(kind, _)| counts(kind)).map(|(_, count)| count).sum()
}

/// The rows of the table in the docs.
pub fn table() -> Vec<String> {
    let costs = [4, 16, 64].map(costs);
    let row = |name, pick: fn(&Costs) -> u64| {
        let [small, medium, large] = costs.each_ref().map(pick);
        format!("| {name} | {small} | {medium} | {large} |")
    };
    vec![
        row("A node joins", |it| it.join),
        row("A slave crashes", |it| it.slave_crash),
        row("The master crashes", |it| it.master_crash),
        row("Each step", |it| it.step),
        row("Levelling the groups, each view", |it| it.groups),
        row("Each idle period", |it| it.idle),
    ]
}
