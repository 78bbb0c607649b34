//! One replica of one object: its roles, and the inputs that change them.

mod following;
mod learning;
mod leaving;
mod recovery;
mod reporting;
mod serving;
mod storing;
mod takeover;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};

use self::following::Follower;
use self::learning::Download;
use self::recovery::Creator;
use self::reporting::Summary;
use self::storing::Checkpoint;
use self::takeover::Takeover;
use super::context::Context;
use super::index::Index;
use super::log::Log;
use super::metadata::Metadata;
use super::origin::{Origin, RecoveredState};
use super::record::{Lineage, RequestId};
use super::serializer::Serializer;
use super::settings::{Program, Settings};
use super::state::{ReplicaState, TaskId};
use super::storage::{Contents, Found, Store};
use super::wire::GroupMessage;
use crate::{group_of, Error, Peer, Time, Transport};

/// A lease can come back without an event, so a replica that waits for one looks again.
const LEASE_POLL: Time = Time::from_millis(10);

enum Role {
    /// It is to create the object, unless that exists.
    Creating(Creator),
    /// It is not current, and waits to be offered the log or to recover, or is getting an image.
    OutOfSync(Option<Box<Download>>),
    /// It takes the serializer's records. It is current once one of them adds it to the in-sync set.
    Following(Follower),
    /// It is to be the serializer, and gathers the longest log.
    TakingOver(Takeover),
    Leading(Box<Serializer>),
    /// It has left the group, for a reason or on request, or its port has ended.
    Ended(Result<(), Error>),
}

pub struct Replica {
    state: ReplicaState,
    role: Role,
    /// Its place in the group, until it has asked to leave.
    pub membership: Option<u32>,
    /// Whether it has yet to give up that place for another.
    must_rejoin: bool,
    is_creator: bool,
    /// Whether it has told the group that its disk has failed.
    is_faulty: bool,
    checkpoint: Option<Checkpoint>,
    /// The record with which it began a lineage. Others give up their data for that, so they hear of
    /// it only once it is on the disk.
    lineage_index: Index,
    /// The tasks that wait to go on with an image.
    writing: BTreeSet<TaskId>,
    /// The clients that wait to hear of an epoch past this.
    locate_requests: BTreeMap<Peer, u64>,
    /// Those that have called here, and must hear if it stops serving.
    callers: BTreeSet<Peer>,
    /// The executions that wait for a nested call, and from when each counts as stalled.
    nesting: BTreeMap<RequestId, (TaskId, Time)>,
    lease_poll: Option<Time>,
    close_by: Option<Time>,
    /// What the driver was last told.
    reported: Option<Summary>,
}

impl Replica {
    pub fn new(name: String, program: Program, origin: Origin) -> Self {
        match origin {
            Origin::Create { seed, settings, found }
                if found.as_ref().is_none_or(Found::is_blank) =>
            {
                Self::creator(name, program, (seed, settings, found), None)
            }
            Origin::Restore { seed, settings, found, saved } => {
                let stored = found.iter().filter_map(|found| match &found.contents {
                    Contents::Intact(intact) => Some(intact.lineage()),
                    Contents::Nothing | Contents::Damaged(_) => None,
                });
                let superseded = saved.into_iter().chain(stored).collect();
                Self::creator(name, program, (seed, settings, found), Some(superseded))
            }
            Origin::Create { seed, found, .. } | Origin::Join { seed, found } => {
                let (metadata, log) = (Metadata::default(), Log::default());
                let mut replica = Self::out_of_sync(
                    name,
                    program,
                    RecoveredState { id: seed, metadata, log, store: None },
                );
                found.into_iter().for_each(|found| replica.load(seed, found));
                replica
            }
            Origin::Return(recovered) => Self::out_of_sync(name, program, *recovered),
        }
    }

    pub fn handle_joined(&mut self, cx: &mut Context, peer: Peer, stamp: u64) {
        if !self.must_rejoin {
            self.state.group.handle_joined(cx.me, peer, stamp);
            self.read_messages(cx);
        }
    }

    /// A member's port is fenced, or it has stopped serving, before anyone hears this.
    pub fn handle_left(&mut self, cx: &mut Context, peer: Peer, stamp: u64) {
        if self.must_rejoin {
            return;
        }
        self.state.group.handle_left(peer, stamp);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_left(&mut self.state, cx, peer),
            Role::TakingOver(takeover) => takeover.stop_awaiting(peer),
            Role::Following(follower) => {
                follower.is_orphaned |= follower.serializer == peer;
                if follower.is_orphaned {
                    self.consider_takeover(cx);
                }
            }
            Role::OutOfSync(Some(download)) if download.follower.serializer == peer => {
                self.stop_learning()
            }
            Role::OutOfSync(_) | Role::Creating(_) | Role::Ended(_) => {}
        }
        self.read_messages(cx);
    }

    pub fn handle_group_message(
        &mut self,
        cx: &mut Context,
        from: Peer,
        stamp: u64,
        message: GroupMessage,
    ) {
        self.state.group.receive(from, stamp, message);
        self.read_messages(cx);
    }

    /// A replica of the first release has a state of this object. Says whether this one gives way.
    pub fn yields_to_earlier_release(&mut self, cx: &mut Context, from: Peer) -> bool {
        let yields = matches!(self.role, Role::Creating(_) | Role::OutOfSync(_) | Role::Ended(_));
        if yields {
            let difference = format!(
                "an earlier release of HIDRA, on node {}; save the object, stop them all, and restore it",
                from.node
            );
            self.end(cx, Err(self.state.mismatch(&difference)));
        }
        yields
    }

    /// Acts on the end of any peer. Says whether that matters here.
    pub fn handle_gone(&mut self, peer: Peer) -> bool {
        self.locate_requests.remove(&peer);
        self.callers.remove(&peer);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_gone(&mut self.state, peer),
            _ => false,
        }
    }

    /// Does all that has become possible.
    pub fn advance(&mut self, cx: &mut Context, transport: &mut dyn Transport) {
        self.apply_ending(cx);
        self.check_disk(cx);
        if let Role::OutOfSync(_) = self.role {
            self.compare_lineages(cx);
        }
        match self.role {
            _ if self.state.group.since.is_none() => {}
            Role::Creating(creator) => self.consider_creating(cx, creator),
            Role::OutOfSync(None) => self.consider_recovering(cx),
            Role::OutOfSync(Some(_)) => self.report_download(cx),
            Role::TakingOver(_) => self.consider_leading(cx),
            Role::Following(_) | Role::Leading(_) | Role::Ended(_) => {}
        }
        self.suspend_stalled(cx);
        if let Role::Leading(serializer) = &mut self.role {
            serializer.extend_after_outage(&self.state, cx.now, || transport.may_serve());
            self.close_by.into_iter().for_each(|_| serializer.drain_briefly(cx.now));
            serializer.advance(&mut self.state, cx);
        }
        self.state.resume_reads(cx.now);
        if self.is_current(cx.me) {
            self.state.confirm_reads(cx);
        } else {
            self.state.confirming.stop_asking();
        }
        self.acknowledge(cx);
        self.answer_locate_requests(cx);
        // The lease is tested last, so it was good when the reads ran and the records committed.
        self.lease_poll = None;
        if self.state.owes_replies() {
            match transport.may_serve() {
                true => self.state.release_replies(cx),
                false => self.lease_poll = Some(cx.now + LEASE_POLL),
            }
        }
        self.apply_ending(cx);
        self.consider_closing(cx);
        self.advance_membership(cx, transport);
        self.advance_storage(cx);
        self.start_tasks(cx);
        if self.state.group.since.is_some() && self.membership.is_some() {
            let status = self.member_status();
            self.state.group.announce(cx, &status);
        }
        self.report(cx);
        self.assert_invariants();
    }

    fn assert_invariants(&self) {
        self.state.assert_invariants();
        match &self.role {
            Role::Leading(serializer) => serializer.assert_invariants(&self.state),
            Role::Ended(_) => {
                assert!(!self.state.has_pending_replies(), "an ended replica must answer no call");
            }
            _ => {}
        }
    }

    pub fn name(&self) -> &str {
        &self.state.group.name
    }

    pub fn awaits_lease(&self) -> bool {
        self.lease_poll.is_some()
    }

    pub fn deadline(&self) -> Option<Time> {
        let serializer = if let Role::Leading(it) = &self.role { it.deadline() } else { None };
        let store = self.state.store.as_ref().and_then(Store::deadline);
        let ack = if let Role::Following(it) = &self.role { it.acknowledge_at } else { None };
        let waiting = self.state.waiting_reads.deadline();
        let confirming = self.state.confirming.deadline();
        [
            serializer,
            store,
            ack,
            waiting,
            confirming,
            self.lease_poll,
            self.close_by,
            self.stall_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn out_of_sync(name: String, program: Program, recovered: RecoveredState) -> Self {
        Self {
            state: ReplicaState::new(name, program, recovered),
            role: Role::OutOfSync(None),
            membership: None,
            must_rejoin: true,
            is_creator: false,
            is_faulty: false,
            checkpoint: None,
            lineage_index: 0,
            writing: BTreeSet::new(),
            locate_requests: BTreeMap::new(),
            callers: BTreeSet::new(),
            nesting: BTreeMap::new(),
            lease_poll: None,
            close_by: None,
            reported: None,
        }
    }

    /// A restore has lineages that it supersedes, though perhaps none that it knows of.
    fn creator(
        name: String,
        program: Program,
        (seed, settings, found): (u64, Settings, Option<Found>),
        superseded: Option<Vec<Lineage>>,
    ) -> Self {
        let mut metadata = Metadata::new(seed, settings, program.format);
        superseded.iter().flatten().for_each(|earlier| metadata.lineage.supersede(earlier));
        let store = found.map(|found| Store::new(seed, &found));
        let recovered = RecoveredState { id: seed, metadata, log: Log::default(), store };
        let creator =
            Creator { is_volatile: settings.is_volatile, is_restore: superseded.is_some() };
        Self {
            role: Role::Creating(creator),
            is_creator: true,
            ..Self::out_of_sync(name, program, recovered)
        }
    }

    /// Joins or leaves the group, as its role needs. One that cannot join ends.
    pub fn advance_membership(&mut self, cx: &mut Context, transport: &mut dyn Transport) {
        self.apply_ending(cx);
        let (must_rejoin, has_ended) =
            (std::mem::take(&mut self.must_rejoin), matches!(self.role, Role::Ended(_)));
        self.membership
            .take_if(|_| must_rejoin || has_ended)
            .into_iter()
            .for_each(|it| transport.leave(it));
        if must_rejoin && !has_ended {
            match transport.join_reserved(&group_of(&self.state.group.name)) {
                Ok(membership) => self.membership = Some(membership),
                Err(error) => self.end(cx, Err(error)),
            }
        }
    }

    fn apply_ending(&mut self, cx: &mut Context) {
        self.state.ending.take().into_iter().for_each(|outcome| self.end(cx, outcome));
    }

    fn read_messages(&mut self, cx: &mut Context) {
        while let Some((from, stamp, message)) = self.state.group.next_message() {
            match (message, &mut self.role) {
                (_, Role::Ended(_)) => {}
                (GroupMessage::MemberStatus(status), role) => {
                    let is_out_of_sync = matches!(role, Role::OutOfSync(_));
                    self.state.group.set_status(from, Some(status), stamp);
                    // An offer may follow at once.
                    is_out_of_sync.then(|| self.compare_lineages(cx));
                }
                (GroupMessage::Takeover { epoch, end }, _) => {
                    self.handle_takeover(cx, from, epoch, end)
                }
                (GroupMessage::Tail { epoch, after, records }, Role::TakingOver(takeover)) => {
                    takeover.handle_tail(&mut self.state, epoch, after, records);
                }
                (GroupMessage::Report { epoch, end }, Role::TakingOver(takeover)) => {
                    takeover.handle_report(from, epoch, end);
                }
                (GroupMessage::ToCohort { epoch, body }, _) => {
                    self.handle_from_serializer(cx, from, epoch, body)
                }
                (GroupMessage::ToSerializer { epoch, body }, Role::Leading(it))
                    if it.epoch() == epoch =>
                {
                    it.handle_from_cohort(&mut self.state, cx, from, body);
                }
                (GroupMessage::Confirm { round, in_sync }, _) => {
                    self.handle_confirm(cx, from, round, in_sync)
                }
                (GroupMessage::Confirmed { round }, _) => self.state.handle_confirmed(from, round),
                _ => {}
            }
            self.apply_ending(cx);
        }
    }
}
