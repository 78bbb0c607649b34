//! One member of a group.

use std::collections::{BTreeMap, VecDeque};

use crate::log::Log;
use crate::outgoing::Outgoing;
use crate::sequencer::Sequencer;
use crate::wire::{Append, Content, Entry, Message, OVERHEAD_BYTES};
use crate::{Batch, Index, Stamp, Transmit, UNREAD_BYTES};

/// A change of the group, as a node reports it to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<A, R> {
    /// Who joined or left.
    pub address: A,
    /// Its stamp.
    pub stamp: Stamp,
    /// Why it left, unless it joined.
    pub departure: Option<R>,
}

/// What a member delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<A, R> {
    /// A member's messages.
    Messages(A, Batch),
    /// A change. The first are the joining of each older member, and then its own.
    Change(Change<A, R>),
}

enum Role<A> {
    /// It has heard of no sequencer.
    Joining,
    Following {
        sequencer: A,
        /// Its log is that one's up to this.
        matched: Index,
        acknowledged: Index,
    },
    Leading(Sequencer<A>),
}

/// The state of one member, for addresses `A` and reasons to leave `R`. After any input,
/// [`Self::flush`] is due.
pub struct Member<A, R> {
    me: A,
    role: Role<A>,
    /// The stamp of the last sequencer that it knows of. Each is younger than the one before.
    epoch: Stamp,
    /// The members, as the node last reported them.
    present: BTreeMap<Stamp, A>,
    /// The changes that it has reported, and that are not delivered.
    changes: VecDeque<Change<A, R>>,
    /// The members as delivered, each with how many of its batches are.
    senders: BTreeMap<Stamp, (A, u64)>,
    log: Log,
    /// Up to where the log may be delivered. It is 0 until its own joining may.
    stable: Index,
    outgoing: Outgoing,
    unread: Vec<Event<A, R>>,
    unread_bytes: usize,
}

impl<A: Copy + Ord, R: Copy> Member<A, R> {
    /// One whose port has asked to join.
    pub fn new(me: A) -> Self {
        Self {
            me,
            role: Role::Joining,
            epoch: 0,
            present: BTreeMap::new(),
            changes: VecDeque::new(),
            senders: BTreeMap::new(),
            log: Log::default(),
            stable: 0,
            outgoing: Outgoing::default(),
            unread: Vec::new(),
            unread_bytes: 0,
        }
    }

    /// Whether it has delivered its own joining.
    pub fn has_joined(&self) -> bool {
        !self.senders.is_empty()
    }

    /// Whether [`Self::broadcast`] may be called.
    pub fn has_room(&self) -> bool {
        self.outgoing.has_room()
    }

    /// Whether it has delivered all its own messages.
    pub fn is_drained(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Whether the group waits for its program to read.
    pub fn is_congested(&self) -> bool {
        self.unread_bytes >= UNREAD_BYTES
    }

    /// Whether [`Self::take_events`] has any.
    pub fn has_events(&self) -> bool {
        !self.unread.is_empty()
    }

    /// How much it holds of what it has yet to deliver.
    pub fn logged_bytes(&self) -> usize {
        self.log.entries.iter().map(Entry::bytes).sum()
    }

    /// Takes all that it has delivered.
    pub fn take_events(&mut self) -> Vec<Event<A, R>> {
        self.unread_bytes = 0;
        std::mem::take(&mut self.unread)
    }

    /// Takes a message of the program's. Says whether a flush is due.
    pub fn broadcast(&mut self, message: &[u8]) -> bool {
        self.outgoing.push(message)
    }

    /// Acts on a change that the node reports.
    pub fn handle_change(&mut self, change: Change<A, R>) {
        match change.departure {
            None => _ = self.present.insert(change.stamp, change.address),
            Some(_) => self.present.retain(|_, address| *address != change.address),
        }
        self.changes.push_back(change);
        match (&mut self.role, self.present.first_key_value()) {
            (Role::Leading(sequencer), _) => sequencer.handle_change(&mut self.log, change),
            (_, Some((&stamp, &oldest))) if oldest == self.me => self.take_over(stamp),
            _ => {}
        }
    }

    /// Acts on a message that the port has received.
    pub fn handle_message(&mut self, from: A, bytes: &[u8]) {
        match (Message::decode(bytes), &mut self.role) {
            (Some(Message::Submit { number, batch }), Role::Leading(sequencer)) => {
                sequencer.handle_submit(&mut self.log, from, number, batch);
            }
            (Some(Message::Held(held)), Role::Leading(it)) => it.handle_held(from, held),
            (Some(Message::Append(append)), Role::Joining | Role::Following { .. }) => {
                self.handle_append(from, append);
            }
            _ => {}
        }
    }

    /// Delivers and sends all that it can. Says whether all was accepted, or else it is due again.
    pub fn flush(&mut self, transmit: &mut impl Transmit<A>) -> bool {
        loop {
            self.deliver();
            let (is_congested, log) = (self.is_congested(), &mut self.log);
            match &mut self.role {
                Role::Joining => return true,
                &mut Role::Following { sequencer, matched, ref mut acknowledged } => {
                    let mut send = |message: Message| transmit(sequencer, &message.encode());
                    // It may also be waiting for its node to report a change.
                    let keeps_up = !is_congested && log.start >= self.stable;
                    if *acknowledged < matched && keeps_up {
                        if !send(Message::Held(matched)) {
                            return false;
                        }
                        *acknowledged = matched;
                    }
                    let submit = |number, batch| send(Message::Submit { number, batch });
                    return self.outgoing.submit(submit);
                }
                Role::Leading(sequencer) => {
                    self.outgoing.submit(|number, batch| {
                        sequencer.handle_submit(log, self.me, number, batch);
                        true
                    });
                    if !is_congested {
                        sequencer.hold(log);
                    }
                    match sequencer.stable(log) {
                        stable if stable > self.stable => self.stable = stable,
                        _ => return sequencer.send(log, transmit),
                    }
                }
            }
        }
    }

    /// A sequencer is followed even before the node has reported that the last one left.
    fn handle_append(&mut self, from: A, append: Append) {
        let Append { epoch, after, is_first, entries, stable } = append;
        if epoch > self.epoch {
            // An earlier sequencer may have given this member's joining another place.
            if is_first && self.stable == 0 && after != self.log.start {
                self.log = Log { start: after, entries: VecDeque::new() };
            }
            self.epoch = epoch;
            self.role = Role::Following { sequencer: from, matched: after, acknowledged: after };
            self.outgoing.handle_new_sequencer();
        }
        if let (Role::Following { matched, .. }, true) = (&mut self.role, epoch == self.epoch) {
            *matched = after + entries.len() as Index;
            self.log.merge(after, entries);
            if stable.min(*matched) > self.log.start {
                self.stable = self.stable.max(stable.min(*matched));
            }
        }
    }

    /// Its own log has all that anyone has delivered since it joined, so it asks nobody.
    fn take_over(&mut self, epoch: Stamp) {
        self.deliver();
        let mut sequencer = Sequencer::new(self.me, epoch);
        for (&stamp, &(address, batches)) in &self.senders {
            sequencer.add_member(address, stamp, self.log.start, batches);
        }
        let mut changes = self.changes.iter().filter(|change| change.stamp >= epoch).copied();
        for (index, entry) in (self.log.start..).zip(&self.log.entries) {
            match entry.content {
                Content::Messages { sender, .. } => sequencer.inherit(sender),
                Content::Change(_) => {
                    changes.next().into_iter().for_each(|it| sequencer.count(index, it));
                }
            }
        }
        changes.for_each(|change| sequencer.handle_change(&mut self.log, change));
        sequencer.await_all(&self.log);
        (self.epoch, self.role) = (epoch, Role::Leading(sequencer));
        self.outgoing.handle_new_sequencer();
    }

    fn deliver(&mut self) {
        let reported = self.changes.back().map(|change| change.stamp);
        while let Some(entry) = self.log.entries.front().filter(|_| self.log.start < self.stable) {
            match entry.content.clone() {
                Content::Change(stamp) if Some(stamp) > reported => break,
                Content::Change(stamp) => self.deliver_changes(stamp),
                Content::Messages { sender, batch } => self.deliver_batch(sender, batch),
            }
            self.log.pop();
        }
    }

    fn deliver_changes(&mut self, stamp: Stamp) {
        let count = self.changes.partition_point(|change| change.stamp <= stamp);
        for change in self.changes.drain(..count) {
            match change.departure {
                None => _ = self.senders.insert(change.stamp, (change.address, 0)),
                Some(_) => self.senders.retain(|_, (address, _)| *address != change.address),
            }
            self.unread_bytes += OVERHEAD_BYTES;
            self.unread.push(Event::Change(change));
        }
    }

    fn deliver_batch(&mut self, sender: Stamp, batch: Batch) {
        let Some((address, batches)) = self.senders.get_mut(&sender) else { return };
        *batches += 1;
        if *address == self.me {
            self.outgoing.handle_delivered();
        }
        self.unread_bytes += OVERHEAD_BYTES + batch.0.len();
        self.unread.push(Event::Messages(*address, batch));
    }
}
