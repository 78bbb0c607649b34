//! The checked style. Nothing that the serializer computes is recorded, sent or answered until `k`
//! other replicas have run the call with the same draws, and have come to the same.

use std::collections::BTreeSet;

use super::writes::WriteStage;
use super::Serializer;
use crate::replication::context::Context;
use crate::replication::record::{digest, ExecutionResult, Record, RequestId, Step};
use crate::replication::state::ReplicaState;
use crate::replication::wire::ToCohort;
use crate::{Completion, Error, ErrorKind, Peer, Time};

/// Where an execution has got to.
pub(super) enum Output {
    Call(Step),
    End(ExecutionResult),
}

/// An output that waits for its checkers.
struct Check {
    output: Output,
    digest: u64,
    awaited: BTreeSet<Peer>,
}

/// Only one invocation runs at a time.
#[derive(Default)]
pub(super) struct Checking {
    /// That invocation, and by when the replicas that are running it must report.
    due: Option<(RequestId, Time)>,
    check: Option<Check>,
    /// It tells a check's reports from those of an earlier one.
    round: u64,
    /// An invocation that has its grant, and waits until there are enough replicas.
    suspended: Option<RequestId>,
    /// Whether the lease was lacking when the time last ran out.
    was_cut_off: bool,
}

impl Checking {
    pub fn deadline(&self) -> Option<Time> {
        self.due.as_ref().map(|&(_, time)| time)
    }

    /// Starts the clock, as a replica starts to run the invocation or goes on with it.
    pub fn expect_report(&mut self, state: &ReplicaState, now: Time, request_id: &RequestId) {
        self.due =
            state.metadata.style.checks().map(|(_, patience)| (request_id.clone(), now + patience));
    }

    /// Says whether the invocation has to wait for more replicas.
    pub fn suspends(&mut self, state: &ReplicaState, request_id: &RequestId) -> bool {
        self.suspended = lacks_checkers(state).then(|| request_id.clone());
        self.suspended.is_some()
    }
}

impl Serializer {
    /// Acts on a coordinator's report, once it is checked.
    pub(super) fn submit(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: RequestId,
        output: Output,
    ) {
        let Some((k @ 1.., _)) = state.metadata.style.checks() else {
            return self.accept(state, cx, request_id, output);
        };
        if lacks_checkers(state) {
            return self.suspend(state, cx, request_id, output);
        }
        let Some(write) = self.writes.get(&request_id) else { return };
        let (digest, draws) = match &output {
            Output::Call(step) => (digest(&step.child), &step.draws),
            Output::End(result) => (result.digest(), &result.draws),
        };
        let rerun = state.metadata.rerun(&request_id, &write.invocation, draws.clone());
        let checkers =
            state.metadata.in_sync.iter().map(|member| member.peer).filter(|&it| it != cx.me);
        let awaited = BTreeSet::from_iter(checkers.take(k));
        self.checking.round += 1;
        for &peer in &awaited {
            let (round, request_id, rerun) =
                (self.checking.round, request_id.clone(), rerun.clone());
            self.cohorts.send_after_log(
                state,
                cx,
                peer,
                ToCohort::Check { round, request_id, rerun },
            );
        }
        self.checking.expect_report(state, cx.now, &request_id);
        self.checking.check = Some(Check { output, digest, awaited });
    }

    pub(super) fn handle_checked(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        (from, round): (Peer, u64),
        digest: u64,
    ) {
        let is_current = round == self.checking.round;
        let Some(check) = self.checking.check.as_mut().filter(|_| is_current) else { return };
        if digest != check.digest {
            return self.halt_for(state, cx, &format!("{} and {from} disagreed", cx.me));
        }
        check.awaited.remove(&from);
        if let Some((request_id, output)) = self.take_check(|check| check.awaited.is_empty()) {
            self.accept(state, cx, request_id, output);
        }
    }

    /// A replica that has left has not disagreed: another checks in its place.
    pub(super) fn replace_checker(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        peer: Peer,
    ) {
        if let Some((request_id, output)) = self.take_check(|check| check.awaited.contains(&peer)) {
            self.submit(state, cx, request_id, output);
        }
    }

    /// Lateness that the network may have caused is no fault, so it allows the whole time again.
    pub fn extend_after_outage(
        &mut self,
        state: &ReplicaState,
        now: Time,
        has_lease: impl FnOnce() -> bool,
    ) {
        if let Some((request_id, _)) = self.checking.due.clone().filter(|&(_, due)| due <= now) {
            let is_cut_off = !has_lease();
            if std::mem::replace(&mut self.checking.was_cut_off, is_cut_off) || is_cut_off {
                self.checking.expect_report(state, now, &request_id);
            }
        }
    }

    pub(super) fn advance_checking(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        if self.checking.deadline().is_some_and(|due| due <= cx.now) {
            let awaited = self.checking.check.as_ref().and_then(|check| check.awaited.first());
            let late = format!("{} did not report in time", awaited.unwrap_or(&cx.me));
            self.halt_for(state, cx, &late);
        }
        if let Some(request_id) = self.checking.suspended.take() {
            self.execute(state, cx, &request_id);
        }
    }

    /// The invocation is no longer being run.
    pub(super) fn stop_checking(&mut self, request_id: &RequestId) {
        if self.checking.due.take_if(|(due, _)| due == request_id).is_some() {
            if let Some(Check { output: Output::Call(_), .. }) = self.checking.check.take() {
                self.own_answers.push((request_id.clone(), Err(void())));
            }
        }
    }

    /// Stops the object for good, with the state that all have agreed to.
    pub(super) fn halt(&mut self, state: &mut ReplicaState, cx: &mut Context, reason: String) {
        state.append(Record::Halt { reason });
        if let (Some((request_id, _)), Some(error)) = (self.checking.due.clone(), state.halted()) {
            self.fail(state, cx, &request_id, error);
        }
    }

    fn halt_for(&mut self, state: &mut ReplicaState, cx: &mut Context, cause: &str) {
        let write =
            self.checking.due.as_ref().and_then(|(request_id, _)| self.writes.get(request_id));
        let operation = write.map_or("", |it| state.interface.operations[it.operation].name);
        self.halt(state, cx, format!("{cause} on a call to {operation}"));
    }

    fn accept(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: RequestId,
        output: Output,
    ) {
        self.checking.due = None;
        match output {
            Output::Call(step) => self.handle_nest(state, cx, request_id, step),
            Output::End(result) if state.metadata.enrolment.is_some() && !self.can_write(state) => {
                self.unassign(&request_id, WriteStage::Granted);
                self.parked.push((request_id, result));
            }
            Output::End(result) => self.conclude(state, cx, &request_id, result),
        }
    }

    fn take_check(
        &mut self,
        is_over: impl FnOnce(&mut Check) -> bool,
    ) -> Option<(RequestId, Output)> {
        let check = self.checking.check.take_if(is_over)?;
        Some((self.checking.due.take()?.0, check.output))
    }

    /// An execution that waited for new replicas would hold up the snapshot that they need.
    fn suspend(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request_id: RequestId,
        output: Output,
    ) {
        self.checking.due = None;
        if let Output::Call(_) = output {
            self.unassign(&request_id, WriteStage::Void);
            self.own_answers.push((request_id, Err(void())));
        } else {
            self.unassign(&request_id, WriteStage::Granted);
            self.execute(state, cx, &request_id);
        }
    }
}

fn lacks_checkers(state: &ReplicaState) -> bool {
    state.metadata.style.checks().is_some_and(|(k, _)| state.metadata.in_sync.len() <= k)
}

fn void() -> Error {
    Error::new(ErrorKind::Closed, Completion::MayHaveRun, "this execution could not be checked")
}
