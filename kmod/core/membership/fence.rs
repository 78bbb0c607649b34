//! Fencing: when this node lets its watchdog reset it, and when the others surely have been.
//!
//! A node decides to feed its watchdog only before `member_until`, and no view without it commits
//! before that. If it stalls between deciding and feeding, the watchdog ends the stall within one
//! timeout. So it has been reset two timeouts after the commit.

use core::mem::{replace, take};

use super::monitor::{Monitor, Phase};
use crate::charter::Charter;
use crate::node::NodeSet;
use crate::time::{Instant, Span};
use crate::uapi;
use crate::wire::control::Barrier;

/// What a driver is to do with its watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watchdog {
    /// Restart its timeout.
    Feed,
    /// Leave it running. Once the node is down, that is for good.
    Starve,
    /// Stop it. The node is down.
    Disarm,
}

pub(super) struct Fence {
    /// The timeout of this node's own watchdog, or 0.
    pub(super) watchdog_ms: u32,
    /// The `joined` under which this run first had a lease.
    served_as: Option<u32>,
    /// The last view taken in, and the timeout that its charter had.
    view: u32,
    timeout: Span,
    /// The nodes outside it that may still run, and until when.
    unfenced: NodeSet,
    unfenced_until: Instant,
    /// The last view accepted, and who arrived in those accepted since `view`. Any of them may have
    /// committed unseen.
    accepted: u32,
    unconfirmed: NodeSet,
    /// The generation of the charter in force, and since when this run has known it.
    charter: (u32, Instant),
    /// Until when the nodes that it removed may still run, if this run cannot know which they are.
    removed_until: Instant,
}

impl Fence {
    pub(super) fn new(watchdog_ms: u32) -> Self {
        Self {
            watchdog_ms,
            served_as: None,
            view: 0,
            timeout: Span::ZERO,
            unfenced: NodeSet::EMPTY,
            unfenced_until: Instant::ZERO,
            accepted: 0,
            unconfirmed: NodeSet::EMPTY,
            charter: (0, Instant::ZERO),
            removed_until: Instant::ZERO,
        }
    }

    /// Whether `next` would end the wait for a node that may still run, or shorten the wait for it.
    pub(super) fn is_weakened_by(&self, next: &Charter) -> bool {
        next.watchdog() < self.timeout || !next.nodes.minus(next.witnesses).covers(self.unfenced)
    }

    pub(super) fn watchdog(&self, now: Instant, monitor: &Monitor) -> Watchdog {
        let harmless = self.served_as.is_none() || monitor.phase().is_orderly_end();
        match monitor.phase() {
            Phase::Halted(_) if harmless || self.watchdog_ms == 0 => Watchdog::Disarm,
            Phase::Halted(_) => Watchdog::Starve,
            _ if harmless || now < monitor.member_until() => Watchdog::Feed,
            _ => Watchdog::Starve,
        }
    }

    /// When every node that left has surely been reset. Without watchdogs that is never.
    pub(super) fn fenced_at(&self) -> Instant {
        self.removed_until.max(if self.unfenced.is_empty() {
            Instant::ZERO
        } else {
            self.unfenced_until
        })
    }

    /// The nodes outside the view that may still run.
    pub(super) fn unfenced(&self) -> NodeSet {
        self.unfenced
    }

    pub(super) fn deadline(&self, now: Instant) -> Instant {
        Some(self.fenced_at()).filter(|&at| at > now).unwrap_or(Instant::NEVER)
    }

    /// Takes in what the monitor has done, and halts it if it must not go on.
    pub(super) fn follow(&mut self, now: Instant, monitor: &mut Monitor) {
        if monitor.lease_end() != Instant::ZERO {
            self.served_as = self.served_as.or(monitor.joined());
        }
        // The others count on its reset, so it must not feed again under a new lease.
        let was_excluded = self.served_as.is_some() && self.served_as != monitor.joined();
        let is_retiring = monitor.phase() == Phase::Leaving && monitor.excluded_by().is_none();
        if was_excluded && self.watchdog_ms != 0 && !is_retiring {
            monitor.halt(now, uapi::DOWN_FENCED);
        }
        let target = &monitor.charters().target().charter;
        monitor.handle_watchdog_allowed(
            target.allows_watchdog(monitor.identity().id, self.watchdog_ms),
        );

        self.track_accepted(now, monitor);
        let Some(barrier) = monitor.barrier() else { return };
        if self.view != monitor.installed().number() {
            self.take_in_view(now, monitor);
        }
        let is_past = self.unfenced_until == Instant::NEVER || now >= self.unfenced_until;
        if barrier.step == Barrier::OPEN && is_past {
            self.unfenced = NodeSet::EMPTY;
        }
    }

    fn track_accepted(&mut self, now: Instant, monitor: &Monitor) {
        let (accepted, installed) = (monitor.accepted(), monitor.installed());
        if replace(&mut self.accepted, accepted.number()) != accepted.number() && self.view != 0 {
            let arrived = accepted.members.minus(accepted.stayed_since(installed));
            self.unconfirmed = self.unconfirmed | arrived;
        }
        let generation = monitor.charters().current.generation;
        if self.charter.0 != generation {
            self.charter = (generation, now);
        }
    }

    fn take_in_view(&mut self, now: Instant, monitor: &Monitor) {
        let (charter, view, change) =
            (monitor.charters().charter(), monitor.installed(), monitor.view_delta());
        // A newcomer cannot know when the absent left, or how.
        let is_newcomer = change.arrived.contains(monitor.identity().id);
        let lost = if is_newcomer { charter.nodes } else { change.left.minus(change.retired) };
        let lost =
            (lost | take(&mut self.unconfirmed)).minus(view.members).minus(charter.witnesses);
        let timeout = charter.watchdog().max(self.timeout);
        // The sixteenth is for the rates of the clock and of the watchdog.
        let wait = timeout.times(2).plus(timeout.over(16));
        if let (true, (1.., known_since)) = (is_newcomer, self.charter) {
            // They lost their leases before the charter came into force.
            self.removed_until = known_since.plus(wait);
        }
        if !lost.is_empty() {
            let reset_at = if charter.watchdog_ms == 0 { Instant::NEVER } else { now.plus(wait) };
            self.unfenced_until = reset_at.max(self.fenced_at());
        }
        self.unfenced = (self.unfenced | lost).minus(view.members);
        (self.view, self.timeout) = (view.number(), charter.watchdog());
    }
}
