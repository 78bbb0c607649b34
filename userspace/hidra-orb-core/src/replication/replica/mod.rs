//! One replica of one object: its roles, and the inputs that change them.

mod copy;
mod following;
mod group;
mod seeking;
mod serving;
mod takeover;
mod tasks;
mod work;

use std::collections::{BTreeMap, BTreeSet};

pub use self::copy::{Copy, Pledge};
use self::following::Follower;
use self::seeking::Seeker;
use self::takeover::Successor;
pub use self::work::{Execution, Purpose, Script, Sequel, Task, TaskId};
use super::annals::Annals;
use super::post::Post;
use super::record::{Roi, Session};
use super::serializer::Serializer;
use super::status::{Origin, Remains, Stage, Status};
use super::wire::{Absence, Credentials, Kind, Note, Reply, Standing};
use crate::{Error, ErrorKind, Event, Interface, Peer, Time, Transport};

/// A lease can come back without an event, so a replica that waits for one looks again.
const LEASE_POLL: Time = Time::from_millis(10);

enum Role {
    /// It is to create the object, unless that exists.
    Founding,
    /// It is not current, and waits to be seeded, or to resume.
    Seeking(Seeker),
    /// It takes the serializer's records. It is current once one of them seats it.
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
    copy: Copy,
    role: Role,
    /// Its place in the group, until it has asked to leave.
    pub membership: Option<u32>,
    /// The clients that wait to hear of an epoch past this.
    locators: BTreeMap<Peer, u64>,
    /// Those that have called here, and must hear if it stops serving.
    callers: BTreeSet<Peer>,
    /// The executions that wait for a nested call.
    nesting: BTreeMap<Roi, TaskId>,
    lease_poll: Option<Time>,
    /// What the driver was last told.
    reported: Option<(Stage, u64, bool)>,
}

impl Replica {
    pub fn new(name: String, interface: &'static Interface, format: u32, origin: Origin) -> Self {
        let seeking = Role::Seeking(Seeker::default());
        let (id, annals, role) = match origin {
            Origin::Create { seed, min_replicas, style } => {
                (seed, Annals::new(seed, min_replicas, style), Role::Founding)
            }
            Origin::Join { seed } => (seed, Annals::default(), seeking),
            Origin::Return(Remains { id, annals }) => (id, *annals, seeking),
        };
        Self {
            id,
            kind: Kind { interface: interface.id.into(), format },
            copy: Copy::new(name, interface, annals),
            role,
            membership: None,
            locators: BTreeMap::new(),
            callers: BTreeSet::new(),
            nesting: BTreeMap::new(),
            lease_poll: None,
            reported: None,
        }
    }

    pub fn handle_joined(&mut self, post: &mut Post, peer: Peer, stamp: u64) {
        self.copy.group.handle_joined(post.me, peer, stamp);
        self.read_notes(post);
    }

    /// A member's port is fenced, or it has stopped serving, before anyone hears this.
    pub fn handle_left(&mut self, post: &mut Post, peer: Peer, stamp: u64) {
        self.copy.group.handle_left(peer, stamp);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_left(&mut self.copy, post, peer),
            Role::Succeeding(successor) => successor.excuse(peer),
            Role::Following(follower) => {
                follower.is_orphaned |= follower.serializer == peer;
                if follower.is_orphaned {
                    self.consider_takeover(post);
                }
            }
            Role::Seeking(seeker) => seeker.forget_donor(peer),
            Role::Founding | Role::Ended(_) => {}
        }
        self.read_notes(post);
    }

    pub fn handle_note(&mut self, post: &mut Post, from: Peer, stamp: u64, note: Note) {
        self.copy.group.receive(from, stamp, note);
        self.read_notes(post);
    }

    /// Acts on the end of any peer. Says whether that matters here.
    pub fn handle_gone(&mut self, peer: Peer) -> bool {
        self.locators.remove(&peer);
        self.callers.remove(&peer);
        match &mut self.role {
            Role::Leading(serializer) => serializer.handle_gone(&mut self.copy, peer),
            _ => false,
        }
    }

    /// Does all that has become possible.
    pub fn advance(&mut self, post: &mut Post, transport: &mut dyn Transport) {
        match &self.role {
            _ if self.copy.group.since.is_none() => {}
            Role::Founding => self.consider_founding(post),
            Role::Seeking(_) => self.consider_resuming(post),
            Role::Succeeding(_) => self.consider_leading(post),
            Role::Following(_) | Role::Leading(_) | Role::Ended(_) => {}
        }
        if let Role::Leading(serializer) = &mut self.role {
            serializer.excuse_outage(&self.copy, post.now, || transport.may_serve());
            serializer.advance(&mut self.copy, post);
        }
        self.acknowledge(post);
        self.answer_locators(post);
        // The lease is tested last, so it was good when the reads ran and the records committed.
        self.lease_poll = None;
        if self.copy.owes_replies() {
            match transport.may_serve() {
                true => self.copy.redeem(post),
                false => self.lease_poll = Some(post.now + LEASE_POLL),
            }
        }
        self.start_tasks(post);
        if let Role::Ended(_) = self.role {
            self.membership.take().into_iter().for_each(|it| transport.leave(it));
        } else if self.copy.group.since.is_some() {
            let standing = self.standing();
            self.copy.group.announce(post, &standing);
        }
        self.report(post);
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
    pub fn end(&mut self, post: &mut Post, outcome: Result<(), Error>) {
        if let Role::Ended(first) = &mut self.role {
            // A servant can still fail after its port has ended, and must then not come back.
            if first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed) {
                *first = outcome;
            }
            return;
        }
        let former = std::mem::replace(&mut self.role, Role::Ended(outcome));
        self.copy.renege(|_| true).for_each(drop);
        self.abandon_nested_calls(post);
        self.locators.clear();
        self.copy.parked.clear();
        for client in std::mem::take(&mut self.callers) {
            if let Role::Leading(it) = &former {
                post.reply(client, self.copy.identity(), Reply::Deposed { epoch: it.epoch() });
            }
            post.reply(client, self.copy.identity(), Reply::Absent(Absence::Blank));
        }
    }

    /// Whether it has ended and asked to leave, and its servant has the state of its whole log.
    pub fn is_spent(&self) -> bool {
        matches!(self.role, Role::Ended(_))
            && self.membership.is_none()
            && self.copy.work.len() == 0
    }

    /// Until its roster is committed, a replica that this lists may not know of its seat.
    pub fn doubts_roster(&self, me: Peer) -> bool {
        self.is_current(me) && self.copy.commit < self.copy.annals.roster_index
    }

    pub fn is_last(&self, me: Peer, leaving: &[Peer]) -> bool {
        let mut seated = self.copy.annals.roster.iter().map(|seat| seat.peer);
        self.is_current(me)
            && !seated.any(|peer| self.copy.is_still_seated(peer) && !leaving.contains(&peer))
    }

    pub fn into_remains(self) -> Remains {
        Remains { id: self.id, annals: Box::new(self.copy.annals) }
    }

    pub fn status(&self, me: Peer) -> Status {
        let Copy { annals, log, commit, work, .. } = &self.copy;
        Status {
            stage: self.stage(me),
            instance: annals.instance,
            replicas: annals.roster.iter().map(|seat| seat.peer).collect(),
            min_replicas: annals.min_replicas,
            end: annals.end,
            commit: *commit,
            applied: work.applied(annals.end),
            logged: log.len(),
            retained_results: annals.retained_results(),
            intents: annals.intents.len(),
            style: annals.style,
            prepared_for: annals.prepared.as_ref().map(|(coordinator, _)| match coordinator {
                Session::Object(object) => object.name.clone(),
                Session::Client(peer) => peer.to_string(),
            }),
            halted: annals.halted.clone(),
        }
    }

    /// Its annals, as they would go to a new replica.
    pub fn encode_annals(&self) -> Vec<u8> {
        self.copy.annals.encode()
    }

    fn stage(&self, me: Peer) -> Stage {
        match &self.role {
            Role::Founding => Stage::Waiting,
            Role::Seeking(seeker) if seeker.is_downloading() => Stage::Seeding,
            Role::Seeking(_) if self.has_state() => Stage::Dormant,
            Role::Seeking(_) => Stage::Waiting,
            Role::Following(_) if !self.copy.annals.seats(me) => Stage::Seeding,
            Role::Following(_) | Role::Succeeding(_) => Stage::Cohort,
            Role::Leading(_) => Stage::Serializer,
            Role::Ended(outcome) => Stage::Ended(outcome.clone()),
        }
    }

    fn is_current(&self, me: Peer) -> bool {
        self.stage(me).is_current()
    }

    fn has_state(&self) -> bool {
        self.copy.annals.end > 0
    }

    fn credentials(&self) -> Credentials {
        let Annals { epoch, end, ref roster, .. } = self.copy.annals;
        let is_seated = roster.iter().any(|seat| seat.replica == self.id);
        Credentials { epoch, end, is_seated, replica: self.id }
    }

    fn standing(&self) -> Standing {
        let instance = self.copy.annals.instance;
        match self.role {
            Role::Founding => Standing::Founding,
            Role::Seeking(_) if self.has_state() => {
                Standing::Suspect { instance, credentials: self.credentials() }
            }
            Role::Seeking(_) => Standing::Blank { replica: self.id },
            Role::Ended(_) => Standing::Foreign,
            _ => Standing::Live { instance, kind: self.kind.clone() },
        }
    }

    fn read_notes(&mut self, post: &mut Post) {
        while let Some((from, note)) = self.copy.group.next_note() {
            match (note, &mut self.role) {
                (_, Role::Ended(_)) => {}
                (Note::Standing(standing), _) => self.handle_standing(post, from, standing),
                (Note::Takeover { epoch, end }, _) => self.handle_takeover(post, from, epoch, end),
                (Note::Tail { epoch, after, records }, Role::Succeeding(successor)) => {
                    successor.handle_tail(&mut self.copy, epoch, after, records);
                }
                (Note::Report { epoch, end }, Role::Succeeding(successor)) => {
                    successor.handle_report(from, epoch, end);
                }
                (Note::Order { epoch, order }, _) => self.handle_order(post, from, epoch, order),
                (Note::Progress { epoch, progress }, Role::Leading(it)) if it.epoch() == epoch => {
                    it.handle_progress(&mut self.copy, post, from, progress);
                }
                _ => {}
            }
            self.copy.mismatch.take().into_iter().for_each(|error| self.end(post, Err(error)));
        }
    }

    fn report(&mut self, post: &mut Post) {
        let news =
            Some((self.stage(post.me), self.copy.annals.roster_index, self.doubts_roster(post.me)));
        if self.reported != news || self.is_spent() {
            self.reported = news;
            post.events.push_back(Event::Changed(self.copy.group.name.clone()));
        }
    }
}
