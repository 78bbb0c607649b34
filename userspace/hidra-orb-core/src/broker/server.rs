//! Serving calls.

use super::{Broker, Event};
use crate::adapter::DueResponse;
use crate::outbox::{oneway_cost, Kind};
use crate::wire::{Expects, Invocation, Message};
use crate::{limits, Completion, Error, ErrorKind, Interface, Job, JobId, ObjectId, Payload, Peer};
use crate::{Selector, Target, Time};

impl Broker {
    /// Makes a new object. The driver gets one hold on it.
    pub fn export(&mut self, interface: &'static Interface) -> Result<Target, Error> {
        let target = Target { owner: self.me, object: self.adapter.add(interface)? };
        self.exports.open(self.me, target.object);
        self.imports.receive(target, self.me);
        Ok(target)
    }

    /// The interface of one of this ORB's objects.
    pub fn interface(&self, object: ObjectId) -> Result<&'static Interface, Error> {
        self.adapter.interface(object)
    }

    /// Ends a job. The driver must have holds on the result's references for the moment.
    pub fn finish(&mut self, job: JobId, outcome: Result<Payload, Error>) {
        let Some((object, response)) = self.adapter.finish(job) else { return };
        self.respond(response, outcome);
        self.start_jobs(object);
        self.release(Target { owner: self.me, object });
    }

    pub(super) fn handle_call(&mut self, now: Time, from: Peer, call: Invocation, length: usize) {
        let Invocation { object, selector, expects, arguments } = call;
        let (response, deadline, call_chain) = match expects {
            Expects::Reply { call, patience_us, ancestors } => {
                (DueResponse::Reply(from, call), now + Time::from_micros(patience_us), ancestors)
            }
            Expects::Nothing => {
                (DueResponse::Window(from, oneway_cost(length) as u32), Time::MAX, vec![])
            }
        };
        self.retire_objects();
        let references = arguments.references.clone();
        self.adopt(from, &references);
        let admitted = self.welcome(from).and_then(|()| {
            let (id, operation) =
                (self.adapter.next_job(), self.adapter.interface(object)?.select(&selector)?);
            let is_json = matches!(selector, Selector::Name(_));
            let job = Job { id, object, operation, is_json, arguments, deadline, call_chain };
            self.adapter.admit(self.me, job, response)
        });
        match admitted {
            Ok(()) => {
                self.acquire(object);
                self.start_jobs(object);
            }
            Err(error) => {
                self.respond(response, Err(error));
                references.into_iter().for_each(|target| self.release(target));
            }
        }
    }

    pub(super) fn retire_objects(&mut self) {
        while let Some(object) = self.exports.poll_unreferenced() {
            self.adapter.remove(object);
            self.events.push_back(Event::Unreferenced(object));
        }
    }

    fn welcome(&self, caller: Peer) -> Result<(), Error> {
        if self.is_draining() {
            Err(Error::refused(ErrorKind::Gone, "the object's process is shutting down"))
        } else if self.outbox.is_backlogged(caller) {
            Err(Error::refused(ErrorKind::Busy, "too many replies to this process are waiting"))
        } else {
            Ok(())
        }
    }

    fn start_jobs(&mut self, object: ObjectId) {
        self.events.extend(std::iter::from_fn(|| self.adapter.start(object)).map(Event::Run));
    }

    fn respond(&mut self, response: DueResponse, outcome: Result<Payload, Error>) {
        let (caller, call) = match response {
            DueResponse::Reply(caller, call) => (caller, call),
            DueResponse::Window(caller, cost) => {
                return self.outbox.notify(caller, &Message::Consumed { cost })
            }
        };
        let backlogged = "too many replies to this process are waiting, so this one was dropped";
        let outcome = outcome.and_then(|result| match self.outbox.is_backlogged(caller) {
            true => Err(Error::new(ErrorKind::Busy, Completion::Ran, backlogged)),
            false => Ok(result),
        });
        let references = outcome.as_ref().map_or_else(|_| Vec::new(), |it| it.references.clone());
        let bytes = Message::Reply { call, outcome }.encode();
        if bytes.len() > limits::MESSAGE_BYTES {
            let error =
                Error::new(ErrorKind::TooLarge, Completion::Ran, "the result exceeds 16 MiB");
            return self.respond(response, Err(error));
        }
        let message_id = self.outbox.next_message_id();
        self.post(message_id, caller, Kind::Notice, bytes, references);
    }
}
