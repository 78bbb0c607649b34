//! The oldest member, which gives all messages and changes their places.

use std::collections::BTreeMap;

use crate::log::Log;
use crate::wire::{Append, Content, Entry, Message};
use crate::{Batch, Change, Index, Stamp, Transmit};

/// What the sequencer knows of a member, itself included.
struct Progress {
    stamp: Stamp,
    /// How many of its batches have a place.
    batches: u64,
    /// It holds the log up to this, or joined after it.
    held: Index,
    sent: Index,
    /// What it was last told is stable.
    told: Index,
    /// Whether its joining is the next entry to be sent.
    is_new: bool,
}

pub struct Sequencer<A> {
    me: A,
    epoch: Stamp,
    members: BTreeMap<A, Progress>,
}

impl<A: Copy + Ord> Sequencer<A> {
    pub fn new(me: A, epoch: Stamp) -> Self {
        Self { me, epoch, members: BTreeMap::new() }
    }

    /// Counts a member that holds the log up to `held`, with so many of its batches.
    pub fn add_member(&mut self, address: A, stamp: Stamp, held: Index, batches: u64) {
        let member = Progress { stamp, batches, held, sent: held, told: 0, is_new: false };
        self.members.insert(address, member);
    }

    /// Acts on the change that follows `index`. Nothing waits for a member that has left.
    pub fn count<R>(&mut self, index: Index, Change { address, stamp, departure }: Change<A, R>) {
        let member =
            Progress { stamp, batches: 0, held: index, sent: index, told: 0, is_new: true };
        match departure {
            None => self.members.insert(address, member),
            Some(_) => self.members.remove(&address),
        };
    }

    /// Counts a batch that an earlier sequencer gave a place.
    pub fn inherit(&mut self, sender: Stamp) {
        self.members.values_mut().filter(|it| it.stamp == sender).for_each(|it| it.batches += 1);
    }

    /// A joiner may still hold an earlier sequencer's log, and could succeed with that. So nothing
    /// more is stable, even ahead of its joining, until it has taken this one's.
    pub fn await_all(&mut self, log: &Log) {
        self.members.values_mut().for_each(|member| member.held = log.start);
    }

    pub fn handle_change<R: Copy>(&mut self, log: &mut Log, change: Change<A, R>) {
        self.count(log.end(), change);
        log.entries.push_back(Entry { epoch: self.epoch, content: Content::Change(change.stamp) });
    }

    pub fn handle_submit(&mut self, log: &mut Log, from: A, number: u64, batch: Batch) {
        if let Some(member) = self.members.get_mut(&from).filter(|member| member.batches == number)
        {
            member.batches += 1;
            let content = Content::Messages { sender: member.stamp, batch };
            log.entries.push_back(Entry { epoch: self.epoch, content });
        }
    }

    pub fn handle_held(&mut self, from: A, held: Index) {
        self.members
            .entry(from)
            .and_modify(|member| member.held = held.clamp(member.held, member.sent));
    }

    /// It counts itself like any other, so that the group waits for its program too.
    pub fn hold(&mut self, log: &Log) {
        self.members
            .entry(self.me)
            .and_modify(|member| (member.held, member.sent) = (log.end(), log.end()));
    }

    /// Up to where every member holds the log.
    pub fn stable(&self, log: &Log) -> Index {
        self.members.values().map(|member| member.held).fold(log.end(), Index::min)
    }

    /// Says whether all was accepted.
    pub fn send(&mut self, log: &Log, transmit: &mut impl Transmit<A>) -> bool {
        let (stable, mut is_done) = (self.stable(log), true);
        for (&address, member) in self.members.iter_mut().filter(|(&address, _)| address != self.me)
        {
            while member.sent < log.end() || member.told < stable {
                let (after, entries) = (member.sent, log.after(member.sent));
                let end = after + entries.len() as Index;
                let append =
                    Append { epoch: self.epoch, after, is_first: member.is_new, entries, stable };
                if !transmit(address, &Message::Append(append).encode()) {
                    is_done = false;
                    break;
                }
                (member.sent, member.told, member.is_new) = (end, stable, false);
            }
        }
        is_done
    }
}
