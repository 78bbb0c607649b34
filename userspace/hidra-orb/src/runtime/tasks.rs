//! Which thread runs the replicas' tasks.
//!
//! A task that cannot block runs on the thread that gave rise to it, once that has sent its output.
//! Any other goes to the pool. A worker goes on with the next task, and sends what a whole run of them
//! leads to at once.

use std::collections::VecDeque;

use super::{now, Runtime};
use crate::replica::BoundTask;
use crate::Orb;

/// After so many tasks, a worker gives the pool's other jobs a turn.
const LONGEST_RUN: usize = 1024;

#[derive(Default)]
pub struct Tasks {
    pub(super) inline: VecDeque<BoundTask>,
    blocking: VecDeque<BoundTask>,
    is_worker_requested: bool,
}

impl Tasks {
    pub(super) fn push(&mut self, task: BoundTask) {
        if task.may_block() { &mut self.blocking } else { &mut self.inline }.push_back(task);
    }

    /// Says whether a worker has to start. Each asks for the next, so no more start than are needed.
    pub(super) fn request_worker(&mut self) -> bool {
        !self.blocking.is_empty() && !std::mem::replace(&mut self.is_worker_requested, true)
    }
}

impl Runtime {
    pub(super) fn work(&self, orb: &Orb) {
        let mut state = self.state.lock();
        state.tasks.is_worker_requested = false;
        for done in 0..LONGEST_RUN {
            state.collect_events();
            let Some(task) = state.tasks.blocking.pop_front() else { break };
            if done > 0 {
                state.broker.hold(now());
            }
            self.dispatch(state);
            let report = task.perform(orb);
            state = self.state.lock();
            report.into_iter().for_each(|report| report.give_to(&mut state.broker, now()));
        }
        self.settle(state);
    }
}
