//! Running the broker's tasks on the replicas' states.

use std::collections::{BTreeMap, HashMap};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use hidra_orb_core::replication::{
    Execution, Index, Outcome, Product, Purpose, Step, Task, TaskId,
};
use hidra_orb_core::{Broker, Time};

use super::execution::{Executing, EXECUTING};
use super::machine::Machine;
use super::snapshot;
use crate::marshal::{Format, Values};
use crate::runtime::{now, panicked, Runtime};
use crate::servant::Request;
use crate::{Completion, Error, ErrorKind, Orb, Result};

/// So many comparisons of digests can be under way at once.
const DIGESTS: usize = 16;

/// What an ORB keeps for its replicas.
#[derive(Default)]
pub struct Hosting {
    pub(crate) machines: HashMap<String, Arc<dyn Machine>>,
    /// The threads that wait for a nested call, or for a snapshot.
    pub(crate) waiters: HashMap<(String, TaskId), oneshot::Sender<Outcome>>,
    pub(super) digests: HashMap<String, BTreeMap<Index, u64>>,
}

/// A task, with the state that it is for.
pub struct BoundTask {
    name: String,
    id: TaskId,
    task: Task,
    machine: Arc<dyn Machine>,
}

/// Tasks of one kind take about as long as each other: they have one interface, and run one
/// operation or else apply updates.
pub type TaskKind = (usize, Option<usize>);

/// What the broker has yet to hear of a task.
pub struct Report {
    name: String,
    id: TaskId,
    ending: Ending,
}

enum Ending {
    Executed(Product),
    Finished(Result<()>),
}

impl Hosting {
    pub fn bind(&self, name: String, id: TaskId, task: Task) -> Option<BoundTask> {
        Some(BoundTask { machine: self.machines.get(&name)?.clone(), name, id, task })
    }
}

impl BoundTask {
    /// One that handles a whole state has none.
    pub fn kind(&self) -> Option<TaskKind> {
        let interface = std::ptr::from_ref(self.machine.kind().0).addr();
        match &self.task {
            Task::Execute(execution) => Some((interface, Some(execution.operation))),
            Task::Apply(_) => Some((interface, None)),
            Task::Capture(_) | Task::Restore(_) => None,
        }
    }

    pub fn perform(self, orb: &Orb) -> Option<Report> {
        let Self { name, id, task, machine } = self;
        let ending = match task {
            Task::Execute(it) => Ending::Executed(execute(orb, (&name, id), &*machine, it)),
            Task::Apply(updates) => {
                Ending::Finished(guarded(|| updates.iter().try_for_each(|it| machine.apply(it))))
            }
            Task::Restore(image) => Ending::Finished(guarded(|| machine.restore(&image))),
            Task::Capture(purpose) => {
                orb.runtime().capture((&name, id), &*machine, purpose);
                return None;
            }
        };
        Some(Report { name, id, ending })
    }
}

impl Report {
    pub fn give_to(self, broker: &mut Broker, now: Time) {
        let Self { name, id, ending } = self;
        match ending {
            Ending::Executed(product) => broker.executed(now, (&name, id), product),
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
        self.relieve_this_thread();
        self.workers.while_blocked(|| answer.recv()).expect("the broker answers each nested call")
    }

    /// The contents of a snapshot file, with every write that this replica holds.
    pub fn save(&self, name: &str) -> Outcome {
        let (waiter, file) = oneshot::channel();
        let asked = self.with(|state| {
            let task = state.broker.save(name)?;
            state.hosting.waiters.insert((name.into(), task), waiter);
            Some(())
        });
        let message = format!("this replica of {name:?} has no state");
        asked.and_then(|()| file.recv().ok()).ok_or(Error::refused(ErrorKind::Lost, message))?
    }

    fn capture(&self, (name, id): (&str, TaskId), machine: &dyn Machine, purpose: Purpose) {
        let capture = guarded(|| machine.capture());
        self.with(|state| state.broker.finish_task(now(), (name, id)));
        match purpose {
            Purpose::Seed(metadata) => {
                let image = capture.and_then(|capture| guarded(|| capture(metadata)));
                self.with(|state| state.broker.seed(name, id, image.map(Into::into)));
            }
            Purpose::Audit(index) => {
                let Ok(bytes) = capture.and_then(|it| guarded(|| it(Vec::new()))) else {
                    // To a checked object, that is a state unlike the others.
                    return self.with(|state| state.broker.audited(name, index, 0));
                };
                let digest = snapshot::digest(&bytes);
                self.with(|state| {
                    let digests = state.hosting.digests.entry(name.into()).or_default();
                    digests.insert(index, digest);
                    (digests.len() > DIGESTS).then(|| digests.pop_first());
                    state.broker.audited(name, index, digest);
                });
                self.standing_changed.notify_all();
            }
            Purpose::Save => {
                let file = capture.and_then(|it| guarded(|| snapshot::write(machine, it)));
                let waiter = self.with(|state| state.hosting.waiters.remove(&(name.into(), id)));
                let _ = waiter.map(|waiter| waiter.send(file.map(Into::into)));
            }
        }
    }
}

/// A failed execution has no update, so it has changed nothing here.
fn execute(
    orb: &Orb,
    (name, task): (&str, TaskId),
    machine: &dyn Machine,
    Execution { operation, is_json, arguments, recorder }: Execution,
) -> Product {
    let arguments = Values { bytes: arguments.into(), objects: Vec::new() };
    let request = Request { orb: None, operation, format: Format::of(is_json), arguments };
    let executing =
        Executing { orb: orb.clone(), name: name.into(), task, recorder: recorder.into() };
    let executed = guarded(|| EXECUTING.set(&executing, || machine.execute(&request)));
    let recorder = executing.recorder.into_inner();
    match executed.and_then(|(response, update)| Ok((response.0?.bytes, update))) {
        Ok((result, update)) => recorder.close(Ok(result.into()), update.map(Into::into)),
        Err(error) => recorder.close(Err(error), None),
    }
}

fn guarded<T>(action: impl FnOnce() -> Result<T, String>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(action)).map_err(|panic| panicked(&*panic))?;
    outcome.map_err(|cause| Error::new(ErrorKind::Failed, Completion::MayHaveRun, cause))
}
