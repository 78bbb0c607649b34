//! A scenario as a model for stateright. A state is a moment at which there is a choice, and all
//! the inputs up to the next such moment make one transition.

use std::fmt::Write;

use hidra_core::time::Instant;
use stateright::{Model, Path, Property};

use crate::charters::{HEARTBEAT, LEASE};
use crate::fault::{Action, Fault};
use crate::history::{Goal, Guarantee};
use crate::machine::Machine;
use crate::scenario::{Moments, Scenario, Start};
use crate::search::{search, Bound, Size};
use crate::world::{Next, World};

/// How many leases the cluster is watched for after the last moment for a fault.
const SETTLING_LEASES: u64 = 3;

impl Bound for Scenario {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check(&'static self) -> Result<Size, String> {
        search(Bounded::new(self), Bounded::narrate)
    }
}

#[derive(Clone, PartialEq, Hash)]
struct State {
    world: World,
    /// It is `None` until the scenario's first fault.
    unspent: Option<Vec<Fault>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Proceed,
    Spend(Fault, Action),
    Release(usize),
}

struct Bounded {
    scenario: &'static Scenario,
    start: World,
    faults_end: Instant,
    horizon: Instant,
}

impl Bounded {
    fn new(scenario: &'static Scenario) -> Self {
        let mut start = World::new(scenario.nodes, scenario.newcomers);
        start.ids().into_iter().for_each(|id| start.boot(id));
        let warm_up = match scenario.start {
            Start::Cold => LEASE,
            Start::Formed => LEASE.times(3),
        };
        while !matches!(start.next(), Next::Timers(time) if time > Instant::ZERO.plus(warm_up)) {
            start.step();
        }
        start.now = Instant::ZERO.plus(warm_up);
        let faults_end = start.now.plus(HEARTBEAT.times(scenario.heartbeats));
        Self { scenario, start, faults_end, horizon: faults_end.plus(LEASE.times(SETTLING_LEASES)) }
    }

    /// Whether the checker gets to choose before the next input.
    fn offers_choice(&self, State { world, unspent }: &State) -> bool {
        let is_spent = unspent.as_ref().is_some_and(Vec::is_empty) && world.network.held.is_empty();
        !is_spent
            && world.now <= self.faults_end
            && match (self.scenario.moments, world.next()) {
                (Moments::Timers, next) => matches!(next, Next::Timers(_)),
                (Moments::ViewChanges, Next::Frame(frame)) => !frame.is_routine(),
                _ => true,
            }
    }

    fn is_over(&self, world: &World) -> bool {
        world.history.is_broken() || matches!(world.next(), Next::Timers(at) if at > self.horizon)
    }

    /// Makes a choice, and goes on to the next. `watch` sees each moment on the way.
    fn advance(&self, last: &State, choice: Choice, mut watch: impl FnMut(&World)) -> State {
        let mut state = last.clone();
        match (&mut state.unspent, choice) {
            (None, _) => state.unspent = Some(self.scenario.then.to_vec()),
            (Some(unspent), Choice::Spend(fault, _)) => {
                unspent.remove(unspent.iter().position(|&it| it == fault).unwrap());
            }
            _ => {}
        }
        state.world.history.forget_goals();
        match choice.action() {
            Some(action) => action.apply(&mut state.world),
            None => state.world.step(),
        }
        watch(&state.world);
        // Once nothing is left to choose, one state soon after tells whether the rest is known.
        let has_just_chosen = self.offers_choice(last);
        while !self.is_over(&state.world) && !self.offers_choice(&state) {
            if has_just_chosen && matches!(state.world.next(), Next::Timers(_)) {
                break;
            }
            state.world.step();
            watch(&state.world);
        }
        state
    }

    /// The faults of a path, and each node's phase, accepted view and charter whenever those change.
    fn narrate(&self, path: Path<State, Choice>) -> String {
        let (mut text, mut last) = (String::new(), String::new());
        let mut say = |world: &World, line: String| {
            let heartbeats = world.now.since(self.start.now).0 as f64 / HEARTBEAT.0 as f64;
            if line != last {
                writeln!(text, "{heartbeats:>6.2}  {}", line.trim_end()).unwrap();
            }
            last = line;
        };
        let column = |machine: &Machine| format!("{:<30}", machine.to_string());
        for (state, choice) in path.into_vec() {
            let Some(choice) = choice else { break };
            if let Some(action) = choice.action() {
                say(&state.world, format!("* {}", action.describe(&state.world)));
            }
            self.advance(&state, choice, |it| say(it, it.machines.iter().map(column).collect()));
        }
        text
    }
}

impl Choice {
    fn action(self) -> Option<Action> {
        match self {
            Self::Proceed => None,
            Self::Spend(_, action) => Some(action),
            Self::Release(place) => Some(Action::Release(place)),
        }
    }
}

impl Model for Bounded {
    type State = State;
    type Action = Choice;

    fn init_states(&self) -> Vec<State> {
        vec![State { world: self.start.clone(), unspent: None }]
    }

    fn actions(&self, state: &State, choices: &mut Vec<Choice>) {
        let world = &state.world;
        let spend = |&fault: &Fault| {
            fault.forms(world).into_iter().map(move |action| Choice::Spend(fault, action))
        };
        let Some(unspent) = &state.unspent else {
            return choices.extend(self.scenario.first.iter().flat_map(spend));
        };
        if self.is_over(world) {
            return;
        }
        // The search takes the last choice first. Faults before time keep its stack short.
        choices.push(Choice::Proceed);
        if self.offers_choice(state) {
            choices.extend(unspent.chunk_by(Fault::eq).flat_map(|alike| spend(&alike[0])));
            choices.extend((0..world.network.held.len()).map(Choice::Release));
        }
    }

    fn next_state(&self, last: &State, choice: Choice) -> Option<State> {
        Some(self.advance(last, choice, |_| ()))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // A property's condition is a plain function, which cannot capture a variant.
        macro_rules! always {
            ($($name:ident),*) => {[$(Property::always(stringify!($name), |_, state: &State| {
                state.world.history.upholds(Guarantee::$name)
            })),*]};
        }
        macro_rules! sometimes {
            ($($name:ident),*) => {|goal: &Goal| match goal {$(
                Goal::$name => Property::sometimes(stringify!($name), |_, state: &State| {
                    state.world.history.has_reached(Goal::$name)
                }),
            )*}};
        }
        let guarantees = always![Agreement, Quorum, Growth, Leases, Sanity];
        let goal = sometimes![
            Exclusion,
            Rejoin,
            LeaseWait,
            Rivals,
            Handover,
            InterruptedWrite,
            StaleFrame,
            NewCharter,
            RivalCharters,
            Extension,
            RemovedNodeDown
        ];
        guarantees.into_iter().chain(self.scenario.reaches.iter().map(goal)).collect()
    }
}
