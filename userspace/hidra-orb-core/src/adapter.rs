//! The objects that this ORB serves, and the calls that wait or run on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schedule::Schedule;
use crate::Time;
use crate::{limits, Ancestor, CallId, Error, ErrorKind, Interface, ObjectId, Payload, Peer};

/// Names a call within the ORB that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// A call for a servant to run.
#[derive(Debug)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// The object.
    pub object: ObjectId,
    /// The index of the operation in the object's interface.
    pub operation: usize,
    /// Whether the arguments and the result are in JSON.
    pub is_json: bool,
    /// The arguments. The driver gets one hold on each reference in them.
    pub arguments: Payload,
    /// When its caller has stopped waiting, at the latest.
    pub deadline: Time,
    /// The ancestors of the calls that it makes: its own, and itself.
    pub call_chain: Vec<Ancestor>,
}

/// What a caller is owed.
#[derive(Clone, Copy, Debug)]
pub enum DueResponse {
    Reply(Peer, CallId),
    Window(Peer, u32),
}

struct Admitted {
    object: ObjectId,
    operation: usize,
    bytes: usize,
    response: DueResponse,
}

pub struct Adapter {
    objects: BTreeMap<ObjectId, Schedule<Job>>,
    admitted: BTreeMap<JobId, Admitted>,
    bytes: usize,
    last_object: u64,
    last_job: u64,
}

impl Adapter {
    pub fn new(root: &'static Interface, seed: u64) -> Self {
        Self {
            objects: BTreeMap::from([(ObjectId::ROOT, Schedule::new(root))]),
            admitted: BTreeMap::new(),
            bytes: 0,
            last_object: seed >> 1,
            last_job: 0,
        }
    }

    pub fn add(&mut self, interface: &'static Interface) -> Result<ObjectId, Error> {
        if self.objects.len() > limits::OBJECTS {
            let message = format!("an ORB serves at most {} objects", limits::OBJECTS);
            return Err(Error::refused(ErrorKind::Busy, message));
        }
        self.last_object += 1;
        self.objects.insert(ObjectId(self.last_object), Schedule::new(interface));
        Ok(ObjectId(self.last_object))
    }

    pub fn remove(&mut self, object: ObjectId) {
        self.objects.remove(&object);
    }

    pub fn interface(&self, object: ObjectId) -> Result<&'static Interface, Error> {
        let absent = || Error::refused(ErrorKind::NoSuchObject, "the object no longer exists");
        self.objects.get(&object).map(Schedule::interface).ok_or_else(absent)
    }

    pub fn next_job(&mut self) -> JobId {
        self.last_job += 1;
        JobId(self.last_job)
    }

    /// Puts a job in its object's queue. `me` is this ORB.
    pub fn admit(&mut self, me: Peer, mut job: Job, response: DueResponse) -> Result<(), Error> {
        let Job { id, object, operation, .. } = job;
        let bytes = job.arguments.bytes.len();
        if self.admitted.len() >= limits::JOBS || self.bytes + bytes > limits::JOB_BYTES {
            return Err(Error::refused(ErrorKind::Busy, "the server has too many calls waiting"));
        }
        let schedule = self.objects.get_mut(&object).expect("the operation was selected");
        let ours = job.call_chain.iter().filter(|ancestor| ancestor.owner == me);
        let running = ours.filter_map(|ancestor| self.admitted.get(&ancestor.job));
        let outer: Vec<_> =
            running.filter(|it| it.object == object).map(|it| it.operation).collect();
        let interface = schedule.interface();
        if let Some(&outer) = outer.iter().find(|&&outer| interface.conflict(outer, operation)) {
            let [inner, outer] = [operation, outer].map(|it| interface.operations[it].name);
            let message = format!(
                "{}::{inner} would wait for ever for the {outer} that it is nested in; \
                 declare them concurrent, or make the call one-way",
                interface.name
            );
            return Err(Error::refused(ErrorKind::Cycle, message));
        }
        job.call_chain.push(Ancestor { owner: me, job: id });
        schedule.push_nested(operation, outer.len(), job);
        self.bytes += bytes;
        self.admitted.insert(id, Admitted { object, operation, bytes, response });
        Ok(())
    }

    /// The object's next job that may run.
    pub fn start(&mut self, object: ObjectId) -> Option<Job> {
        self.objects.get_mut(&object)?.start()
    }

    pub fn finish(&mut self, job: JobId) -> Option<(ObjectId, DueResponse)> {
        let Admitted { object, operation, bytes, response } = self.admitted.remove(&job)?;
        self.bytes -= bytes;
        self.objects.get_mut(&object)?.finish(operation);
        Some((object, response))
    }

    pub fn is_idle(&self) -> bool {
        self.admitted.is_empty()
    }
}
