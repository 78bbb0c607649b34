//! Keeping out, for longer each time, a node that keeps causing view changes. Every member keeps
//! the same account from the views that it installs, so a new master goes on with it.

use super::Turnover;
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
/// One offence of each kind is forgiven after this many times the patience.
const FORGIVENESS: u16 = 256;

/// Why a node may not rejoin yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sentence {
    /// A `CAUSE_*`.
    pub reason: u8,
    /// Which offence of that kind it was, from 1.
    pub offence: u8,
    /// Heartbeats until it may.
    pub heartbeats: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Account {
    /// How many broken links the node was an end of.
    blame: u8,
    /// How often it dropped out on probation.
    drops: u8,
    sentence: Sentence,
    /// Heartbeats until its probation ends.
    probation: u16,
    /// Heartbeats since either count changed, without the time barred.
    quiet_for: u16,
}

impl Account {
    fn bar(&mut self, reason: u32, offence: u8, patience: u16) {
        let heartbeats = patience.saturating_mul(2u16.wrapping_shl(offence.into()));
        self.sentence = Sentence { reason: reason as u8, offence, heartbeats };
    }

    /// Says whether anything is left to remember.
    fn age(&mut self, patience: u16) -> bool {
        self.probation = self.probation.saturating_sub(1);
        if let Some(left) = self.sentence.heartbeats.checked_sub(1) {
            self.sentence.heartbeats = left;
        } else if self.quiet_for < patience.saturating_mul(FORGIVENESS) {
            self.quiet_for = self.quiet_for.saturating_add(1);
        } else {
            (self.blame, self.drops) = (self.blame.saturating_sub(1), self.drops.saturating_sub(1));
            self.quiet_for = 0;
        }
        (self.blame, self.drops, self.probation) != (0, 0, 0)
    }
}

#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Quarantine {
    /// The nodes whose accounts need aging.
    open: NodeSet,
    accounts: Boxed<PerNode<Account>>,
}

impl Quarantine {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self { open: NodeSet::EMPTY, accounts: PerNode::boxed()? })
    }

    pub(super) fn sentence(&self, id: NodeId) -> Option<Sentence> {
        Some(self.accounts[id].sentence).filter(|it| it.heartbeats > 0)
    }

    pub(super) fn blame(&self, id: NodeId) -> u8 {
        self.accounts[id].blame
    }

    pub(super) fn age(&mut self, patience: u16) {
        self.open = self.open.filter(|id| self.accounts[id].age(patience));
    }

    /// Takes in a view change that this node stayed through. `departed` said goodbye.
    pub(super) fn review(
        &mut self,
        cause: Cause,
        change: Turnover,
        departed: NodeSet,
        patience: u16,
    ) {
        let mut dropped = change.left.minus(departed);
        if let Cause::BrokenLink { evicted, kept } = cause {
            for id in [evicted, kept] {
                let account = self.charge(id);
                account.blame = account.blame.saturating_add(1).min(MAX_OFFENCES);
            }
            let account = &mut self.accounts[evicted];
            account.bar(uapi::CAUSE_BROKEN_LINK, account.blame, patience);
            dropped.remove(evicted);
        }
        for id in dropped.filter(|id| self.accounts[id].probation > 0) {
            let account = self.charge(id);
            account.drops = account.drops.saturating_add(1).min(FREE_DROPS + MAX_OFFENCES);
            if let Some(offence @ 1..) = account.drops.checked_sub(FREE_DROPS) {
                account.bar(uapi::CAUSE_SILENCE, offence, patience);
            }
        }
        for id in change.arrived {
            let account = &mut self.accounts[id];
            (account.probation, account.sentence) =
                (patience.saturating_mul(PROBATION), Sentence::default());
            self.open.insert(id);
        }
    }

    fn charge(&mut self, id: NodeId) -> &mut Account {
        self.open.insert(id);
        self.accounts[id].quiet_for = 0;
        &mut self.accounts[id]
    }
}
