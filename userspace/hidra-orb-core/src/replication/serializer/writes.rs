//! An invocation's way from its arrival to its record.

use bytes::Bytes;

use super::Serializer;
use crate::replication::context::{Context, NESTED_PATIENCE};
use crate::replication::metadata::{Intent, Lookup};
use crate::replication::record::{Effect, Invocation, Outcome, Phase};
use crate::replication::record::{ExecutionResult, Record, RequestId, Session};
use crate::replication::state::{Continuation, ExecutionInput, ReplicaState, Servants};
use crate::replication::style::Style;
use crate::replication::wire::ToCohort;
use crate::schedule::ALONE;
use crate::{limits, CallId, Completion, Error, ErrorKind, Peer, Time};

/// One sending of an invocation.
pub struct Request {
    pub caller: (Peer, CallId),
    pub request_id: RequestId,
    pub floor: u64,
    pub deadline: Time,
    pub invocation: Invocation,
    /// Whether its caller would rather hear of too few replicas than wait for more.
    pub may_refuse: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteStage {
    Waiting,
    /// It has its grant, and waits for a nested call to end before it runs again.
    Granted,
    Running {
        coordinator: Peer,
    },
    /// It has its grant, and runs again once an execution that counts for nothing has ended.
    Void,
}

pub(super) struct Write {
    pub invocation: Invocation,
    /// [`ALONE`] if this replica lacks it.
    pub operation: usize,
    pub floor: u64,
    pub deadline: Time,
    pub callers: Vec<(Peer, CallId)>,
    pub stage: WriteStage,
    pub may_refuse: bool,
}

impl Write {
    /// What it conflicts as.
    pub fn class(&self, style: Style) -> usize {
        match style.reruns() || self.invocation.phase == Phase::Prepare {
            true => ALONE,
            false => self.operation,
        }
    }
}

impl Serializer {
    pub fn handle_write(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request: Request,
        servants: &mut dyn Servants,
    ) {
        if let Some(write) = self.writes.get_mut(&request.request_id) {
            write.may_refuse &= request.may_refuse;
            return write.callers.push(request.caller);
        } else if request.invocation.phase.is_verdict() {
            return self.handle_verdict(state, cx, request);
        }
        let known = match state.metadata.look_up(&request.request_id) {
            Lookup::Recorded(outcome) => Some(outcome.clone()),
            Lookup::Forgotten => {
                let message = "its caller has had the outcome already";
                Some(Err(Error::new(ErrorKind::TimedOut, Completion::MayHaveRun, message)))
            }
            Lookup::Unknown => None,
        };
        if let Some(outcome) = known {
            return self.answer(state, &request.request_id, request.caller, outcome);
        }
        let Some(request) = self.run_inline(state, cx, request, servants) else { return };
        let Request { caller, request_id, floor, deadline, invocation, may_refuse } = request;
        match self.admit(state, &invocation) {
            Ok(operation) => {
                // Two objects can wait for each other, and a nested call has no caller to give up.
                if let Session::Object(_) = request_id.session {
                    self.expiries.insert((deadline, request_id.clone()));
                }
                let (callers, stage) = (vec![caller], WriteStage::Waiting);
                let write =
                    Write { invocation, operation, floor, deadline, callers, stage, may_refuse };
                self.enqueue(state, request_id, write);
            }
            // A refusal is recorded too, or a copy of the request that came later could still run.
            Err(error) => {
                self.record(
                    state,
                    cx,
                    (&request_id, floor),
                    Err(error.clone()),
                    (Effect::None, None),
                );
                self.answer(state, &request_id, caller, Err(error));
            }
        }
    }

    fn enqueue(&mut self, state: &ReplicaState, request_id: RequestId, write: Write) {
        self.bytes += write.invocation.bytes();
        self.preparing
            .extend((write.invocation.phase == Phase::Prepare).then(|| request_id.clone()));
        self.schedule.push_back(write.class(state.metadata.style), request_id.clone());
        let earlier = self.writes.insert(request_id, write);
        assert!(earlier.is_none(), "a request that is sent again must not be queued again");
    }

    /// Starts the invocations that conflict with none before them.
    pub fn grant(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        self.refuse_to_prepare(state, cx);
        self.raise_format(state);
        let may_be_short = state.metadata.enrolment.is_some() && state.metadata.halted.is_none();
        if !self.schedule.has_waiting()
            || self.draining_until.is_some()
            || (may_be_short && !self.can_write(state))
        {
            return;
        }
        let stalled = self.stalled.iter().filter_map(|request_id| self.writes.get(request_id));
        let stalled = Vec::from_iter(stalled.map(|write| write.class(state.metadata.style)));
        while state.metadata.prepared.is_none() && !self.is_congested(state) {
            let Some((operation, request_id)) = self.schedule.start_past(&stalled) else { break };
            // One that expired has its outcome already.
            let Some(write) =
                self.writes.get_mut(&request_id).filter(|it| it.stage == WriteStage::Waiting)
            else {
                self.schedule.finish(operation);
                continue;
            };
            write.stage = WriteStage::Granted;
            match write.deadline <= cx.now {
                true => self.fail(state, cx, &request_id, expired()),
                false => self.execute(state, cx, &request_id),
            }
        }
    }

    /// Has a replica run an invocation that has its grant, unless a nested call is still open.
    pub(super) fn execute(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: &RequestId,
    ) {
        let intent = state.metadata.intents.get(request_id);
        if intent.and_then(Intent::open_step).is_some() {
            return;
        }
        let steps = intent.map(|intent| intent.steps.clone()).unwrap_or_default();
        let coordinator = self.least_busy(state, cx.me);
        let Some(write) = self.writes.get_mut(request_id) else { return };
        let is_lacking = write.operation == ALONE;
        let lack = is_lacking.then(|| state.interface.select(&write.invocation.selector).err());
        if let Some(error) = state.halted().or(lack.flatten()) {
            return self.fail(state, cx, request_id, error);
        } else if self.checking.suspends(state, request_id) {
            return;
        }
        self.checking.expect_report(state, cx.now, request_id);
        write.stage = WriteStage::Running { coordinator };
        *self.loads.entry(coordinator).or_default() += 1;
        let (request_id, invocation) = (request_id.clone(), write.invocation.clone());
        if coordinator == cx.me {
            let continuation = Continuation::Write { epoch: self.epoch, request_id };
            state.work.execute(
                write.operation,
                ExecutionInput::new(invocation, steps),
                continuation,
            );
        } else {
            self.cohorts.send_after_log(
                state,
                cx,
                coordinator,
                ToCohort::Execute { request_id, invocation, steps },
            );
        }
    }

    pub(super) fn coordinates(&self, peer: Peer, request_id: &RequestId) -> bool {
        self.writes
            .get(request_id)
            .is_some_and(|it| it.stage == WriteStage::Running { coordinator: peer })
    }

    /// What a coordinator that has left had computed is lost with it, and had changed nothing.
    pub(super) fn replace_coordinator(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        peer: Peer,
    ) {
        self.loads.remove(&peer);
        let orphans = self.writes.keys().filter(|request_id| self.coordinates(peer, request_id));
        for request_id in Vec::from_iter(orphans.cloned()) {
            self.writes
                .entry(request_id.clone())
                .and_modify(|write| write.stage = WriteStage::Granted);
            self.execute(state, cx, &request_id);
        }
    }

    /// Takes an invocation from its coordinator, if it has one.
    pub(super) fn unassign(&mut self, request_id: &RequestId, next: WriteStage) {
        let stage =
            self.writes.get_mut(request_id).map(|write| std::mem::replace(&mut write.stage, next));
        if let Some(WriteStage::Running { coordinator }) = stage {
            self.loads.entry(coordinator).and_modify(|load| *load -= 1);
        }
        self.stop_checking(request_id);
    }

    /// Ends an invocation with no effect, other than the nested calls that it has made.
    pub(super) fn fail(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: &RequestId,
        error: Error,
    ) {
        let error = match state.metadata.intents.contains_key(request_id) {
            true => Error::new(error.kind(), Completion::MayHaveRun, error.message()),
            false => error,
        };
        self.conclude(state, cx, request_id, ExecutionResult::failure(error));
    }

    pub(super) fn conclude(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: &RequestId,
        it: ExecutionResult,
    ) {
        if self.tells_participant(state, cx, request_id) {
            return;
        }
        let had_grant =
            self.writes.get(request_id).is_some_and(|write| write.stage != WriteStage::Waiting);
        self.unassign(request_id, WriteStage::Granted);
        let Some(write) = self.remove_write(request_id) else { return };
        if had_grant {
            self.schedule.finish(write.class(state.metadata.style));
        }
        let outcome = it.outcome.clone();
        let effect = effect_of(state, request_id, &write.invocation, it);
        self.record(state, cx, (request_id, write.floor), outcome.clone(), effect);
        write
            .callers
            .into_iter()
            .for_each(|it| self.answer(state, request_id, it, outcome.clone()));
    }

    pub(super) fn remove_write(&mut self, request_id: &RequestId) -> Option<Write> {
        let write = self.writes.remove(request_id)?;
        self.bytes -= write.invocation.bytes();
        self.expiries.remove(&(write.deadline, request_id.clone()));
        self.preparing.remove(request_id);
        self.open_calls.remove(request_id);
        self.stalled.remove(request_id);
        Some(write)
    }

    pub(super) fn expire_writes(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        while self.expiries.first().is_some_and(|&(deadline, _)| deadline <= cx.now) {
            let Some((_, request_id)) = self.expiries.pop_first() else { break };
            // A lack of replicas is no deadlock. Otherwise it may also be waiting at its coordinator,
            // and has no effect until it has an intent.
            if let Some(write) =
                self.writes.get_mut(&request_id).filter(|_| state.is_short_of_disks())
            {
                write.deadline = cx.now + NESTED_PATIENCE;
                self.expiries.insert((write.deadline, request_id));
            } else if !state.metadata.intents.contains_key(&request_id) {
                self.fail(state, cx, &request_id, expired());
            }
        }
    }

    pub(super) fn record(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        (request_id, floor): (&RequestId, u64),
        outcome: Outcome,
        (effect, own_update): (Effect, Option<Bytes>),
    ) {
        if let Session::Client(client) = request_id.session {
            cx.outbox.watch(client);
        }
        let record = Record::Outcome { request_id: request_id.clone(), floor, outcome, effect };
        state.append_executed(record, own_update);
    }

    fn admit(&self, state: &ReplicaState, invocation: &Invocation) -> Result<usize, Error> {
        let operation = state.select(invocation)?;
        if let Some(error) = state.halted() {
            return Err(error);
        } else if self.writes.len() >= limits::JOBS || self.bytes > limits::JOB_BYTES {
            return Err(Error::refused(ErrorKind::Busy, "the object has too many calls waiting"));
        } else if state.metadata.enrolment.is_none() && !state.metadata.can_write() {
            return Err(state.too_few_to_write());
        }
        Ok(operation)
    }

    /// Only new invocations are held back, so that those that run can always end.
    pub(super) fn is_congested(&self, state: &ReplicaState) -> bool {
        let backlog_mib = self.cohorts.backlog_mib(&state.metadata).max(state.work.backlog_mib());
        backlog_mib >= limits::BACKLOG_MIB || state.log.bytes() >= limits::LOG_BYTES
    }

    /// This replica comes first, since that saves a round trip.
    fn least_busy(&self, state: &ReplicaState, me: Peer) -> Peer {
        let is_shared = state.metadata.style == Style::CoordinatorCohort;
        let peers = state.metadata.in_sync.iter().filter(|_| is_shared).map(|member| member.peer);
        peers.min_by_key(|peer| self.loads.get(peer).copied().unwrap_or(0)).unwrap_or(me)
    }
}

/// What the log says of a result, and the update that only this replica is to apply.
fn effect_of(
    state: &ReplicaState,
    request_id: &RequestId,
    call: &Invocation,
    it: ExecutionResult,
) -> (Effect, Option<Bytes>) {
    if it.outcome.is_err() {
        (Effect::None, None)
    } else if call.phase == Phase::Prepare {
        (Effect::Prepare(it.update), None)
    } else if state.metadata.style == Style::Active {
        let digest = it.digest();
        (
            Effect::Rerun { rerun: state.metadata.rerun(request_id, call, it.draws), digest },
            it.update,
        )
    } else {
        (it.update.map_or(Effect::None, Effect::Update), None)
    }
}

pub(super) fn expired() -> Error {
    let message = "the call could not run before its deadline; if it is a nested one, two objects \
                   may be waiting for each other";
    Error::refused(ErrorKind::TimedOut, message)
}
