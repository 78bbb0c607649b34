//! What a replica has its servant do, in the order of the log.
//!
//! A task sees all records that came before it, and no later one: applying conflicts with
//! everything, and operations conflict as the IDL says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;

use super::reads::RunningRead;
use crate::replication::index::Index;
use crate::replication::record::ExecutionResult;
use crate::replication::record::{Invocation, Lineage, Phase, RequestId, Step, OVERHEAD_BYTES};
use crate::replication::recorder::Recorder;
use crate::replication::settings::{Program, Settings};
use crate::schedule::{Schedule, ALONE};
use crate::{Error, Selector};

/// Names a task within its replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u64);

/// Work for a replica's servant. Each ends with a call to the broker, which its variant names.
#[derive(Debug)]
pub enum Task {
    /// Run an operation without changing the state, and report to `executed`.
    Execute(Execution),
    /// Apply these updates, which are in this format, and report to `finish_task`.
    Apply(u32, Vec<Bytes>),
    /// Take a snapshot, and report to `finish_task`. It can be written out after that.
    Capture(SnapshotPurpose),
    /// Replace the state by the one in this image, which is in this format, and report likewise.
    Restore(u32, Image),
}

/// The servants of the replicas whose programs never block, by name. One is only called while its
/// replica has no task.
pub trait Servants {
    /// Does what [`Task::Execute`] asks for.
    fn execute(&mut self, name: &str, execution: Execution) -> ExecutionResult;
    /// Applies one update.
    fn apply(&mut self, name: &str, format: u32, update: &[u8]) -> Result<(), Error>;
}

/// Where an image is. [`state_in`](crate::replication::storage::state_in) finds its state.
#[derive(Debug)]
pub enum Image {
    /// In this file of the replica's folder.
    Stored(PathBuf),
    /// In memory.
    Held(Bytes),
}

/// An operation to run.
#[derive(Debug)]
pub struct Execution {
    /// Its index in the interface.
    pub operation: usize,
    /// Whether the arguments and the result are in JSON.
    pub is_json: bool,
    /// The arguments.
    pub arguments: Bytes,
    /// The format in which all replicas must be able to read its update.
    pub format: u32,
    /// Its draws and nested calls go through this.
    pub recorder: Recorder,
}

/// What a snapshot is for.
#[derive(Debug)]
pub enum SnapshotPurpose {
    /// The disk or a new replica. The snapshot is to be given to `write_image`.
    Image,
    /// The digest at this index, which is to be given to `audited`.
    Audit(Index),
    /// The driver asked for it, and may want to keep these with it.
    Save(Settings, Lineage),
}

/// What follows the end of a task.
pub enum Continuation {
    /// A reply, or a wait for the next update.
    Read(RunningRead),
    /// A report to the serializer of `epoch`.
    Write {
        epoch: u64,
        request_id: RequestId,
    },
    /// A digest for that serializer.
    Check {
        epoch: u64,
        round: u64,
    },
    /// Applying its update, as the effect of the record at `end`.
    Rerun {
        end: Index,
        bytes: usize,
        format: u32,
        digest: u64,
    },
    Applied {
        end: Index,
        bytes: usize,
    },
    Restored,
    Nothing,
}

/// An invocation, with what earlier executions have called and drawn.
pub struct ExecutionInput {
    pub invocation: Invocation,
    pub steps: Vec<Step>,
    pub draws: Vec<Bytes>,
}

impl ExecutionInput {
    pub fn new(invocation: Invocation, steps: Vec<Step>) -> Self {
        Self { invocation, steps, draws: Vec::new() }
    }
}

pub struct Work {
    is_nonblocking: bool,
    schedule: Schedule<(TaskId, Task)>,
    /// The class in the schedule, and the continuation, of each task that waits or runs.
    tasks: BTreeMap<TaskId, (usize, Continuation)>,
    /// The updates that came after the last task.
    updates: Vec<Bytes>,
    /// Their format.
    format: u32,
    /// How many `Restore` tasks wait or run.
    restores: usize,
    /// The bytes of all updates that are not applied.
    backlog: usize,
    /// Up to which index all are, if there is a backlog.
    applied: Index,
    last_update: Index,
    /// The last record whose update or rerun is queued, or that the state already includes.
    last_queued: Index,
    last_task: u64,
}

impl Work {
    pub fn new(program: &Program, format: u32) -> Self {
        Self {
            is_nonblocking: program.is_nonblocking,
            schedule: Schedule::new(program.interface),
            tasks: BTreeMap::new(),
            updates: Vec::new(),
            format,
            restores: 0,
            backlog: 0,
            applied: 0,
            last_update: 0,
            last_queued: 0,
            last_task: 0,
        }
    }

    pub fn set_format(&mut self, format: u32) {
        self.seal_updates();
        self.format = format;
    }

    /// The next update is of another log, which ends at `end` so far.
    pub fn restart_after(&mut self, end: Index) {
        self.last_queued = end;
    }

    pub fn apply(&mut self, index: Index, update: Bytes) {
        self.fall_behind(index, cost(&update));
        self.updates.push(update);
        self.last_update = index;
    }

    pub fn execution(&self, operation: usize, input: ExecutionInput) -> Execution {
        let ExecutionInput {
            invocation: Invocation { selector, arguments, phase, .. },
            steps,
            draws,
        } = input;
        let ban = if self.schedule.interface().operations[operation].is_local {
            Some("a local operation of a replicated object may make no call")
        } else if self.is_nonblocking {
            Some("an operation of a nonblocking replica may make no call")
        } else {
            (phase == Phase::Prepare).then_some("an operation in a transaction may make no call")
        };
        let (is_json, recorder) =
            (matches!(selector, Selector::Name(_)), Recorder::new(steps, draws, ban));
        Execution { operation, is_json, arguments, format: self.format, recorder }
    }

    pub fn execute(&mut self, operation: usize, input: ExecutionInput, continuation: Continuation) {
        let task = Task::Execute(self.execution(operation, input));
        self.seal_updates();
        if let Continuation::Rerun { end, bytes, .. } = continuation {
            self.fall_behind(end, bytes);
            self.push(ALONE, task, continuation);
        } else {
            self.push(operation, task, continuation);
        }
    }

    /// Applies the update of a rerun that has just ended, ahead of all that waits.
    pub fn apply_first(
        &mut self,
        (end, bytes): (Index, usize),
        format: u32,
        update: Option<Bytes>,
    ) {
        let id = self.register(ALONE, Continuation::Applied { end, bytes });
        self.schedule.push_nested(
            ALONE,
            1,
            (id, Task::Apply(format, update.into_iter().collect())),
        );
    }

    pub fn capture(&mut self, purpose: SnapshotPurpose) -> TaskId {
        self.seal_updates();
        self.push(ALONE, Task::Capture(purpose), Continuation::Nothing)
    }

    pub fn restore(&mut self, format: u32, image: Image) {
        self.seal_updates();
        self.restores += 1;
        self.push(ALONE, Task::Restore(format, image), Continuation::Restored);
    }

    pub fn is_restoring(&self) -> bool {
        self.restores > 0
    }

    /// Whether anything waits for a task that runs.
    pub fn is_held_up(&self) -> bool {
        self.schedule.has_waiting() || !self.updates.is_empty()
    }

    /// The next task that may run.
    pub fn start(&mut self) -> Option<(TaskId, Task)> {
        // While the servant is busy, updates gather into one task.
        if self.tasks.is_empty() {
            self.seal_updates();
        }
        self.schedule.start()
    }

    pub fn continuation(&self, task: TaskId) -> Option<&Continuation> {
        self.tasks.get(&task).map(|(_, continuation)| continuation)
    }

    /// Has nothing follow the end of a task.
    pub fn cancel_continuation(&mut self, task: TaskId) {
        self.tasks
            .entry(task)
            .and_modify(|(_, continuation)| *continuation = Continuation::Nothing);
    }

    pub fn finish(&mut self, task: TaskId) -> Option<Continuation> {
        let (class, continuation) = self.tasks.remove(&task)?;
        self.schedule.finish(class);
        if let Continuation::Applied { end, bytes } = continuation {
            (self.applied, self.backlog) = (end, self.backlog - bytes);
        }
        self.restores -= usize::from(matches!(continuation, Continuation::Restored));
        Some(continuation)
    }

    /// Up to which index the state is that of a log with this `end`.
    pub fn applied(&self, end: Index) -> Index {
        if self.backlog == 0 {
            end
        } else {
            self.applied
        }
    }

    pub fn backlog_mib(&self) -> usize {
        self.backlog >> 20
    }

    pub fn len(&self) -> usize {
        self.tasks.len() + usize::from(!self.updates.is_empty())
    }

    fn seal_updates(&mut self) {
        if !self.updates.is_empty() {
            let updates = std::mem::take(&mut self.updates);
            let (end, bytes) = (self.last_update, updates.iter().map(cost).sum());
            self.push(
                ALONE,
                Task::Apply(self.format, updates),
                Continuation::Applied { end, bytes },
            );
        }
    }

    fn fall_behind(&mut self, index: Index, bytes: usize) {
        assert!(index > self.last_queued, "each record is applied once, in the log's order");
        self.last_queued = index;
        if self.backlog == 0 {
            self.applied = index - 1;
        }
        self.backlog += bytes;
    }

    fn push(&mut self, class: usize, task: Task, continuation: Continuation) -> TaskId {
        let id = self.register(class, continuation);
        self.schedule.push_back(class, (id, task));
        id
    }

    fn register(&mut self, class: usize, continuation: Continuation) -> TaskId {
        self.last_task += 1;
        self.tasks.insert(TaskId(self.last_task), (class, continuation));
        TaskId(self.last_task)
    }
}

fn cost(update: &Bytes) -> usize {
    update.len() + OVERHEAD_BYTES
}
