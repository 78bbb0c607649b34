//! The serializer: the one replica that grants invocations, and puts their records in order.
//!
//! Nothing here has to survive it. Its successor finds the results and the open intents in the
//! metadata, and clients send the rest again.

mod checking;
mod cohorts;
mod enrolling;
mod inline;
mod nesting;
mod seeding;
mod transactions;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use self::checking::{Checking, Output};
use self::cohorts::Cohorts;
use self::seeding::Seeding;
pub use self::writes::Request;
use self::writes::{expired, Write, WriteStage};
use super::context::{Context, NestedCall};
use super::index::Index;
use super::record::{ExecutionResult, InSyncReplica, Outcome, Record, RequestId, Session};
use super::state::{PendingReply, ReplicaState, ReplyKind};
use super::wire::ToSerializer;
use crate::schedule::Schedule;
use crate::{CallId, Error, ErrorKind, Peer, Time};

/// How long no invocation is granted, after each request to let the open ones end.
const DRAIN: Time = Time::from_millis(20);

pub struct Serializer {
    me: Peer,
    era: u32,
    epoch: u64,
    cohorts: Cohorts,
    seeding: Option<Seeding>,
    /// The invocations that have no outcome yet.
    writes: BTreeMap<RequestId, Write>,
    /// The bytes of their arguments.
    bytes: usize,
    schedule: Schedule<RequestId>,
    /// Those of them that are to prepare.
    preparing: BTreeSet<RequestId>,
    checking: Checking,
    /// How many of them each replica is coordinating.
    loads: BTreeMap<Peer, usize>,
    /// The deadlines of the nested calls that wait in it.
    expiries: BTreeSet<(Time, RequestId)>,
    /// What is to be done for nested calls, each once an index is committed.
    nested_calls: VecDeque<(Index, NestedCall)>,
    /// The answers for executions on this replica.
    own_answers: Vec<(RequestId, Outcome)>,
    /// The replies that wait for enough replicas.
    withheld: Vec<PendingReply>,
    /// The results that do. Recorded, they could not commit, and no read could be answered.
    parked: Vec<(RequestId, ExecutionResult)>,
    /// The invocations whose nested calls are open, and from when each counts as stalled.
    open_calls: BTreeMap<RequestId, Time>,
    /// Those that do.
    stalled: BTreeSet<RequestId>,
    draining_until: Option<Time>,
    /// The retiring replicas that have been told to go.
    released: BTreeSet<Peer>,
    /// Whether a write can be taken, as of the in-sync set and the enrolment at these indexes.
    can_write: ((Index, Index), bool),
}

impl Serializer {
    /// Starts an epoch, with cohorts whose logs have these `ends`.
    pub fn begin(
        state: &mut ReplicaState,
        cx: &mut Context,
        (era, epoch): (u32, u64),
        replicas: Vec<InSyncReplica>,
        ends: BTreeMap<Peer, Index>,
    ) -> Self {
        let mut serializer = Self {
            me: cx.me,
            era,
            epoch,
            cohorts: Cohorts::new(epoch, ends, &state.log),
            seeding: None,
            writes: BTreeMap::new(),
            bytes: 0,
            schedule: Schedule::new(state.interface),
            preparing: BTreeSet::new(),
            checking: Checking::default(),
            loads: BTreeMap::new(),
            expiries: BTreeSet::new(),
            nested_calls: VecDeque::new(),
            own_answers: Vec::new(),
            withheld: Vec::new(),
            parked: Vec::new(),
            open_calls: BTreeMap::new(),
            stalled: BTreeSet::new(),
            draining_until: None,
            released: BTreeSet::new(),
            can_write: Default::default(),
        };
        serializer.set_in_sync(state, replicas);
        state.metadata.clients().for_each(|client| cx.outbox.watch(client));
        serializer.inherit_intents(state, cx);
        serializer
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn handle_from_cohort(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        from: Peer,
        it: ToSerializer,
    ) {
        match it {
            ToSerializer::Ack(ack) => self.cohorts.handle_ack(from, ack),
            ToSerializer::Seeded { offset } => self.handle_seeded(from, offset),
            ToSerializer::Nest { request_id, step } if self.coordinates(from, &request_id) => {
                self.submit(state, cx, request_id, Output::Call(step));
            }
            ToSerializer::Executed { request_id, result }
                if self.coordinates(from, &request_id) =>
            {
                self.submit(state, cx, request_id, Output::End(result));
            }
            ToSerializer::Nest { request_id, .. } => {
                self.answer_coordinator(state, cx, from, request_id, Err(expired()))
            }
            ToSerializer::Executed { request_id, .. } => {
                if self.writes.get(&request_id).is_some_and(|write| write.stage == WriteStage::Void)
                {
                    self.unassign(&request_id, WriteStage::Granted);
                    self.execute(state, cx, &request_id);
                }
            }
            ToSerializer::Checked { round, digest } => {
                self.handle_checked(state, cx, (from, round), digest);
            }
            ToSerializer::Audited { index, digest } => self.handle_audited(from, index, digest),
            ToSerializer::Declined => self.handle_declined(state, from),
            ToSerializer::Suspended { request_id } => {
                if self.coordinates(from, &request_id) {
                    self.unassign(&request_id, WriteStage::Granted);
                    self.execute(state, cx, &request_id);
                }
            }
        }
    }

    /// Grants nothing for a moment, so that the invocations under way end. That is of no use while
    /// one is stalled.
    pub fn drain_briefly(&mut self, now: Time) {
        self.draining_until = self.stalled.is_empty().then_some(now + DRAIN);
    }

    /// A member has left the group.
    pub fn handle_left(&mut self, state: &mut ReplicaState, cx: &mut Context, peer: Peer) {
        self.cohorts.remove(peer);
        self.released.remove(&peer);
        self.seeding.take_if(|seeding| seeding.learner() == peer);
        if state.metadata.is_in_sync(peer) {
            tracing::info!(object = state.group.name, "{peer} has left the in-sync set");
            let mut replicas = state.metadata.in_sync.clone();
            replicas.retain(|member| member.peer != peer);
            self.set_in_sync(state, replicas);
            self.replace_coordinator(state, cx, peer);
            self.replace_checker(state, cx, peer);
        }
    }

    /// A peer has ended, and will ask for no result again. Says whether it had a session.
    pub fn handle_gone(&mut self, state: &mut ReplicaState, client: Peer) -> bool {
        let has_session = state.metadata.has_client(client);
        if has_session {
            state.append(Record::Close { client });
        }
        has_session
    }

    pub fn handle_forget(
        &mut self,
        state: &mut ReplicaState,
        (caller, call): (Peer, CallId),
        request_id: RequestId,
    ) {
        let (index, outcome) = if state.metadata.can_commit() {
            state.append(Record::Floor { session: request_id.session, floor: request_id.sequence });
            (state.metadata.end, Ok(Bytes::new()))
        } else {
            (0, Err(Error::refused(ErrorKind::TooFewReplicas, "a floor cannot be committed yet")))
        };
        state.reply_after(index, PendingReply { caller, call, outcome, kind: ReplyKind::Receipt });
    }

    pub fn advance(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        self.expire_writes(state, cx);
        self.notice_stalls(cx.now);
        self.draining_until.take_if(|time| *time <= cx.now);
        self.advance_commit(state);
        self.advance_seeding(state, cx);
        self.advance_enrolment(state, cx);
        if !(self.withheld.is_empty() && self.parked.is_empty()) && state.metadata.can_write() {
            self.withheld.drain(..).for_each(|reply| state.reply_after(state.metadata.end, reply));
            for (request_id, result) in std::mem::take(&mut self.parked) {
                self.conclude(state, cx, &request_id, result);
            }
        }
        self.advance_checking(state, cx);
        self.grant(state, cx);
        self.refuse_waiting(state, cx);
        self.advance_commit(state);
        while self.nested_calls.front().is_some_and(|&(index, _)| index <= state.watermarks.commit)
        {
            cx.nested_calls
                .extend(self.nested_calls.pop_front().map(|(_, nested_call)| nested_call));
        }
        self.cohorts.send(state, cx);
    }

    pub fn deadline(&self) -> Option<Time> {
        let expiry = self.expiries.first().map(|it| it.0);
        let stall = self.open_calls.values().copied().min();
        let deadlines = [self.cohorts.deadline(), self.checking.deadline(), self.draining_until];
        deadlines.into_iter().chain([expiry, stall]).flatten().min()
    }

    /// What holds between any two inputs.
    pub fn assert_invariants(&self, state: &ReplicaState) {
        assert_eq!(
            (state.metadata.era, state.metadata.epoch),
            (self.era, self.epoch),
            "a serializer's log must end in its own epoch"
        );
        assert_eq!(self.writes.is_empty(), self.bytes == 0, "the writes' bytes are miscounted");
        let nested = self.open_calls.len().max(self.stalled.len());
        let indexed = self.preparing.len().max(self.expiries.len()).max(nested);
        assert!(indexed <= self.writes.len(), "a write that has its outcome is still tracked");
    }

    fn set_in_sync(&mut self, state: &mut ReplicaState, replicas: Vec<InSyncReplica>) {
        let has_me = replicas.iter().any(|member| member.peer == self.me);
        assert!(has_me, "the in-sync set must hold its serializer");
        let (era, epoch, stamp) = (self.era, self.epoch, state.group.stamp);
        state.append(Record::InSync { era, epoch, stamp, replicas });
        if !state.metadata.can_write() {
            self.withheld.extend(state.cancel_replies(PendingReply::needs_replicas));
        }
    }

    fn can_write(&mut self, state: &ReplicaState) -> bool {
        let as_of = (state.metadata.in_sync_index, state.metadata.enrolment_index);
        if self.can_write.0 != as_of {
            self.can_write = (as_of, state.metadata.can_write());
        }
        self.can_write.1
    }

    /// Replies once all that is in the log now is committed. Only a program's reply may be ahead of
    /// that, since another object would build on what can be lost.
    fn answer(
        &mut self,
        state: &mut ReplicaState,
        request_id: &RequestId,
        caller: (Peer, CallId),
        outcome: Outcome,
    ) {
        let reply =
            PendingReply { caller: caller.0, call: caller.1, outcome, kind: ReplyKind::Write };
        let max_loss = match request_id.session {
            Session::Client(_) => state.metadata.style.max_loss(),
            Session::Object(_) => 0,
        };
        match reply.needs_replicas() && !self.can_write(state) {
            true => self.withheld.push(reply),
            false => state.reply_after(state.metadata.end.saturating_sub(max_loss), reply),
        }
    }
}
