//! A cohort: it holds the serializer's records, and coordinates what that grants it.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::ExecutionResult;
use crate::replication::state::{Continuation, ExecutionInput};
use crate::replication::wire::{Ack, GroupMessage, ToCohort, ToSerializer, Watermarks};
use crate::{Error, Peer, Time};

/// How long an acknowledgement waits for a disk that has lately been quicker than that.
const DISK_PATIENCE: Time = Time::from_millis(2);

pub struct Follower {
    pub serializer: Peer,
    /// It takes no message of an earlier epoch.
    pub epoch: u64,
    /// Where the log ended when it began to learn. An in-sync set up to there that has its port
    /// means an earlier membership.
    pub offered_at: Index,
    /// Whether the serializer has left.
    pub is_orphaned: bool,
    acknowledged: Ack,
    /// When it stops waiting for the disk.
    pub acknowledge_at: Option<Time>,
}

impl Follower {
    pub fn new(serializer: Peer, epoch: u64, offered_at: Index) -> Self {
        Self {
            serializer,
            epoch,
            offered_at,
            is_orphaned: false,
            acknowledged: Ack::default(),
            acknowledge_at: None,
        }
    }
}

impl Replica {
    pub(super) fn handle_from_serializer(
        &mut self,
        cx: &mut Context,
        from: Peer,
        epoch: u64,
        body: ToCohort,
    ) {
        let is_from_serializer = matches!(&self.role, Role::Following(it) if it.epoch == epoch);
        match body {
            ToCohort::Offer { seen, end, method } => {
                self.handle_offer(cx, Follower::new(from, epoch, end), &seen, method);
            }
            ToCohort::Seed(chunk) => self.handle_seed(cx, from, chunk),
            ToCohort::Reject(error) => self.end(cx, Err(error)),
            _ if !is_from_serializer => {}
            ToCohort::Append { records, watermarks } => {
                records.into_iter().for_each(|record| self.state.append(record));
                let (told, known) =
                    (watermarks.up_to(self.state.metadata.end), self.state.watermarks);
                let (held, commit) = (told.held.max(known.held), told.commit.max(known.commit));
                self.state.watermarks = Watermarks { held, commit, ..told };
                self.state.trim_log(held);
            }
            ToCohort::Release => self.state.ending = Some(Ok(())),
            ToCohort::Execute { request_id, invocation, steps } => {
                match self.state.interface.select(&invocation.selector) {
                    Ok(operation) => {
                        let continuation = Continuation::Write { epoch, request_id };
                        self.state.work.execute(
                            operation,
                            ExecutionInput::new(invocation, steps),
                            continuation,
                        );
                    }
                    Err(error) => {
                        let error =
                            if steps.is_empty() { error } else { Error::failed(error.message()) };
                        let body = ToSerializer::Executed {
                            request_id,
                            result: ExecutionResult::failure(error),
                        };
                        self.tell_serializer(cx, epoch, body);
                    }
                }
            }
            ToCohort::Check { round, request_id, rerun } => {
                // It leaves, and another checks in its place.
                if let Err(error) =
                    self.state.rerun(&request_id, rerun, Continuation::Check { epoch, round })
                {
                    self.end(cx, Err(error));
                }
            }
            ToCohort::Answer { request_id, outcome } => {
                self.resume_nested_call(cx, &request_id, outcome)
            }
        }
    }

    /// A record is acknowledged when it is held, and again when it is on the disk. So a busy servant
    /// delays no commit, and nor does a slow disk if enough others are quick. With a quick disk, one
    /// acknowledgement says both.
    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        let Role::Following(follower) = &mut self.role else { return };
        let state = &self.state;
        // A learner's first acknowledgement asks for the log, so it waits for the servant's state.
        if state.work.is_restoring() {
            follower.acknowledge_at = None;
            return;
        }
        let ack = Ack {
            held: state.metadata.end,
            stored: state.stored(),
            backlog_mib: state.work.backlog_mib(),
            wanted: state.wanted().unwrap_or(follower.acknowledged.wanted),
            is_retiring: state.is_retiring,
        };
        let is_quick = state.store.as_ref().is_some_and(|it| it.is_quicker_than(DISK_PATIENCE / 2));
        let is_only_held = ack.held > follower.acknowledged.held.max(ack.stored)
            && follower.acknowledged == Ack { held: follower.acknowledged.held, ..ack };
        if is_quick
            && is_only_held
            && cx.now < *follower.acknowledge_at.get_or_insert(cx.now + DISK_PATIENCE)
        {
            return;
        }
        follower.acknowledge_at = None;
        if std::mem::replace(&mut follower.acknowledged, ack) != ack {
            let epoch = follower.epoch;
            self.tell_serializer(cx, epoch, ToSerializer::Ack(ack));
        }
    }

    /// Reports to the serializer of `epoch`, which may be this replica. Says whether that still is.
    pub(super) fn tell_serializer(
        &mut self,
        cx: &mut Context,
        epoch: u64,
        body: ToSerializer,
    ) -> bool {
        match &mut self.role {
            Role::Following(it) if it.epoch == epoch => {
                self.state.group.send(
                    cx,
                    it.serializer,
                    GroupMessage::ToSerializer { epoch, body },
                );
            }
            Role::Leading(it) if it.epoch() == epoch => {
                it.handle_from_cohort(&mut self.state, cx, cx.me, body);
            }
            _ => return false,
        }
        true
    }
}
