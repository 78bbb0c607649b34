//! Making a new replica, one at a time, while writes go on.
//!
//! It gets an image of the metadata and the state at one index, and then the log from there. Commits
//! wait for it only from the record that adds it to the in-sync set, which is written once it has caught up. In a
//! checked object all must first agree on the state, or a corrupt one could gain a witness.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Serializer;
use crate::replication::context::Context;
use crate::replication::record::{InSyncReplica, Index, Outcome, Record};
use crate::replication::replica::{Purpose, ReplicaState, TaskId};
use crate::replication::wire::{MemberStatus, Note, Order};
use crate::{Error, Peer};

const CHUNK_BYTES: usize = 256 << 10;
/// How far the image may be sent ahead of the learner.
const WINDOW_BYTES: usize = 4 * CHUNK_BYTES;

pub struct Seeding {
    member: InSyncReplica,
    /// The index that the image is of.
    index: Index,
    transfer: Transfer,
}

enum Transfer {
    Capturing(TaskId),
    Sending { image: Bytes, sent: usize, received: usize },
    Sent,
    Auditing { index: Index, digests: BTreeMap<Peer, u64> },
}

impl Seeding {
    pub fn learner(&self) -> Peer {
        self.member.peer
    }
}

impl Serializer {
    pub fn handle_image(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        task: TaskId,
        image: Outcome,
    ) {
        let Some(Seeding { member, transfer, .. }) = &mut self.seeding else { return };
        match image {
            _ if !matches!(transfer, Transfer::Capturing(capture) if *capture == task) => {}
            Ok(image) => *transfer = Transfer::Sending { image, sent: 0, received: 0 },
            // The state here is still good, and may be the only one.
            Err(error) => {
                let learner = member.peer;
                self.seeding = None;
                self.dismiss(state, cx, learner, error);
            }
        }
    }

    pub(super) fn handle_audited(&mut self, from: Peer, at: Index, digest: u64) {
        match self.seeding.as_mut().map(|seeding| &mut seeding.transfer) {
            Some(Transfer::Auditing { index, digests }) if *index == at => {
                digests.insert(from, digest);
            }
            _ => {}
        }
    }

    pub(super) fn handle_seeded(&mut self, from: Peer, offset: u64) {
        if let Some(Seeding { transfer: Transfer::Sending { received, .. }, .. }) =
            self.seeding.as_mut().filter(|seeding| seeding.learner() == from)
        {
            *received = offset as usize;
        }
    }

    pub(super) fn advance_seeding(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        if let Some(error) = state.halted() {
            let mut learner = self.seeding.take().map(|seeding| seeding.member);
            while let Some(member) = learner.take().or_else(|| seeker(state)) {
                self.dismiss(state, cx, member.peer, error.clone());
            }
            return;
        }
        let Some(Seeding { member, index, transfer }) = &mut self.seeding else {
            return self.begin_seeding(state);
        };
        if let Transfer::Sending { image, sent, received } = transfer {
            while *sent < image.len().min(*received + WINDOW_BYTES) {
                let bytes = image.slice(*sent..image.len().min(*sent + CHUNK_BYTES));
                let (offset, total) = (*sent as u64, image.len() as u64);
                *sent += bytes.len();
                let order = Order::Seed { offset, total, bytes };
                state.group.send(cx, member.peer, Note::Order { epoch: self.epoch, order });
            }
            if *sent == image.len() {
                *transfer = Transfer::Sent;
            }
        }
        // Should it succeed this one, it must have every record that another may lack.
        if state.commit < *index || !self.cohorts.has_caught_up(member.peer, state) {
            return;
        }
        let replicas = [&state.metadata.in_sync[..], &[*member]].concat();
        if let Transfer::Auditing { digests, .. } = transfer {
            let digest_of =
                |member: &InSyncReplica| Some((member.peer, *digests.get(&member.peer)?));
            let Some(digests) = replicas.iter().map(digest_of).collect::<Option<Vec<_>>>() else {
                return;
            };
            if let Some((peer, _)) = digests.iter().find(|(_, digest)| *digest != digests[0].1) {
                self.halt(state, cx, format!("{} and {peer} had different states", cx.me));
                return self.advance_seeding(state, cx);
            }
        } else if state.metadata.style.checks().is_some() {
            state.append(Record::Audit);
            *transfer = Transfer::Auditing { index: state.metadata.end, digests: BTreeMap::new() };
            return;
        }
        self.seeding = None;
        self.set_in_sync(state, replicas);
    }

    fn dismiss(&mut self, state: &mut ReplicaState, cx: &mut Context, learner: Peer, error: Error) {
        let order = Order::Dismiss(error);
        state.group.send(cx, learner, Note::Order { epoch: self.epoch, order });
        state.group.set_status(learner, MemberStatus::Foreign);
        self.cohorts.remove(learner);
    }

    /// The last in-sync set must be committed first, so that all agree on who is oldest.
    fn begin_seeding(&mut self, state: &mut ReplicaState) {
        if let Some(member) = seeker(state).filter(|_| state.commit >= state.metadata.in_sync_index)
        {
            let index = state.metadata.end;
            let task = state.work.capture(Purpose::Seed(state.metadata.encode()));
            self.cohorts.expect(member.peer, index);
            self.seeding = Some(Seeding { member, index, transfer: Transfer::Capturing(task) });
        }
    }
}

/// The oldest member that waits for the state.
fn seeker(state: &ReplicaState) -> Option<InSyncReplica> {
    let mut members =
        state.group.members.iter().filter(|member| !state.metadata.is_in_sync(member.peer));
    members.find_map(|member| match *member.status.as_ref()? {
        MemberStatus::Blank { replica } => Some(InSyncReplica { peer: member.peer, replica }),
        MemberStatus::Stale { instance, position } if instance == state.metadata.instance => {
            Some(InSyncReplica { peer: member.peer, replica: position.replica })
        }
        _ => None,
    })
}
