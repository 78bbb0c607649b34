//! The serializer: the one replica that grants invocations, and puts their records in order.
//!
//! Nothing here has to survive it. Its successor finds the results and the open intents in the
//! annals, and clients send the rest again.

mod checking;
mod cohorts;
mod nesting;
mod seeding;
mod transactions;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use self::checking::{Checking, Output};
use self::cohorts::Cohorts;
use self::seeding::Seeding;
pub use self::writes::Request;
use self::writes::{expired, Stage, Write};
use super::post::{Errand, Post};
use super::record::{Index, Outcome, Record, Roi, Seat, Session};
use super::replica::{Copy, Pledge};
use super::wire::Progress;
use crate::schedule::Schedule;
use crate::{CallId, Peer, Time};

pub struct Serializer {
    epoch: u64,
    cohorts: Cohorts,
    seeding: Option<Seeding>,
    /// The invocations that have no outcome yet.
    writes: BTreeMap<Roi, Write>,
    /// The bytes of their arguments.
    bytes: usize,
    schedule: Schedule<Roi>,
    /// Those of them that are to prepare.
    preparing: BTreeSet<Roi>,
    checking: Checking,
    /// How many of them each replica is coordinating.
    loads: BTreeMap<Peer, usize>,
    /// The deadlines of the nested calls that wait in it.
    expiries: BTreeSet<(Time, Roi)>,
    /// What is to be done for nested calls, each once an index is committed.
    errands: VecDeque<(Index, Errand)>,
    /// The answers for executions on this replica.
    own_answers: Vec<(Roi, Outcome)>,
    /// The replies that wait for enough replicas.
    withheld: Vec<Pledge>,
}

impl Serializer {
    /// Starts an epoch, with cohorts whose logs have these `ends`.
    pub fn begin(
        copy: &mut Copy,
        post: &mut Post,
        epoch: u64,
        seats: Vec<Seat>,
        ends: BTreeMap<Peer, Index>,
    ) -> Self {
        let mut serializer = Self {
            epoch,
            cohorts: Cohorts::new(epoch, ends),
            seeding: None,
            writes: BTreeMap::new(),
            bytes: 0,
            schedule: Schedule::new(copy.interface),
            preparing: BTreeSet::new(),
            checking: Checking::default(),
            loads: BTreeMap::new(),
            expiries: BTreeSet::new(),
            errands: VecDeque::new(),
            own_answers: Vec::new(),
            withheld: Vec::new(),
        };
        serializer.seat(copy, seats);
        copy.annals.clients().for_each(|client| post.outbox.watch(client));
        serializer.inherit_intents(copy, post);
        serializer
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn handle_progress(&mut self, copy: &mut Copy, post: &mut Post, from: Peer, it: Progress) {
        match it {
            Progress::Ack(ack) => self.cohorts.handle_ack(from, ack),
            Progress::Seeded { offset } => self.handle_seeded(from, offset),
            Progress::Nest { roi, step } if self.coordinates(from, &roi) => {
                self.submit(copy, post, roi, Output::Call(step));
            }
            Progress::Executed { roi, product } if self.coordinates(from, &roi) => {
                self.submit(copy, post, roi, Output::End(product));
            }
            Progress::Nest { roi, .. } => {
                self.answer_coordinator(copy, post, from, roi, Err(expired()))
            }
            Progress::Executed { roi, .. } => {
                if self.writes.get(&roi).is_some_and(|write| write.stage == Stage::Void) {
                    self.unassign(&roi, Stage::Granted);
                    self.execute(copy, post, &roi);
                }
            }
            Progress::Checked { round, digest } => {
                self.handle_checked(copy, post, (from, round), digest);
            }
            Progress::Audited { index, digest } => self.handle_audited(from, index, digest),
        }
    }

    /// A member has left the group.
    pub fn handle_left(&mut self, copy: &mut Copy, post: &mut Post, peer: Peer) {
        self.cohorts.remove(peer);
        self.seeding.take_if(|seeding| seeding.learner() == peer);
        if copy.annals.seats(peer) {
            let mut seats = copy.annals.roster.clone();
            seats.retain(|seat| seat.peer != peer);
            self.seat(copy, seats);
            self.replace_coordinator(copy, post, peer);
            self.replace_checker(copy, post, peer);
        }
    }

    /// A peer has ended, and will ask for no result again. Says whether it had a session.
    pub fn handle_gone(&mut self, copy: &mut Copy, client: Peer) -> bool {
        let has_session = copy.annals.has_client(client);
        if has_session {
            copy.append(Record::Close { client });
        }
        has_session
    }

    pub fn handle_forget(&mut self, copy: &mut Copy, (caller, call): (Peer, CallId), roi: Roi) {
        copy.append(Record::Floor { session: roi.session, floor: roi.sequence });
        let pledge = Pledge { caller, call, outcome: Ok(Bytes::new()), is_write: false };
        copy.pledge(copy.annals.end, pledge);
    }

    pub fn advance(&mut self, copy: &mut Copy, post: &mut Post) {
        self.expire_writes(copy, post);
        self.settle(copy);
        self.advance_seeding(copy, post);
        self.advance_checking(copy, post);
        self.grant(copy, post);
        if copy.has_enough_replicas() {
            self.withheld.drain(..).for_each(|pledge| copy.pledge(copy.annals.end, pledge));
        }
        self.settle(copy);
        while self.errands.front().is_some_and(|&(index, _)| index <= copy.commit) {
            post.errands.extend(self.errands.pop_front().map(|(_, errand)| errand));
        }
        self.cohorts.send(copy, post);
    }

    pub fn deadline(&self) -> Option<Time> {
        let expiry = self.expiries.first().map(|it| it.0);
        [expiry, self.cohorts.deadline(), self.checking.deadline()].into_iter().flatten().min()
    }

    /// Commits what every current replica holds, and drops what no replica lacks.
    fn settle(&mut self, copy: &mut Copy) {
        copy.commit = copy.commit.max(self.cohorts.held_by_seated(&copy.annals));
        copy.log.trim(self.cohorts.held_by_all(copy.commit));
    }

    fn seat(&mut self, copy: &mut Copy, seats: Vec<Seat>) {
        copy.append(Record::Roster { epoch: self.epoch, stamp: copy.group.stamp, seats });
        if !copy.has_enough_replicas() {
            self.withheld.extend(copy.renege(Pledge::needs_replicas));
        }
    }

    /// Replies once all that is in the log now is committed. Only a program's reply may be ahead of
    /// that, since another object would build on what can be lost.
    fn answer(&mut self, copy: &mut Copy, roi: &Roi, caller: (Peer, CallId), outcome: Outcome) {
        let pledge = Pledge { caller: caller.0, call: caller.1, outcome, is_write: true };
        let slack = match roi.session {
            Session::Client(_) => copy.annals.style.slack(),
            Session::Object(_) => 0,
        };
        match pledge.needs_replicas() && !copy.has_enough_replicas() {
            true => self.withheld.push(pledge),
            false => copy.pledge(copy.annals.end.saturating_sub(slack), pledge),
        }
    }
}
