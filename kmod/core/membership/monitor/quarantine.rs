//! Keeping out, for longer each time, a node that keeps causing view changes. Every member keeps
//! the same history from the views that it installs, so a new master goes on with it.

use super::ViewDelta;
use crate::host::{Boxed, NoMemory};
use crate::node::{NodeId, NodeSet, PerNode};
use crate::uapi;
use crate::view::Cause;

/// Each offence doubles the time barred, up to this many.
const MAX_OFFENCES: u8 = 6;
/// A node may drop out so often before it counts as flapping.
const FREE_DROPS: u8 = 2;
/// Only a drop within this many times the patience of a node's arrival counts.
const PROBATION: u16 = 32;
/// One offence of each kind is forgotten after this many times the patience.
const DECAY_PATIENCES: u16 = 256;

/// Why a node may not rejoin yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ban {
    /// A `CAUSE_*`.
    pub reason: u8,
    /// Which offence of that kind it was, from 1.
    pub offence: u8,
    /// Heartbeats until it may.
    pub heartbeats: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct FaultHistory {
    /// How many broken links the node was an end of.
    broken_links: u8,
    /// How often it dropped out on probation.
    drops: u8,
    ban: Ban,
    /// Heartbeats until its probation ends.
    probation: u16,
    /// Heartbeats since either count changed, without the time barred.
    quiet_for: u16,
}

impl FaultHistory {
    fn bar(&mut self, reason: u32, offence: u8, patience: u16) {
        let heartbeats = patience.saturating_mul(2u16.wrapping_shl(offence.into()));
        self.ban = Ban { reason: reason as u8, offence, heartbeats };
    }

    /// Says whether anything is left to remember.
    fn age(&mut self, patience: u16) -> bool {
        self.probation = self.probation.saturating_sub(1);
        if let Some(left) = self.ban.heartbeats.checked_sub(1) {
            self.ban.heartbeats = left;
        } else if self.quiet_for < patience.saturating_mul(DECAY_PATIENCES) {
            self.quiet_for = self.quiet_for.saturating_add(1);
        } else {
            (self.broken_links, self.drops) =
                (self.broken_links.saturating_sub(1), self.drops.saturating_sub(1));
            self.quiet_for = 0;
        }
        (self.broken_links, self.drops, self.probation) != (0, 0, 0)
    }
}

#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Quarantine {
    /// The nodes whose histories need aging.
    open: NodeSet,
    histories: Boxed<PerNode<FaultHistory>>,
}

impl Quarantine {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self { open: NodeSet::EMPTY, histories: PerNode::boxed()? })
    }

    pub(super) fn ban(&self, id: NodeId) -> Option<Ban> {
        Some(self.histories[id].ban).filter(|it| it.heartbeats > 0)
    }

    pub(super) fn broken_links(&self, id: NodeId) -> u8 {
        self.histories[id].broken_links
    }

    pub(super) fn age(&mut self, patience: u16) {
        self.open = self.open.filter(|id| self.histories[id].age(patience));
    }

    /// Takes in a view change that this node stayed through. `departed` said goodbye.
    pub(super) fn review(
        &mut self,
        cause: Cause,
        change: ViewDelta,
        departed: NodeSet,
        patience: u16,
    ) {
        let mut dropped = change.left.minus(departed);
        if let Cause::BrokenLink { evicted, kept } = cause {
            for id in [evicted, kept] {
                let history = self.note_fault(id);
                history.broken_links = history.broken_links.saturating_add(1).min(MAX_OFFENCES);
            }
            let history = &mut self.histories[evicted];
            history.bar(uapi::CAUSE_BROKEN_LINK, history.broken_links, patience);
            dropped.remove(evicted);
        }
        for id in dropped.filter(|id| self.histories[id].probation > 0) {
            let history = self.note_fault(id);
            history.drops = history.drops.saturating_add(1).min(FREE_DROPS + MAX_OFFENCES);
            if let Some(offence @ 1..) = history.drops.checked_sub(FREE_DROPS) {
                history.bar(uapi::CAUSE_SILENCE, offence, patience);
            }
        }
        for id in change.arrived {
            let history = &mut self.histories[id];
            (history.probation, history.ban) = (patience.saturating_mul(PROBATION), Ban::default());
            self.open.insert(id);
        }
    }

    fn note_fault(&mut self, id: NodeId) -> &mut FaultHistory {
        self.open.insert(id);
        self.histories[id].quiet_for = 0;
        &mut self.histories[id]
    }
}
