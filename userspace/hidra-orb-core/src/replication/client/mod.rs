//! Calling one replicated object. A call is sent again whenever its replica goes, until one answers.

mod batch;
mod pending;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use self::batch::{withdraw, Batches};
pub use self::pending::CallPurpose;
use self::pending::Pending;
use self::search::{Finder, SearchStatus};
use super::context::{Context, NestedCall};
use super::record::{Identity, Outcome, RequestId, Session};
use super::wire::Reply;
use crate::deadlines::Deadlines;
use crate::outbox::MessageId;
use crate::{limits, CallId, Completion, DequeMap, Error, ErrorKind, Event, Payload, Peer};
use crate::{Time, Transport};

/// The most calls that are with the replicas at once. The rest wait here.
const WINDOW: usize = 1024;
/// A floor rides on the next call. Without one, it is sent after this.
const FORGET_DELAY: Time = Time::from_millis(100);
/// One that fails is sent again, ever later, since its object may never come back.
const MAX_FORGET_DELAY: Time = Time::from_secs(3600);

pub struct Route {
    finder: Finder,
    pending: DequeMap<CallId, Pending>,
    unsent: DequeMap<CallId, ()>,
    /// A read waits for the one-way calls before it, as it would on a plain object.
    oneways: BTreeSet<CallId>,
    deadlines: Deadlines,
    bytes: usize,
    /// The sessions that have results to release, with the floors of those that are objects.
    owed: BTreeMap<Session, u64>,
    forget_at: Option<Time>,
    /// The wait before a floor that has failed is sent again.
    retry_delay: Time,
}

impl Route {
    pub fn new(object: Identity) -> Self {
        Self {
            finder: Finder::new(object),
            pending: DequeMap::default(),
            unsent: DequeMap::default(),
            oneways: BTreeSet::new(),
            deadlines: Deadlines::default(),
            bytes: 0,
            owed: BTreeMap::new(),
            forget_at: None,
            retry_delay: FORGET_DELAY,
        }
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= limits::CALLS || self.bytes > limits::BACKLOG_BYTES
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn call(
        &mut self,
        cx: &mut Context,
        purpose: CallPurpose,
        deadline: Time,
        has_left: bool,
    ) -> CallId {
        let call = CallId(cx.outbox.next_message_id());
        let last = self.pending.last().map(|(last, _)| last);
        assert!(last < Some(call), "a session's sequence numbers must only grow");
        if let CallPurpose::Program { is_oneway: true, .. } = purpose {
            self.oneways.insert(call);
        }
        self.bytes += purpose.bytes();
        let (attempt, refusal) = (None, None);
        self.pending.insert(
            call,
            Pending { purpose, deadline, attempt, has_left, is_repeated: false, refusal },
        );
        self.unsent.insert(call, ());
        self.deadlines.insert(call, deadline);
        call
    }

    pub fn release_results(&mut self, now: Time, session: Session, floor: u64) {
        self.owe(session, floor, now + FORGET_DELAY);
    }

    fn owe(&mut self, session: Session, floor: u64, due: Time) {
        let owed = self.owed.entry(session).or_default();
        *owed = floor.max(*owed);
        self.forget_at = Some(self.forget_at.map_or(due, |at| at.min(due)));
    }

    /// The transport has accepted a message, with some of these calls.
    pub fn handle_sent(
        &mut self,
        cx: &mut Context,
        message_id: MessageId,
        calls: RangeInclusive<CallId>,
    ) {
        for (call, pending) in self.pending.range_mut(calls).filter(|it| it.1.is_in(message_id)) {
            if !std::mem::replace(&mut pending.has_left, true) && self.oneways.contains(&call) {
                cx.events.push_back(Event::Finished(call, Ok(Payload::default())));
                self.deadlines.remove(call, std::mem::replace(&mut pending.deadline, Time::MAX));
            }
        }
    }

    pub fn handle_reply(&mut self, cx: &mut Context, from: Peer, reply: Reply) {
        match reply {
            Reply::Located(location) => {
                if let Some(deposed) = self.finder.handle_located(location) {
                    self.retry(cx, deposed);
                }
            }
            Reply::Absent(absence) => {
                self.finder.handle_absent(from, absence);
                self.retry(cx, from);
            }
            Reply::Deposed { epoch } => {
                if self.finder.depose(epoch) {
                    self.retry(cx, from);
                }
            }
            Reply::Done { call, in_sync_index, outcome } => {
                self.finder.refresh(cx, from, in_sync_index);
                self.conclude(cx, call, outcome);
            }
            Reply::Refused { call, error } => self.handle_refused(cx, from, call, error),
            Reply::Volatile => self.finder.is_volatile = true,
            Reply::Awaiting(nodes) => self.finder.awaited = nodes,
        }
    }

    pub fn handle_fenced(&mut self, peer: Peer) {
        self.finder.handle_fenced(peer);
    }

    /// Says whether any call is under way.
    pub fn handle_gone(&mut self, cx: &mut Context, peer: Peer) -> bool {
        self.finder.handle_gone(peer);
        self.retry(cx, peer);
        !self.is_idle()
    }

    /// The node has seen the change that the search made.
    pub fn handle_caught_up(&mut self, membership: u32) {
        self.finder.handle_caught_up(membership);
    }

    /// Ends the program's calls.
    pub fn abandon(&mut self, cx: &mut Context, kind: ErrorKind, message: &str) {
        self.fail_all(cx, kind, message, |it| matches!(it.purpose, CallPurpose::Program { .. }));
    }

    /// Does all that has become possible. Returns the membership that it has begun to wait for.
    pub fn advance(&mut self, cx: &mut Context, transport: &mut dyn Transport) -> Option<u32> {
        while let Some((_, call)) = self.deadlines.earliest().filter(|it| it.0 <= cx.now) {
            let refusal = self.pending.get(call).and_then(|pending| pending.refusal.as_ref());
            let refusal = refusal.map(|error| (error.kind(), error.message().into()));
            let (kind, message) = refusal.unwrap_or_else(|| self.finder.obstacle());
            self.fail(cx, call, kind, &message);
        }
        if self.forget_at.take_if(|time| *time <= cx.now).is_some() {
            self.send_floors(cx);
        }
        if self.is_idle() {
            self.finder.cancel_search();
        }
        let (mut batches, floor, mut is_lost) = (Batches::default(), self.floor(), false);
        while self.pending.len() - self.unsent.len() < WINDOW {
            let Some((call, ())) = self.unsent.first() else { break };
            let is_read = self.pending.get(call).is_some_and(|pending| self.is_read(pending));
            if is_read && self.oneways.first().is_some_and(|&oneway| oneway < call) {
                break;
            }
            let is_for_any = is_read && !self.finder.has_primary();
            let Some((peer, epoch)) = self.finder.choose(cx.me, is_for_any) else {
                is_lost = true;
                break;
            };
            let pending = self.pending.get_mut(call).expect("an unsent call is pending");
            let query = pending.query(cx, call, floor, (!is_for_any).then_some(epoch));
            let message_id = batches.add(cx.outbox, (peer, call), query, pending.purpose.bytes());
            (pending.attempt, pending.is_repeated) = (Some((peer, message_id)), pending.has_left);
            self.unsent.remove(call);
        }
        batches.post(cx.outbox, self.finder.object());
        is_lost.then(|| self.search(cx, transport))?
    }

    pub fn deadline(&self) -> Option<Time> {
        let call = self.deadlines.earliest().map(|it| it.0);
        let search = self.finder.deadline().filter(|_| !self.unsent.is_empty());
        [call, self.forget_at, search].into_iter().flatten().min()
    }

    /// A call that may have run before waits for more replicas, and so learns whether it did. So does
    /// a one-way call, whose failure nobody would hear of.
    fn handle_refused(&mut self, cx: &mut Context, from: Peer, call: CallId, error: Error) {
        let Some(pending) = self.pending.get_mut(call) else { return };
        if pending.attempt.is_none_or(|(peer, _)| peer != from) {
            return;
        } else if !pending.is_repeated
            && !pending.purpose.is_patient()
            && !self.oneways.contains(&call)
        {
            return self.conclude(cx, call, Err(error));
        }
        pending.refusal = Some(error);
        self.send_again(cx, call);
    }

    /// A nested call is always recorded, so that each execution of its parent gets the same answer.
    fn is_read(&self, pending: &Pending) -> bool {
        match &pending.purpose {
            CallPurpose::Program { invocation, .. } => self.finder.is_local(&invocation.selector),
            CallPurpose::Nested { .. } | CallPurpose::Forget(_) => false,
        }
    }

    fn search(&mut self, cx: &mut Context, transport: &mut dyn Transport) -> Option<u32> {
        match self.finder.search(cx, transport) {
            SearchStatus::Undecided => {}
            SearchStatus::CatchingUp(membership) => return Some(membership),
            // A call that may have run waits for the object to wake, and so learns whether it did.
            SearchStatus::Unavailable => {
                let (kind, message) = self.finder.obstacle();
                let is_replaced = self.finder.is_replaced();
                let waits = |it: &Pending| match it.purpose {
                    CallPurpose::Program { .. } => it.has_left && kind == ErrorKind::Dormant,
                    // Its failure would be recorded for good, so "lost" is not sure enough.
                    CallPurpose::Nested { is_patient, .. } => {
                        (it.has_left && !is_replaced) || (is_patient && kind == ErrorKind::Dormant)
                    }
                    CallPurpose::Forget(_) => false,
                };
                self.fail_all(cx, kind, &message, |it| !waits(it));
            }
        }
        None
    }

    /// The program's lowest call that is not over.
    fn floor(&self) -> Option<u64> {
        let mut calls = self.pending.iter();
        calls
            .find(|(_, it)| matches!(it.purpose, CallPurpose::Program { .. }))
            .map(|(call, _)| call.0)
    }

    fn send_floors(&mut self, cx: &mut Context) {
        for (session, floor) in std::mem::take(&mut self.owed) {
            let sequence = match session {
                Session::Client(_) => self.floor().unwrap_or_else(|| cx.outbox.next_message_id()),
                Session::Object(_) => floor,
            };
            self.call(cx, CallPurpose::Forget(RequestId { session, sequence }), Time::MAX, false);
        }
    }

    /// Has the calls that were with a peer sent again.
    fn retry(&mut self, cx: &mut Context, peer: Peer) {
        let was_there = |it: &(CallId, &Pending)| it.1.attempt.is_some_and(|it| it.0 == peer);
        let calls = Vec::from_iter(self.pending.iter().filter(was_there).map(|it| it.0));
        calls.into_iter().for_each(|call| self.send_again(cx, call));
    }

    fn send_again(&mut self, cx: &mut Context, call: CallId) {
        let attempt = self.pending.get_mut(call).and_then(|pending| pending.attempt.take());
        attempt.into_iter().for_each(|(_, message_id)| withdraw(cx.outbox, message_id, call));
        self.unsent.insert(call, ());
    }

    fn fail_all(
        &mut self,
        cx: &mut Context,
        kind: ErrorKind,
        message: &str,
        which: impl Fn(&Pending) -> bool,
    ) {
        let calls = Vec::from_iter(self.pending.iter().filter(|it| which(it.1)).map(|it| it.0));
        calls.into_iter().for_each(|call| self.fail(cx, call, kind, message));
    }

    fn fail(&mut self, cx: &mut Context, call: CallId, kind: ErrorKind, message: &str) {
        let has_left = self.pending.get(call).is_some_and(|pending| pending.has_left);
        let completion = if has_left { Completion::MayHaveRun } else { Completion::DidNotRun };
        self.conclude(cx, call, Err(Error::new(kind, completion, message)));
    }

    fn conclude(&mut self, cx: &mut Context, call: CallId, outcome: Outcome) {
        let Some(pending) = self.pending.remove(call) else { return };
        self.bytes -= pending.purpose.bytes();
        self.unsent.remove(call);
        self.deadlines.remove(call, pending.deadline);
        let is_reported = self.oneways.remove(&call) && pending.has_left;
        pending
            .attempt
            .into_iter()
            .for_each(|(_, message_id)| withdraw(cx.outbox, message_id, call));
        assert!(
            self.unsent.len().max(self.deadlines.len()).max(self.oneways.len())
                <= self.pending.len(),
            "a call that is over is still tracked"
        );
        let may_be_retained = pending.has_left && !self.is_read(&pending);
        match pending.purpose {
            CallPurpose::Program { .. } => {
                if may_be_retained {
                    self.release_results(cx.now, Session::Client(cx.me), 0);
                }
                let result =
                    |bytes: bytes::Bytes| Payload { bytes: bytes.into(), references: vec![] };
                cx.events
                    .extend((!is_reported).then(|| Event::Finished(call, outcome.map(result))));
            }
            CallPurpose::Nested { request_id, parent, .. } => {
                cx.nested_calls.push_back(NestedCall::Answer {
                    parent,
                    sequence: request_id.sequence,
                    outcome,
                });
            }
            CallPurpose::Forget(RequestId { session, sequence }) => {
                match outcome.map_err(|it| it.kind()) {
                    Err(ErrorKind::Dormant | ErrorKind::TooFewReplicas) => {
                        // Floors that fail together count as one failure.
                        if self.forget_at.is_none() {
                            self.retry_delay = (self.retry_delay * 2).min(MAX_FORGET_DELAY);
                        }
                        self.owe(session, sequence, cx.now + self.retry_delay);
                    }
                    _ => self.retry_delay = FORGET_DELAY,
                }
            }
        }
    }
}
