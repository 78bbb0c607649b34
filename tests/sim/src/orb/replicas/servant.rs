//! The servants: they take their time over each task, and make nested calls.

use std::collections::BTreeMap;

use hidra_orb_core::replication::storage::{state_in, Chunk};
use hidra_orb_core::replication::{
    Execution, ExecutionResult, Image, Outcome, Recorder, Replay, Servants, SnapshotPurpose, Task,
    TaskId,
};
use hidra_orb_core::{Error, Selector};
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::history::{State, Write};
use super::{
    Action, Object, Process, Replicas, ACCOUNT, ADD, BANK, GET, LEDGER, LOOP, NAMES, SWAP,
};
use super::{ATOMIC_TRANSFER, NONDETERMINISTIC_TRANSFER, TRANSFER, VAULT};
use crate::orb::Slot;
use crate::{World, MS};

/// One replica's servant.
#[derive(Default)]
pub struct Servant {
    /// It tells this servant from the next in the same place.
    pub life: u64,
    /// Its state.
    pub state: State,
    /// The tasks that have started. Those other than executions have `None`.
    pub running: BTreeMap<TaskId, Option<Run>>,
    /// What is left of the snapshots that it is writing out.
    pub writing: BTreeMap<TaskId, Vec<u8>>,
}

/// An execution.
pub struct Run {
    write: Write,
    pub recorder: Recorder,
    /// How many nested calls it has made.
    calls: u64,
    /// Whether its transaction, if any, commits.
    verdict: Option<Result<(), Error>>,
}

/// The serial number of a call's `n`th nested call, from 1.
pub fn child_of(serial: u64, n: u64) -> u64 {
    (n << 32) + (serial << 34)
}

pub fn encode<B: From<Vec<u8>>>(value: &impl Serialize) -> B {
    postcard::to_stdvec(value).unwrap().into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).unwrap()
}

/// One slot's servants, for the calls that run as they arrive.
pub struct InlineServants<'a>(pub &'a mut Replicas, pub Slot);

impl InlineServants<'_> {
    fn state(&mut self, name: &str) -> &mut State {
        let object = NAMES.iter().position(|&it| it == name).unwrap();
        let servant = self.0.servants.get_mut(&(self.1, object)).unwrap();
        assert!(servant.running.is_empty(), "invariant 11: a call to {name} overlaps a task");
        &mut servant.state
    }
}

impl Servants for InlineServants<'_> {
    fn execute(&mut self, name: &str, mut it: Execution) -> ExecutionResult {
        let (serial, given): (u64, Option<u64>) = decode(&it.arguments);
        let (execution, seen) = (self.0.executions.len(), *self.state(name));
        let nonce = given.unwrap_or(execution as u64);
        let write = Write { serial, operation: it.operation, execution, nonce, seen };
        self.0.executions.push((self.1, write));
        self.0.inline_executions += 1;
        self.0.consider_waiting(write, &mut it.recorder);
        it.recorder.close(Ok(encode(&write)), (it.operation != GET).then(|| encode(&write)))
    }

    fn apply(&mut self, name: &str, _: u32, update: &[u8]) -> Result<(), Error> {
        let before = *self.state(name);
        *self.state(name) = self.0.history.apply(before, decode(update));
        Ok(())
    }
}

impl Replicas {
    /// A read that waits has nothing to tell as long as it sees the state that it saw first.
    fn consider_waiting(&mut self, read: Write, recorder: &mut Recorder) {
        if let Some((patience, first_seen)) = self.waiting.get_mut(&read.serial) {
            if *first_seen.get_or_insert(read.seen) == read.seen {
                recorder.wait_for_update(*patience);
            }
        }
    }

    pub(super) fn begin_task(
        &mut self,
        world: &mut World,
        process: &mut Process,
        object: Object,
        id: TaskId,
        task: Task,
    ) {
        let servant = self.servants.get_mut(&(process.slot, object)).unwrap();
        let operation = if let Task::Execute(it) = &task { Some(it.operation) } else { None };
        let overlaps = |run: &Option<Run>| match (run, operation) {
            (Some(run), Some(operation)) => ACCOUNT.conflict(run.write.operation, operation),
            _ => true,
        };
        assert!(!servant.running.values().any(overlaps), "invariant 11: {task:?} overlaps a task");
        let delay = [0, 0, MS / 10, 2 * MS][world.rng.usize(..4)];
        let later = world.now() + world.rng.u64(..=delay);
        match task {
            Task::Execute(Execution { operation, arguments, mut recorder, .. }) => {
                let (serial, given): (u64, Option<u64>) = decode(&arguments);
                let recalled = recorder.recall().filter(|_| operation != NONDETERMINISTIC_TRANSFER);
                let nonce = recalled.map(|it| decode(&it)).or(given).unwrap_or(world.rng.u64(..));
                recorder.drew(encode(&nonce));
                if operation == ATOMIC_TRANSFER {
                    recorder.begin_transaction().unwrap();
                }
                let (execution, seen) = (self.executions.len(), servant.state);
                let write = Write { serial, operation, execution, nonce, seen };
                self.consider_waiting(write, &mut recorder);
                let run = Run { write, recorder, calls: 0, verdict: None };
                self.servants
                    .get_mut(&(process.slot, object))
                    .unwrap()
                    .running
                    .insert(id, Some(run));
                self.executions.push((process.slot, write));
                process.plan(later, Action::Proceed(object, id));
            }
            task => {
                servant.running.insert(id, None);
                process.plan(later, Action::Finish(object, id, task));
            }
        }
    }

    /// Takes an execution to its next nested call, or to its end.
    pub(super) fn proceed(
        &mut self,
        world: &World,
        process: &mut Process,
        object: Object,
        id: TaskId,
    ) {
        let servant = self.servants.get_mut(&(process.slot, object)).unwrap();
        let run = servant.running.get_mut(&id).unwrap().as_mut().unwrap();
        let Write { serial, operation, nonce, .. } = run.write;
        if self.gated.contains(&serial) && !process.is_fenced {
            return self.at_the_gate.push((process.slot, object, id));
        }
        let children: &[_] = match operation {
            TRANSFER | NONDETERMINISTIC_TRANSFER => &[(LEDGER, ADD), (LEDGER, SWAP)],
            ATOMIC_TRANSFER => &[(LEDGER, SWAP), (VAULT, SWAP)],
            LOOP => &[([LEDGER, BANK][object], LOOP)],
            _ => &[],
        };
        let (task, now) = ((NAMES[object], id), process.now(world));
        loop {
            let replay = if let Some(&(target, operation)) = children.get(run.calls as usize) {
                run.calls += 1;
                let arguments = encode(&(child_of(serial % (1 << 30), run.calls), Some(nonce)));
                let selector = Selector::Fingerprint(operation as u64);
                Some(run.recorder.call(self.identities[target].clone(), selector, arguments))
            } else {
                let wants_commit =
                    operation != ATOMIC_TRANSFER || !self.aborts_some || nonce % 5 > 0;
                let refusal = wants_commit.then_some(()).ok_or_else(|| Error::failed("no"));
                run.verdict.get_or_insert_with(|| run.recorder.decide(wants_commit).and(refusal));
                run.recorder.tell_verdict()
            };
            match replay {
                Some(Replay::Known(_)) => {}
                Some(Replay::New(step)) => match process.broker.nest(now, task, step) {
                    Ok(()) => return,
                    Err(error) => run.recorder.answered(&Err(error)),
                },
                None => break,
            }
        }
        let Run { mut write, mut recorder, verdict, .. } =
            servant.running.remove(&id).unwrap().unwrap();
        // An execution that only repeats the serializer's goes by that one's number.
        write.execution = recorder.recall().map_or(write.execution, |it| decode(&it));
        recorder.drew(encode(&write.execution));
        let outcome: Outcome = verdict.unwrap().map(|()| encode(&write));
        let update = outcome.clone().ok().filter(|_| operation != GET);
        process.broker.executed(now, task, recorder.close(outcome, update));
    }

    pub(super) fn is_writing(&self, process: &Process, object: Object, id: TaskId) -> bool {
        self.servants[&(process.slot, object)].writing.contains_key(&id)
    }

    /// Gives the broker the next part of a snapshot, if that `is_wanted`.
    pub(super) fn write_image(
        &mut self,
        world: &mut World,
        process: &mut Process,
        (object, id): (Object, TaskId),
        is_wanted: bool,
    ) {
        let writing = &mut self.servants.get_mut(&(process.slot, object)).unwrap().writing;
        let Some(mut bytes) = writing.remove(&id).filter(|_| is_wanted) else { return };
        let rest =
            bytes.split_off(world.rng.usize(..=2 * bytes.len()).min(bytes.len()).min(256 << 10));
        let is_last = rest.is_empty();
        writing.extend((!is_last).then_some((id, rest)));
        process.broker.write_image((NAMES[object], id), Ok(Chunk { bytes: bytes.into(), is_last }));
    }

    pub(super) fn run_of(&mut self, process: &Process, object: Object, id: TaskId) -> &mut Run {
        let servant = self.servants.get_mut(&(process.slot, object)).unwrap();
        servant.running.get_mut(&id).unwrap().as_mut().unwrap()
    }

    pub(super) fn finish(
        &mut self,
        world: &mut World,
        process: &mut Process,
        object: Object,
        id: TaskId,
        task: Task,
    ) {
        let servant = self.servants.get_mut(&(process.slot, object)).unwrap();
        servant.running.remove(&id);
        process.broker.finish_task(process.now(world), (NAMES[object], id));
        match task {
            Task::Apply(_, updates) => {
                for update in updates {
                    servant.state = self.history.apply(servant.state, decode(&update));
                }
            }
            Task::Restore(_, Image::Held(image)) => {
                servant.state = decode(state_in(&image).unwrap())
            }
            Task::Restore(_, Image::Stored(path)) => {
                let image = self.disks.folders[&(process.port.node, object)].read(&path).unwrap();
                servant.state = decode(state_in(image).unwrap());
            }
            Task::Capture(SnapshotPurpose::Image) => {
                let mut snapshot: Vec<u8> = encode(&servant.state);
                snapshot.resize(snapshot.len() + self.padding, 0);
                servant.writing.insert(id, snapshot);
                self.images += 1;
                self.write_image(world, process, (object, id), true);
            }
            Task::Capture(SnapshotPurpose::Audit(index)) => {
                process.broker.audited(NAMES[object], index, servant.state as u64);
            }
            Task::Capture(_) | Task::Execute(_) => {}
        }
    }
}
