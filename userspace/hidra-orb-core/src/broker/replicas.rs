//! The broker's interface to replicated objects.

use bytes::Bytes;

use super::Broker;
use crate::replication::storage::{Chunk, Found, Queue};
use crate::replication::{Context, Identity, Index, Invocation, Origin, RecoveredState, Replica};
use crate::replication::{
    ExecutionResult, Phase, Program, Replication, Stage, Status, Step, TaskId,
};
use crate::{limits, CallId, Error, ErrorKind, Event, Peer, Selector, Time, Transport};

impl Broker {
    /// Starts a call to a replicated object. One `Finished` follows, unless it is refused at once.
    pub fn call_replicated(
        &mut self,
        now: Time,
        object: &Identity,
        (selector, arguments): (Selector, Bytes),
        is_oneway: bool,
        deadline: Time,
    ) -> Result<CallId, Error> {
        let invocation =
            Invocation { selector, arguments, ancestors: Vec::new(), phase: Phase::Whole };
        if invocation.bytes() > limits::REPLICATED_BYTES {
            return Err(Error::refused(ErrorKind::TooLarge, "the arguments exceed 4 MiB"));
        }
        self.now = now;
        self.replicate(|it, cx| it.call(cx, object, (invocation, is_oneway), deadline))
    }

    /// Becomes a replica of the object with this name.
    pub fn host(
        &mut self,
        name: &str,
        program: Program,
        origin: Origin,
        transport: &mut impl Transport,
    ) -> Result<(), Error> {
        if self.replication.replica(name).is_some() {
            let message = format!("this process already has a replica of {name:?}");
            return Err(Error::refused(ErrorKind::AlreadyBound, message));
        }
        let replica = Replica::new(name.into(), program, origin);
        self.replicate(|it, cx| it.host(cx, name, replica, transport));
        match self.replica_status(name).map(|status| status.stage) {
            Some(Stage::Ended(outcome)) => outcome,
            _ => Ok(()),
        }
    }

    /// Takes in a replica from an earlier port. With an `ending` it stays ended, and can be saved.
    pub fn rehost(
        &mut self,
        name: &str,
        program: Program,
        recovered: RecoveredState,
        ending: Option<Result<(), Error>>,
        transport: &mut impl Transport,
    ) {
        let mut replica = Replica::new(name.into(), program, Origin::Return(recovered.into()));
        self.replicate(|it, cx| {
            ending.into_iter().for_each(|outcome| replica.end(cx, outcome));
            it.host(cx, name, replica, transport);
        });
    }

    /// Whether [`Self::take_recovered`] would leave no replica of this name.
    pub fn is_replica_finished(&self, name: &str) -> bool {
        self.replication.replica(name).is_none_or(Replica::is_finished)
    }

    /// Whether a replica must wait for the others, before [`Self::is_last_replica`] can be trusted.
    pub fn is_in_sync_set_unconfirmed(&self, name: &str) -> bool {
        self.replication
            .replica(name)
            .is_some_and(|replica| replica.is_in_sync_set_unconfirmed(self.me))
    }

    /// Whether the object would have no current replica without this one and those that are `leaving`.
    pub fn is_last_replica(&self, name: &str, leaving: &[Peer]) -> bool {
        self.replication.replica(name).is_some_and(|replica| replica.is_last(self.me, leaving))
    }

    /// The names of the replicas here.
    pub fn replicas(&self) -> Vec<String> {
        self.replication.names().map(String::from).collect()
    }

    /// What one of them is doing.
    pub fn replica_status(&self, name: &str) -> Option<Status> {
        self.replication.replica(name).map(|replica| replica.status(self.me))
    }

    /// Its results, intents and in-sync set, which are equal on replicas whose logs end alike.
    pub fn replica_metadata(&self, name: &str) -> Option<Vec<u8>> {
        self.replication.replica(name).map(Replica::encode_metadata)
    }

    /// Has a replica stop serving, and leave. This is due for each when the port is fenced.
    pub fn end_replica(&mut self, name: &str, outcome: Result<(), Error>) {
        self.with_replica(name, |replica, cx| replica.end(cx, outcome));
    }

    /// Has a replica hand over, flush its files and end. It stays enrolled.
    pub fn close_replica(&mut self, now: Time, name: &str) {
        self.with_replica(name, |replica, _| replica.close(now));
    }

    /// Has one leave the enrolment, delete its files and end.
    pub fn retire_replica(&mut self, name: &str) -> Result<(), Error> {
        self.with_replica(name, |replica, cx| replica.retire(cx)).unwrap_or(Ok(()))
    }

    /// Takes that back, as far as it has not happened.
    pub fn stop_retiring(&mut self, name: &str) {
        self.with_replica(name, |replica, _| replica.stop_retiring());
    }

    /// Has an object go on without the replicas of these nodes. This one must be its serializer, or
    /// else the newest of the dormant ones.
    pub fn drop_replicas(&mut self, name: &str, nodes: &[u32]) -> Result<(), Error> {
        let dropped = self.with_replica(name, |replica, cx| replica.drop_replicas(cx, nodes));
        dropped.unwrap_or_else(|| Err(no_replica(name)))
    }

    /// Gives a folder to a replica that has had none. `seed` must be random.
    pub fn attach(&mut self, name: &str, seed: u64, found: Found) {
        self.with_replica(name, |replica, cx| replica.attach(cx, seed, found));
    }

    /// Ends the actions of a `Store` event, or says why one has failed.
    pub fn stored(&mut self, now: Time, (name, queue): (&str, Queue), outcome: Result<(), String>) {
        self.now = now;
        self.with_replica(name, |replica, cx| replica.handle_stored(cx, queue, outcome));
    }

    /// Notes which nodes the charter has. Replicas on others will never return.
    pub fn handle_charter(&mut self, nodes: Vec<u32>) {
        if std::mem::replace(&mut self.charter, nodes) != self.charter {
            self.replication.wake_replicas();
        }
    }

    /// Takes out a replica that has ended, once its servant has done all its tasks.
    pub fn take_recovered(&mut self, name: &str) -> Option<RecoveredState> {
        self.replication.remove_if_finished(name).map(Replica::into_recovered)
    }

    /// Ends an `Execute` task. The tasks that waited for it start even before the next flush.
    pub fn executed(&mut self, now: Time, (name, task): (&str, TaskId), result: ExecutionResult) {
        self.now = now;
        self.with_replica(name, |replica, cx| replica.executed(cx, task, result));
    }

    /// Ends any other task, likewise.
    pub fn finish_task(&mut self, now: Time, (name, task): (&str, TaskId)) {
        self.now = now;
        self.with_replica(name, |replica, cx| replica.finish_task(cx, task));
    }

    /// Makes a nested call for an `Execute` task. One `Answered` follows, unless it is refused.
    pub fn nest(
        &mut self,
        now: Time,
        (name, task): (&str, TaskId),
        step: Step,
    ) -> Result<(), Error> {
        self.now = now;
        self.with_replica(name, |replica, cx| replica.nest(cx, task, step)).unwrap_or(Ok(()))
    }

    /// Gives a replica the next part of what a `Capture` task writes, or says why there is none.
    /// Unless that was the last, one `Answered` follows, whose error means that no more is wanted.
    pub fn write_image(&mut self, (name, task): (&str, TaskId), chunk: Result<Chunk, Error>) {
        if self.with_replica(name, |replica, cx| replica.write_image(cx, task, chunk)).is_none() {
            self.events.push_back(Event::Answered(name.into(), task, Err(no_replica(name))));
        }
    }

    /// Gives a replica the digest that one was to take.
    pub fn audited(&mut self, name: &str, index: Index, digest: u64) {
        self.with_replica(name, |replica, cx| replica.audited(cx, index, digest));
    }

    /// Asks for a `Capture` task. One that must be `whole` is refused with `Conflict` while nested
    /// calls are open, and is worth asking for again at once.
    pub fn save(&mut self, now: Time, name: &str, whole: bool) -> Result<TaskId, Error> {
        self.now = now;
        let task = self.with_replica(name, |replica, cx| replica.save(cx, whole));
        task.unwrap_or_else(|| Err(no_replica(name)))
    }

    /// Asks for one on every replica, at the index that it returns, if this is the serializer.
    pub fn audit(&mut self, name: &str) -> Option<Index> {
        self.with_replica(name, |replica, _| replica.audit())?
    }

    pub(super) fn replicate<R>(
        &mut self,
        input: impl FnOnce(&mut Replication, &mut Context) -> R,
    ) -> R {
        let Self { me, now, outbox, events, nested_calls, replication, charter, .. } = self;
        input(
            replication,
            &mut Context { me: *me, now: *now, charter, outbox, events, nested_calls },
        )
    }

    fn with_replica<R>(
        &mut self,
        name: &str,
        input: impl FnOnce(&mut Replica, &mut Context) -> R,
    ) -> Option<R> {
        self.replicate(|it, cx| it.replica_mut(name).map(|replica| input(replica, cx)))
    }
}

fn no_replica(name: &str) -> Error {
    Error::refused(ErrorKind::Lost, format!("this process has no replica of {name:?}"))
}
