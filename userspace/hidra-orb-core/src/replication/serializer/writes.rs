//! An invocation's way from its arrival to its record.

use bytes::Bytes;

use super::Serializer;
use crate::replication::annals::{Intent, Precedent};
use crate::replication::post::Post;
use crate::replication::record::{
    Effect, Invocation, Outcome, Phase, Product, Record, Roi, Session,
};
use crate::replication::replica::{Copy, Script, Sequel};
use crate::replication::wire::Order;
use crate::replication::Style;
use crate::schedule::ALONE;
use crate::{limits, CallId, Completion, Error, ErrorKind, Peer, Time};

/// One sending of an invocation.
pub struct Request {
    pub caller: (Peer, CallId),
    pub roi: Roi,
    pub floor: u64,
    pub deadline: Time,
    pub invocation: Invocation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// It has its grant, and waits for a nested call to end before it runs again.
    Granted,
    Running {
        coordinator: Peer,
    },
    /// It has its grant, and runs again once an execution that counts for nothing has ended.
    Void,
}

pub(super) struct Write {
    pub invocation: Invocation,
    /// [`ALONE`] if this replica lacks it.
    pub operation: usize,
    pub floor: u64,
    pub deadline: Time,
    pub callers: Vec<(Peer, CallId)>,
    pub stage: Stage,
}

impl Write {
    /// What it conflicts as.
    pub fn class(&self, style: Style) -> usize {
        match style.reruns() || self.invocation.phase == Phase::Prepare {
            true => ALONE,
            false => self.operation,
        }
    }
}

impl Serializer {
    pub fn handle_write(&mut self, copy: &mut Copy, post: &mut Post, request: Request) {
        if let Some(write) = self.writes.get_mut(&request.roi) {
            return write.callers.push(request.caller);
        } else if request.invocation.phase.is_verdict() {
            return self.handle_verdict(copy, post, request);
        }
        let known = match copy.annals.precedent(&request.roi) {
            Precedent::Recorded(outcome) => Some(outcome.clone()),
            Precedent::Forgotten => {
                let message = "its caller has had the outcome already";
                Some(Err(Error::new(ErrorKind::TimedOut, Completion::MayHaveRun, message)))
            }
            Precedent::Unknown => None,
        };
        if let Some(outcome) = known {
            return self.answer(copy, &request.roi, request.caller, outcome);
        }
        let Request { caller, roi, floor, deadline, invocation } = request;
        match self.admit(copy, &invocation) {
            Ok(operation) => {
                // Two objects can wait for each other, and a nested call has no caller to give up.
                if let Session::Object(_) = roi.session {
                    self.expiries.insert((deadline, roi.clone()));
                }
                let (callers, stage) = (vec![caller], Stage::Waiting);
                let write = Write { invocation, operation, floor, deadline, callers, stage };
                self.enqueue(copy, roi, write);
            }
            // A refusal is recorded too, or a copy of the request that came later could still run.
            Err(error) => {
                self.record(copy, post, (&roi, floor), Err(error.clone()), (Effect::None, None));
                self.answer(copy, &roi, caller, Err(error));
            }
        }
    }

    fn enqueue(&mut self, copy: &Copy, roi: Roi, write: Write) {
        self.bytes += write.invocation.bytes();
        self.preparing.extend((write.invocation.phase == Phase::Prepare).then(|| roi.clone()));
        self.schedule.push_back(write.class(copy.annals.style), roi.clone());
        self.writes.insert(roi, write);
    }

    /// Starts the invocations that conflict with none before them.
    pub fn grant(&mut self, copy: &mut Copy, post: &mut Post) {
        self.refuse_to_prepare(copy, post);
        while copy.annals.prepared.is_none() && !self.is_congested(copy) {
            let Some((operation, roi)) = self.schedule.start_class() else { break };
            // One that expired has its outcome already.
            let Some(write) = self.writes.get_mut(&roi).filter(|it| it.stage == Stage::Waiting)
            else {
                self.schedule.finish(operation);
                continue;
            };
            write.stage = Stage::Granted;
            match write.deadline <= post.now {
                true => self.fail(copy, post, &roi, expired()),
                false => self.execute(copy, post, &roi),
            }
        }
    }

    /// Has a replica run an invocation that has its grant, unless a nested call is still open.
    pub(super) fn execute(&mut self, copy: &mut Copy, post: &mut Post, roi: &Roi) {
        let intent = copy.annals.intents.get(roi);
        if intent.and_then(Intent::open_step).is_some() {
            return;
        }
        let steps = intent.map(|intent| intent.steps.clone()).unwrap_or_default();
        let coordinator = self.least_busy(copy, post.me);
        let Some(write) = self.writes.get_mut(roi) else { return };
        let is_lacking = write.operation == ALONE;
        let lack = is_lacking.then(|| copy.interface.select(&write.invocation.selector).err());
        if let Some(error) = copy.halted().or(lack.flatten()) {
            return self.fail(copy, post, roi, error);
        } else if self.checking.suspends(copy, roi) {
            return;
        }
        self.checking.expect_report(copy, post.now, roi);
        write.stage = Stage::Running { coordinator };
        *self.loads.entry(coordinator).or_default() += 1;
        let (roi, invocation) = (roi.clone(), write.invocation.clone());
        if coordinator == post.me {
            let sequel = Sequel::Write { epoch: self.epoch, roi };
            copy.work.execute(write.operation, Script::new(invocation, steps), sequel);
        } else {
            self.cohorts.order(copy, post, coordinator, Order::Execute { roi, invocation, steps });
        }
    }

    pub(super) fn coordinates(&self, peer: Peer, roi: &Roi) -> bool {
        self.writes.get(roi).is_some_and(|it| it.stage == Stage::Running { coordinator: peer })
    }

    /// What a coordinator that has left had computed is lost with it, and had changed nothing.
    pub(super) fn replace_coordinator(&mut self, copy: &mut Copy, post: &mut Post, peer: Peer) {
        self.loads.remove(&peer);
        let orphans = self.writes.keys().filter(|roi| self.coordinates(peer, roi));
        for roi in Vec::from_iter(orphans.cloned()) {
            self.writes.entry(roi.clone()).and_modify(|write| write.stage = Stage::Granted);
            self.execute(copy, post, &roi);
        }
    }

    /// Takes an invocation from its coordinator, if it has one.
    pub(super) fn unassign(&mut self, roi: &Roi, next: Stage) {
        let stage = self.writes.get_mut(roi).map(|write| std::mem::replace(&mut write.stage, next));
        if let Some(Stage::Running { coordinator }) = stage {
            self.loads.entry(coordinator).and_modify(|load| *load -= 1);
        }
        self.stop_checking(roi);
    }

    /// Ends an invocation with no effect, other than the nested calls that it has made.
    pub(super) fn fail(&mut self, copy: &mut Copy, post: &mut Post, roi: &Roi, error: Error) {
        let error = match copy.annals.intents.contains_key(roi) {
            true => Error::new(error.kind(), Completion::MayHaveRun, error.message()),
            false => error,
        };
        self.conclude(copy, post, roi, Product::failure(error));
    }

    pub(super) fn conclude(&mut self, copy: &mut Copy, post: &mut Post, roi: &Roi, it: Product) {
        if self.tells_participant(copy, roi) {
            return;
        }
        let had_grant = self.writes.get(roi).is_some_and(|write| write.stage != Stage::Waiting);
        self.unassign(roi, Stage::Granted);
        let Some(write) = self.writes.remove(roi) else { return };
        self.bytes -= write.invocation.bytes();
        self.expiries.remove(&(write.deadline, roi.clone()));
        self.preparing.remove(roi);
        if had_grant {
            self.schedule.finish(write.class(copy.annals.style));
        }
        let outcome = it.outcome.clone();
        let effect = effect_of(copy, roi, &write.invocation, it);
        self.record(copy, post, (roi, write.floor), outcome.clone(), effect);
        write.callers.into_iter().for_each(|it| self.answer(copy, roi, it, outcome.clone()));
    }

    pub(super) fn expire_writes(&mut self, copy: &mut Copy, post: &mut Post) {
        while self.expiries.first().is_some_and(|&(deadline, _)| deadline <= post.now) {
            let Some((_, roi)) = self.expiries.pop_first() else { break };
            // It may also be waiting at its coordinator. Until it has an intent, it has no effect.
            if !copy.annals.intents.contains_key(&roi) {
                self.fail(copy, post, &roi, expired());
            }
        }
    }

    pub(super) fn record(
        &mut self,
        copy: &mut Copy,
        post: &mut Post,
        (roi, floor): (&Roi, u64),
        outcome: Outcome,
        (effect, own_update): (Effect, Option<Bytes>),
    ) {
        if let Session::Client(client) = roi.session {
            post.outbox.watch(client);
        }
        let record = Record::Outcome { roi: roi.clone(), floor, outcome, effect };
        copy.append_executed(record, own_update);
    }

    fn admit(&self, copy: &Copy, invocation: &Invocation) -> Result<usize, Error> {
        let operation = copy.select(invocation)?;
        if let Some(error) = copy.halted() {
            return Err(error);
        } else if self.writes.len() >= limits::JOBS || self.bytes > limits::JOB_BYTES {
            return Err(Error::refused(ErrorKind::Busy, "the object has too many calls waiting"));
        } else if !copy.has_enough_replicas() {
            let (present, wanted) = (copy.annals.roster.len(), copy.annals.min_replicas);
            let name = &copy.group.name;
            let message =
                format!("{name:?} has {present} replicas, and needs {wanted} for a write");
            return Err(Error::refused(ErrorKind::TooFewReplicas, message));
        }
        Ok(operation)
    }

    /// Only new invocations are held back, so that those that run can always end.
    fn is_congested(&self, copy: &Copy) -> bool {
        let backlog_mib = self.cohorts.backlog_mib(&copy.annals).max(copy.work.backlog_mib());
        backlog_mib >= limits::BACKLOG_MIB || copy.log.bytes() >= limits::LOG_BYTES
    }

    /// This replica comes first, since that saves a round trip.
    fn least_busy(&self, copy: &Copy, me: Peer) -> Peer {
        let is_shared = copy.annals.style == Style::CoordinatorCohort;
        let peers = copy.annals.roster.iter().filter(|_| is_shared).map(|seat| seat.peer);
        peers.min_by_key(|peer| self.loads.get(peer).copied().unwrap_or(0)).unwrap_or(me)
    }
}

/// What the log says of a product, and the update that only this replica is to apply.
fn effect_of(copy: &Copy, roi: &Roi, call: &Invocation, it: Product) -> (Effect, Option<Bytes>) {
    if it.outcome.is_err() {
        (Effect::None, None)
    } else if call.phase == Phase::Prepare {
        (Effect::Prepare(it.update), None)
    } else if copy.annals.style == Style::Active {
        let digest = it.digest();
        (Effect::Rerun { rerun: copy.annals.rerun(roi, call, it.draws), digest }, it.update)
    } else {
        (it.update.map_or(Effect::None, Effect::Update), None)
    }
}

pub(super) fn expired() -> Error {
    let message = "the call could not run before its deadline; if it is a nested one, two objects \
                   may be waiting for each other";
    Error::refused(ErrorKind::TimedOut, message)
}
