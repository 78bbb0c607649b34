//! Running a write as it arrives.
//!
//! A write that has nothing ahead of it would get its grant at once. If its servant never blocks, it
//! also ends at once, so it needs no place in the queues. Its record and its reply are the usual ones.

use super::writes::Request;
use super::Serializer;
use crate::replication::context::Context;
use crate::replication::record::{Effect, Phase, Record, Session};
use crate::replication::state::{ExecutionInput, ReplicaState, Servants};

impl Serializer {
    /// For a write that has no outcome yet. It is given back unless it has run.
    pub(super) fn run_inline(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request: Request,
        servants: &mut dyn Servants,
    ) -> Option<Request> {
        let is_next = state.may_run_inline()
            && self.writes.is_empty()
            && request.invocation.phase == Phase::Whole
            && request.deadline > cx.now
            && !state.metadata.style.reruns()
            && state.metadata.halted.is_none()
            && self.draining_until.is_none()
            && self.can_write(state)
            && !self.is_congested(state);
        let Some(Ok(operation)) = is_next.then(|| state.select(&request.invocation)) else {
            return Some(request);
        };
        let Request { caller, request_id, floor, invocation, .. } = request;
        let execution = state.work.execution(operation, ExecutionInput::new(invocation, vec![]));
        let format = execution.format;
        let result = servants.execute(&state.group.name, execution).within_limits(false);
        let update = result.update.filter(|_| result.outcome.is_ok());
        if let Some(Err(error)) =
            update.as_ref().map(|update| servants.apply(&state.group.name, format, update))
        {
            state.ending = Some(Err(error));
            return None;
        }
        if let Session::Client(client) = request_id.session {
            cx.outbox.watch(client);
        }
        let (outcome, effect) =
            (result.outcome.clone(), update.map_or(Effect::None, Effect::Update));
        state.append_applied(Record::Outcome {
            request_id: request_id.clone(),
            floor,
            outcome,
            effect,
        });
        self.answer(state, &request_id, caller, result.outcome);
        None
    }
}
