//! The checked style. Nothing that the serializer computes is recorded, sent or answered until `k`
//! other replicas have run the call with the same draws, and have come to the same.

use std::collections::BTreeSet;

use super::writes::Stage;
use super::Serializer;
use crate::replication::post::Post;
use crate::replication::record::{digest, Product, Record, Roi, Step};
use crate::replication::replica::Copy;
use crate::replication::wire::Order;
use crate::{Completion, Error, ErrorKind, Peer, Time};

/// Where an execution has got to.
pub(super) enum Output {
    Call(Step),
    End(Product),
}

/// An output that waits for its checkers.
struct Check {
    output: Output,
    digest: u64,
    awaited: BTreeSet<Peer>,
}

/// Only one invocation runs at a time.
#[derive(Default)]
pub(super) struct Checking {
    /// That invocation, and by when the replicas that are running it must report.
    due: Option<(Roi, Time)>,
    check: Option<Check>,
    /// It tells a check's reports from those of an earlier one.
    round: u64,
    /// An invocation that has its grant, and waits until there are enough replicas.
    suspended: Option<Roi>,
    /// Whether the lease was lacking when the time last ran out.
    was_cut_off: bool,
}

impl Checking {
    pub fn deadline(&self) -> Option<Time> {
        self.due.as_ref().map(|&(_, time)| time)
    }

    /// Starts the clock, as a replica starts to run the invocation or goes on with it.
    pub fn expect_report(&mut self, copy: &Copy, now: Time, roi: &Roi) {
        self.due = copy.annals.style.checks().map(|(_, patience)| (roi.clone(), now + patience));
    }

    /// Says whether the invocation has to wait for more replicas.
    pub fn suspends(&mut self, copy: &Copy, roi: &Roi) -> bool {
        self.suspended = lacks_checkers(copy).then(|| roi.clone());
        self.suspended.is_some()
    }
}

impl Serializer {
    /// Acts on a coordinator's report, once it is checked.
    pub(super) fn submit(&mut self, copy: &mut Copy, post: &mut Post, roi: Roi, output: Output) {
        let Some((k @ 1.., _)) = copy.annals.style.checks() else {
            return self.accept(copy, post, roi, output);
        };
        if lacks_checkers(copy) {
            return self.suspend(copy, post, roi, output);
        }
        let Some(write) = self.writes.get(&roi) else { return };
        let (digest, draws) = match &output {
            Output::Call(step) => (digest(&step.child), &step.draws),
            Output::End(product) => (product.digest(), &product.draws),
        };
        let rerun = copy.annals.rerun(&roi, &write.invocation, draws.clone());
        let checkers = copy.annals.roster.iter().map(|seat| seat.peer).filter(|&it| it != post.me);
        let awaited = BTreeSet::from_iter(checkers.take(k));
        self.checking.round += 1;
        for &peer in &awaited {
            let (round, roi, rerun) = (self.checking.round, roi.clone(), rerun.clone());
            self.cohorts.order(copy, post, peer, Order::Check { round, roi, rerun });
        }
        self.checking.expect_report(copy, post.now, &roi);
        self.checking.check = Some(Check { output, digest, awaited });
    }

    pub(super) fn handle_checked(
        &mut self,
        copy: &mut Copy,
        post: &mut Post,
        (from, round): (Peer, u64),
        digest: u64,
    ) {
        let is_current = round == self.checking.round;
        let Some(check) = self.checking.check.as_mut().filter(|_| is_current) else { return };
        if digest != check.digest {
            return self.halt_for(copy, post, &format!("{} and {from} disagreed", post.me));
        }
        check.awaited.remove(&from);
        if let Some((roi, output)) = self.take_check(|check| check.awaited.is_empty()) {
            self.accept(copy, post, roi, output);
        }
    }

    /// A replica that has left is no dissenter: another checks in its place.
    pub(super) fn replace_checker(&mut self, copy: &mut Copy, post: &mut Post, peer: Peer) {
        if let Some((roi, output)) = self.take_check(|check| check.awaited.contains(&peer)) {
            self.submit(copy, post, roi, output);
        }
    }

    /// Lateness that the network may have caused is no fault, so it allows the whole time again.
    pub fn excuse_outage(&mut self, copy: &Copy, now: Time, has_lease: impl FnOnce() -> bool) {
        if let Some((roi, _)) = self.checking.due.clone().filter(|&(_, due)| due <= now) {
            let is_cut_off = !has_lease();
            if std::mem::replace(&mut self.checking.was_cut_off, is_cut_off) || is_cut_off {
                self.checking.expect_report(copy, now, &roi);
            }
        }
    }

    pub(super) fn advance_checking(&mut self, copy: &mut Copy, post: &mut Post) {
        if self.checking.deadline().is_some_and(|due| due <= post.now) {
            let awaited = self.checking.check.as_ref().and_then(|check| check.awaited.first());
            let late = format!("{} did not report in time", awaited.unwrap_or(&post.me));
            self.halt_for(copy, post, &late);
        }
        if let Some(roi) = self.checking.suspended.take() {
            self.execute(copy, post, &roi);
        }
    }

    /// The invocation is no longer being run.
    pub(super) fn stop_checking(&mut self, roi: &Roi) {
        if self.checking.due.take_if(|(due, _)| due == roi).is_some() {
            if let Some(Check { output: Output::Call(_), .. }) = self.checking.check.take() {
                self.own_answers.push((roi.clone(), Err(void())));
            }
        }
    }

    /// Stops the object for good, with the state that all have agreed to.
    pub(super) fn halt(&mut self, copy: &mut Copy, post: &mut Post, reason: String) {
        copy.append(Record::Halt { reason });
        if let (Some((roi, _)), Some(error)) = (self.checking.due.clone(), copy.halted()) {
            self.fail(copy, post, &roi, error);
        }
    }

    fn halt_for(&mut self, copy: &mut Copy, post: &mut Post, cause: &str) {
        let write = self.checking.due.as_ref().and_then(|(roi, _)| self.writes.get(roi));
        let operation = write.map_or("", |it| copy.interface.operations[it.operation].name);
        self.halt(copy, post, format!("{cause} on a call to {operation}"));
    }

    fn accept(&mut self, copy: &mut Copy, post: &mut Post, roi: Roi, output: Output) {
        self.checking.due = None;
        match output {
            Output::Call(step) => self.handle_nest(copy, roi, step),
            Output::End(product) => self.conclude(copy, post, &roi, product),
        }
    }

    fn take_check(&mut self, is_over: impl FnOnce(&mut Check) -> bool) -> Option<(Roi, Output)> {
        let check = self.checking.check.take_if(is_over)?;
        Some((self.checking.due.take()?.0, check.output))
    }

    /// An execution that waited for new replicas would hold up the snapshot that they need.
    fn suspend(&mut self, copy: &mut Copy, post: &mut Post, roi: Roi, output: Output) {
        self.checking.due = None;
        if let Output::Call(_) = output {
            self.unassign(&roi, Stage::Void);
            self.own_answers.push((roi, Err(void())));
        } else {
            self.unassign(&roi, Stage::Granted);
            self.execute(copy, post, &roi);
        }
    }
}

fn lacks_checkers(copy: &Copy) -> bool {
    copy.annals.style.checks().is_some_and(|(k, _)| copy.annals.roster.len() <= k)
}

fn void() -> Error {
    Error::new(ErrorKind::Closed, Completion::MayHaveRun, "this execution could not be checked")
}
