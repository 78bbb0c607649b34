//! A durable object as a model for stateright. Its replicas call the real `Enrolment`, and the
//! checker tries every order of their steps and of a bound's events.

mod bounds;
mod event;
mod log;
mod object;
mod replica;
mod state;

use std::fmt::Write;

use stateright::{Model, Path, Property};

use self::bounds::{Landmark, ObjectBound};
pub use self::bounds::{LARGE, QUICK};
use self::event::{members, Event};
use self::object::{Object, Step};
use self::replica::Role;
use self::state::State;
use crate::search::{search, Bound, Size};

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Take(Step),
    Spend { bit: u8, event: Event, targets: u8 },
}

impl Bound for ObjectBound {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check(&'static self) -> Result<Size, String> {
        search(self, |_, path| format_trace(path))
    }
}

impl Model for &'static ObjectBound {
    type State = State;
    type Action = Action;

    /// The replicas have enrolled themselves, and are idle.
    fn init_states(&self) -> Vec<State> {
        let mut state = State::new(Object::new(self.nodes, self.min_replicas));
        loop {
            state.settle();
            let mut first = None;
            state.object.steps(|step| first = first.or(Some(step)));
            let Some(step) = first else { return vec![state] };
            state.object.take(step);
        }
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        state.object.steps(|step| actions.push(Action::Take(step)));
        // With no event left and no other serializer to come, no step can lose a commit.
        if state.unspent(self.events).next().is_none() && state.object.has_final_leader() {
            actions.truncate(1);
        }
        let choices = if self.is_ordered { 1 } else { self.events.len() };
        for (bit, event) in state.unspent(self.events).take(choices) {
            event.targets(&state.object, |targets| {
                actions.push(Action::Spend { bit, event, targets });
            });
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Take(step) => state.object.take(step),
            Action::Spend { bit, event, targets } => {
                state.spent |= bit;
                event.apply(&mut state.object, targets);
            }
        }
        state.settle();
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let guarantees = [
            Property::always("Durability", |_, state: &State| state.keeps_commits()),
            Property::always("Copies", |_, state: &State| state.has_enough_copies()),
            Property::always("Freshness", |_, state: &State| state.has_fresh_reads()),
            Property::always("Progress", |bound: &Self, state: &State| {
                (bound.may_stay_dormant && state.object.leader().is_none())
                    || state.is_whole()
                    || !state.is_idle()
            }),
        ];
        guarantees.into_iter().chain(self.reaches.iter().map(landmark)).collect()
    }
}

fn landmark(landmark: &Landmark) -> Property<&'static ObjectBound> {
    fn serves(state: &State) -> bool {
        state.has_committed_write() && state.is_whole()
    }
    match landmark {
        Landmark::Recovery => Property::sometimes("Recovery", |bound, state: &State| {
            let is_finished = state.unspent(bound.events).all(|(_, it)| it != Event::Blackout);
            is_finished && bound.events.contains(&Event::Blackout) && serves(state)
        }),
        Landmark::Replacement => Property::sometimes("Replacement", |_, state: &State| {
            let replicas = &state.object.replicas;
            let is_new = |id: usize| replicas[..id].iter().any(|it| it.node == replicas[id].node);
            (0..replicas.len()).any(|id| is_new(id) && replicas[id].is_live()) && serves(state)
        }),
        Landmark::Growth => Property::sometimes("Growth", |bound, state: &State| {
            state.object.replicas.iter().any(|it| it.node >= bound.nodes && it.is_live())
                && serves(state)
        }),
        Landmark::Retirement => Property::sometimes("Retirement", |_, state: &State| {
            let Object { replicas, lost_nodes, .. } = &state.object;
            let is_vacant =
                |node| replicas.iter().all(|it| it.node != node || it.role == Role::Gone);
            replicas.iter().any(|it| is_vacant(it.node) && !lost_nodes.contains(&it.node))
                && serves(state)
        }),
        Landmark::Removal => Property::sometimes("Removal", |_, state: &State| {
            !state.object.lost_nodes.is_empty() && serves(state)
        }),
        Landmark::StaleReader => Property::sometimes("StaleReader", |_, state: &State| {
            state.object.replicas.iter().any(|it| it.is_frozen && state.is_behind(it))
        }),
    }
}

/// Each action of a path, the replicas after it, and the records that it appends and commits.
fn format_trace(path: Path<State, Action>) -> String {
    let mut text = String::new();
    for pair in path.into_vec().windows(2) {
        let [(before, Some(action)), (after, _)] = pair else { break };
        let mut line = match *action {
            Action::Take(step) => format!("  {:<20}", format!("{step:?}")),
            Action::Spend { event, targets, .. } => {
                format!("* {:<20}", format!("{event:?} {:?}", Vec::from_iter(members(targets))))
            }
        };
        line.extend(after.object.replicas.iter().map(|it| format!("{it:<32}")));
        for (old, new) in before.object.replicas.iter().zip(&after.object.replicas) {
            if new.serializer().is_some() && new.log != old.log {
                write!(line, "{}. ", new.log).unwrap();
            }
        }
        if after.committed() != before.committed() {
            write!(line, "Commits {}.", after.committed().end()).unwrap();
        }
        writeln!(text, "{}", line.trim_end()).unwrap();
    }
    text
}
