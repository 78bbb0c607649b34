//! The safety invariants. Each panics with its number.

mod continuity;
mod fencing;
mod groups;
mod growth;
mod leases;
mod steps;
mod streams;
mod views;

use self::fencing::Fencing;
use self::groups::Groups;
use self::growth::Growth;
use self::leases::Leases;
use self::steps::Steps;
use self::streams::Streams;
use self::views::Views;
use crate::machine::Memory;
use crate::{Id, Setup, Time};

pub struct Checks {
    views: Views,
    growth: Growth,
    leases: Leases,
    pub steps: Steps,
    pub streams: Streams,
    pub groups: Groups,
    pub fencing: Fencing,
}

impl Checks {
    pub fn new(setup: &Setup) -> Self {
        Self {
            views: Views::new(setup),
            growth: Growth::default(),
            leases: Leases::default(),
            steps: Steps::new(setup),
            streams: Streams::default(),
            groups: Groups::default(),
            fencing: Fencing::default(),
        }
    }

    /// Looks at a node that has just acted, before its frames leave.
    pub fn inspect(&mut self, now: Time, id: Id, memory: &Memory) {
        let Some(monitor) = memory.membership.monitor() else { return };
        let view = monitor.installed();
        self.views.accepted(monitor);
        self.leases.held(now, id, monitor, &memory.clock);
        if self.growth.advanced(id, monitor) && self.views.installed(view) {
            continuity::check(&self.views.committed);
            self.leases.committed(now, view);
        }
        if memory.clock.read(now) < monitor.serve_until() {
            self.steps.served(id, view);
        }
    }

    pub fn crashed(&mut self, id: Id) {
        self.leases.crashed(id);
    }

    pub fn wiped(&mut self, id: Id) {
        self.growth.wiped(id);
    }
}
