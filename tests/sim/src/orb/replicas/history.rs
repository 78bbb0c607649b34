//! What callers saw, against what the objects did: invariants 9 to 12 and 14.
//!
//! An object's state here is the list of its writes. So every state that anyone saw must be a
//! prefix of one list, and that list is the order in which the calls took effect.

use std::collections::{BTreeMap, HashMap};

use hidra_orb_core::{Completion, Error};
use serde::{Deserialize, Serialize};

use super::{Object, ACCOUNT, GET};
use crate::Time;

/// Names a list of writes. The empty one is 0.
pub type State = usize;

/// One write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Write {
    /// Its call.
    pub serial: u64,
    /// Its operation.
    pub operation: usize,
    /// Its execution. One that runs again can draw and see the same.
    pub execution: usize,
    /// What that drew.
    pub nonce: u64,
    /// The state that its execution saw.
    pub seen: State,
}

/// One call of a program.
#[derive(Clone, Debug)]
pub struct Call {
    /// The object.
    pub object: Object,
    /// The operation.
    pub operation: usize,
    /// When it was made.
    pub began: Time,
    /// When it ended, and how. A one-way call that was sent has no end.
    pub end: Option<(Time, Result<Write, Error>)>,
}

/// All calls, and all states that any replica has had.
#[derive(Default)]
pub struct History {
    /// By serial number.
    pub calls: BTreeMap<u64, Call>,
    /// The state before each, and its last write. State 1 comes first.
    states: Vec<(State, Write)>,
    successors: HashMap<(State, Write), State>,
    /// The first state that had each write.
    homes: HashMap<Write, State>,
}

impl History {
    /// The state after one more write.
    pub fn apply(&mut self, state: State, write: Write) -> State {
        let next = *self.successors.entry((state, write)).or_insert_with(|| {
            self.states.push((state, write));
            self.states.len()
        });
        let home = *self.homes.entry(write).or_insert(next);
        assert_eq!(home, next, "invariant 8: {write:?} was applied to two states");
        next
    }

    /// The writes of a state, in order, each with the state that it led to.
    pub fn writes(&self, mut state: State) -> Vec<(State, Write)> {
        let mut writes = Vec::new();
        while state > 0 {
            let (earlier, write) = self.states[state - 1];
            writes.push((std::mem::replace(&mut state, earlier), write));
        }
        writes.reverse();
        writes
    }

    /// Checks one object's calls, and returns its writes. `last` is its state, if it has survived.
    /// An answer may tell of a state that is lost, if that is no more than `max_loss` writes off.
    pub fn check(&self, object: Object, last: Option<State>, max_loss: usize) -> Vec<Write> {
        let calls = || self.calls.iter().filter(move |(_, call)| call.object == object);
        let answers =
            || calls().filter_map(|(_, call)| Some((call, *call.end.as_ref()?.1.as_ref().ok()?)));
        let known =
            answers().flat_map(|(_, it)| [it.seen, self.homes.get(&it).copied().unwrap_or(0)]);
        // A state is made after the one that it follows.
        let truth = self.writes(last.or(known.max()).unwrap_or(0));
        let mut lengths = HashMap::from([(0, 0)]);
        let mut places = HashMap::new();
        for (place, &(state, write)) in truth.iter().enumerate() {
            let twice = places.insert(write.serial, place).is_some();
            assert!(!twice, "invariant 12: call {} took effect twice", write.serial);
            let missed = &truth[lengths[&write.seen]..place];
            let conflicting =
                missed.iter().find(|(_, it)| ACCOUNT.conflict(it.operation, write.operation));
            assert!(conflicting.is_none(), "invariant 11: {write:?} overlapped {conflicting:?}");
            lengths.insert(state, place + 1);
        }

        let distance = |answer: &Write| {
            let is_lost = |state: &State| !lengths.contains_key(state);
            let lost = |state| self.writes(state).iter().filter(|it| is_lost(&it.0)).count();
            match self.homes.get(answer) {
                Some(&home) if is_lost(&home) => lost(home),
                Some(_) => 0,
                None if is_lost(&answer.seen) => {
                    lost(answer.seen) + usize::from(answer.operation != GET)
                }
                None => usize::from(answer.operation != GET),
            }
        };

        // Each call's place in the order, with reads between the writes.
        let mut order = Vec::new();
        for (serial, call) in calls() {
            let place = places.get(serial).copied();
            match &call.end {
                Some((_, Err(error))) if error.completion() == Completion::DidNotRun => {
                    assert!(place.is_none(), "invariant 12: call {serial} ran, despite {error}");
                }
                Some((_, Ok(answer))) if (1..=max_loss).contains(&distance(answer)) => {}
                Some((ended, Ok(answer))) => {
                    let seen = lengths.get(&answer.seen).copied();
                    let seen =
                        seen.unwrap_or_else(|| panic!("invariant 10: {serial} saw a lost state"));
                    match place {
                        _ if call.operation == GET => order.push((2 * seen, call.began, *ended)),
                        Some(place) => {
                            assert_eq!(truth[place].1, *answer, "invariant 12: another answer");
                            order.push((2 * place + 1, call.began, *ended));
                        }
                        None => {
                            let died_unapplied = last.is_none() && !self.homes.contains_key(answer);
                            assert!(
                                died_unapplied,
                                "invariant 10: call {serial} was answered, and lost"
                            );
                        }
                    }
                }
                _ => order.extend(place.map(|place| (2 * place + 1, call.began, Time::MAX))),
            }
        }
        order.sort_unstable();
        let mut latest_start = 0;
        for (place, began, ended) in order {
            assert!(
                ended >= latest_start,
                "invariant 14: a call ended at {ended}, and came at {place} after a later one"
            );
            latest_start = latest_start.max(began);
        }
        truth.into_iter().map(|(_, write)| write).collect()
    }
}
