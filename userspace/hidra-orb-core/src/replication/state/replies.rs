//! The replies that wait for a commit.

use std::collections::BTreeMap;

use super::ReplicaState;
use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::{outcome_bytes, Outcome, OVERHEAD_BYTES};
use crate::replication::wire::Reply;
use crate::wire::Message;
use crate::{limits, CallId, Peer};

/// A reply that waits for a commit.
pub struct PendingReply {
    pub caller: Peer,
    pub call: CallId,
    pub outcome: Outcome,
    pub kind: ReplyKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    Read,
    Write,
    /// It tells nothing of the state.
    Receipt,
}

impl PendingReply {
    /// Whether it tells of an effect, which the object's minimum of replicas must have.
    pub fn needs_replicas(&self) -> bool {
        self.kind == ReplyKind::Write && self.outcome.is_ok()
    }
}

impl ReplicaState {
    pub fn reply_after(&mut self, index: Index, reply: PendingReply) {
        self.reply_count += 1;
        self.pending_replies.insert((index, self.reply_count), reply);
    }

    /// The last index whose commit is awaited, or that all must hold first.
    pub fn wanted(&self) -> Option<Index> {
        let ((index, _), _) = self.pending_replies.last()?;
        let in_sync_index =
            Some(self.metadata.in_sync_index).filter(|&it| it > self.watermarks.held);
        in_sync_index.max(Some(index).filter(|&it| it > self.watermarks.commit))
    }

    /// Whether some reply lacks only the lease. A new replica must not answer before the others
    /// are sure to wait for it.
    pub fn owes_replies(&self) -> bool {
        let first = self.pending_replies.first();
        first.is_some_and(|((index, _), _)| index <= self.watermarks.commit)
            && self.watermarks.held >= self.metadata.in_sync_index
    }

    pub fn has_pending_replies(&self) -> bool {
        !self.pending_replies.is_empty()
    }

    /// Sends the replies that depend on nothing uncommitted, each caller's together.
    pub fn release_replies(&mut self, cx: &mut Context) {
        let mut batches = BTreeMap::<Peer, (Vec<Reply>, usize)>::new();
        while self.owes_replies() {
            let Some(PendingReply { caller, call, outcome, .. }) = self.pending_replies.pop_first()
            else {
                break;
            };
            let (replies, bytes) = batches.entry(caller).or_default();
            *bytes += OVERHEAD_BYTES + outcome_bytes(&outcome);
            replies.push(Reply::Done { call, in_sync_index: self.metadata.in_sync_index, outcome });
            if *bytes >= limits::BATCH_BYTES {
                *bytes = 0;
                self.send_replies(cx, caller, std::mem::take(replies));
            }
        }
        batches.into_iter().for_each(|(to, (replies, _))| self.send_replies(cx, to, replies));
    }

    fn send_replies(&self, cx: &mut Context, to: Peer, replies: Vec<Reply>) {
        if replies.len() > 1 && cx.outbox.takes_batches(to) {
            cx.send(to, &Message::Replies { object: self.identity(), replies });
        } else {
            replies.into_iter().for_each(|reply| cx.reply(to, self.identity(), reply));
        }
    }

    /// Takes back some of the replies.
    pub fn cancel_replies(
        &mut self,
        which: impl Fn(&PendingReply) -> bool,
    ) -> impl Iterator<Item = PendingReply> {
        let pending_replies = std::mem::take(&mut self.pending_replies).into_entries();
        let (taken, kept): (Vec<_>, _) = pending_replies.partition(|(_, reply)| which(reply));
        self.pending_replies = kept.into_iter().collect();
        taken.into_iter().map(|(_, reply)| reply)
    }
}
