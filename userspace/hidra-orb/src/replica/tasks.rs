//! Running the broker's tasks on the replicas' states.

use std::collections::{BTreeMap, HashMap};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::sync::mpsc::SyncSender;
use std::sync::Arc;
use std::{fs, thread};

use bytes::Bytes;
use hidra_orb_core::replication::storage::{state_in, Action, Chunk, Queue};
use hidra_orb_core::replication::{
    Execution, ExecutionResult, Image, Index, Outcome, Program, Step,
};
use hidra_orb_core::replication::{Task, TaskId};
use hidra_orb_core::{Broker, Time};

use super::disk::{DiskJob, Folder};
use super::execution::{Caller, Executing, EXECUTING};
use super::machine::Machine;
use crate::marshal::{Format, Values};
use crate::runtime::{now, panicked, Runtime};
use crate::servant::Request;
use crate::{Completion, Error, ErrorKind, Orb, Result};

/// More updates than this take too long for the event loop, as after a restart.
const MOST_INLINE_UPDATES: usize = 4096;

/// What an ORB keeps for its replicas.
#[derive(Default)]
pub struct Hosting {
    pub(crate) replicas: HashMap<String, Arc<Hosted>>,
    /// The threads that wait for a nested call, or to go on with an image.
    pub(crate) waiters: HashMap<(String, TaskId), oneshot::Sender<Outcome>>,
    /// Where the snapshot files go that were asked for.
    pub(super) saves: HashMap<(String, TaskId), SyncSender<Result<Chunk>>>,
    pub(super) digests: HashMap<String, BTreeMap<Index, u64>>,
}

/// What it keeps for one.
pub struct Hosted {
    pub(crate) program: Program,
    pub(super) machine: Box<dyn Machine>,
    /// Where it stores, unless it is volatile.
    pub(super) folder: Option<Folder>,
}

/// A task, with the state that it is for.
pub struct BoundTask {
    name: String,
    id: TaskId,
    task: Task,
    hosted: Arc<Hosted>,
}

/// What the broker has yet to hear of a task.
pub struct Report {
    name: String,
    id: TaskId,
    ending: Ending,
}

enum Ending {
    Executed(ExecutionResult),
    Finished(Result<()>),
}

impl Hosting {
    pub fn bind(&self, name: String, id: TaskId, task: Task) -> Option<BoundTask> {
        Some(BoundTask { hosted: self.replicas.get(&name)?.clone(), name, id, task })
    }

    pub fn bind_job(&self, name: String, queue: Queue, actions: Vec<Action>) -> Option<DiskJob> {
        Some(DiskJob { folder: self.replicas.get(&name)?.folder.clone()?, name, queue, actions })
    }
}

impl BoundTask {
    pub fn may_block(&self) -> bool {
        let is_small = match &self.task {
            Task::Execute(_) => true,
            Task::Apply(_, updates) => updates.len() <= MOST_INLINE_UPDATES,
            Task::Capture(_) | Task::Restore(..) => false,
        };
        !(is_small && self.hosted.program.is_nonblocking)
    }

    pub fn perform(self, orb: &Orb) -> Option<Report> {
        let Self { name, id, task, hosted } = self;
        let ending = match task {
            Task::Execute(execution) => {
                let caller = Caller { orb: orb.clone(), name: name.clone(), task: id };
                Ending::Executed(hosted.execute(execution, Some(caller)))
            }
            Task::Apply(format, updates) => {
                Ending::Finished(updates.iter().try_for_each(|it| hosted.apply(format, it)))
            }
            Task::Restore(format, image) => {
                Ending::Finished(guarded(|| hosted.restore(format, image)))
            }
            Task::Capture(purpose) => {
                orb.runtime().capture((&name, id), &hosted, purpose);
                return None;
            }
        };
        Some(Report { name, id, ending })
    }
}

impl Hosted {
    /// A failed execution has no update, so it has changed nothing here.
    pub(crate) fn execute(&self, execution: Execution, caller: Option<Caller>) -> ExecutionResult {
        let Execution { operation, is_json, arguments, format, recorder } = execution;
        let arguments = Values { bytes: arguments.into(), objects: Vec::new() };
        let request = Request { orb: None, operation, format: Format::of(is_json), arguments };
        let executing = Executing { caller, recorder: recorder.into() };
        let executed =
            guarded(|| EXECUTING.set(&executing, || self.machine.execute(&request, format)));
        let recorder = executing.recorder.into_inner();
        match executed.and_then(|(response, update)| Ok((response.0?.bytes, update))) {
            Ok((result, update)) => recorder.close(Ok(result.into()), update.map(Into::into)),
            Err(error) => recorder.close(Err(error), None),
        }
    }

    pub(crate) fn apply(&self, format: u32, update: &[u8]) -> Result<()> {
        guarded(|| self.machine.apply(format, update))
    }

    fn restore(&self, format: u32, image: Image) -> Result<(), String> {
        let image = match image {
            Image::Held(bytes) => bytes,
            Image::Stored(file) => {
                let path = self.folder.as_ref().ok_or("the replica has no folder")?.path.join(file);
                Bytes::from(fs::read(&path).map_err(|it| format!("{}: {it}", path.display()))?)
            }
        };
        self.machine.restore(format, state_in(&image).ok_or("the stored snapshot was cut short")?)
    }
}

impl Report {
    pub fn give_to(self, broker: &mut Broker, now: Time) {
        let Self { name, id, ending } = self;
        match ending {
            Ending::Executed(result) => broker.executed(now, (&name, id), result),
            Ending::Finished(outcome) => {
                // A state that a task has failed on is unlike the others', so its replica ends.
                if outcome.is_err() {
                    broker.end_replica(&name, outcome);
                }
                broker.finish_task(now, (&name, id));
            }
        }
    }
}

impl Runtime {
    pub(super) fn nest(&self, name: &str, task: TaskId, step: Step) -> Outcome {
        let (waiter, answer) = oneshot::channel();
        let nested = self.with(|state| {
            state.broker.nest(now(), (name, task), step)?;
            state.hosting.waiters.insert((name.into(), task), waiter);
            Ok::<_, Error>(())
        });
        // The execution counts for nothing from here on. One that retried would hold up its replica.
        if nested.is_err() && cfg!(panic = "unwind") && !thread::panicking() {
            resume_unwind(Box::new("this execution is void"));
        }
        nested?;
        self.workers.while_blocked(|| answer.recv()).expect("the broker answers each nested call")
    }
}

pub(super) fn guarded<T>(action: impl FnOnce() -> Result<T, String>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(action)).map_err(|panic| panicked(&*panic))?;
    outcome.map_err(|cause| Error::new(ErrorKind::Failed, Completion::MayHaveRun, cause))
}
