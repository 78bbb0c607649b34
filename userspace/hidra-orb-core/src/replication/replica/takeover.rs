//! Replacing a serializer that has left.
//!
//! The oldest replica that is left asks every member for its log. A member that has answered takes
//! nothing more from the old serializer. All logs are prefixes of that one's, so the longest has
//! every committed record, and nothing is rolled back.

use std::collections::{BTreeMap, BTreeSet};

use super::following::Follower;
use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::{InSyncReplica, Record};
use crate::replication::serializer::Serializer;
use crate::replication::state::ReplicaState;
use crate::replication::wire::GroupMessage;
use crate::{Error, Peer};

/// What the next serializer still waits for.
pub struct Takeover {
    epoch: u64,
    awaited: BTreeSet<Peer>,
    /// Where the logs of the current replicas end.
    ends: BTreeMap<Peer, Index>,
}

impl Takeover {
    pub fn stop_awaiting(&mut self, peer: Peer) {
        self.awaited.remove(&peer);
        self.ends.remove(&peer);
    }

    pub fn handle_tail(
        &self,
        state: &mut ReplicaState,
        epoch: u64,
        after: Index,
        records: Vec<Record>,
    ) {
        if let Some(known) = state.metadata.end.checked_sub(after).filter(|_| epoch == self.epoch) {
            records.into_iter().skip(known as usize).for_each(|record| state.append(record));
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
    pub(super) fn consider_takeover(&mut self, cx: &mut Context) {
        if !self.is_current(cx.me) {
            return self.stop_learning();
        }
        let ReplicaState { group, metadata, .. } = &self.state;
        let mut older =
            metadata.in_sync.iter().map(|member| member.peer).take_while(|&it| it != cx.me);
        if older.any(|peer| self.state.is_still_in_sync(peer)) {
            return;
        }
        // The stamps of a group only grow, and any earlier serializer left after its own.
        let (epoch, end) = (group.stamp, metadata.end);
        let awaited = BTreeSet::from_iter(group.members.iter().map(|member| member.peer));
        awaited
            .iter()
            .for_each(|&peer| group.send(cx, peer, GroupMessage::Takeover { epoch, end }));
        self.role = Role::TakingOver(Takeover { epoch, awaited, ends: BTreeMap::new() });
        self.abandon_nested_calls(cx);
    }

    pub(super) fn handle_takeover(&mut self, cx: &mut Context, from: Peer, epoch: u64, end: Index) {
        if !self.is_current(cx.me) {
            self.stop_learning();
            return self.state.group.send(cx, from, GroupMessage::Report { epoch, end: None });
        }
        self.role = Role::Following(Follower::new(from, epoch, 0));
        self.abandon_nested_calls(cx);
        let ReplicaState { group, metadata, log, .. } = &self.state;
        // The asker holds all that was trimmed, unless it is faulty.
        let mut after = end.max(log.start());
        while after < metadata.end {
            let records = log.batch_after(after);
            let count = records.len() as Index;
            group.send(cx, from, GroupMessage::Tail { epoch, after, records });
            after += count;
        }
        group.send(cx, from, GroupMessage::Report { epoch, end: Some(metadata.end) });
    }

    pub(super) fn consider_leading(&mut self, cx: &mut Context) {
        let Role::TakingOver(Takeover { epoch, awaited, ends }) = &mut self.role else { return };
        if awaited.is_empty() {
            let (epoch, ends) = (*epoch, std::mem::take(ends));
            if !self.state.metadata.is_in_sync(cx.me) {
                let message = "another replica's log has removed this one from the in-sync set";
                return self.end(cx, Err(Error::failed(message)));
            }
            let mut replicas = self.state.metadata.in_sync.clone();
            replicas.retain(|member| member.peer == cx.me || ends.contains_key(&member.peer));
            let (object, count) = (&self.state.group.name, replicas.len());
            tracing::info!(object, "took over as the serializer of {count} replicas");
            self.lead(cx, (self.state.metadata.era, epoch), replicas, ends);
        }
    }

    pub(super) fn lead(
        &mut self,
        cx: &mut Context,
        epoch: (u32, u64),
        replicas: Vec<InSyncReplica>,
        ends: BTreeMap<Peer, Index>,
    ) {
        let serializer = Serializer::begin(&mut self.state, cx, epoch, replicas, ends);
        self.role = Role::Leading(Box::new(serializer));
    }
}
