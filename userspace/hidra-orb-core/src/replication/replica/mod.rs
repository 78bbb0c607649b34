//! One replica of one object: its roles, and the inputs that change them.

mod following;
mod group;
mod seeking;
mod serving;
mod state;
mod takeover;
mod tasks;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use self::following::Follower;
use self::seeking::Seeker;
pub use self::state::{PendingReply, ReplicaState};
use self::takeover::Successor;
pub use self::work::{Continuation, Execution, Purpose, Script, Task, TaskId};
use super::context::Context;
use super::metadata::Metadata;
use super::record::{RequestId, Session};
use super::serializer::Serializer;
use super::status::{Origin, RecoveredState, Stage, Status};
use super::wire::{Absence, Kind, LogPosition, MemberStatus, Note, Reply};
use crate::{Error, ErrorKind, Event, Interface, Peer, Time, Transport};

/// A lease can come back without an event, so a replica that waits for one looks again.
const LEASE_POLL: Time = Time::from_millis(10);

enum Role {
    /// It is to create the object, unless that exists.
    Founding,
    /// It is not current, and waits to be seeded, or to resume.
    Seeking(Seeker),
    /// It takes the serializer's records. It is current once one of them adds it to the in-sync set.
    Following(Follower),
    /// It is to be the serializer, and gathers the longest log.
    Succeeding(Successor),
    Leading(Box<Serializer>),
    /// It has left the group, for a reason or on request, or its port has ended.
    Ended(Result<(), Error>),
}

pub struct Replica {
    /// It outlasts the port.
    id: u64,
    kind: Kind,
    state: ReplicaState,
    role: Role,
    /// Its place in the group, until it has asked to leave.
    pub membership: Option<u32>,
    /// The clients that wait to hear of an epoch past this.
    locators: BTreeMap<Peer, u64>,
    /// Those that have called here, and must hear if it stops serving.
    callers: BTreeSet<Peer>,
    /// The executions that wait for a nested call.
    nesting: BTreeMap<RequestId, TaskId>,
    lease_poll: Option<Time>,
    /// What the driver was last told.
    reported: Option<(Stage, u64, bool)>,
}

impl Replica {
    pub fn new(name: String, interface: &'static Interface, format: u32, origin: Origin) -> Self {
        let seeking = Role::Seeking(Seeker::default());
        let (id, metadata, role) = match origin {
            Origin::Create { seed, min_replicas, style } => {
                (seed, Metadata::new(seed, min_replicas, style), Role::Founding)
            }
            Origin::Join { seed } => (seed, Metadata::default(), seeking),
            Origin::Return(RecoveredState { id, metadata }) => (id, *metadata, seeking),
        };
        Self {
            id,
            kind: Kind { interface: interface.id.into(), format },
            state: ReplicaState::new(name, interface, metadata),
            role,
            membership: None,
            locators: BTreeMap::new(),
            callers: BTreeSet::new(),
            nesting: BTreeMap::new(),
            lease_poll: None,
            reported: None,
        }
    }

    pub fn handle_joined(&mut self, cx: &mut Context, peer: Peer, stamp: u64) {
        self.state.group.handle_joined(cx.me, peer, stamp);
        self.read_notes(cx);
    }

    /// A member's port is fenced, or it has stopped serving, before anyone hears this.
    pub fn handle_left(&mut self, cx: &mut Context, peer: Peer, stamp: u64) {
        self.state.group.handle_left(peer, stamp);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_left(&mut self.state, cx, peer),
            Role::Succeeding(successor) => successor.excuse(peer),
            Role::Following(follower) => {
                follower.is_orphaned |= follower.serializer == peer;
                if follower.is_orphaned {
                    self.consider_takeover(cx);
                }
            }
            Role::Seeking(seeker) => seeker.forget_donor(peer),
            Role::Founding | Role::Ended(_) => {}
        }
        self.read_notes(cx);
    }

    pub fn handle_note(&mut self, cx: &mut Context, from: Peer, stamp: u64, note: Note) {
        self.state.group.receive(from, stamp, note);
        self.read_notes(cx);
    }

    /// Acts on the end of any peer. Says whether that matters here.
    pub fn handle_gone(&mut self, peer: Peer) -> bool {
        self.locators.remove(&peer);
        self.callers.remove(&peer);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_gone(&mut self.state, peer),
            _ => false,
        }
    }

    /// Does all that has become possible.
    pub fn advance(&mut self, cx: &mut Context, transport: &mut dyn Transport) {
        match &self.role {
            _ if self.state.group.since.is_none() => {}
            Role::Founding => self.consider_founding(cx),
            Role::Seeking(_) => self.consider_resuming(cx),
            Role::Succeeding(_) => self.consider_leading(cx),
            Role::Following(_) | Role::Leading(_) | Role::Ended(_) => {}
        }
        if let Role::Leading(serializer) = &mut self.role {
            serializer.excuse_outage(&self.state, cx.now, || transport.may_serve());
            serializer.advance(&mut self.state, cx);
        }
        self.acknowledge(cx);
        self.answer_locators(cx);
        // The lease is tested last, so it was good when the reads ran and the records committed.
        self.lease_poll = None;
        if self.state.owes_replies() {
            match transport.may_serve() {
                true => self.state.release_replies(cx),
                false => self.lease_poll = Some(cx.now + LEASE_POLL),
            }
        }
        self.start_tasks(cx);
        if let Role::Ended(_) = self.role {
            self.membership.take().into_iter().for_each(|it| transport.leave(it));
        } else if self.state.group.since.is_some() {
            let status = self.member_status();
            self.state.group.announce(cx, &status);
        }
        self.report(cx);
    }

    pub fn awaits_lease(&self) -> bool {
        self.lease_poll.is_some()
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.role {
            Role::Leading(it) => it.deadline().into_iter().chain(self.lease_poll).min(),
            _ => self.lease_poll,
        }
    }

    /// Stops serving for good. The others go on as after a crash, once it has left the group.
    pub fn end(&mut self, cx: &mut Context, outcome: Result<(), Error>) {
        if let Role::Ended(first) = &mut self.role {
            // A servant can still fail after its port has ended, and must then not come back.
            if first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed) {
                *first = outcome;
            }
            return;
        }
        let former = std::mem::replace(&mut self.role, Role::Ended(outcome));
        self.state.cancel_replies(|_| true).for_each(drop);
        self.abandon_nested_calls(cx);
        self.locators.clear();
        self.state.parked.clear();
        for client in std::mem::take(&mut self.callers) {
            if let Role::Leading(it) = &former {
                cx.reply(client, self.state.identity(), Reply::Deposed { epoch: it.epoch() });
            }
            cx.reply(client, self.state.identity(), Reply::Absent(Absence::Blank));
        }
    }

    /// Whether it has ended and asked to leave, and its servant has the state of its whole log.
    pub fn is_spent(&self) -> bool {
        matches!(self.role, Role::Ended(_))
            && self.membership.is_none()
            && self.state.work.len() == 0
    }

    /// Until its in-sync set is committed, a replica that this lists may not know that it is in sync.
    pub fn doubts_in_sync_set(&self, me: Peer) -> bool {
        self.is_current(me) && self.state.commit < self.state.metadata.in_sync_index
    }

    pub fn is_last(&self, me: Peer, leaving: &[Peer]) -> bool {
        let mut in_sync = self.state.metadata.in_sync.iter().map(|member| member.peer);
        self.is_current(me)
            && !in_sync.any(|peer| self.state.is_still_in_sync(peer) && !leaving.contains(&peer))
    }

    pub fn into_recovered(self) -> RecoveredState {
        RecoveredState { id: self.id, metadata: Box::new(self.state.metadata) }
    }

    pub fn status(&self, me: Peer) -> Status {
        let ReplicaState { metadata, log, commit, work, .. } = &self.state;
        Status {
            stage: self.stage(me),
            instance: metadata.instance,
            replicas: metadata.in_sync.iter().map(|member| member.peer).collect(),
            min_replicas: metadata.min_replicas,
            end: metadata.end,
            commit: *commit,
            applied: work.applied(metadata.end),
            logged: log.len(),
            retained_results: metadata.retained_results(),
            intents: metadata.intents.len(),
            style: metadata.style,
            prepared_for: metadata.prepared.as_ref().map(|(coordinator, _)| match coordinator {
                Session::Object(object) => object.name.clone(),
                Session::Client(peer) => peer.to_string(),
            }),
            halted: metadata.halted.clone(),
        }
    }

    /// Its metadata, as it would go to a new replica.
    pub fn encode_metadata(&self) -> Vec<u8> {
        self.state.metadata.encode()
    }

    fn stage(&self, me: Peer) -> Stage {
        match &self.role {
            Role::Founding => Stage::Waiting,
            Role::Seeking(seeker) if seeker.is_downloading() => Stage::Seeding,
            Role::Seeking(_) if self.has_state() => Stage::Dormant,
            Role::Seeking(_) => Stage::Waiting,
            Role::Following(_) if !self.state.metadata.is_in_sync(me) => Stage::Seeding,
            Role::Following(_) | Role::Succeeding(_) => Stage::Cohort,
            Role::Leading(_) => Stage::Serializer,
            Role::Ended(outcome) => Stage::Ended(outcome.clone()),
        }
    }

    fn is_current(&self, me: Peer) -> bool {
        self.stage(me).is_current()
    }

    fn has_state(&self) -> bool {
        self.state.metadata.end > 0
    }

    fn position(&self) -> LogPosition {
        let Metadata { epoch, end, ref in_sync, .. } = self.state.metadata;
        let is_in_sync = in_sync.iter().any(|member| member.replica == self.id);
        LogPosition { epoch, end, is_in_sync, replica: self.id }
    }

    fn member_status(&self) -> MemberStatus {
        let instance = self.state.metadata.instance;
        match self.role {
            Role::Founding => MemberStatus::Founding,
            Role::Seeking(_) if self.has_state() => {
                MemberStatus::Stale { instance, position: self.position() }
            }
            Role::Seeking(_) => MemberStatus::Blank { replica: self.id },
            Role::Ended(_) => MemberStatus::Foreign,
            _ => MemberStatus::Live { instance, kind: self.kind.clone() },
        }
    }

    fn read_notes(&mut self, cx: &mut Context) {
        while let Some((from, note)) = self.state.group.next_note() {
            match (note, &mut self.role) {
                (_, Role::Ended(_)) => {}
                (Note::MemberStatus(status), _) => self.handle_member_status(cx, from, status),
                (Note::Takeover { epoch, end }, _) => self.handle_takeover(cx, from, epoch, end),
                (Note::Tail { epoch, after, records }, Role::Succeeding(successor)) => {
                    successor.handle_tail(&mut self.state, epoch, after, records);
                }
                (Note::Report { epoch, end }, Role::Succeeding(successor)) => {
                    successor.handle_report(from, epoch, end);
                }
                (Note::Order { epoch, order }, _) => self.handle_order(cx, from, epoch, order),
                (Note::Progress { epoch, progress }, Role::Leading(it)) if it.epoch() == epoch => {
                    it.handle_progress(&mut self.state, cx, from, progress);
                }
                _ => {}
            }
            self.state.mismatch.take().into_iter().for_each(|error| self.end(cx, Err(error)));
        }
    }

    fn report(&mut self, cx: &mut Context) {
        let news = Some((
            self.stage(cx.me),
            self.state.metadata.in_sync_index,
            self.doubts_in_sync_set(cx.me),
        ));
        if self.reported != news || self.is_spent() {
            self.reported = news;
            cx.events.push_back(Event::Changed(self.state.group.name.clone()));
        }
    }
}
