//! A cohort: it holds the serializer's records, and coordinates what that grants it.

use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::Product;
use crate::replication::state::{Continuation, Script};
use crate::replication::wire::{Ack, Marks, Note, Order, Progress};
use crate::{Error, Peer};

pub struct Follower {
    pub serializer: Peer,
    /// It takes no order of an earlier epoch.
    pub epoch: u64,
    /// Where the log ended when it began to learn. An in-sync set up to there that has its port
    /// means an earlier membership.
    pub offered_at: Index,
    /// Whether the serializer has left.
    pub is_orphaned: bool,
    acknowledged: Ack,
}

impl Follower {
    pub fn new(serializer: Peer, epoch: u64, offered_at: Index) -> Self {
        Self { serializer, epoch, offered_at, is_orphaned: false, acknowledged: Ack::default() }
    }
}

impl Replica {
    pub(super) fn handle_order(&mut self, cx: &mut Context, from: Peer, epoch: u64, order: Order) {
        let is_obeyed = matches!(&self.role, Role::Following(it) if it.epoch == epoch);
        match order {
            Order::Offer { seen, end, means } => {
                self.handle_offer(cx, Follower::new(from, epoch, end), &seen, means);
            }
            Order::Seed(chunk) => self.handle_seed(cx, from, chunk),
            Order::Dismiss(error) => self.end(cx, Err(error)),
            _ if !is_obeyed => {}
            Order::Append { records, marks } => {
                records.into_iter().for_each(|record| self.state.append(record));
                let (told, known) = (marks.up_to(self.state.metadata.end), self.state.marks);
                let (held, commit) = (told.held.max(known.held), told.commit.max(known.commit));
                self.state.marks = Marks { held, commit, ..told };
                self.state.trim_log(held);
            }
            Order::Release => self.state.ending = Some(Ok(())),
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

    /// A record is acknowledged when it is held, and again when it is on the disk. So a busy servant
    /// delays no commit, and nor does a slow disk if enough others are quick.
    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        let Role::Following(follower) = &mut self.role else { return };
        let state = &self.state;
        // A learner's first acknowledgement asks for the log, so it waits for the servant's state.
        if state.work.is_restoring() {
            return;
        }
        let ack = Ack {
            held: state.metadata.end,
            stored: state.stored(),
            backlog_mib: state.work.backlog_mib(),
            wanted: state.wanted().unwrap_or(follower.acknowledged.wanted),
            is_retiring: state.is_retiring,
        };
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
