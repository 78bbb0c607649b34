//! Counting disks: what is committed, who is enrolled, and what becomes of writes while too few are.

use super::writes::WriteStage;
use super::Serializer;
use crate::replication::context::Context;
use crate::replication::enrolment::{Enrolled, Enrolment, Observations, ReplicaId};
use crate::replication::index::Index;
use crate::replication::record::{InSyncReplica, Record};
use crate::replication::state::{PendingReply, ReplicaState, ReplyKind};
use crate::replication::status::name_nodes;
use crate::replication::wire::{Ack, Reply, ToCohort, Watermarks};
use crate::{Completion, Error, ErrorKind};

impl Serializer {
    /// The enrolment that follows if the operator gives up the replicas of these nodes.
    pub fn enrolment_without(
        &self,
        state: &ReplicaState,
        cx: &Context,
        nodes: &[u32],
    ) -> Result<Enrolment, Error> {
        let mut observed = self.observe(state, cx);
        observed.lost_nodes.extend(nodes);
        let is_committed = state.watermarks.commit >= state.metadata.enrolment_index;
        let next =
            state.metadata.enrolment.as_ref().and_then(|it| it.next(is_committed, &observed));
        next.filter(|it| it.replicas().iter().all(|it| !nodes.contains(&it.node))).ok_or_else(
            || {
                let message =
                    format!("the replicas of {:?} are changing; try again", state.group.name);
                Error::refused(ErrorKind::Busy, message)
            },
        )
    }

    /// Commits what every current replica holds and enough have stored, and drops what none lacks.
    pub(super) fn advance_commit(&mut self, state: &mut ReplicaState) {
        let (metadata, known) = (&state.metadata, state.watermarks);
        let held = self.cohorts.held_by_in_sync(metadata);
        let on_disk = |replica: ReplicaId| -> Index {
            let member = metadata.in_sync.iter().find(|member| member.replica == replica);
            member.map_or(0, |member| self.ack_of(state, member).stored)
        };
        let (commit, everywhere) = match &metadata.enrolment {
            Some(enrolment) => {
                let commit = enrolment.commit(held, metadata.in_sync_index, on_disk).unwrap_or(0);
                let ends = enrolment.replicas().iter().map(|it| on_disk(it.replica));
                let (least, most) = ends.fold((held, 0), |(a, b), it| (a.min(it), b.max(it)));
                assert!(
                    commit <= most || enrolment.has_lost_replicas(),
                    "record {commit} must be on a disk before it commits"
                );
                assert!(
                    commit == 0 || commit >= metadata.in_sync_index,
                    "record {commit} must not commit before the present in-sync set does"
                );
                (commit, least)
            }
            None => (held, held),
        };
        assert!(
            commit <= held,
            "record {commit} must be on all in-sync replicas before it commits"
        );
        state.watermarks =
            Watermarks { held: held.max(known.held), commit: commit.max(known.commit), everywhere };
        state.trim_log(self.cohorts.held_by_all(state.watermarks.held));
    }

    pub(super) fn advance_enrolment(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        let Some(enrolment) = &state.metadata.enrolment else { return };
        let (observed, is_committed) =
            (self.observe(state, cx), state.watermarks.commit >= state.metadata.enrolment_index);
        if let Some(next) = enrolment.next(is_committed, &observed) {
            if !next.is_changing() {
                let nodes = Vec::from_iter(next.replicas().iter().map(|it| it.node));
                tracing::info!(object = state.group.name, "it is stored on {}", name_nodes(&nodes));
            }
            return state.append(Record::Enrol(next));
        }
        let is_free = |it: &&InSyncReplica| {
            observed.retiring.contains(&it.replica) && !enrolment.lists(it.replica)
        };
        // The last current replica stays, even if it stores nothing, until it has handed over.
        let is_safe = is_committed && state.watermarks.held >= state.metadata.in_sync_index;
        for member in Vec::from_iter(
            state.metadata.in_sync.iter().filter(is_free).filter(|_| is_safe).copied(),
        ) {
            match member.peer == cx.me {
                true => state.ending = Some(Ok(())),
                false if self.released.insert(member.peer) => {
                    self.cohorts.send_after_log(state, cx, member.peer, ToCohort::Release)
                }
                false => {}
            }
        }
    }

    /// A durable object with too few replicas cannot even record a refusal. Its callers know whether
    /// they have sent a call before, and so whether it may have run.
    pub(super) fn refuse_waiting(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        if let Some(halted) = state.halted().filter(|_| !state.metadata.can_commit()) {
            // It takes no more replicas, so what it has recorded will never commit.
            let outcome = Err(Error::new(halted.kind(), Completion::MayHaveRun, halted.message()));
            for reply in Vec::from_iter(state.cancel_replies(|it| it.kind == ReplyKind::Write)) {
                state.reply_after(0, PendingReply { outcome: outcome.clone(), ..reply });
            }
            return;
        } else if self.writes.is_empty() || !state.is_short_of_disks() || state.expects_replicas() {
            return;
        }
        let refused =
            self.writes.iter().filter(|(_, it)| it.stage == WriteStage::Waiting && it.may_refuse);
        let refused = std::collections::BTreeSet::from_iter(refused.map(|it| it.0.clone()));
        for request_id in &refused {
            let Some(write) = self.remove_write(request_id) else { continue };
            self.schedule.retain(write.class(state.metadata.style), |it| it != request_id);
            for (caller, call) in write.callers {
                let error = state.too_few_to_write();
                cx.reply(caller, state.identity(), Reply::Refused { call, error });
            }
        }
    }

    /// Raises the format once no replica can come back with a program that lacks the new one.
    pub(super) fn raise_format(&mut self, state: &mut ReplicaState) {
        let metadata = &state.metadata;
        let lowest = metadata.in_sync.iter().map(|member| member.format).min();
        let Some(format) = lowest.filter(|&it| it > metadata.format) else { return };
        // An update that was made in the old format must be applied in it.
        let is_mixed = metadata.in_sync.iter().any(|member| member.format > format);
        let is_running =
            (metadata.style.reruns() || is_mixed) && self.loads.values().any(|&load| load > 0);
        let has_old_update = metadata.prepared.is_some() || !self.parked.is_empty() || is_running;
        if !has_old_update && state.absent_nodes().is_empty() && !state.expects_replicas() {
            tracing::info!(object = state.group.name, "all replicas know format {format}");
            state.append(Record::Format(format));
        }
    }

    fn observe(&self, state: &ReplicaState, cx: &Context) -> Observations {
        let mut observed = Observations { running: state.running(), ..Observations::default() };
        for member in &state.metadata.in_sync {
            let (ack, replica) = (self.ack_of(state, member), member.replica);
            observed.in_sync.push(replica);
            observed
                .stored
                .extend((ack.stored > 0).then_some(Enrolled { node: member.peer.node, replica }));
            observed.retiring.extend(ack.is_retiring.then_some(replica));
        }
        let enrolled = state.metadata.enrolment.iter().flat_map(|it| it.replicas());
        observed.lost_nodes =
            enrolled.map(|it| it.node).filter(|&node| cx.has_left(node)).collect();
        observed
    }

    fn ack_of(&self, state: &ReplicaState, member: &InSyncReplica) -> Ack {
        match member.replica == state.id {
            true => {
                Ack { stored: state.stored(), is_retiring: state.is_retiring, ..Ack::default() }
            }
            false => self.cohorts.ack(member.peer).unwrap_or_default(),
        }
    }
}
