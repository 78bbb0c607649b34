//! Replicated objects. `docs/replication.md` has the protocol.
//!
//! An ORB has a [`Replica`] for each object that it hosts, and a [`Route`] for each that it calls.
//! Imports run one way: `replica` uses `serializer`, both use `state`, and that uses the log, the
//! metadata and `storage`.
//!
//! Assertions hold in release builds too, since a replica that has broken an invariant would spread
//! the damage to the others. They state only what this process guarantees by itself. What depends
//! on a peer, a disk or a program is checked, and refused with an error.

mod client;
mod context;
pub mod enrolment;
mod foreign;
mod index;
mod log;
mod metadata;
mod origin;
mod record;
mod recorder;
mod replica;
mod replicas;
#[cfg(test)]
mod samples;
mod serializer;
mod settings;
mod state;
mod status;
pub mod storage;
mod style;
mod timers;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use self::client::{CallPurpose, Route};
pub(crate) use self::context::{Context, NestedCall};
pub use self::index::Index;
pub use self::origin::{Origin, RecoveredState};
pub use self::record::{ExecutionResult, Identity, Invocation, Lineage, Outcome, Phase, Step};
pub use self::recorder::{Recorder, Replay};
pub(crate) use self::replica::Replica;
use self::replicas::{Handle, Replicas};
pub use self::settings::{Program, Settings};
pub use self::state::{Execution, Image, Servants, SnapshotPurpose, Task, TaskId};
pub use self::status::{name_nodes, Details, Stage, Status};
pub use self::style::Style;
use self::timers::Timers;
use self::wire::Absence;
pub use self::wire::LogPosition;
pub(crate) use self::wire::{GroupMessage, MemberStatus, Query, Reply};
use crate::outbox::MessageId;
use crate::wire::Message;
use crate::{CallId, Error, ErrorKind, Peer, Time, Transport};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Replica(Handle),
    /// By the object's instance.
    Route(u64),
}

#[derive(Default)]
pub(crate) struct Replication {
    replicas: Replicas,
    routes: BTreeMap<u64, Route>,
    memberships: BTreeMap<u32, Part>,
    /// The memberships that have served a search, and are to be left.
    to_leave: VecDeque<u32>,
    timers: Timers<Part>,
}

impl Replication {
    /// Has a replica join its group, unless it has ended. One that cannot join ends.
    pub fn host(
        &mut self,
        cx: &mut Context,
        name: &str,
        mut replica: Replica,
        transport: &mut dyn Transport,
    ) {
        replica.advance_membership(cx, transport);
        let membership = replica.membership;
        let part = Part::Replica(self.replicas.insert(name, replica));
        self.timers.wake(part);
        self.memberships.extend(membership.map(|it| (it, part)));
    }

    pub fn replica(&self, name: &str) -> Option<&Replica> {
        self.replicas.get(self.replicas.find(name)?)
    }

    /// A replica that is about to be given an input.
    pub fn replica_mut(&mut self, name: &str) -> Option<&mut Replica> {
        self.wake_replica(self.replicas.find(name)?)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.replicas.iter().map(|(_, replica)| replica.name())
    }

    /// It has left its group by then, so no membership leads to its handle.
    pub fn remove_if_finished(&mut self, name: &str) -> Option<Replica> {
        self.replica(name).filter(|it| it.is_finished())?;
        self.replicas.remove(name)
    }

    pub fn call(
        &mut self,
        cx: &mut Context,
        object: &Identity,
        (invocation, is_oneway): (Invocation, bool),
        deadline: Time,
    ) -> Result<CallId, Error> {
        let route = self.route(object);
        if route.is_full() {
            return Err(Error::refused(ErrorKind::Busy, "too many calls are under way"));
        }
        Ok(route.call(cx, CallPurpose::Program { invocation, is_oneway }, deadline, false))
    }

    pub fn handle_message(
        &mut self,
        cx: &mut Context,
        from: Peer,
        message: Message,
        servants: &mut dyn Servants,
    ) {
        match message {
            Message::Query { object, query } => {
                cx.outbox.offer_batches(from);
                self.handle_queries(cx, (from, &object), [query], servants);
            }
            Message::Queries { object, queries } => {
                cx.outbox.handle_takes_batches(from);
                self.handle_queries(cx, (from, &object), queries, servants);
            }
            Message::Replicated { object, reply } => {
                self.handle_replies(cx, (from, &object), [reply])
            }
            Message::Replies { object, replies } => {
                self.handle_replies(cx, (from, &object), replies)
            }
            Message::GroupMessage { name, stamp, message } => {
                match (self.replica_mut(&name), message) {
                    (Some(replica), message) => {
                        replica.handle_group_message(cx, from, stamp, message)
                    }
                    (None, GroupMessage::MemberStatus(status))
                        if status != MemberStatus::Foreign =>
                    {
                        let message = GroupMessage::MemberStatus(MemberStatus::Foreign);
                        cx.send(from, &Message::GroupMessage { name, stamp, message });
                    }
                    (None, _) => {}
                }
            }
            Message::ForeignGroupMessage { name, stamp, tags } => {
                foreign::refuse(cx, self.replica_mut(&name), (from, &name, stamp), tags);
            }
            _ => {}
        }
    }

    pub fn handle_sent(
        &mut self,
        cx: &mut Context,
        instance: u64,
        message_id: MessageId,
        calls: RangeInclusive<CallId>,
    ) {
        if let Some(route) = self.routes.get_mut(&instance) {
            route.handle_sent(cx, message_id, calls);
        }
    }

    pub fn handle_gone(&mut self, cx: &mut Context, peer: Peer) {
        for (handle, replica) in self.replicas.iter_mut() {
            if replica.handle_gone(peer) {
                self.timers.wake(Part::Replica(handle));
            }
        }
        for (&instance, route) in &mut self.routes {
            if route.handle_gone(cx, peer) {
                self.timers.wake(Part::Route(instance));
            }
        }
    }

    pub fn handle_fenced(&mut self, peer: Peer) {
        self.routes.values_mut().for_each(|route| route.handle_fenced(peer));
    }

    pub fn handle_joined(&mut self, cx: &mut Context, membership: u32, peer: Peer, stamp: u64) {
        match self.memberships.get(&membership).copied() {
            Some(Part::Replica(handle)) => {
                self.wake_replica(handle)
                    .into_iter()
                    .for_each(|it| it.handle_joined(cx, peer, stamp));
            }
            Some(Part::Route(instance)) => {
                self.known_route(instance)
                    .into_iter()
                    .for_each(|it| it.handle_caught_up(membership));
                self.memberships.remove(&membership);
                self.to_leave.push_back(membership);
            }
            None => {}
        }
    }

    pub fn handle_left(&mut self, cx: &mut Context, membership: u32, peer: Peer, stamp: u64) {
        if let Some(Part::Replica(handle)) = self.memberships.get(&membership).copied() {
            self.wake_replica(handle).into_iter().for_each(|it| it.handle_left(cx, peer, stamp));
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.timers.handle_timeout(now);
    }

    /// Wakes the replicas that wait for the lease.
    pub fn handle_lease(&mut self) {
        let waiting = self.replicas.iter().filter(|(_, replica)| replica.awaits_lease());
        waiting.for_each(|(handle, _)| self.timers.wake(Part::Replica(handle)));
    }

    pub fn wake_replicas(&mut self) {
        self.replicas.iter().for_each(|(handle, _)| self.timers.wake(Part::Replica(handle)));
    }

    pub fn abandon_calls(&mut self, cx: &mut Context, kind: ErrorKind, message: &str) {
        for (&instance, route) in self.routes.iter_mut().filter(|(_, route)| !route.is_idle()) {
            route.abandon(cx, kind, message);
            self.timers.wake(Part::Route(instance));
        }
    }

    pub fn advance(&mut self, cx: &mut Context, transport: &mut dyn Transport) {
        self.to_leave.drain(..).for_each(|membership| transport.leave(membership));
        loop {
            while let Some(nested_call) = cx.nested_calls.pop_front() {
                self.route_nested_call(cx, nested_call);
            }
            let Some(part) = self.timers.next_due() else { return };
            let deadline = match part {
                Part::Replica(handle) => self.replicas.get_mut(handle).and_then(|replica| {
                    let membership = replica.membership;
                    replica.advance(cx, transport);
                    if replica.membership != membership {
                        membership.and_then(|left| self.memberships.remove(&left));
                        self.memberships.extend(replica.membership.map(|it| (it, part)));
                    }
                    replica.deadline()
                }),
                Part::Route(instance) => self.routes.get_mut(&instance).and_then(|route| {
                    self.memberships.extend(route.advance(cx, transport).map(|it| (it, part)));
                    route.deadline()
                }),
            };
            self.timers.set_alarm(part, deadline);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timers.deadline()
    }

    /// Whether no call to a replicated object is under way.
    pub fn is_idle(&self) -> bool {
        self.routes.values().all(Route::is_idle)
    }

    fn handle_queries(
        &mut self,
        cx: &mut Context,
        (from, object): (Peer, &Identity),
        queries: impl IntoIterator<Item = Query>,
        servants: &mut dyn Servants,
    ) {
        let mut replica = self.replica_mut(&object.name);
        for query in queries {
            match &mut replica {
                Some(replica) => replica.handle_query(cx, (from, object), query, servants),
                None => cx.reply(from, object.clone(), query.refusal(Absence::Blank)),
            }
        }
    }

    fn handle_replies(
        &mut self,
        cx: &mut Context,
        (from, object): (Peer, &Identity),
        replies: impl IntoIterator<Item = Reply>,
    ) {
        if let Some(route) = self.known_route(object.instance) {
            replies.into_iter().for_each(|reply| route.handle_reply(cx, from, reply));
        }
    }

    fn wake_replica(&mut self, handle: Handle) -> Option<&mut Replica> {
        self.replicas.get_mut(handle).inspect(|_| self.timers.wake(Part::Replica(handle)))
    }

    fn route_nested_call(&mut self, cx: &mut Context, nested_call: NestedCall) {
        match nested_call {
            NestedCall::Start {
                parent,
                target,
                request_id,
                floor,
                invocation,
                is_repeated,
                is_patient,
            } => {
                let purpose =
                    CallPurpose::Nested { invocation, request_id, floor, parent, is_patient };
                self.route(&target).call(cx, purpose, Time::MAX, is_repeated);
            }
            NestedCall::Forget { target, session, floor } => {
                self.route(&target).release_results(cx.now, session, floor);
            }
            NestedCall::Answer { parent, sequence, outcome } => {
                if let Some(replica) = self.replica_mut(&parent.object) {
                    replica.handle_answer(cx, parent, sequence, outcome);
                }
            }
        }
    }

    fn route(&mut self, object: &Identity) -> &mut Route {
        self.timers.wake(Part::Route(object.instance));
        self.routes.entry(object.instance).or_insert_with(|| Route::new(object.clone()))
    }

    fn known_route(&mut self, instance: u64) -> Option<&mut Route> {
        self.routes.get_mut(&instance).inspect(|_| self.timers.wake(Part::Route(instance)))
    }
}
