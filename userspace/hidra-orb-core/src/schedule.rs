//! Which of an object's calls may run. One starts once it conflicts with none that runs, and with
//! none that waits ahead of it. So conflicting calls keep their order, and none starves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Interface;

/// Stands for an operation that conflicts with all.
pub const ALONE: usize = usize::MAX;

/// A place in the queue: how deeply the call is nested in others on the object, and its arrival.
type Rank = (Reverse<usize>, u64);

pub struct Schedule<T> {
    interface: &'static Interface,
    /// How many calls run, by operation.
    running: BTreeMap<usize, usize>,
    /// By operation, so that the length of the queue costs no time.
    waiting: BTreeMap<usize, BTreeMap<Rank, T>>,
    arrivals: u64,
}

impl<T> Schedule<T> {
    pub fn new(interface: &'static Interface) -> Self {
        Self { interface, running: BTreeMap::new(), waiting: BTreeMap::new(), arrivals: 0 }
    }

    pub fn interface(&self) -> &'static Interface {
        self.interface
    }

    pub fn push_back(&mut self, operation: usize, call: T) {
        self.push_nested(operation, 0, call);
    }

    /// Puts a call ahead of those that may be waiting for its ancestors.
    pub fn push_nested(&mut self, operation: usize, depth: usize, call: T) {
        self.arrivals += 1;
        self.waiting.entry(operation).or_default().insert((Reverse(depth), self.arrivals), call);
    }

    /// Keeps only some of an operation's waiting calls.
    pub fn retain(&mut self, operation: usize, keep: impl Fn(&T) -> bool) {
        self.waiting.entry(operation).or_default().retain(|_, call| keep(call));
    }

    /// Starts the first call that may start.
    pub fn start(&mut self) -> Option<T> {
        self.start_past(&[]).map(|(_, call)| call)
    }

    /// The same, with its operation. The running calls of the `stalled` operations may not end for
    /// long, so a call that waits for one of those holds up no other.
    pub fn start_past(&mut self, stalled: &[usize]) -> Option<(usize, T)> {
        let (_, operation) = self.heads().filter(|&head| self.may_start(head, stalled)).min()?;
        let line = self.waiting.get_mut(&operation)?;
        let (_, call) = line.pop_first()?;
        if line.is_empty() {
            self.waiting.remove(&operation);
        }
        self.begin(operation);
        Some((operation, call))
    }

    /// Counts a call as running.
    pub fn begin(&mut self, operation: usize) {
        *self.running.entry(operation).or_default() += 1;
    }

    pub fn finish(&mut self, operation: usize) {
        match self.running.get_mut(&operation) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.running.remove(&operation)),
        }
    }

    pub fn has_waiting(&self) -> bool {
        self.heads().next().is_some()
    }

    /// The first waiting call of each operation.
    fn heads(&self) -> impl Iterator<Item = (Rank, usize)> + '_ {
        self.waiting.iter().filter_map(|(&operation, line)| Some((*line.keys().next()?, operation)))
    }

    fn may_start(&self, (rank, operation): (Rank, usize), stalled: &[usize]) -> bool {
        let ahead = self.heads().filter(|head| head.0 < rank).map(|head| head.1);
        let ahead = ahead.filter(|&waiter| !stalled.iter().any(|&it| self.conflict(waiter, it)));
        !self.running.keys().copied().chain(ahead).any(|other| self.conflict(operation, other))
    }

    fn conflict(&self, operation: usize, other: usize) -> bool {
        operation.max(other) == ALONE || self.interface.conflict(operation, other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Operation;

    const READ: usize = 0;
    const WRITE: usize = 1;
    const PING: usize = 2;
    const STORE: Interface = Interface::new(
        "",
        "",
        &[],
        &[
            Operation::new("read", "", 0).concurrent(&[0, 2]),
            Operation::new("write", "", 1).concurrent(&[2]),
            Operation::new("ping", "", 2).concurrent(&[0, 1, 2]),
        ],
    );

    fn started(schedule: &mut Schedule<usize>) -> Vec<usize> {
        std::iter::from_fn(|| schedule.start()).collect()
    }

    #[test]
    fn readers_overlap_but_never_overtake_a_writer() {
        let mut schedule = Schedule::new(&STORE);
        for (call, operation) in [READ, READ, WRITE, READ, PING, WRITE].into_iter().enumerate() {
            schedule.push_back(operation, call);
        }
        assert_eq!(started(&mut schedule), [0, 1, 4]);
        for (ended, next) in [(READ, &[][..]), (READ, &[2]), (WRITE, &[3]), (READ, &[5])] {
            schedule.finish(ended);
            assert_eq!(started(&mut schedule), next);
        }
    }

    #[test]
    fn a_call_at_the_front_waits_only_for_those_that_run() {
        let mut schedule = Schedule::new(&STORE);
        schedule.push_back(READ, 0);
        schedule.push_back(WRITE, 1);
        assert_eq!(started(&mut schedule), [0]);
        schedule.push_nested(READ, 1, 2);
        assert_eq!(started(&mut schedule), [2]);
    }
}
