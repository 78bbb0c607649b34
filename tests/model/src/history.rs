//! What an observer of all nodes remembers, and the guarantees that it judges after each input.

use std::sync::Arc;

use hidra_core::charter::Charter;
use hidra_core::membership::monitor::{Monitor, Phase};
use hidra_core::node::NodeSet;
use hidra_core::time::Instant;
use hidra_core::uapi::{DOWN_BROKEN_INVARIANT, DOWN_REMOVED};
use hidra_core::view::{Ballot, MemberEntry};

use crate::charters::is_quorum;
use crate::machine::Machine;

/// What must always hold.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Guarantee {
    /// One view number has one ballot, one member set, one entry for each member and one charter.
    Agreement,
    /// A view's members hold a quorum of its charter, and of the previous view's.
    Quorum,
    /// A node's view numbers and incarnations only grow, across restarts too.
    Growth,
    /// Leases of two views are never live at once, and no view without a node commits before its
    /// `member_until`.
    Leases,
    /// No monitor finds one of its own invariants broken.
    Sanity,
}

/// What a scenario must reach, to show that it tests what it is meant to.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Goal {
    /// A view that lacks a node opens.
    Exclusion,
    /// A node that was in an earlier view serves again after a restart.
    Rejoin,
    /// A view is proposed while a node outside it still has a lease.
    LeaseWait,
    /// Two nodes try for a view at once.
    Rivals,
    /// A beginner hands its view to another master.
    Handover,
    /// A crash interrupts a write.
    InterruptedWrite,
    /// A held frame arrives after a later view has committed.
    StaleFrame,
    /// A view opens under another charter than the first.
    NewCharter,
    /// Two nodes want different charters to follow.
    RivalCharters,
    /// A node goes down since the charter has lost it.
    RemovedNodeDown,
    /// A slave acknowledges an extension.
    Extension,
}

#[derive(Clone, PartialEq, Hash)]
struct Committed {
    ballot: Ballot,
    members: NodeSet,
    entries: Vec<MemberEntry>,
    charter: Charter,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
struct NodeHistory {
    incarnation: u32,
    highest_view: u32,
    view_of_this_run: u32,
    was_member_before: bool,
}

#[derive(Clone, PartialEq, Hash)]
pub struct History {
    /// By number, from an empty view 0 under the first charter.
    committed: Vec<Arc<Committed>>,
    nodes: Vec<NodeHistory>,
    broken: u8,
    /// Only since the last state, so that states which differ in nothing else become one.
    reached: u16,
}

impl History {
    pub fn new(nodes: usize, charter: Charter) -> Self {
        let first = Committed {
            ballot: Ballot::NONE,
            members: NodeSet::EMPTY,
            entries: Vec::new(),
            charter,
        };
        let nodes = vec![NodeHistory::default(); nodes];
        Self { committed: vec![first.into()], nodes, broken: 0, reached: 0 }
    }

    pub fn upholds(&self, guarantee: Guarantee) -> bool {
        self.broken & (1 << guarantee as u8) == 0
    }

    pub fn is_broken(&self) -> bool {
        self.broken != 0
    }

    pub fn has_reached(&self, goal: Goal) -> bool {
        self.reached & (1 << goal as u8) != 0
    }

    pub fn note(&mut self, goal: Goal, is_reached: bool) {
        self.reached |= u16::from(is_reached) << goal as u8;
    }

    pub fn forget_goals(&mut self) {
        self.reached = 0;
    }

    pub fn newest_view(&self) -> u32 {
        self.committed.last().map_or(0, |view| view.ballot.round)
    }

    pub fn booted(&mut self, monitor: &Monitor) {
        let me = monitor.identity();
        let node = &mut self.nodes[me.id.index()];
        let last = std::mem::replace(&mut node.incarnation, me.incarnation);
        (node.view_of_this_run, node.was_member_before) = (0, node.highest_view > 0);
        self.require(Guarantee::Growth, me.incarnation > last);
    }

    /// Looks at a monitor that has had an input, beside all the `machines`.
    pub fn inspect(&mut self, now: Instant, monitor: &Monitor, machines: &[Machine]) {
        let (id, view, phase) = (monitor.identity().id, monitor.installed(), monitor.phase());
        if view.number() != self.nodes[id.index()].view_of_this_run {
            self.installed(monitor);
        }
        self.require(Guarantee::Sanity, phase != Phase::Halted(DOWN_BROKEN_INVARIANT));
        let is_kept_in = |it: &&Monitor| now < it.member_until();
        let monitors = machines.iter().filter_map(|machine| machine.monitor.as_deref());
        let came_early = monitors.filter(is_kept_in).any(|it| self.has_excluded(it));
        self.require(Guarantee::Leases, !came_early);
        if now < monitor.serve_until() {
            self.note(Goal::Exclusion, view.members != monitor.charters().charter().nodes);
            self.note(Goal::NewCharter, monitor.charters().current.generation > 0);
            self.note(Goal::Rejoin, self.nodes[id.index()].was_member_before);
        }
        self.note(Goal::RemovedNodeDown, phase == Phase::Halted(DOWN_REMOVED));
        self.note(Goal::Handover, matches!(phase, Phase::HandingOver { .. }));

        let proposes = matches!(phase, Phase::Proposing { .. });
        let monitors = machines.iter().filter_map(|machine| machine.monitor.as_deref());
        for other in monitors.filter(|other| other.identity().id != id) {
            // A lease only starts with an input, so no overlap can begin between two looks.
            if now < other.lease_end() {
                let same_view = other.installed().number() == view.number();
                self.require(Guarantee::Leases, same_view || now >= monitor.lease_end());
                let is_outside = !monitor.accepted().lists(other.identity());
                self.note(Goal::LeaseWait, proposes && is_outside);
            }
            let [ours, theirs] = [monitor, other].map(Monitor::charter_tag);
            self.note(Goal::RivalCharters, !ours.settled && !theirs.settled && ours != theirs);
            self.note(Goal::Rivals, is_trying(phase) && is_trying(other.phase()));
        }
    }

    /// Whether a view has committed without the node of `monitor`, or with another entry for it.
    fn has_excluded(&self, monitor: &Monitor) -> bool {
        let (id, own) = (monitor.identity().id, monitor.installed());
        self.committed.iter().filter(|it| it.ballot.round > own.number()).any(|view| {
            let mut entries = view.members.into_iter().zip(&view.entries);
            !entries.any(|(member, entry)| member == id && *entry == own.entries[id])
        })
    }

    fn installed(&mut self, monitor: &Monitor) {
        let (node, view) = (&mut self.nodes[monitor.identity().id.index()], monitor.installed());
        let last = std::mem::replace(&mut node.highest_view, view.number());
        node.view_of_this_run = view.number();
        self.require(Guarantee::Growth, view.number() > last);

        let entries = view.members.into_iter().map(|id| view.entries[id]).collect();
        let charter = monitor.charters().charter().clone();
        let this = Committed { ballot: view.ballot, members: view.members, entries, charter };
        match self.committed.binary_search_by_key(&view.number(), |known| known.ballot.round) {
            Ok(place) => self.require(Guarantee::Agreement, *self.committed[place] == this),
            Err(place) => self.committed.insert(place, this.into()),
        }
        let is_quorate = self
            .committed
            .windows(2)
            .all(|pair| pair.iter().all(|either| is_quorum(&either.charter, pair[1].members)));
        self.require(Guarantee::Quorum, is_quorate);
    }

    fn require(&mut self, guarantee: Guarantee, holds: bool) {
        self.broken |= u8::from(!holds) << guarantee as u8;
    }
}

fn is_trying(phase: Phase) -> bool {
    matches!(phase, Phase::Preparing | Phase::Proposing { .. })
}
