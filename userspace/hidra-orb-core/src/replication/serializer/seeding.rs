//! Bringing replicas into the in-sync set, one at a time, while writes go on.
//!
//! A learner gets the records that it lacks. If those are no longer kept, or its log has parted
//! from this one, it gets an image first. Commits wait for it only from the record that adds it to
//! the in-sync set, which is written once it has caught up. In a checked object all must first agree
//! on the state, or a corrupt one could gain a second replica that agrees with it.

use std::collections::BTreeMap;

use super::Serializer;
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::{InSyncReplica, Record};
use crate::replication::state::{ReplicaState, TaskId};
use crate::replication::storage::{Chunk, ImageWriter};
use crate::replication::wire::{CatchUpMethod, GroupMessage, MemberStatus, ToCohort};
use crate::{Error, ErrorKind, Peer};

/// The most of an image that goes in one message.
const SEED_BYTES: usize = 512 << 10;

pub struct Seeding {
    member: InSyncReplica,
    /// Where the log ended when it began.
    index: Index,
    phase: SeedingPhase,
}

enum SeedingPhase {
    Image { task: TaskId, writer: ImageWriter, sent: u64, received: u64 },
    Log,
    Auditing { index: Index, digests: BTreeMap<Peer, u64> },
}

/// A member that waits for the state.
struct Candidate {
    member: InSyncReplica,
    status: MemberStatus,
    /// Where its log ends, if that can be continued.
    end: Option<Index>,
}

impl Seeding {
    pub fn learner(&self) -> Peer {
        self.member.peer
    }
}

impl Serializer {
    pub fn send_image(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        from: TaskId,
        chunk: Result<Chunk, Error>,
    ) {
        let Some(Seeding { member, phase: SeedingPhase::Image { task, writer, sent, .. }, .. }) =
            &mut self.seeding
        else {
            return;
        };
        let learner = member.peer;
        match chunk {
            _ if *task != from => {}
            Ok(chunk) => {
                let Chunk { mut bytes, is_last } = writer.write(chunk);
                *sent += bytes.len() as u64;
                // The first has all the retained results, which no one message might hold.
                while !bytes.is_empty() {
                    let part = bytes.split_to(bytes.len().min(SEED_BYTES));
                    let body =
                        ToCohort::Seed(Chunk { bytes: part, is_last: is_last && bytes.is_empty() });
                    state.group.send(
                        cx,
                        learner,
                        GroupMessage::ToCohort { epoch: self.epoch, body },
                    );
                }
            }
            // The state here is still good, and may be the only one.
            Err(error) => self.reject(state, cx, learner, error),
        }
    }

    /// How much of a task's image the learner has yet to take, if it is still wanted.
    pub fn image_backlog(&self, of: TaskId) -> Option<u64> {
        match self.seeding.as_ref()?.phase {
            SeedingPhase::Image { task, sent, received, .. } if task == of => {
                Some(sent.saturating_sub(received))
            }
            _ => None,
        }
    }

    pub(super) fn handle_audited(&mut self, from: Peer, at: Index, digest: u64) {
        match self.seeding.as_mut().map(|seeding| &mut seeding.phase) {
            Some(SeedingPhase::Auditing { index, digests }) if *index == at => {
                digests.insert(from, digest);
            }
            _ => {}
        }
    }

    pub(super) fn handle_seeded(&mut self, from: Peer, offset: u64) {
        if let Some(Seeding { phase: SeedingPhase::Image { received, .. }, .. }) =
            self.seeding.as_mut().filter(|seeding| seeding.learner() == from)
        {
            *received = offset;
        }
    }

    /// The learner will say anew what it is.
    pub(super) fn handle_declined(&mut self, state: &mut ReplicaState, from: Peer) {
        if self.seeding.take_if(|seeding| seeding.learner() == from).is_some() {
            self.cohorts.remove(from);
        }
        state.group.set_status(from, None, 0);
    }

    pub(super) fn advance_seeding(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        if let Some(error) = state.halted() {
            let learner = |it: &Self| it.seeding.as_ref().map(Seeding::learner);
            while let Some(peer) =
                learner(self).or_else(|| Some(next_candidate(state)?.member.peer))
            {
                self.reject(state, cx, peer, error.clone());
            }
            return;
        }
        let Some(Seeding { member, index, phase }) = &mut self.seeding else {
            return self.begin_seeding(state, cx);
        };
        // Should it succeed this one, it must have every record that another may lack.
        if state.watermarks.held < *index || !self.cohorts.has_caught_up(member.peer, state) {
            return;
        }
        let replicas = [&state.metadata.in_sync[..], &[*member]].concat();
        // The snapshots of two formats cannot be compared.
        let is_comparable = replicas.iter().all(|it| it.format == member.format);
        if let SeedingPhase::Auditing { digests, .. } = phase {
            let digest_of =
                |member: &InSyncReplica| Some((member.peer, *digests.get(&member.peer)?));
            let Some(digests) = replicas.iter().map(digest_of).collect::<Option<Vec<_>>>() else {
                return;
            };
            if let Some((peer, _)) = digests.iter().find(|(_, digest)| *digest != digests[0].1) {
                self.halt(state, cx, format!("{} and {peer} had different states", cx.me));
                return self.advance_seeding(state, cx);
            }
        } else if state.metadata.style.checks().is_some() && is_comparable {
            state.append(Record::Audit);
            *phase = SeedingPhase::Auditing { index: state.metadata.end, digests: BTreeMap::new() };
            return;
        }
        tracing::info!(object = state.group.name, "{} has caught up", member.peer);
        self.seeding = None;
        self.set_in_sync(state, replicas);
    }

    fn reject(&mut self, state: &mut ReplicaState, cx: &mut Context, learner: Peer, error: Error) {
        tracing::warn!(object = state.group.name, "refusing {learner}: {}", error.message());
        let body = ToCohort::Reject(error);
        state.group.send(cx, learner, GroupMessage::ToCohort { epoch: self.epoch, body });
        state.group.set_status(learner, Some(MemberStatus::Foreign), 0);
        self.seeding.take_if(|seeding| seeding.learner() == learner);
        self.cohorts.remove(learner);
    }

    /// All must hold the last in-sync set first, so that they agree on who is oldest. A new object
    /// must be on its creator's disk.
    fn begin_seeding(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        let is_created =
            state.store.is_none() || state.metadata.enrolment.is_none() || state.stored() > 0;
        if state.watermarks.held < state.metadata.in_sync_index || !is_created {
            return;
        }
        let Some(Candidate { member, status, end }) = next_candidate(state) else { return };
        let (index, own_format) = (state.metadata.end, state.program.format);
        let needed = if end.is_some() { state.metadata.format } else { own_format };
        if member.format < needed {
            let (name, id, format) = (&state.group.name, state.interface.id, member.format);
            let message = format!(
                "the replicas of {name:?} have {id} in format {needed}, not in format {format}"
            );
            self.reject(state, cx, member.peer, Error::refused(ErrorKind::Mismatch, message));
            return self.begin_seeding(state, cx);
        }
        let (method, phase) = match end {
            Some(_) => (CatchUpMethod::Log, SeedingPhase::Log),
            None => {
                tracing::info!(object = state.group.name, "seeding {}", member.peer);
                let (task, writer) = state.capture_image();
                let is_volatile = state.metadata.enrolment.is_none();
                (
                    CatchUpMethod::Image { is_volatile },
                    SeedingPhase::Image { task, writer, sent: 0, received: 0 },
                )
            }
        };
        let body = ToCohort::Offer { seen: status, end: index, method };
        state.group.send(cx, member.peer, GroupMessage::ToCohort { epoch: self.epoch, body });
        self.cohorts.expect(member.peer, end.unwrap_or(index));
        self.seeding = Some(Seeding { member, index, phase });
    }
}

/// The oldest that needs no image, since writes may be waiting for it, or else the oldest.
fn next_candidate(state: &ReplicaState) -> Option<Candidate> {
    let others =
        state.group.members.iter().filter(|member| !state.metadata.is_in_sync(member.peer));
    let candidates = others.filter_map(|other| {
        let status = other.status.as_ref()?;
        let (format, end) = match status {
            MemberStatus::Blank { format, .. } => (*format, None),
            MemberStatus::Stale { lineage, position, format, .. }
                if lineage.id == state.metadata.lineage.id =>
            {
                (*format, state.log.continues(position).then_some(position.end))
            }
            _ => return None,
        };
        let member = InSyncReplica { peer: other.peer, replica: status.replica()?, format };
        Some(Candidate { member, status: status.clone(), end })
    });
    candidates.min_by_key(|candidate| candidate.end.is_none())
}
