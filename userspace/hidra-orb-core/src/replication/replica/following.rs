//! A cohort: it holds the serializer's records, and coordinates what that grants it.

use super::{Replica, Role, Script, Sequel};
use crate::replication::post::Post;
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
    pub(super) fn handle_order(&mut self, post: &mut Post, from: Peer, epoch: u64, order: Order) {
        let is_obeyed = matches!(&self.role, Role::Following(it) if it.epoch == epoch);
        match order {
            Order::Seed { offset, total, bytes } => {
                self.handle_seed(post, (from, epoch), (offset, total), &bytes);
            }
            Order::Dismiss(error) => self.end(post, Err(error)),
            _ if !is_obeyed => {}
            Order::Append { records, commit } => {
                records.into_iter().for_each(|record| self.copy.append(record));
                self.copy.commit = self.copy.commit.max(commit.min(self.copy.annals.end));
                self.copy.log.trim(self.copy.commit);
            }
            Order::Execute { roi, invocation, steps } => {
                match self.copy.interface.select(&invocation.selector) {
                    Ok(operation) => {
                        let sequel = Sequel::Write { epoch, roi };
                        self.copy.work.execute(operation, Script::new(invocation, steps), sequel);
                    }
                    Err(error) => {
                        let error =
                            if steps.is_empty() { error } else { Error::failed(error.message()) };
                        let progress = Progress::Executed { roi, product: Product::failure(error) };
                        self.tell_serializer(post, epoch, progress);
                    }
                }
            }
            Order::Check { round, roi, rerun } => {
                // It leaves, and another checks in its place.
                if let Err(error) = self.copy.rerun(&roi, rerun, Sequel::Check { epoch, round }) {
                    self.end(post, Err(error));
                }
            }
            Order::Answer { roi, outcome } => self.resume_nested_call(post, &roi, outcome),
        }
    }

    /// A record is acknowledged when it is held. So a busy servant delays no commit.
    pub(super) fn acknowledge(&mut self, post: &mut Post) {
        let Role::Following(follower @ Follower { is_restoring: false, .. }) = &mut self.role
        else {
            return;
        };
        let (held, backlog_mib) = (self.copy.annals.end, self.copy.work.backlog_mib());
        let wanted = Some(self.copy.wanted()).filter(|&index| index > self.copy.commit);
        let ack = Ack { held, backlog_mib, wanted: wanted.unwrap_or(follower.acknowledged.wanted) };
        if std::mem::replace(&mut follower.acknowledged, ack) != ack {
            let epoch = follower.epoch;
            self.tell_serializer(post, epoch, Progress::Ack(ack));
        }
    }

    /// Reports to the serializer of `epoch`, which may be this replica. Says whether that still is.
    pub(super) fn tell_serializer(
        &mut self,
        post: &mut Post,
        epoch: u64,
        progress: Progress,
    ) -> bool {
        match &mut self.role {
            Role::Following(it) if it.epoch == epoch => {
                self.copy.group.send(post, it.serializer, Note::Progress { epoch, progress });
            }
            Role::Leading(it) if it.epoch() == epoch => {
                it.handle_progress(&mut self.copy, post, post.me, progress);
            }
            _ => return false,
        }
        true
    }
}
