//! Invariant 3: leases of different views are never usable at the same moment. And, as the lease
//! page promises, no view without a node commits before that node's `member_until`.

use std::collections::BTreeMap;

use hidra_core::membership::monitor::Monitor;
use hidra_core::node::NodeId;
use hidra_core::time::Instant;
use hidra_core::view::View;

use crate::clock::Clock;
use crate::{Id, Time};

#[derive(Default)]
pub struct Leases {
    held: BTreeMap<Id, Lease>,
    newest: View,
}

struct Lease {
    view: u32,
    joined: u32,
    /// The two ends on the node's clock, and then in true time.
    readings: (Instant, Instant),
    end: Time,
    member_until: Time,
}

impl Lease {
    fn check_against(&self, now: Time, id: Id, committed: &View) {
        let node = NodeId::new(id).unwrap();
        let stays =
            committed.members.contains(node) && committed.entries[node].joined == self.joined;
        assert!(
            stays || committed.number() <= self.view || self.member_until <= now,
            "invariant 3: {committed:?} came early for {id}"
        );
    }
}

impl Leases {
    pub fn held(&mut self, now: Time, id: Id, monitor: &Monitor, clock: &Clock) {
        let (view, readings) = (monitor.installed(), (monitor.lease_end(), monitor.member_until()));
        if self.held.get(&id).is_some_and(|it| (it.view, it.readings) == (view.number(), readings))
        {
            return;
        }
        let lease = Lease {
            view: view.number(),
            joined: view.entries[monitor.identity().id].joined,
            readings,
            end: clock.when(readings.0),
            member_until: clock.when(readings.1),
        };
        for (other, theirs) in self.held.iter().filter(|(&other, _)| other != id) {
            assert!(
                theirs.view == lease.view || theirs.end.min(lease.end) <= now,
                "invariant 3: node {id} holds view {} while node {other} holds view {}",
                lease.view,
                theirs.view,
            );
        }
        lease.check_against(now, id, &self.newest);
        self.held.insert(id, lease);
    }

    pub fn committed(&mut self, now: Time, view: &View) {
        self.held.iter().for_each(|(&id, lease)| lease.check_against(now, id, view));
        if view.number() > self.newest.number() {
            self.newest.clone_from(view);
        }
    }

    pub fn crashed(&mut self, id: Id) {
        self.held.remove(&id);
    }
}
