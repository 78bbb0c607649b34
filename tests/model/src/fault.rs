//! What can disturb the schedule.

use hidra_core::membership::monitor::Monitor;
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::uapi::DOWN_REQUESTED;

use crate::charters::CharterChange;
use crate::history::Goal;
use crate::machine::Written;
use crate::world::{Next, World};

/// A kind of fault, or of repair.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Fault {
    /// One frame is lost.
    Loss,
    /// One frame arrives at any later moment, or never.
    Delay,
    /// One frame arrives, and again at any later moment.
    Repetition,
    /// The nodes are split in two.
    Partition,
    /// Two nodes do not reach each other.
    BrokenLink,
    /// One node does not reach another, which still reaches it.
    OneWayLink,
    /// All links work again.
    Healing,
    /// A write does not end.
    DiskStall,
    /// A machine stands still while its clock runs on.
    Pause,
    /// It goes on, with the frames that came meanwhile.
    Resumption,
    /// A machine loses its power.
    Crash,
    /// A node is taken down.
    Goodbye,
    /// A node that is down comes up.
    Restart,
    /// A crash and a restart in one.
    Reboot,
    /// A member proposes a charter without one of the nodes.
    Removal,
    /// A member proposes one with the newcomers.
    Enlargement,
    /// A member proposes one in which a single node has most votes.
    Reweighting,
    /// A member proposes one with another lease.
    Retiming,
}

/// One form of a [`Fault`]. Those without a node concern the next frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Lose,
    Hold,
    Copy,
    /// The held frame in this place arrives.
    Release(usize),
    Separate(NodeSet, NodeSet),
    Cut(NodeId, NodeId),
    Heal,
    Stall(NodeId),
    Pause(NodeId),
    Resume(NodeId),
    Crash(NodeId, Written),
    Stop(NodeId),
    Start(NodeId),
    Reboot(NodeId, Written),
    Propose(NodeId, CharterChange),
}

impl Fault {
    /// All the ways in which it can happen now.
    pub fn forms(self, world: &World) -> Vec<Action> {
        let (all, running) = (world.ids(), world.running());
        let awake = running.minus(world.paused());
        let pairs = all.into_iter().flat_map(|a| all.without(a).into_iter().map(move |b| (a, b)));
        let crashes = running.into_iter().flat_map(|id| {
            let outcomes: &[_] = if world.machine(id).is_writing() {
                &[Written::Torn, Written::FirstCopy]
            } else {
                &[Written::All]
            };
            outcomes.iter().map(move |&written| (id, written))
        });
        match (self, world.next()) {
            (Self::Loss, Next::Frame(_)) => vec![Action::Lose],
            (Self::Delay, Next::Frame(_)) => vec![Action::Hold],
            (Self::Repetition, Next::Frame(_)) => vec![Action::Copy],
            (Self::DiskStall, Next::Write(id)) => vec![Action::Stall(id)],
            (Self::Healing, _) if !world.network.broken.is_empty() => vec![Action::Heal],
            (Self::Loss | Self::Delay | Self::Repetition | Self::DiskStall | Self::Healing, _) => {
                Vec::new()
            }
            (Self::Partition, _) => {
                let sides_without_the_last = (1..=all.0 / 2).map(NodeSet);
                sides_without_the_last.map(|side| Action::Separate(side, all.minus(side))).collect()
            }
            (Self::BrokenLink, _) => pairs
                .filter(|(a, b)| a < b)
                .map(|(a, b)| Action::Separate(NodeSet::of(a), NodeSet::of(b)))
                .collect(),
            (Self::OneWayLink, _) => pairs.map(|(from, to)| Action::Cut(from, to)).collect(),
            (Self::Crash, _) => crashes.map(|(id, it)| Action::Crash(id, it)).collect(),
            (Self::Reboot, _) => crashes.map(|(id, it)| Action::Reboot(id, it)).collect(),
            (Self::Pause, _) => awake.into_iter().map(Action::Pause).collect(),
            (Self::Resumption, _) => world.paused().into_iter().map(Action::Resume).collect(),
            (Self::Goodbye, _) => awake.into_iter().map(Action::Stop).collect(),
            (Self::Restart, _) => all.minus(running).into_iter().map(Action::Start).collect(),
            (Self::Removal, _) => proposals(world, |nodes| {
                nodes.into_iter().map(|id| CharterChange::Nodes(nodes.without(id))).collect()
            }),
            (Self::Enlargement, _) => proposals(world, |_| vec![CharterChange::Nodes(all)]),
            (Self::Reweighting, _) => {
                proposals(world, |nodes| nodes.into_iter().map(CharterChange::SoleQuorum).collect())
            }
            (Self::Retiming, _) => proposals(world, |_| vec![CharterChange::Lease]),
        }
    }
}

/// Each of the `changes` to a charter of some nodes, from each node that might get it through.
fn proposals(world: &World, changes: impl Fn(NodeSet) -> Vec<CharterChange>) -> Vec<Action> {
    let members = world.awake().filter(|it| world.now < it.lease_end() && it.charter_tag().settled);
    let from = |monitor: &Monitor| {
        let (id, nodes) = (monitor.identity().id, monitor.charters().charter().nodes);
        changes(nodes).into_iter().map(move |change| Action::Propose(id, change))
    };
    members.flat_map(from).collect()
}

impl Action {
    pub fn apply(self, world: &mut World) {
        let network = &mut world.network;
        match self {
            Self::Lose => drop(network.queue.pop_front()),
            Self::Hold => network.held.extend(network.queue.pop_front()),
            Self::Copy => network.held.extend(network.queue.front().cloned()),
            Self::Release(place) => {
                let frame = network.held.remove(place);
                let is_stale = frame.view().is_some_and(|view| view < world.history.newest_view());
                world.history.note(Goal::StaleFrame, is_stale);
                world.deliver(frame);
            }
            Self::Separate(some, others) => {
                for a in some {
                    for b in others {
                        network.cut(a, b);
                        network.cut(b, a);
                    }
                }
            }
            Self::Cut(from, to) => network.cut(from, to),
            Self::Heal => network.broken.clear(),
            Self::Stall(id) => world.machines[id.index()].disk_stalled = true,
            Self::Pause(id) => world.machines[id.index()].backlog = Some(Vec::new()),
            Self::Resume(id) => {
                network.queue.extend(world.machines[id.index()].backlog.take().unwrap_or_default());
            }
            Self::Crash(id, written) => {
                network.queue.retain(|frame| frame.to != id);
                world.history.note(Goal::InterruptedWrite, written != Written::All);
                world.machines[id.index()].crash(written);
            }
            Self::Stop(id) => {
                world.input(id, |monitor, now| monitor.halt(now, DOWN_REQUESTED));
                Self::Crash(id, Written::All).apply(world);
            }
            Self::Propose(id, change) => world.input(id, |monitor, now| {
                let charter = change.applied_to(monitor.charters().charter());
                // It is refused if the members would be no quorum.
                let _ = monitor.propose_charter(now, &charter);
            }),
            Self::Start(id) => world.boot(id),
            Self::Reboot(id, written) => {
                Self::Crash(id, written).apply(world);
                world.boot(id);
            }
        }
    }

    /// Says what it would do to `world`.
    pub fn describe(self, world: &World) -> String {
        let network = &world.network;
        match self {
            Self::Lose | Self::Hold | Self::Copy => format!("{self:?} {}", network.queue[0]),
            Self::Release(place) => format!("Release {}", network.held[place]),
            _ => format!("{self:?}"),
        }
    }
}
