//! Making calls. None is ever sent twice, so none runs twice.

use super::{Broker, Event};
use crate::outbox::Kind;
use crate::wire::{Expects, Invocation, Message};
use crate::{limits, Ancestor, CallId, Completion, Error, ErrorKind, Payload, Peer, Selector};
use crate::{Target, Time};

/// A call to make. The driver must have holds on its target and its references for the moment.
#[derive(Debug)]
pub struct Request {
    /// The object.
    pub target: Target,
    /// The operation.
    pub selector: Selector,
    /// Its arguments.
    pub arguments: Payload,
    /// Whether it is over as soon as it is sent.
    pub is_oneway: bool,
    /// When to give up.
    pub deadline: Time,
    /// The call chain of the job that makes it, if any.
    pub ancestors: Vec<Ancestor>,
}

impl Broker {
    /// Starts a call. One [`Event::Finished`] follows, unless it is refused at once.
    pub fn call(&mut self, now: Time, request: Request) -> Result<CallId, Error> {
        let Request { target, selector, arguments, is_oneway, deadline, ancestors } = request;
        if deadline <= now {
            return Err(Error::refused(ErrorKind::TimedOut, "the deadline has already passed"));
        } else if self.calls.len() >= limits::CALLS || self.outbox.is_backlogged(target.owner) {
            return Err(Error::refused(ErrorKind::Busy, "too many calls are under way"));
        } else if !is_oneway && ancestors.len() >= limits::NESTING {
            let message = format!("calls are nested more than {} deep", limits::NESTING);
            return Err(Error::refused(ErrorKind::Cycle, message));
        }
        let call = CallId(self.outbox.next_message_id());
        let patience_us = (deadline - now).as_micros().try_into().unwrap_or(u64::MAX);
        let (kind, expects) = match is_oneway {
            true => (Kind::Oneway(target), Expects::Nothing),
            false => (Kind::Call(target), Expects::Reply { call, patience_us, ancestors }),
        };
        let references = arguments.references.clone();
        let invocation = Invocation { object: target.object, selector, expects, arguments };
        let bytes = Message::Call(invocation).encode();
        if bytes.len() > limits::MESSAGE_BYTES {
            return Err(Error::refused(ErrorKind::TooLarge, "the arguments exceed 16 MiB"));
        }
        self.post(call.0, target.owner, kind, bytes, references);
        self.calls.insert(call, target.owner, deadline);
        Ok(call)
    }

    /// Ends every call that this ORB has made.
    pub(super) fn abandon_calls(&mut self, kind: ErrorKind, message: &str) {
        self.calls.to(|_| true).into_iter().for_each(|call| self.fail(call, kind, message));
        self.replicate(|it, post| it.abandon_calls(post, kind, message));
    }

    pub(super) fn handle_reply(
        &mut self,
        from: Peer,
        call: CallId,
        outcome: Result<Payload, Error>,
    ) {
        let references = outcome.as_ref().map_or(&[][..], |result| &result.references);
        self.adopt(from, references);
        if self.calls.server(call) == Some(from) {
            self.conclude(call, outcome);
        } else {
            references.iter().for_each(|&target| self.release(target));
        }
    }

    pub(super) fn expire_calls(&mut self, now: Time) {
        while let Some((_, call)) = self.calls.earliest().filter(|&(deadline, _)| deadline <= now) {
            self.fail(call, ErrorKind::TimedOut, "the deadline passed");
        }
    }

    pub(super) fn fail_calls_to(&mut self, server: Peer) {
        for call in self.calls.to(|peer| peer == server) {
            self.conclude(call, Err(gone(server, Completion::MayHaveRun)));
        }
    }

    pub(super) fn conclude(&mut self, call: CallId, outcome: Result<Payload, Error>) {
        if self.calls.remove(call) {
            self.events.push_back(Event::Finished(call, outcome));
        }
    }

    fn fail(&mut self, call: CallId, kind: ErrorKind, message: &str) {
        let unsent = self.outbox.withdraw(call.0).map(|outgoing| self.cancel_post(&outgoing));
        let completion = unsent.map_or(Completion::MayHaveRun, |()| Completion::DidNotRun);
        self.conclude(call, Err(Error::new(kind, completion, message)));
    }
}

pub(super) fn gone(server: Peer, completion: Completion) -> Error {
    let message = format!("the object's process has ended, or node {} has left", server.node);
    Error::new(ErrorKind::Gone, completion, message)
}
