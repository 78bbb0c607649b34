//! The safety invariants. Each panics with its number.

mod charters;
mod continuity;
mod fencing;
mod groups;
mod growth;
mod leases;
mod nonces;
pub mod replays;
mod resets;
mod steps;
mod streams;
mod views;

use hidra_core::membership::monitor::Phase;
use hidra_core::uapi::Status;
use zerocopy::FromZeros;

use self::charters::Charters;
use self::fencing::Fencing;
use self::groups::Groups;
use self::growth::Growth;
use self::leases::Leases;
use self::nonces::Nonces;
use self::resets::Resets;
use self::steps::Steps;
use self::streams::Streams;
use self::views::Views;
use crate::machine::Memory;
use crate::{Charter, Id, Setup, Time};

pub struct Checks {
    pub views: Views,
    growth: Growth,
    leases: Leases,
    pub charters: Charters,
    pub nonces: Nonces,
    pub resets: Resets,
    pub steps: Steps,
    pub streams: Streams,
    pub groups: Groups,
    pub fencing: Fencing,
    /// The machines whose clocks have stood still.
    frozen: Vec<Id>,
}

impl Checks {
    pub fn new(setup: &Setup) -> Self {
        Self {
            views: Views::default(),
            growth: Growth::default(),
            leases: Leases::default(),
            charters: Charters::new(setup.charter()),
            nonces: Nonces::default(),
            resets: Resets::default(),
            steps: Steps::new(setup),
            streams: Streams::default(),
            groups: Groups::default(),
            fencing: Fencing::default(),
            frozen: Vec::new(),
        }
    }

    /// Looks at a node that has just acted, before its frames leave.
    pub fn inspect(&mut self, now: Time, id: Id, memory: &Memory) {
        let Some(monitor) = memory.membership.monitor() else { return };
        let view = monitor.installed();
        self.views.accepted(monitor);
        if !self.frozen.contains(&id) {
            self.leases.held(now, id, monitor, &memory.clock);
        }
        self.page_is_true(now, id, memory);
        if self.growth.advanced(id, monitor) {
            let is_new = self.views.installed(view);
            let mut status = Status::new_zeroed();
            memory.membership.status(memory.clock.both(now), &mut status);
            self.charters.installed(id, view, Charter::of(&status));
            if is_new {
                continuity::check(&self.views.committed);
                self.leases.committed(now, view);
                if status.watchdog_ms == 0 {
                    self.resets.waive();
                }
            }
        }
        if memory.clock.read(now) < monitor.lease_end() && self.charters.fences(id, view) {
            self.resets.leased(id, view);
        }
        if monitor.phase() == Phase::Leaving {
            self.resets.harmless(id);
        }
        if memory.clock.read(now) < monitor.serve_until() {
            self.steps.served(id, view);
        }
    }

    /// Invariant 3, as programs see it: no time on the lease page outlasts what it stands for.
    pub fn page_is_true(&self, now: Time, id: Id, memory: &Memory) {
        let Some(monitor) = memory.membership.monitor() else { return };
        let (page, now) = (memory.membership.lease_page(), memory.clock.both(now));
        for (shown, end) in [
            (page.serve_until_ns, monitor.serve_until()),
            (page.member_until_ns, monitor.member_until()),
        ] {
            // A nanosecond or two are lost to rounding.
            let is_true = shown <= now.boot_ns || memory.clock.steady_at(shown).0 <= end.0 + 2;
            assert!(is_true, "invariant 3: the page of node {id} outlasts its lease");
        }
    }

    pub fn started(&mut self, id: Id) {
        self.growth.started(id);
    }

    pub fn crashed(&mut self, id: Id) {
        self.leases.crashed(id);
        self.resets.harmless(id);
    }

    pub fn frozen(&mut self, id: Id) {
        self.frozen.push(id);
        self.leases.crashed(id);
    }

    pub fn wiped(&mut self, id: Id) {
        self.growth.wiped(id);
    }
}
