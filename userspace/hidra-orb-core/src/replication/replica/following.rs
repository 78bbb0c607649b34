//! A cohort: it holds the serializer's records, and coordinates what that grants it.

use super::{Continuation, Replica, Role, Script};
use crate::replication::context::Context;
use crate::replication::record::Product;
use crate::replication::wire::{Ack, Note, Order, Progress};
use crate::{Error, Peer};

pub struct Follower {
    pub serializer: Peer,
    /// It takes no order of an earlier epoch.
    pub epoch: u64,
    /// Its first acknowledgement asks for the log, so it waits until the snapshot is in place.
    pub is_restoring: bool,
    /// Whether the serializer has left.
    pub is_orphaned: bool,
    acknowledged: Ack,
}

impl Follower {
    pub fn new(serializer: Peer, epoch: u64) -> Self {
        Self {
            serializer,
            epoch,
            is_restoring: false,
            is_orphaned: false,
            acknowledged: Ack::default(),
        }
    }

    pub fn seeded(serializer: Peer, epoch: u64, is_restoring: bool) -> Self {
        Self { is_restoring, ..Self::new(serializer, epoch) }
    }
}

impl Replica {
    pub(super) fn handle_order(&mut self, cx: &mut Context, from: Peer, epoch: u64, order: Order) {
        let is_obeyed = matches!(&self.role, Role::Following(it) if it.epoch == epoch);
        match order {
            Order::Seed { offset, total, bytes } => {
                self.handle_seed(cx, (from, epoch), (offset, total), &bytes);
            }
            Order::Dismiss(error) => self.end(cx, Err(error)),
            _ if !is_obeyed => {}
            Order::Append { records, commit } => {
                records.into_iter().for_each(|record| self.state.append(record));
                self.state.commit = self.state.commit.max(commit.min(self.state.metadata.end));
                self.state.log.trim(self.state.commit);
            }
            Order::Execute { request_id, invocation, steps } => {
                match self.state.interface.select(&invocation.selector) {
                    Ok(operation) => {
                        let continuation = Continuation::Write { epoch, request_id };
                        self.state.work.execute(
                            operation,
                            Script::new(invocation, steps),
                            continuation,
                        );
                    }
                    Err(error) => {
                        let error =
                            if steps.is_empty() { error } else { Error::failed(error.message()) };
                        let progress =
                            Progress::Executed { request_id, product: Product::failure(error) };
                        self.tell_serializer(cx, epoch, progress);
                    }
                }
            }
            Order::Check { round, request_id, rerun } => {
                // It leaves, and another checks in its place.
                if let Err(error) =
                    self.state.rerun(&request_id, rerun, Continuation::Check { epoch, round })
                {
                    self.end(cx, Err(error));
                }
            }
            Order::Answer { request_id, outcome } => {
                self.resume_nested_call(cx, &request_id, outcome)
            }
        }
    }

    /// A record is acknowledged when it is held. So a busy servant delays no commit.
    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        let Role::Following(follower @ Follower { is_restoring: false, .. }) = &mut self.role
        else {
            return;
        };
        let (held, backlog_mib) = (self.state.metadata.end, self.state.work.backlog_mib());
        let wanted = Some(self.state.wanted()).filter(|&index| index > self.state.commit);
        let ack = Ack { held, backlog_mib, wanted: wanted.unwrap_or(follower.acknowledged.wanted) };
        if std::mem::replace(&mut follower.acknowledged, ack) != ack {
            let epoch = follower.epoch;
            self.tell_serializer(cx, epoch, Progress::Ack(ack));
        }
    }

    /// Reports to the serializer of `epoch`, which may be this replica. Says whether that still is.
    pub(super) fn tell_serializer(
        &mut self,
        cx: &mut Context,
        epoch: u64,
        progress: Progress,
    ) -> bool {
        match &mut self.role {
            Role::Following(it) if it.epoch == epoch => {
                self.state.group.send(cx, it.serializer, Note::Progress { epoch, progress });
            }
            Role::Leading(it) if it.epoch() == epoch => {
                it.handle_progress(&mut self.state, cx, cx.me, progress);
            }
            _ => return false,
        }
        true
    }
}
