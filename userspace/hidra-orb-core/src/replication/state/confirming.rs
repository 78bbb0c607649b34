//! Making sure that a read is not stale, much as Raft's ReadIndex does.
//!
//! A machine can be frozen together with its clock, and then trusts a lease that has long ended.
//! So a read is answered only when enough replicas have said, after it came, that this one is still
//! current. One round serves all reads that came before it began. It first asks only the replicas that
//! confirmed the last one, and the others if those are slow.

use std::collections::BTreeMap;

use super::{PendingReply, ReplicaState, ReplyKind};
use crate::replication::context::Context;
use crate::replication::enrolment::ReplicaId;
use crate::replication::index::Index;
use crate::replication::record::InSyncReplica;
use crate::replication::wire::{GroupMessage, Reply};
use crate::{Peer, Time};

/// How long a round waits before it asks all replicas.
const PATIENCE: Time = Time::from_millis(5);

/// The era, the epoch and the index of an in-sync set.
pub type InSyncVersion = (u32, u64, Index);

#[derive(Default)]
pub struct Confirming {
    /// The last round that has begun, and the last that is confirmed.
    begun: u64,
    confirmed: u64,
    /// The last that a read waits for.
    wanted: u64,
    /// The reads of the rounds up to this came before the replica last stopped serving.
    void: u64,
    /// The set that the round under way asks about, and who has confirmed it.
    open: Option<(InSyncVersion, Vec<ReplicaId>)>,
    /// The same for the last round that was confirmed.
    last: Option<(InSyncVersion, Vec<ReplicaId>)>,
    /// The replicas that the round under way has not asked, and when it will.
    unasked: Vec<Peer>,
    ask_all_at: Option<Time>,
    /// By round, each with the index that it has seen.
    replies: BTreeMap<u64, Vec<(Index, PendingReply)>>,
}

impl Confirming {
    /// The round for a read that has just come.
    pub fn next_round(&self) -> u64 {
        self.begun + 1
    }

    pub fn ask(&mut self, round: u64) {
        self.wanted = self.wanted.max(round);
    }

    pub fn is_void(&self, round: u64) -> bool {
        round <= self.void
    }

    pub fn hold(&mut self, round: u64, seen: Index, reply: PendingReply) {
        self.ask(round);
        self.replies.entry(round).or_default().push((seen, reply));
    }

    pub fn stop_asking(&mut self) {
        self.ask_all_at = None;
    }

    pub fn deadline(&self) -> Option<Time> {
        self.ask_all_at
    }

    pub fn len(&self) -> usize {
        self.replies.values().map(Vec::len).sum()
    }

    pub fn assert_invariants(&self) {
        let Self { begun, confirmed, wanted, void, .. } = *self;
        assert!(void <= confirmed && confirmed <= begun, "a round is confirmed only once begun");
        assert!(wanted <= begun + 1, "a read waits for the next round at the latest");
    }

    /// Forgets all reads so far.
    pub fn reset(&mut self) {
        let round = self.begun + 1;
        *self = Self { begun: round, confirmed: round, void: round, ..Self::default() };
    }
}

impl ReplicaState {
    /// Whether the current replicas are enough for a read.
    pub fn can_read(&self) -> bool {
        let Self { metadata, watermarks, program, .. } = self;
        (program.trusts_lease || metadata.confirms_read(&metadata.in_sync_ids()))
            && (self.last_change() <= watermarks.commit || metadata.can_commit())
    }

    pub fn handle_confirmed(&mut self, from: Peer, round: u64) {
        let Self { confirming, metadata, .. } = self;
        if let Some((_, confirmed)) = confirming.open.as_mut().filter(|_| round == confirming.begun)
        {
            let member = metadata.in_sync.iter().find(|member| member.peer == from);
            confirmed.extend(member.map(|member| member.replica));
        }
    }

    pub fn confirm_reads(&mut self, cx: &mut Context) {
        self.close_round();
        let version = self.in_sync_version();
        let is_under_way =
            self.confirming.open.as_ref().is_some_and(|(asked, _)| *asked == version);
        if self.confirming.wanted > self.confirming.confirmed && !is_under_way {
            self.confirming.begun += 1;
            self.confirming.open = Some((version, vec![self.id]));
            self.close_round();
            let others = self.metadata.in_sync.iter().filter(|member| member.replica != self.id);
            let last = self.confirming.last.as_ref().filter(|(asked, _)| *asked == version);
            let (first, rest): (Vec<&InSyncReplica>, Vec<_>) = others
                .filter(|_| self.confirming.open.is_some())
                .partition(|member| last.is_none_or(|(_, it)| it.contains(&member.replica)));
            self.ask_to_confirm(cx, first.iter().map(|member| member.peer));
            self.confirming.unasked = rest.iter().map(|member| member.peer).collect();
            self.confirming.ask_all_at = rest.first().map(|_| cx.now + PATIENCE);
        }
        if self.confirming.ask_all_at.take_if(|time| *time <= cx.now).is_some() {
            self.ask_to_confirm(cx, self.confirming.unasked.iter().copied());
        }
        let later = self.confirming.replies.split_off(&(self.confirming.confirmed + 1));
        let confirmed = std::mem::replace(&mut self.confirming.replies, later);
        confirmed.into_values().flatten().for_each(|(seen, reply)| self.reply_after(seen, reply));
        let has_replies = !self.confirming.replies.is_empty() || self.has_pending_replies();
        if has_replies && !self.can_read() && !self.expects_replicas() {
            self.refuse_reads(cx);
        }
    }

    fn ask_to_confirm(&self, cx: &mut Context, peers: impl Iterator<Item = Peer>) {
        let (round, in_sync) = (self.confirming.begun, self.in_sync_version());
        peers.for_each(|peer| self.group.send(cx, peer, GroupMessage::Confirm { round, in_sync }));
    }

    fn close_round(&mut self) {
        let version = self.in_sync_version();
        let Self { confirming, metadata, program, .. } = self;
        let is_confirmed = |(asked, confirmed): &mut (InSyncVersion, Vec<ReplicaId>)| {
            program.trusts_lease || (*asked == version && metadata.confirms_read(confirmed))
        };
        if let Some(round) = confirming.open.take_if(is_confirmed) {
            (confirming.confirmed, confirming.last) = (confirming.begun, Some(round));
            confirming.ask_all_at = None;
        }
    }

    fn refuse_reads(&mut self, cx: &mut Context) {
        let error = self.too_few_replicas("more to be sure that a read is up to date");
        let unconfirmed = std::mem::take(&mut self.confirming.replies).into_values().flatten();
        let uncommitted = Vec::from_iter(self.cancel_replies(|it| it.kind == ReplyKind::Read));
        for PendingReply { caller, call, .. } in unconfirmed.map(|it| it.1).chain(uncommitted) {
            let (in_sync_index, outcome) = (self.metadata.in_sync_index, Err(error.clone()));
            cx.reply(caller, self.identity(), Reply::Done { call, in_sync_index, outcome });
        }
    }

    pub fn in_sync_version(&self) -> InSyncVersion {
        (self.metadata.era, self.metadata.epoch, self.metadata.in_sync_index)
    }
}
