//! Running the replicas' quick tasks without changing threads.
//!
//! Handing a task to another thread costs more than most tasks do. So a task whose kind was quick
//! the last time is an *errand*. One thread, the *runner*, does errands one after another, and sends
//! all that they lead to at once. That is usually the reader. If an errand turns out to be slow,
//! the pump *relieves* its runner: others take over the port and the rest of the errands.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::thread::{self, ThreadId};
use std::time::Duration;

use hidra_orb_core::Time;

use super::{now, Runtime, State};
use crate::replica::{Chore, ChoreKind, Report};
use crate::{Error, ErrorKind, Orb};

/// A task is quick if it takes less than so many hand-overs, within these bounds.
const HAND_OVERS: u32 = 4;
const LEAST_QUICK: Duration = Duration::from_micros(250);
const MOST_QUICK: Duration = Duration::from_micros(2_500);
/// A runner stops after so many times that, and is relieved after twice as long.
const SHIFT: u32 = 20;

#[derive(Default)]
pub struct Errands {
    quick: BTreeSet<ChoreKind>,
    /// The kinds that have made a runner wait for the port. However quick, they are no errands.
    waiters: BTreeSet<ChoreKind>,
    queue: VecDeque<Chore>,
    runner: Option<Runner>,
    /// Whether a worker has been asked to become the runner.
    is_summoned: bool,
    /// How many former readers are still in an errand. They are no part of the pool.
    strays: usize,
    /// How many chores are with workers.
    handed_over: usize,
    /// How long one has lately taken to reach an idle worker.
    hand_over: Duration,
}

struct Runner {
    thread: ThreadId,
    is_reader: bool,
    /// When its first errand began, and the kind of its latest.
    busy: Option<(Time, Option<ChoreKind>)>,
}

impl Errands {
    fn quick_limit(&self) -> Duration {
        (HAND_OVERS * self.hand_over).clamp(LEAST_QUICK, MOST_QUICK)
    }

    pub(super) fn shift(&self) -> Duration {
        SHIFT * self.quick_limit()
    }

    /// Keeps a chore that is an errand, and gives back any other.
    pub(super) fn sift(&mut self, chore: Chore) -> Option<Chore> {
        if !chore.kind().is_some_and(|kind| self.quick.contains(&kind)) {
            return Some(chore);
        }
        self.queue.push_back(chore);
        None
    }

    /// Says whether a worker has to become the runner.
    pub(super) fn summon(&mut self) -> bool {
        let is_needed = !self.queue.is_empty() && self.runner.is_none();
        is_needed && !std::mem::replace(&mut self.is_summoned, true)
    }

    pub(super) fn claim_for_reader(&mut self, most_strays: usize) -> bool {
        self.strays < most_strays && self.claim(true)
    }

    /// When the runner's first errand began.
    pub(super) fn busy_since(&self) -> Option<Time> {
        Some(self.runner.as_ref()?.busy?.0)
    }

    fn latest_kind(&self) -> Option<ChoreKind> {
        self.runner.as_ref()?.busy?.1
    }

    fn claim(&mut self, is_reader: bool) -> bool {
        let is_free = self.runner.is_none();
        self.runner.get_or_insert(Runner { thread: thread::current().id(), is_reader, busy: None });
        is_free
    }

    fn is_runner(&self, thread: ThreadId) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.thread == thread)
    }

    /// The runner's next errand. Without one, its shift is over.
    fn take(&mut self, now: Time) -> Option<Chore> {
        let runner = self.runner.take()?;
        let since = runner.busy.map_or(now, |(since, _)| since);
        let errand = (now < since + self.shift()).then(|| self.queue.pop_front())??;
        self.runner = Some(Runner { busy: Some((since, errand.kind())), ..runner });
        Some(errand)
    }
}

impl State {
    fn conclude(&mut self, kind: Option<ChoreKind>, ran: Range<Time>, report: Option<Report>) {
        let limit = self.errands.quick_limit();
        let Errands { quick, waiters, .. } = &mut self.errands;
        match kind.filter(|kind| !waiters.contains(kind)) {
            Some(kind) if ran.end - ran.start < limit => _ = quick.insert(kind),
            Some(kind) => _ = quick.remove(&kind),
            None => {}
        }
        report.into_iter().for_each(|report| report.give_to(&mut self.broker, now()));
    }
}

impl Runtime {
    pub(super) fn assign_chore(&self, orb: Orb, chore: Chore) {
        let assigned = now();
        let mut state = self.state.lock();
        state.errands.handed_over += 1;
        let is_alone = state.errands.handed_over == 1;
        drop(state);
        self.workers.execute(move || {
            let (kind, began) = (chore.kind(), now());
            let report = chore.perform(&orb);
            let ran = began..now();
            orb.runtime().with(|state| {
                let Errands { handed_over, hand_over, .. } = &mut state.errands;
                *handed_over -= 1;
                if is_alone {
                    *hand_over = (*hand_over * 3 + (began - assigned).min(MOST_QUICK)) / 4;
                }
                state.conclude(kind, ran, report);
            });
        });
    }

    pub(super) fn summon_runner(&self, orb: Orb) {
        self.workers.execute(move || {
            let claim = |errands: &mut Errands| {
                errands.is_summoned = false;
                errands.claim(false)
            };
            if claim(&mut orb.runtime().state.lock().errands) {
                orb.runtime().run_errands();
            }
        });
    }

    /// The runner's shift. Says whether it lasted to its end.
    pub(super) fn run_errands(&self) -> bool {
        let Some(orb) = self.orb() else { return false };
        let (me, mut state) = (thread::current().id(), self.state.lock());
        let (is_reader, mut time) =
            (state.errands.runner.as_ref().is_some_and(|it| it.is_reader), now());
        if state.errands.queue.is_empty() {
            return state.errands.runner.take().is_some();
        }
        while state.errands.is_runner(me) {
            let Some(errand) = self.dispatch(state, |state| state.errands.take(time)) else {
                self.settle(self.state.lock());
                return true;
            };
            let (kind, began) = (errand.kind(), time);
            let report = errand.perform(&orb);
            (state, time) = (self.state.lock(), now());
            state.conclude(kind, began..time, report);
        }
        state.errands.strays -= usize::from(is_reader);
        self.settle(state);
        false
    }

    /// For a thread that is about to wait for the port.
    pub fn relieve_this_thread(&self) {
        self.relieve(|errands| {
            let is_runner = errands.is_runner(thread::current().id());
            errands.waiters.extend(errands.latest_kind().filter(|_| is_runner));
            is_runner
        });
    }

    pub(super) fn relieve_if_overdue(&self) {
        self.relieve(|errands| {
            errands.busy_since().is_some_and(|it| now() >= it + 2 * errands.shift())
        });
    }

    fn relieve(&self, is_due: impl FnOnce(&mut Errands) -> bool) {
        let mut state = self.state.lock();
        let errands = &mut state.errands;
        let Some(runner) = is_due(errands).then(|| errands.runner.take()).flatten() else { return };
        errands.quick.retain(|&kind| Some(kind) != runner.busy.and_then(|(_, kind)| kind));
        errands.strays += usize::from(runner.is_reader);
        // They may be as slow, and may be meant to overlap.
        let waiting = std::mem::take(&mut errands.queue);
        self.settle(state);
        let Some(orb) = self.orb() else { return };
        waiting.into_iter().for_each(|chore| self.assign_chore(orb.clone(), chore));
        if let Some(Err(error)) = runner.is_reader.then(|| orb.0 .0.clone().start_reader()) {
            let message = format!("this ORB has ended: it cannot start a thread: {error}");
            self.end(Err(Error::refused(ErrorKind::Closed, message)));
        }
    }
}
