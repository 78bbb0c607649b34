//! Looking at a world from outside.

use hidra_core::membership::monitor::Monitor;
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::uapi::{self, Counters, Event, LinkEntry, Status};
use zerocopy::FromZeros;

use crate::machine::Memory;
use crate::{ids_in, Charter, Id, Time, World};

impl World {
    /// The true time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The length of a lease: the longest, if charters differ.
    pub fn lease(&self) -> Time {
        self.checks.charters.known.iter().map(|it| it.timing.lease().0).max().unwrap()
    }

    /// The charter of the newest committed view.
    pub fn charter(&self) -> Charter {
        self.checks.charters.in_force().clone()
    }

    /// Whether the machine is on, and its node up.
    pub fn is_up(&self, id: Id) -> bool {
        self.memory(id).is_some_and(|memory| memory.membership.is_up())
    }

    /// The machine's monitor, unless it is off.
    pub fn monitor(&self, id: Id) -> Option<&Monitor> {
        self.memory(id)?.membership.monitor()
    }

    /// What `Status` says on a machine that is on.
    pub fn status(&self, id: Id) -> Status {
        let (memory, mut status) = (self.memory(id).unwrap(), Status::new_zeroed());
        memory.membership.status(memory.clock.both(self.now), &mut status);
        status
    }

    /// What `Counters` says on a machine that is on.
    pub fn counters(&self, id: Id) -> Counters {
        self.memory(id).unwrap().counters(self.now)
    }

    /// What `LinkList` says on a machine that is on.
    pub fn links(&self, id: Id) -> Vec<LinkEntry> {
        let memory = self.memory(id).unwrap();
        memory.membership.link_entries(memory.clock.read(self.now)).collect()
    }

    /// Whether a program on the machine may serve.
    pub fn serves(&self, id: Id) -> bool {
        self.memory(id).is_some_and(|memory| {
            memory.clock.both(self.now).boot_ns < memory.membership.lease_page().serve_until_ns
        })
    }

    /// Whether a program on the machine can tell that no view has excluded its node.
    pub fn is_kept_in(&self, id: Id) -> bool {
        self.memory(id).is_some_and(|memory| {
            memory.clock.both(self.now).boot_ns < memory.membership.lease_page().member_until_ns
        })
    }

    /// The number of the view of exactly `members`, if all of them serve in it.
    pub fn open_view(&self, members: &[Id]) -> Option<u32> {
        let view = self.monitor(*members.first()?)?.installed();
        let agrees = |&id: &Id| {
            self.serves(id) && self.monitor(id).unwrap().installed().ballot == view.ballot
        };
        (view.members == node_set(members) && members.iter().all(agrees)).then_some(view.number())
    }

    /// Runs until `members` serve in a view of their own, and returns its number. This is
    /// invariant 15, so the limit allows for the longest quarantine.
    #[track_caller]
    pub fn await_view(&mut self, members: &[Id]) -> u32 {
        let heartbeat = self.setup.timing.heartbeat().0;
        let end = self.now + 160 * self.lease();
        while self.now < end {
            if let Some(view) = self.open_view(members) {
                return view;
            }
            self.run_for(heartbeat / 8);
        }
        panic!("invariant 15: {members:?} opened no view: {}", self.phases());
    }

    pub(crate) fn phases(&self) -> String {
        let phase = |id| self.monitor(id).map(Monitor::phase);
        format!("{:?}", Vec::from_iter(self.setup.machines().map(phase)))
    }

    /// Checks that `members` serve without a break, in the view that they have, for so many leases.
    #[track_caller]
    pub fn assert_stays_open(&mut self, members: &[Id], leases: u64) {
        let (view, seen) = (self.open_view(members), self.history.len());
        self.run_for(leases * self.lease());
        let disturbance = self.history[seen..].iter().find(|(id, _)| members.contains(id));
        if let Some((id, event)) = disturbance {
            panic!("invariant 15: {members:?} did not stay open; node {id}: {}", describe(event));
        }
        assert!(view.is_some() && view == self.open_view(members), "invariant 15: not open");
    }

    /// The events of one kind that the machine has had.
    pub fn events(&self, id: Id, kind: u32) -> Vec<Event> {
        let wanted = self.history.iter().filter(|(at, event)| (*at, event.kind) == (id, kind));
        wanted.map(|&(_, event)| event).collect()
    }

    /// The view since which the machine's node has been a member.
    pub fn joined(&self, id: Id) -> Option<u32> {
        self.monitor(id)?.joined()
    }

    pub(crate) fn memory(&self, id: Id) -> Option<&Memory> {
        self.machines[id as usize - 1].memory.as_deref()
    }
}

pub(crate) fn node_set(ids: &[Id]) -> NodeSet {
    ids.iter().filter_map(|&id| NodeId::new(id)).collect()
}

pub(crate) fn describe(event: &Event) -> String {
    let Event { view, step, reason, node, count, .. } = *event;
    match event.kind {
        uapi::EVENT_UP => format!("up, incarnation {count}"),
        uapi::EVENT_DOWN => format!("down, reason {reason}"),
        uapi::EVENT_VIEW => {
            format!(
                "view {view} of {:?}, cause {reason} about {node}",
                NodeSet(event.members.into())
            )
        }
        uapi::EVENT_RUN_STEP => format!("view {view}: run step {step}"),
        uapi::EVENT_STEP_DONE => format!("view {view}: step {step} done"),
        uapi::EVENT_STEP_MISSED => format!("view {view}: step {step} missed"),
        uapi::EVENT_OPEN => format!("view {view} open"),
        uapi::EVENT_CLOSED => format!("view {view} closed"),
        uapi::EVENT_SUSPENDED => format!("view {view} suspended"),
        uapi::EVENT_RESUMED => format!("view {view} resumed"),
        uapi::EVENT_EXCLUDED => format!("excluded by view {view}"),
        uapi::EVENT_QUARANTINED => {
            format!("view {view}: {node} quarantined for {} ms", event.took_ns / crate::MS)
        }
        uapi::EVENT_CHARTER => {
            format!("charter {count} of {:?}", Vec::from_iter(ids_in(event.members)))
        }
        kind => format!("event {kind}"),
    }
}
