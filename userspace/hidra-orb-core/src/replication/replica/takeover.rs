//! Replacing a serializer that has left.
//!
//! The oldest replica that is left asks every member for its log. A member that has answered takes
//! nothing more from the old serializer. All logs are prefixes of that one's, so the longest has
//! every committed record, and nothing is rolled back.

use std::collections::{BTreeMap, BTreeSet};

use super::following::Follower;
use super::{Copy, Replica, Role};
use crate::replication::post::Post;
use crate::replication::record::{Index, Record, Seat};
use crate::replication::serializer::Serializer;
use crate::replication::wire::Note;
use crate::Peer;

pub struct Successor {
    epoch: u64,
    awaited: BTreeSet<Peer>,
    /// Where the logs of the current replicas end.
    ends: BTreeMap<Peer, Index>,
}

impl Successor {
    pub fn excuse(&mut self, peer: Peer) {
        self.awaited.remove(&peer);
        self.ends.remove(&peer);
    }

    pub fn handle_tail(&self, copy: &mut Copy, epoch: u64, after: Index, records: Vec<Record>) {
        if let Some(known) = copy.annals.end.checked_sub(after).filter(|_| epoch == self.epoch) {
            records.into_iter().skip(known as usize).for_each(|record| copy.append(record));
        }
    }

    pub fn handle_report(&mut self, from: Peer, epoch: u64, end: Option<Index>) {
        if epoch == self.epoch && self.awaited.remove(&from) {
            self.ends.extend(end.map(|end| (from, end)));
        }
    }
}

impl Replica {
    /// A follower without a serializer has seen a member leave.
    pub(super) fn consider_takeover(&mut self, post: &mut Post) {
        let Copy { group, annals, .. } = &self.copy;
        if !annals.seats(post.me) {
            return self.stop_learning();
        }
        let mut elders = annals.roster.iter().map(|seat| seat.peer).take_while(|&it| it != post.me);
        if elders.any(|peer| self.copy.is_still_seated(peer)) {
            return;
        }
        // The stamps of a group only grow, and any earlier serializer left after its own.
        let (epoch, end) = (group.stamp, annals.end);
        let awaited = BTreeSet::from_iter(group.members.iter().map(|member| member.peer));
        awaited.iter().for_each(|&peer| group.send(post, peer, Note::Takeover { epoch, end }));
        self.role = Role::Succeeding(Successor { epoch, awaited, ends: BTreeMap::new() });
        self.abandon_nested_calls(post);
    }

    pub(super) fn handle_takeover(&mut self, post: &mut Post, from: Peer, epoch: u64, end: Index) {
        if !self.is_current(post.me) {
            self.stop_learning();
            return self.copy.group.send(post, from, Note::Report { epoch, end: None });
        }
        self.role = Role::Following(Follower::new(from, epoch));
        self.abandon_nested_calls(post);
        let Copy { group, annals, log, .. } = &self.copy;
        let mut after = end;
        while after < annals.end {
            let records = log.batch_after(after);
            let count = records.len() as Index;
            group.send(post, from, Note::Tail { epoch, after, records });
            after += count;
        }
        group.send(post, from, Note::Report { epoch, end: Some(annals.end) });
    }

    pub(super) fn consider_leading(&mut self, post: &mut Post) {
        let Role::Succeeding(Successor { epoch, awaited, ends }) = &mut self.role else { return };
        if awaited.is_empty() {
            let (epoch, ends) = (*epoch, std::mem::take(ends));
            let mut seats = self.copy.annals.roster.clone();
            seats.retain(|seat| seat.peer == post.me || ends.contains_key(&seat.peer));
            self.lead(post, epoch, seats, ends);
        }
    }

    pub(super) fn lead(
        &mut self,
        post: &mut Post,
        epoch: u64,
        seats: Vec<Seat>,
        ends: BTreeMap<Peer, Index>,
    ) {
        let serializer = Serializer::begin(&mut self.copy, post, epoch, seats, ends);
        self.role = Role::Leading(Box::new(serializer));
    }
}
