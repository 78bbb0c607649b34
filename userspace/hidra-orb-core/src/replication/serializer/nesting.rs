//! Nested calls. The serializer makes them, each once its intent is committed, so they go on when
//! the coordinator dies, and any successor makes the very same.

use super::writes::{Write, WriteStage};
use super::Serializer;
use crate::replication::context::{Context, NestedCall, Parent, STALL};
use crate::replication::record::{Identity, Invocation, Outcome, Phase};
use crate::replication::record::{Record, RequestId, Session, Step};
use crate::replication::state::ReplicaState;
use crate::replication::wire::ToCohort;
use crate::schedule::ALONE;
use crate::{Peer, Time};

impl Serializer {
    /// The invocations with intents had their grants, so they are compatible, and come first.
    pub(super) fn inherit_intents(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        for (request_id, intent) in state.metadata.intents.clone() {
            let write = Write {
                operation: state.interface.select(&intent.invocation.selector).unwrap_or(ALONE),
                invocation: intent.invocation,
                floor: 0,
                deadline: Time::MAX,
                callers: Vec::new(),
                stage: WriteStage::Granted,
                may_refuse: false,
            };
            self.bytes += write.invocation.bytes();
            self.schedule.begin(write.class(state.metadata.style));
            self.writes.insert(request_id.clone(), write);
            self.call_child(state, cx, &request_id, true);
            self.execute(state, cx, &request_id);
        }
        for target in state.metadata.callees.clone() {
            self.release_results(state, target);
        }
    }

    pub(super) fn handle_nest(
        &mut self,
        state: &mut ReplicaState,
        cx: &Context,
        request_id: RequestId,
        step: Step,
    ) {
        let Some(write) = self.writes.get(&request_id) else { return };
        let is_first = !state.metadata.intents.contains_key(&request_id);
        let invocation = is_first.then(|| write.invocation.clone());
        state.append(Record::Intent { request_id: request_id.clone(), invocation, step });
        self.call_child(state, cx, &request_id, false);
    }

    pub fn handle_answer(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: RequestId,
        sequence: u64,
        outcome: Outcome,
    ) {
        let intent =
            state.metadata.intents.get(&request_id).filter(|intent| intent.sequence == sequence);
        let Some(step) = intent.and_then(|intent| intent.open_step()) else { return };
        let target = step.child.target.clone();
        state.append(Record::Answer { request_id: request_id.clone(), outcome: outcome.clone() });
        self.open_calls.remove(&request_id);
        self.stalled.remove(&request_id);
        self.release_results(state, target);
        self.pass_on(state, cx, request_id, outcome);
    }

    pub(super) fn notice_stalls(&mut self, now: Time) {
        let stalled = &mut self.stalled;
        self.open_calls.retain(|request_id, due| *due > now || !stalled.insert(request_id.clone()));
    }

    pub fn take_own_answers(&mut self) -> Vec<(RequestId, Outcome)> {
        std::mem::take(&mut self.own_answers)
    }

    fn pass_on(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: RequestId,
        outcome: Outcome,
    ) {
        match self.writes.get(&request_id).map(|write| write.stage) {
            Some(WriteStage::Running { coordinator }) => {
                self.checking.expect_report(state, cx.now, &request_id);
                self.answer_coordinator(state, cx, coordinator, request_id, outcome);
            }
            _ => self.execute(state, cx, &request_id),
        }
    }

    pub(super) fn answer_coordinator(
        &mut self,
        state: &ReplicaState,
        cx: &mut Context,
        peer: Peer,
        request_id: RequestId,
        outcome: Outcome,
    ) {
        match peer == cx.me {
            true => self.own_answers.push((request_id, outcome)),
            false => self.cohorts.send_after_log(
                state,
                cx,
                peer,
                ToCohort::Answer { request_id, outcome },
            ),
        }
    }

    fn call_child(
        &mut self,
        state: &ReplicaState,
        cx: &Context,
        parent: &RequestId,
        is_repeated: bool,
    ) {
        let Some(intent) = state.metadata.intents.get(parent) else { return };
        let Some(Step { child, .. }) = intent.open_step().cloned() else { return };
        let ancestors = [&intent.invocation.ancestors[..], &[state.metadata.instance]].concat();
        self.open_calls.insert(parent.clone(), cx.now + STALL);
        let nested_call = NestedCall::Start {
            parent: Parent {
                object: state.group.name.clone(),
                epoch: self.epoch,
                request_id: parent.clone(),
            },
            floor: state.metadata.floor(&child.target),
            target: child.target,
            request_id: RequestId {
                session: Session::Object(state.identity()),
                sequence: intent.sequence,
            },
            invocation: Invocation {
                selector: child.selector,
                arguments: child.arguments,
                ancestors,
                phase: child.phase,
            },
            // A participant that is dormant must still hear the verdict when it wakes.
            is_repeated: is_repeated || child.phase.is_verdict(),
            // An earlier call may have had an effect, which must not stand alone after an outage.
            is_patient: intent.steps.len() > 1 && child.phase == Phase::Whole,
        };
        self.nested_calls.push_back((state.metadata.end, nested_call));
    }

    fn release_results(&mut self, state: &ReplicaState, target: Identity) {
        let (session, floor) = (Session::Object(state.identity()), state.metadata.floor(&target));
        self.nested_calls
            .push_back((state.metadata.end, NestedCall::Forget { target, session, floor }));
    }
}
