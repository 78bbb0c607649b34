//! Running the replicas' quick tasks without changing threads.
//!
//! Handing a task to another thread costs more than most tasks do. So a task whose kind was quick
//! the last time is an inline task. One thread, the *runner*, does inline tasks one after another, and sends
//! all that they lead to at once. That is usually the reader. If an inline task turns out to be slow,
//! the poller *preempts* its runner: others take over the port and the rest of the inline tasks.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::thread::{self, ThreadId};
use std::time::Duration;

use hidra_orb_core::Time;

use super::{now, Runtime, State};
use crate::replica::{BoundTask, Report, TaskKind};
use crate::{Error, ErrorKind, Orb};

/// A task is quick if it takes less than so many hand-overs, within these bounds.
const HAND_OVERS: u32 = 4;
const LEAST_QUICK: Duration = Duration::from_micros(250);
const MOST_QUICK: Duration = Duration::from_micros(2_500);
/// A runner stops after so many times that, and is preempted after twice as long.
const TIME_SLICE: u32 = 20;

#[derive(Default)]
pub struct InlineTasks {
    quick: BTreeSet<TaskKind>,
    /// The kinds that have made a runner wait for the port. However quick, they are no inline tasks.
    waiters: BTreeSet<TaskKind>,
    queue: VecDeque<BoundTask>,
    runner: Option<Runner>,
    /// Whether a worker has been asked to become the runner.
    is_runner_requested: bool,
    /// How many former readers are still in an inline task. They are no part of the pool.
    former_readers: usize,
    /// How many tasks are with workers.
    handed_over: usize,
    /// How long one has lately taken to reach an idle worker.
    hand_over: Duration,
}

struct Runner {
    thread: ThreadId,
    is_reader: bool,
    /// When its first task began, and the kind of its latest.
    busy: Option<(Time, Option<TaskKind>)>,
}

impl InlineTasks {
    fn quick_limit(&self) -> Duration {
        (HAND_OVERS * self.hand_over).clamp(LEAST_QUICK, MOST_QUICK)
    }

    pub(super) fn time_slice(&self) -> Duration {
        TIME_SLICE * self.quick_limit()
    }

    /// Keeps a task that is an inline task, and gives back any other.
    pub(super) fn keep_if_inline(&mut self, task: BoundTask) -> Option<BoundTask> {
        if !task.kind().is_some_and(|kind| self.quick.contains(&kind)) {
            return Some(task);
        }
        self.queue.push_back(task);
        None
    }

    /// Says whether a worker has to become the runner.
    pub(super) fn request_runner(&mut self) -> bool {
        let is_needed = !self.queue.is_empty() && self.runner.is_none();
        is_needed && !std::mem::replace(&mut self.is_runner_requested, true)
    }

    pub(super) fn claim_for_reader(&mut self, most_former_readers: usize) -> bool {
        self.former_readers < most_former_readers && self.claim(true)
    }

    /// When the runner's first task began.
    pub(super) fn busy_since(&self) -> Option<Time> {
        Some(self.runner.as_ref()?.busy?.0)
    }

    fn latest_kind(&self) -> Option<TaskKind> {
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

    /// The runner's next task. Without one, its time slice is over.
    fn take(&mut self, now: Time) -> Option<BoundTask> {
        let runner = self.runner.take()?;
        let since = runner.busy.map_or(now, |(since, _)| since);
        let task = (now < since + self.time_slice()).then(|| self.queue.pop_front())??;
        self.runner = Some(Runner { busy: Some((since, task.kind())), ..runner });
        Some(task)
    }
}

impl State {
    fn conclude(&mut self, kind: Option<TaskKind>, ran: Range<Time>, report: Option<Report>) {
        let limit = self.inline.quick_limit();
        let InlineTasks { quick, waiters, .. } = &mut self.inline;
        match kind.filter(|kind| !waiters.contains(kind)) {
            Some(kind) if ran.end - ran.start < limit => _ = quick.insert(kind),
            Some(kind) => _ = quick.remove(&kind),
            None => {}
        }
        report.into_iter().for_each(|report| report.give_to(&mut self.broker, now()));
    }
}

impl Runtime {
    pub(super) fn assign_task(&self, orb: Orb, task: BoundTask) {
        let assigned = now();
        let mut state = self.state.lock();
        state.inline.handed_over += 1;
        let is_alone = state.inline.handed_over == 1;
        drop(state);
        self.workers.execute(move || {
            let (kind, began) = (task.kind(), now());
            let report = task.perform(&orb);
            let ran = began..now();
            orb.runtime().with(|state| {
                let InlineTasks { handed_over, hand_over, .. } = &mut state.inline;
                *handed_over -= 1;
                if is_alone {
                    *hand_over = (*hand_over * 3 + (began - assigned).min(MOST_QUICK)) / 4;
                }
                state.conclude(kind, ran, report);
            });
        });
    }

    pub(super) fn start_runner(&self, orb: Orb) {
        self.workers.execute(move || {
            let claim = |inline: &mut InlineTasks| {
                inline.is_runner_requested = false;
                inline.claim(false)
            };
            if claim(&mut orb.runtime().state.lock().inline) {
                orb.runtime().run_inline();
            }
        });
    }

    /// The runner's time slice. Says whether it lasted to its end.
    pub(super) fn run_inline(&self) -> bool {
        let Some(orb) = self.orb() else { return false };
        let (me, mut state) = (thread::current().id(), self.state.lock());
        let (is_reader, mut time) =
            (state.inline.runner.as_ref().is_some_and(|it| it.is_reader), now());
        if state.inline.queue.is_empty() {
            return state.inline.runner.take().is_some();
        }
        while state.inline.is_runner(me) {
            let Some(task) = self.dispatch(state, |state| state.inline.take(time)) else {
                self.settle(self.state.lock());
                return true;
            };
            let (kind, began) = (task.kind(), time);
            let report = task.perform(&orb);
            (state, time) = (self.state.lock(), now());
            state.conclude(kind, began..time, report);
        }
        state.inline.former_readers -= usize::from(is_reader);
        self.settle(state);
        false
    }

    /// For a thread that is about to wait for the port.
    pub fn preempt_this_thread(&self) {
        self.preempt(|inline| {
            let is_runner = inline.is_runner(thread::current().id());
            inline.waiters.extend(inline.latest_kind().filter(|_| is_runner));
            is_runner
        });
    }

    pub(super) fn preempt_if_overdue(&self) {
        self.preempt(|inline| {
            inline.busy_since().is_some_and(|it| now() >= it + 2 * inline.time_slice())
        });
    }

    fn preempt(&self, is_due: impl FnOnce(&mut InlineTasks) -> bool) {
        let mut state = self.state.lock();
        let inline = &mut state.inline;
        let Some(runner) = is_due(inline).then(|| inline.runner.take()).flatten() else { return };
        inline.quick.retain(|&kind| Some(kind) != runner.busy.and_then(|(_, kind)| kind));
        inline.former_readers += usize::from(runner.is_reader);
        // They may be as slow, and may be meant to overlap.
        let waiting = std::mem::take(&mut inline.queue);
        self.settle(state);
        let Some(orb) = self.orb() else { return };
        waiting.into_iter().for_each(|task| self.assign_task(orb.clone(), task));
        if let Some(Err(error)) = runner.is_reader.then(|| orb.0 .0.clone().start_reader()) {
            let message = format!("this ORB has ended: it cannot start a thread: {error}");
            self.end(Err(Error::refused(ErrorKind::Closed, message)));
        }
    }
}
