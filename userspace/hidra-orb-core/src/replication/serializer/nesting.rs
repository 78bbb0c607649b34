//! Nested calls. The serializer makes them, each once its intent is committed, so they go on when
//! the coordinator dies, and any successor makes the very same.

use super::writes::{Stage, Write};
use super::Serializer;
use crate::replication::post::{Errand, Post};
use crate::replication::record::{Identity, Invocation, Outcome, Record, Roi, Session, Step};
use crate::replication::replica::Copy;
use crate::replication::wire::Order;
use crate::schedule::ALONE;
use crate::{Peer, Time};

impl Serializer {
    /// The invocations with intents had their grants, so they are compatible, and come first.
    pub(super) fn inherit_intents(&mut self, copy: &mut Copy, post: &mut Post) {
        for (roi, intent) in copy.annals.intents.clone() {
            let write = Write {
                operation: copy.interface.select(&intent.invocation.selector).unwrap_or(ALONE),
                invocation: intent.invocation,
                floor: 0,
                deadline: Time::MAX,
                callers: Vec::new(),
                stage: Stage::Granted,
            };
            self.bytes += write.invocation.bytes();
            self.schedule.begin(write.class(copy.annals.style));
            self.writes.insert(roi.clone(), write);
            self.call_child(copy, &roi, true);
            self.execute(copy, post, &roi);
        }
        for target in copy.annals.callees.clone() {
            self.release_results(copy, target);
        }
    }

    pub(super) fn handle_nest(&mut self, copy: &mut Copy, roi: Roi, step: Step) {
        let Some(write) = self.writes.get(&roi) else { return };
        let is_first = !copy.annals.intents.contains_key(&roi);
        let invocation = is_first.then(|| write.invocation.clone());
        copy.append(Record::Intent { roi: roi.clone(), invocation, step });
        self.call_child(copy, &roi, false);
    }

    pub fn handle_answer(
        &mut self,
        copy: &mut Copy,
        post: &mut Post,
        roi: Roi,
        sequence: u64,
        outcome: Outcome,
    ) {
        let intent = copy.annals.intents.get(&roi).filter(|intent| intent.sequence == sequence);
        let Some(step) = intent.and_then(|intent| intent.open_step()) else { return };
        let target = step.child.target.clone();
        copy.append(Record::Answer { roi: roi.clone(), outcome: outcome.clone() });
        self.release_results(copy, target);
        self.pass_on(copy, post, roi, outcome);
    }

    pub fn take_own_answers(&mut self) -> Vec<(Roi, Outcome)> {
        std::mem::take(&mut self.own_answers)
    }

    fn pass_on(&mut self, copy: &mut Copy, post: &mut Post, roi: Roi, outcome: Outcome) {
        match self.writes.get(&roi).map(|write| write.stage) {
            Some(Stage::Running { coordinator }) => {
                self.checking.expect_report(copy, post.now, &roi);
                self.answer_coordinator(copy, post, coordinator, roi, outcome);
            }
            _ => self.execute(copy, post, &roi),
        }
    }

    pub(super) fn answer_coordinator(
        &mut self,
        copy: &Copy,
        post: &mut Post,
        peer: Peer,
        roi: Roi,
        outcome: Outcome,
    ) {
        match peer == post.me {
            true => self.own_answers.push((roi, outcome)),
            false => self.cohorts.order(copy, post, peer, Order::Answer { roi, outcome }),
        }
    }

    fn call_child(&mut self, copy: &Copy, parent: &Roi, is_repeated: bool) {
        let Some(intent) = copy.annals.intents.get(parent) else { return };
        let Some(Step { child, .. }) = intent.open_step().cloned() else { return };
        let lineage = [&intent.invocation.lineage[..], &[copy.annals.instance]].concat();
        let errand = Errand::Call {
            parent: (copy.group.name.clone(), parent.clone()),
            floor: copy.annals.floor(&child.target),
            target: child.target,
            roi: Roi { session: Session::Object(copy.identity()), sequence: intent.sequence },
            invocation: Invocation {
                selector: child.selector,
                arguments: child.arguments,
                lineage,
                phase: child.phase,
            },
            // A participant that is dormant must still hear the verdict when it wakes.
            is_repeated: is_repeated || child.phase.is_verdict(),
        };
        self.errands.push_back((copy.annals.end, errand));
    }

    fn release_results(&mut self, copy: &Copy, target: Identity) {
        let (session, floor) = (Session::Object(copy.identity()), copy.annals.floor(&target));
        self.errands.push_back((copy.annals.end, Errand::Forget { target, session, floor }));
    }
}
