//! Derives events from the monitor, by comparing it with how it was last seen. So the monitor knows
//! nothing of events, and no path through it can forget one.

use super::event_log::{event, EventLog};
use super::monitor::{Monitor, Phase, ViewDelta};
use crate::node::NodeId;
use crate::time::Instant;
use crate::uapi::{self, Event};
use crate::wire::control::Barrier;

/// How the monitor was last seen.
#[derive(Default)]
pub(super) struct Observer {
    /// The committed view that the node is part of.
    current: Option<Current>,
    /// The changes since the last view that opened.
    pub(super) unsettled: ViewDelta,
    /// The digest of the charter in force.
    charter: Option<u64>,
    excluded: bool,
    down: bool,
}

#[derive(Clone, Copy)]
struct Current {
    view: u32,
    committed_at: Instant,
    step: u16,
    step_since: Instant,
    /// Whether the lease is live, once there has been one.
    leased: Option<bool>,
    /// The lease's end when programs were last seen to read that it had passed.
    lapsed: Option<Instant>,
}

impl Observer {
    /// The number of the view that the node is part of.
    pub(super) fn view(&self) -> Option<u32> {
        self.current.map(|current| current.view)
    }

    /// When the lease's end is to be recorded.
    pub(super) fn deadline(&self, monitor: &Monitor) -> Instant {
        match self.current {
            Some(Current { leased: Some(true), .. }) => monitor.lease_end(),
            _ => Instant::NEVER,
        }
    }

    /// The lease page has run out. It may do so before the lease, or while the node is stalled, and
    /// a program that saw it may wait to hear of the renewal.
    pub(super) fn note_lapse(&mut self, lease_end: Instant) {
        if let Some(current) = &mut self.current {
            current.lapsed = Some(lease_end);
        }
    }

    pub(super) fn observe(&mut self, now: Instant, monitor: &Monitor, event_log: &mut EventLog) {
        let (barrier, number) = (monitor.barrier(), monitor.installed().number());
        if let Some(over) = self.current.take_if(|it| barrier.is_none() || it.view != number) {
            event_log.record(event(now, uapi::EVENT_CLOSED, over.view));
        }
        let in_force = &monitor.charters().current;
        if self.charter.replace(in_force.digest()).is_some_and(|last| last != in_force.digest()) {
            let (count, members) = (in_force.generation.into(), in_force.charter.nodes.0.into());
            event_log.record(Event { count, members, ..event(now, uapi::EVENT_CHARTER, 0) });
        }
        if let (false, Some(view)) = (self.excluded, monitor.excluded_by()) {
            event_log.record(event(now, uapi::EVENT_EXCLUDED, view));
        }
        self.excluded = monitor.excluded_by().is_some();
        if let (false, Phase::Halted(reason)) = (self.down, monitor.phase()) {
            event_log.record(Event { reason, ..event(now, uapi::EVENT_DOWN, 0) });
            self.down = true;
        }
        let Some(barrier) = barrier else { return };
        let mut current = self.current.unwrap_or_else(|| self.commit(now, monitor, event_log));
        if current.lapsed.take_if(|end| *end < monitor.lease_end()).is_some() {
            current.follow_lease(now, false, event_log);
        }
        current.follow_lease(now, now < monitor.lease_end(), event_log);
        current.follow_barrier(now, barrier, event_log);
        if current.step == Barrier::OPEN {
            self.unsettled = ViewDelta::default();
        }
        self.current = Some(current);
    }

    fn commit(&mut self, now: Instant, monitor: &Monitor, event_log: &mut EventLog) -> Current {
        let (view, ViewDelta { arrived, left, .. }) = (monitor.installed(), monitor.view_delta());
        let (reason, node, other) = view.cause.parts();
        event_log.record(Event {
            members: view.members.0.into(),
            arrived: arrived.0.into(),
            left: left.0.into(),
            reason,
            node: NodeId::number_or_zero(node),
            other: NodeId::number_or_zero(other),
            ..event(now, uapi::EVENT_VIEW, view.number())
        });
        for (id, ban) in left.into_iter().filter_map(|id| Some((id, monitor.ban(id)?))) {
            event_log.record(Event {
                node: id.get(),
                reason: ban.reason.into(),
                count: ban.offence.into(),
                took_ns: monitor.charters().timing().heartbeat().times(ban.heartbeats.into()).0,
                ..event(now, uapi::EVENT_QUARANTINED, view.number())
            });
        }
        self.unsettled = ViewDelta {
            arrived: (self.unsettled.arrived | arrived) & view.members,
            left: self.unsettled.left | left,
            ..self.unsettled
        };
        let view = view.number();
        Current { view, committed_at: now, step: 0, step_since: now, leased: None, lapsed: None }
    }
}

impl Current {
    fn follow_lease(&mut self, now: Instant, leased: bool, event_log: &mut EventLog) {
        match (self.leased, leased) {
            (None, false) => return,
            (Some(true), false) => event_log.record(event(now, uapi::EVENT_SUSPENDED, self.view)),
            (Some(false), true) => event_log.record(event(now, uapi::EVENT_RESUMED, self.view)),
            _ => {}
        }
        self.leased = Some(leased);
    }

    fn follow_barrier(&mut self, now: Instant, barrier: Barrier, event_log: &mut EventLog) {
        // A view is only said to be open once the node may serve in it.
        if barrier.step == self.step || (barrier.step == Barrier::OPEN && self.leased != Some(true))
        {
            return;
        }
        if self.step != 0 {
            event_log.record(Event {
                step: self.step.into(),
                took_ns: now.since(self.step_since).0,
                node: NodeId::number_or_zero(barrier.slowest),
                ..event(now, uapi::EVENT_STEP_DONE, self.view)
            });
        }
        if barrier.step == Barrier::OPEN {
            let took_ns = now.since(self.committed_at).0;
            event_log.record(Event { took_ns, ..event(now, uapi::EVENT_OPEN, self.view) });
        }
        (self.step, self.step_since) = (barrier.step, now);
    }
}
