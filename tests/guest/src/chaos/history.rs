//! What the clients saw, and stateright's check that one order explains it.
//!
//! Linearizability holds for a store if it holds for each key. That check takes exponential time,
//! so the clients move on to a new key after a few operations.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{ensure, Result};
use stateright::semantics::{ConsistencyTester, LinearizabilityTester, SequentialSpec};

/// An operation on one key, whose values are numbers.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    Get,
    Put(i64),
    Add(i64),
    Cas(i64, i64),
}

impl Request {
    /// Its line for `hidra-kv batch`.
    pub fn line(self, key: u64) -> String {
        match self {
            Self::Get => format!("get {key}"),
            Self::Put(value) => format!("put {key} {value}"),
            Self::Add(amount) => format!("add {key} {amount}"),
            Self::Cas(expected, value) => format!("cas {key} {expected} {value}"),
        }
    }
}

/// One operation, by the host's clock.
#[derive(Debug)]
pub struct Operation {
    pub key: u64,
    pub request: Request,
    pub began: Instant,
    /// Its end and its answer, unless nobody knows whether it ran.
    pub end: Option<(Instant, String)>,
}

/// One key of a store that runs one operation at a time.
#[derive(Clone, Default)]
struct Cell(Option<i64>);

impl SequentialSpec for Cell {
    type Op = Request;
    type Ret = String;

    fn invoke(&mut self, request: &Request) -> String {
        match (*request, self.0) {
            (Request::Get | Request::Cas(..), None) => "no the key has no value".into(),
            (Request::Get, Some(value)) => format!("ok {value}"),
            (Request::Add(amount), value) => {
                format!("ok {}", self.0.insert(value.unwrap_or(0) + amount))
            }
            (Request::Cas(expected, _), Some(actual)) if actual != expected => {
                format!("no the value is \"{actual}\"")
            }
            (Request::Put(value) | Request::Cas(_, value), _) => {
                self.0 = Some(value);
                "ok".into()
            }
        }
    }
}

pub fn check(history: &[Operation]) -> Result<()> {
    let mut keys = BTreeMap::<u64, Vec<_>>::new();
    history.iter().for_each(|operation| keys.entry(operation.key).or_default().push(operation));
    for (key, mut operations) in keys {
        operations.sort_by_key(|operation| operation.began);
        ensure!(is_linearizable(&operations), "no order explains key {key}: {operations:#?}");
    }
    Ok(())
}

/// Each operation is a thread of its own, so that one without an end blocks no other.
fn is_linearizable(operations: &[&Operation]) -> bool {
    let mut events = Vec::new();
    for (thread, operation) in operations.iter().enumerate() {
        events.push((operation.began, None, thread));
        events.extend(operation.end.as_ref().map(|(time, answer)| (*time, Some(answer), thread)));
    }
    events.sort();
    let mut tester = LinearizabilityTester::new(Cell::default());
    for (_, answer, thread) in events {
        let noted = match answer {
            None => tester.on_invoke(thread, operations[thread].request),
            Some(answer) => tester.on_return(thread, answer.clone()),
        };
        noted.expect("each thread has one operation");
    }
    tester.is_consistent()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Request::*;
    use super::*;

    /// Each operation has its start, and its end and answer. An end of 0 is none.
    fn passes(operations: &[(u64, Request, u64, &str)]) -> bool {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let operation = |&(began, request, ended, answer): &(u64, Request, u64, &str)| Operation {
            key: 1,
            request,
            began: at(began),
            end: (ended > 0).then(|| (at(ended), answer.into())),
        };
        check(&Vec::from_iter(operations.iter().map(operation))).is_ok()
    }

    #[test]
    fn overlaps_and_unknown_outcomes_may_go_either_way() {
        for seen in ["ok 1", "ok 2"] {
            assert!(passes(&[(1, Put(1), 2, "ok"), (3, Put(2), 6, "ok"), (4, Get, 5, seen)]));
            assert!(passes(&[(1, Put(1), 2, "ok"), (3, Add(1), 0, ""), (4, Get, 5, seen)]));
        }
    }

    /// The power fails during the third operation, and the last read comes after the recovery.
    #[test]
    fn a_power_cut_may_lose_only_a_write_without_an_answer() {
        let before = [(1, Put(10), 2, "ok"), (3, Add(1), 4, "ok 11"), (5, Add(5), 0, "")];
        let ends_with = |seen| passes(&[&before[..], &[(9, Get, 10, seen)]].concat());
        assert!(ends_with("ok 11") && ends_with("ok 16"));
        assert!(
            !ends_with("ok 10") && !ends_with("ok 15") && !ends_with("no the key has no value")
        );
    }

    #[test]
    fn known_bad_histories_are_refused() {
        let stale = [(1, Put(1), 2, "ok"), (3, Put(2), 4, "ok"), (5, Get, 6, "ok 1")];
        let lost = [(1, Put(1), 2, "ok"), (3, Get, 4, "no the key has no value")];
        let twice = [(1, Add(1), 0, ""), (3, Get, 4, "ok 2")];
        let undone = [(1, Put(1), 0, ""), (3, Get, 4, "ok 1"), (5, Add(1), 6, "ok 1")];
        let both_won = [(1, Put(1), 2, "ok"), (3, Cas(1, 2), 6, "ok"), (4, Cas(1, 3), 5, "ok")];
        for history in [&stale[..], &lost, &twice, &undone, &both_won] {
            assert!(!passes(history), "{history:?}");
        }
    }
}
