//! What a replica says that it is, to the other members and to its driver.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::metadata::Metadata;
use crate::replication::record::Session;
use crate::replication::state::ReplicaState;
use crate::replication::status::{Details, Stage, Status};
use crate::replication::wire::{LogPosition, MemberStatus};
use crate::{Event, Peer};

/// What a driver may be waiting for: the stage, the in-sync set, and the answers to some questions.
pub type Summary = (Stage, Index, [bool; 4]);

impl Replica {
    pub fn status(&self, me: Peer) -> Status {
        let ReplicaState { metadata, log, watermarks, work, store, .. } = &self.state;
        let enrolled = metadata.enrolment.iter().flat_map(|it| it.replicas());
        let details = Details {
            position: self.position(),
            held: watermarks.held,
            stored: self.state.stored(),
            format: metadata.format,
            enrolled: enrolled.map(|it| it.node).collect(),
            awaited: self.awaited_nodes(me),
            current_copies: metadata.current_copies(),
            can_read: self.state.can_read(),
            can_write: metadata.can_write(),
            is_ready: self.is_ready(me),
            has_resumed: self.has_resumed(),
            disk_fault: store.as_ref().and_then(|it| it.fault.clone().or(it.warning.clone())),
        };
        Status {
            stage: self.stage(me),
            instance: metadata.instance,
            replicas: metadata.in_sync.iter().map(|member| member.peer).collect(),
            min_replicas: if self.has_state() { metadata.needed_to_write() } else { 0 },
            end: metadata.end,
            commit: watermarks.commit,
            applied: work.applied(metadata.end),
            logged: log.len(),
            retained_results: metadata.retained_results(),
            intents: metadata.intents.len(),
            style: metadata.style,
            prepared_for: metadata.prepared.as_ref().map(|(coordinator, _)| match coordinator {
                Session::Object(object) => object.name.clone(),
                Session::Client(peer) => peer.to_string(),
            }),
            halted: metadata.halted.clone(),
            details,
        }
    }

    /// Its metadata, as it would go to a new replica.
    pub fn encode_metadata(&self) -> Vec<u8> {
        self.state.metadata.encode()
    }

    pub(super) fn stage(&self, me: Peer) -> Stage {
        match &self.role {
            Role::Creating(_) => Stage::Waiting,
            Role::OutOfSync(Some(_)) => Stage::Seeding,
            Role::OutOfSync(None) if self.has_state() => Stage::Dormant,
            Role::OutOfSync(None) => Stage::Waiting,
            Role::Following(_) if !self.is_current(me) => Stage::Seeding,
            Role::Following(_) | Role::TakingOver(_) => Stage::Cohort,
            Role::Leading(_) => Stage::Serializer,
            Role::Ended(outcome) => Stage::Ended(outcome.clone()),
        }
    }

    pub(super) fn is_current(&self, me: Peer) -> bool {
        let metadata = &self.state.metadata;
        match &self.role {
            Role::Following(it) => {
                metadata.in_sync_index > it.offered_at && metadata.is_in_sync(me)
            }
            role => matches!(role, Role::TakingOver(_) | Role::Leading(_)),
        }
    }

    pub(super) fn has_state(&self) -> bool {
        self.state.metadata.end > 0
    }

    pub(super) fn member_status(&self) -> MemberStatus {
        let ReplicaState { id: replica, metadata, store, program, .. } = &self.state;
        let (replica, lineage, format) = (*replica, metadata.lineage.clone(), program.format);
        let is_volatile = metadata.enrolment.is_none();
        match self.role {
            Role::Creating(_) => MemberStatus::Creating,
            Role::OutOfSync(_) if self.is_faulty => MemberStatus::Faulty { replica },
            Role::OutOfSync(_) if store.as_ref().is_some_and(|it| !it.is_flushed()) => {
                MemberStatus::Flushing { replica }
            }
            // Of a durable object, only what is on a disk counts.
            Role::OutOfSync(_) if self.has_state() && (is_volatile || self.state.stored() > 0) => {
                MemberStatus::Stale { lineage, is_volatile, position: self.position(), format }
            }
            Role::OutOfSync(_) => MemberStatus::Blank { replica, format },
            Role::Ended(_) => MemberStatus::Foreign,
            Role::Leading(_) if self.state.stored() < self.lineage_index => {
                MemberStatus::Flushing { replica }
            }
            Role::Following(_) | Role::TakingOver(_) | Role::Leading(_) => {
                let interface = program.interface.id.into();
                MemberStatus::Live { replica, lineage, interface, format: metadata.format }
            }
        }
    }

    pub(super) fn report(&mut self, cx: &mut Context) {
        let answers = [
            self.is_in_sync_set_unconfirmed(cx.me),
            self.is_ready(cx.me),
            self.has_resumed(),
            self.is_faulty,
        ];
        let summary = Some((self.stage(cx.me), self.state.metadata.in_sync_index, answers));
        if self.reported != summary || self.is_finished() {
            self.reported = summary;
            cx.events.push_back(Event::Changed(self.state.group.name.clone()));
        }
    }

    /// An operator may stop another replica on the strength of this.
    fn is_ready(&self, me: Peer) -> bool {
        let ReplicaState { id, metadata, store, work, .. } = &self.state;
        let is_enrolled =
            metadata.enrolment.as_ref().zip(store.as_ref()).is_none_or(|(enrolment, store)| {
                let mut here = enrolment
                    .replicas()
                    .iter()
                    .filter(|it| it.node == me.node && it.replica != *id);
                let has_sibling = here
                    .any(|it| metadata.in_sync.iter().any(|member| member.replica == it.replica));
                store.stored > 0 && (enrolment.is_settled_for(*id) || has_sibling)
            });
        self.is_current(me) && !work.is_restoring() && is_enrolled
    }

    fn has_resumed(&self) -> bool {
        !self.is_creator && !self.state.work.is_restoring()
    }

    fn position(&self) -> LogPosition {
        let (Metadata { era, epoch, end, in_sync, .. }, replica) =
            (&self.state.metadata, self.state.id);
        let is_in_sync = in_sync.iter().any(|member| member.replica == replica);
        LogPosition { era: *era, epoch: *epoch, end: *end, is_in_sync, replica }
    }
}
