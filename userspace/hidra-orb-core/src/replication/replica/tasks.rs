//! Handing tasks to the driver, and taking what comes of them.

use super::{Replica, Role};
use crate::replication::context::{Context, Parent, STALL};
use crate::replication::index::Index;
use crate::replication::record::{digest, ExecutionResult, Outcome, Record, RequestId, Step};
use crate::replication::state::{Continuation, SnapshotPurpose, Task, TaskId};
use crate::replication::wire::ToSerializer;
use crate::{Completion, Error, ErrorKind, Event, Time};

impl Replica {
    pub fn executed(&mut self, cx: &mut Context, task: TaskId, result: ExecutionResult) {
        let continuation = self.state.work.finish(task);
        let result = match continuation {
            Some(Continuation::Read(_)) => result,
            _ => result.within_limits(self.state.metadata.style.reruns()),
        };
        match continuation {
            Some(Continuation::Read(read)) if self.is_current(cx.me) => {
                self.state.conclude_read(read, result);
            }
            Some(Continuation::Write { epoch, request_id }) => {
                self.tell_serializer(cx, epoch, ToSerializer::Executed { request_id, result });
            }
            Some(Continuation::Check { epoch, round }) => {
                let digest = result.digest();
                self.tell_serializer(cx, epoch, ToSerializer::Checked { round, digest });
            }
            Some(Continuation::Rerun { end, bytes, format, digest }) => {
                if result.digest() != digest {
                    self.end(cx, Err(out_of_step()));
                }
                self.state.work.apply_first((end, bytes), format, result.update);
            }
            _ => {}
        }
        self.keep_working(cx);
    }

    pub fn finish_task(&mut self, cx: &mut Context, task: TaskId) {
        self.state.work.finish(task);
        self.keep_working(cx);
    }

    /// Starts the next tasks ahead of [`Self::advance`], so that the records of many can share a
    /// message.
    fn keep_working(&mut self, cx: &mut Context) {
        if let Role::Leading(serializer) = &mut self.role {
            serializer.grant(&mut self.state, cx);
        }
        self.start_tasks(cx);
    }

    pub fn nest(&mut self, cx: &mut Context, task: TaskId, step: Step) -> Result<(), Error> {
        match self.state.work.continuation(task) {
            Some(Continuation::Write { epoch, request_id }) => {
                let (epoch, request_id) = (*epoch, request_id.clone());
                if self.tell_serializer(
                    cx,
                    epoch,
                    ToSerializer::Nest { request_id: request_id.clone(), step },
                ) {
                    self.nesting.insert(request_id, (task, cx.now + STALL));
                    return Ok(());
                }
            }
            // Only the serializer's execution goes on from here.
            Some(&Continuation::Check { epoch, round }) => {
                self.state.work.cancel_continuation(task);
                let digest = digest(&step.child);
                self.tell_serializer(cx, epoch, ToSerializer::Checked { round, digest });
            }
            _ => {}
        }
        Err(superseded())
    }

    pub fn audited(&mut self, cx: &mut Context, index: Index, digest: u64) {
        let epoch = match &self.role {
            Role::Following(follower) => follower.epoch,
            _ => self.state.metadata.epoch,
        };
        if self.state.metadata.style.checks().is_some() {
            self.tell_serializer(cx, epoch, ToSerializer::Audited { index, digest });
        }
    }

    /// This object's nested call is over.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        parent: Parent,
        sequence: u64,
        outcome: Outcome,
    ) {
        match &mut self.role {
            Role::Leading(it) if it.epoch() == parent.epoch => {
                it.handle_answer(&mut self.state, cx, parent.request_id, sequence, outcome);
            }
            _ => {}
        }
    }

    /// Has a snapshot taken of the state at the end of the log. A `whole` one is refused if it would
    /// lack a write, or have only a part of a call.
    pub fn save(&mut self, cx: &mut Context, whole: bool) -> Result<TaskId, Error> {
        let (name, metadata) = (&self.state.group.name, &self.state.metadata);
        let (kind, obstacle) = if !self.has_state() {
            (ErrorKind::Lost, "has no state here")
        } else if whole && !self.is_current(cx.me) {
            (ErrorKind::Dormant, "is dormant, so its state may lack writes")
        } else if whole && (!metadata.intents.is_empty() || metadata.prepared.is_some()) {
            if let Role::Leading(serializer) = &mut self.role {
                serializer.drain_briefly(cx.now);
            }
            (
                ErrorKind::Conflict,
                "has nested calls or a transaction open, which a file cannot hold",
            )
        } else {
            let purpose = SnapshotPurpose::Save(metadata.settings(), metadata.lineage.clone());
            return Ok(self.state.work.capture(purpose));
        };
        Err(Error::refused(kind, format!("{name:?} {obstacle}")))
    }

    /// Has all replicas take a digest, at the index that it returns, if this is the serializer.
    pub fn audit(&mut self) -> Option<Index> {
        let Role::Leading(_) = self.role else { return None };
        self.state.append(Record::Audit);
        Some(self.state.metadata.end)
    }

    pub(super) fn start_tasks(&mut self, cx: &mut Context) {
        if let Role::Leading(serializer) = &mut self.role {
            for (request_id, outcome) in serializer.take_own_answers() {
                self.resume_nested_call(cx, &request_id, outcome);
            }
        }
        while let Some((id, task)) = self.state.work.start() {
            match task {
                Task::Execute(_) if !self.is_wanted(id) => _ = self.state.work.finish(id),
                task => cx.events.push_back(Event::Task(self.state.group.name.clone(), id, task)),
            }
        }
    }

    pub(super) fn resume_nested_call(
        &mut self,
        cx: &mut Context,
        request_id: &RequestId,
        outcome: Outcome,
    ) {
        if let Some((task, _)) = self.nesting.remove(request_id) {
            cx.events.push_back(Event::Answered(self.state.group.name.clone(), task, outcome));
        }
    }

    /// When an execution will have waited too long for a nested call.
    pub(super) fn stall_deadline(&self) -> Option<Time> {
        self.nesting.values().map(|&(_, due)| due).min().filter(|_| self.state.work.is_held_up())
    }

    /// No update can be applied while an operation runs. So one that waits long for a nested call
    /// is given up, and runs again when the answer has come.
    pub(super) fn suspend_stalled(&mut self, cx: &mut Context) {
        while self.stall_deadline().is_some_and(|due| due <= cx.now) {
            let first = self.nesting.iter().min_by_key(|(_, &(_, due))| due);
            let Some((request_id, &(task, _))) = first else { break };
            let request_id = request_id.clone();
            if let Some(&Continuation::Write { epoch, .. }) = self.state.work.continuation(task) {
                self.state.work.cancel_continuation(task);
                self.tell_serializer(
                    cx,
                    epoch,
                    ToSerializer::Suspended { request_id: request_id.clone() },
                );
            }
            self.resume_nested_call(cx, &request_id, Err(superseded()));
        }
    }

    /// The executions of an epoch that is over change nothing, and are left to run to their end.
    pub(super) fn abandon_nested_calls(&mut self, cx: &mut Context) {
        for request_id in Vec::from_iter(self.nesting.keys().cloned()) {
            self.resume_nested_call(cx, &request_id, Err(superseded()));
        }
    }

    fn is_wanted(&self, task: TaskId) -> bool {
        match (self.state.work.continuation(task), &self.role) {
            (Some(Continuation::Rerun { .. }), _) => true,
            (_, Role::Ended(_)) => false,
            (Some(Continuation::Write { epoch, .. } | Continuation::Check { epoch, .. }), role) => {
                match role {
                    Role::Following(it) => it.epoch == *epoch,
                    Role::Leading(it) => it.epoch() == *epoch,
                    _ => false,
                }
            }
            _ => true,
        }
    }
}

fn superseded() -> Error {
    let message = "this execution is void, and another replica will repeat it";
    Error::new(ErrorKind::Closed, Completion::MayHaveRun, message)
}

fn out_of_step() -> Error {
    let message = "an operation had another result or update here than on the serializer; pass \
                   what varies through `draw`, and keep hash maps out of updates";
    Error::new(ErrorKind::Diverged, Completion::Ran, message)
}
