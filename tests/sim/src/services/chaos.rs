//! Whole runs from one seed, and what must hold once the faults are over: invariants 23 and 24.

use std::time::Duration;

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_services_core::{Agents, CheckPlan, Choice, Choices, Files, Mode, Plan, ResourcePlan};
use hidra_services_core::{Rules, Service};

use super::{Definition, Site};
use crate::network::{Conditions, PathFault};
use crate::{Id, Setup, Time, World, MS, US};

/// The longest pause before a failed service is tried again is within this.
const PATIENCE: Time = 200_000 * MS;
const SERVICES: [&str; 4] = ["app", "cache", "db", "web"];

/// How a cluster fences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fencing {
    /// It has only leases, and so no resource that outlives one.
    None,
    /// By watchdogs.
    Watchdogs,
    /// By fence agents, which also deal with frozen machines.
    Agents,
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `app` must be with `db`, and `cache` apart from `web`. Where it can, `db` outlives its lease.
pub fn draw(seed: u64, fencing: Fencing) -> Site {
    let size = [3, 3, 2, 4, 5][seed as usize / 3 % 5];
    let timing = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    let watchdog_ms = if fencing == Fencing::Watchdogs { 250 } else { 0 };
    let mut world =
        World::formed(Setup { timing, watchdog_ms, drift_ppm: 7_500, ..Setup::new(size) });
    world.rng.seed(seed);
    world.enable_wakeups();
    let nodes = world.setup.ids().filter(|_| fencing == Fencing::Agents).collect();
    let agents = Agents { digest: 0, nodes, startup_delay: ms(300) };
    let (mut files, mut definitions) = (Files { agents, ..Files::default() }, Vec::new());
    for name in SERVICES {
        let rng = &mut world.rng;
        let may_outlive = fencing != Fencing::None && (name == "db" || rng.u32(..4) == 0);
        let outlives =
            Vec::from_iter((0..rng.usize(1..4)).map(|it| may_outlive && (it == 0 || rng.bool())));
        let mut nodes = Vec::from_iter(1..=size);
        rng.shuffle(&mut nodes);
        nodes.truncate([0, 2, 5][rng.usize(..3)]);
        let rules = Rules {
            nodes,
            failback: rng.bool(),
            with: (name == "app").then(|| "db".into()),
            apart: Vec::from_iter((name == "cache").then(|| "web".into())),
            outlives_lease: may_outlive,
            waits_for_fencing: fencing == Fencing::Agents || rng.bool(),
            stop_time: ms(rng.u64(2..30)),
            ..Rules::default()
        };
        let resource = |index| {
            let check = CheckPlan {
                interval: ms(100),
                timeout: ms(30),
                failures: 2,
                is_awaited: rng.bool(),
            };
            let (start_timeout, stop_timeout) = (ms(150), ms(200));
            ResourcePlan {
                name: format!("{index}"),
                start_timeout,
                stop_timeout,
                check: (index == 0).then_some(check),
            }
        };
        let plan =
            Plan { resources: (0..outlives.len()).map(resource).collect(), restarts: rng.u32(..2) };
        definitions.push((name.into(), Definition { plan, outlives, grace: ms(rng.u64(40..150)) }));
        files.services.insert(name.into(), Service { rules, definition: String::new() });
    }
    let (resources, broken, choices) = Default::default();
    let machines = (1..=size).map(|id| (id, Default::default())).collect();
    let definitions = definitions.into_iter().collect();
    let mut site = Site {
        world,
        files,
        definitions,
        machines,
        resources,
        mishaps: 0.0,
        are_agents_broken: false,
        broken,
        choices,
    };
    (1..=size).for_each(|id| site.revive(id));
    site
}

/// Runs one seed, and panics if an invariant breaks.
pub fn run(seed: u64, verbose: bool) -> Site {
    let mut site =
        draw(seed, [Fencing::None, Fencing::Watchdogs, Fencing::Agents][seed as usize % 3]);
    site.world.verbose = verbose;
    site.run_for(1_100 * MS);
    site.mishaps = [0.0, 0.0, 0.02, 0.1][site.world.rng.usize(..4)];
    for _ in 0..site.world.rng.u32(4..20) {
        let pause = [MS, 20 * MS, 150 * MS, 600 * MS][site.world.rng.usize(..4)];
        let pause = site.world.rng.u64(..pause);
        site.run_for(pause);
        site.inject_fault();
    }
    site.wind_down();
    site
}

impl Site {
    fn inject_fault(&mut self) {
        let (ids, lease, rng) = (self.world.setup.ids(), self.world.lease(), &mut self.world.rng);
        let (name, mut id, other) =
            (SERVICES[rng.usize(..4)], rng.u32(ids.clone()), rng.u32(ids.clone()));
        let (fault, duration, is_aimed) = (rng.u32(..27), rng.u64(..5 * lease), rng.bool());
        id = self.place_of(name).filter(|_| is_aimed).map_or(id, |it| it.0);
        let rest = Vec::from_iter(ids.clone().filter(|&it| it != id));
        let what = match fault {
            0 | 1 => ("crash", self.crash(id)),
            2 => ("cut all power", ids.for_each(|id| self.crash(id))),
            3 => ("pause", self.world.pause(id)),
            4 if !self.files.agents.nodes.is_empty() => ("freeze", self.freeze(id)),
            4..=6 => ("isolate", self.world.network.partition(&[id], &rest)),
            7 => {
                let fault = PathFault {
                    from: Some(id),
                    to: Some(other),
                    loss: 0.0,
                    delay: duration / 12,
                    ..PathFault::TOTAL
                };
                ("slow one way", self.world.network.path_faults.push(fault))
            }
            8 | 9 => ("kill a manager", self.kill_manager(id)),
            10 => {
                let manager = self.machines.get_mut(&id).unwrap().manager.iter_mut();
                (
                    "stop a manager",
                    manager.for_each(|it| it.stopped_until = self.world.now() + duration),
                )
            }
            11 => ("kill a holder", self.kill_holder(id, name)),
            12 => {
                let holder = self.machines.get_mut(&id).unwrap().holders.get_mut(name).into_iter();
                (
                    "stop a holder",
                    holder.for_each(|it| it.stopped_until = self.world.now() + duration),
                )
            }
            13 => ("break a service", _ = self.broken.insert((id, name.into()))),
            14 => ("shut down", self.session(id).into_iter().for_each(|it| it.core.leave())),
            15 => {
                ("move", _ = self.choose(id, Choice::Move(name.into(), is_aimed.then_some(other))))
            }
            16 => ("drain", _ = self.choose(other, Choice::Drain(id, duration % 3 > 0))),
            17 => {
                let mode = [Mode::Started, Mode::Stopped, Mode::Unmanaged][duration as usize % 3];
                ("set a mode", _ = self.choose(other, Choice::Mode(name.into(), mode)))
            }
            18..=20 => ("heal", self.world.network.heal()),
            _ => ("revive", ids.for_each(|id| self.revive(id))),
        };
        self.world.say(format_args!("== {} (nodes {id} and {other}, {name})", what.0));
    }

    fn session(&mut self, id: Id) -> Option<&mut super::manager::Session> {
        self.machines.get_mut(&id)?.manager.as_mut()?.session.as_mut()
    }

    /// Has an operator on this node make a choice. Says whether the manager took it.
    pub fn choose(&mut self, id: Id, choice: Choice) -> bool {
        let place = self.choices.len();
        let Some(session) = self.session(id) else { return false };
        let Ok(chosen) = session.core.choose(choice.clone()) else { return false };
        session.awaited.push((place, chosen));
        session.next_turn = 0;
        self.choices.push((choice, false));
        true
    }

    /// Kills a node's manager, unless the machine is paused.
    pub fn kill_manager(&mut self, id: Id) {
        let manager =
            self.machines.get_mut(&id).unwrap().manager.take_if(|_| self.world.is_running(id));
        manager.and_then(|it| it.session).into_iter().for_each(|it| self.world.release(it.port));
    }

    /// Kills the holder of a service likewise.
    pub fn kill_holder(&mut self, id: Id, service: &str) {
        if self.world.is_running(id) {
            let holder = self.machines.get_mut(&id).unwrap().holders.remove(service);
            holder.into_iter().for_each(|mut it| it.die(self, (id, service)));
        }
    }

    pub(super) fn check_apart(&self, id: Id, service: &str) {
        let other = [("web", "cache"), ("cache", "web")].into_iter().find(|it| it.0 == service);
        let is_beside = other
            .is_some_and(|it| self.resources.nodes_of(it.1, self.world.now()).any(|it| it == id));
        assert!(!is_beside, "invariant 22: web and cache are both on node {id}");
    }

    /// Ends the faults, but may leave a node off and a service broken, and checks what follows.
    pub fn wind_down(&mut self) {
        self.world.say(format_args!("== the faults end"));
        self.world.network.conditions =
            Conditions { delay: 10 * US..=300 * US, ..Conditions::HEALTHY };
        self.world.network.heal();
        self.mishaps = 0.0;
        self.broken.retain(|it| it.1 == "web" && it.0 == 1);
        let (size, is_one_off) = (*self.world.setup.ids().end(), self.world.rng.bool());
        let alive = Vec::from_iter(1..=size - Id::from(is_one_off));
        let mut has_crashed = !is_one_off;
        let end = self.world.now() + PATIENCE;
        let mut calm = 0;
        while calm < 4 {
            let fault = self.unmet(&alive);
            assert!(self.world.now() < end, "invariant 23: {}", fault.unwrap_or_default());
            calm = if fault.is_none() && has_crashed { calm + 1 } else { 0 };
            if !std::mem::replace(&mut has_crashed, true) {
                self.crash(size);
            }
            alive.iter().for_each(|&id| self.revive(id));
            self.run_for(100 * MS);
        }
        self.check_choices(alive[0]);
        self.restart_managers(&alive);
    }

    /// That forgets where services have failed, so one that fails back may move.
    fn restart_managers(&mut self, alive: &[Id]) {
        let now = self.world.steady(alive[0]);
        let status = self.session(alive[0]).unwrap().core.status(now);
        let is_settled =
            status.services.iter().all(|it| it.failures.is_empty() && it.node == it.target);
        let before =
            SERVICES.map(|it| self.place_of(it).filter(|_| is_settled && self.broken.is_empty()));
        for &id in alive {
            if self.world.rng.u32(..4) > 0 {
                self.kill_manager(id);
            }
        }
        self.run_for(20 * MS);
        alive.iter().for_each(|&id| self.revive(id));
        self.run_for(300 * MS);
        for (name, before) in SERVICES.into_iter().zip(before).filter(|it| it.1.is_some()) {
            assert_eq!(
                self.place_of(name),
                before,
                "invariant 24: {name} did not outlast the managers"
            );
        }
    }

    fn agreed_choices(&self, id: Id) -> Option<&Choices> {
        Some(self.machines[&id].manager.as_ref()?.session.as_ref()?.core.choices())
    }

    /// What is not yet as it should be. It knows the rules, and nothing of how managers rank nodes.
    fn unmet(&self, alive: &[Id]) -> Option<String> {
        let Some(choices) = self.agreed_choices(alive[0]) else {
            return Some("there is no manager".into());
        };
        if self.world.open_view(alive).is_none()
            || alive.iter().any(|&it| self.agreed_choices(it) != Some(choices))
        {
            return Some("the managers do not agree".into());
        }
        let node_of = |name| self.place_of(name).map(|it| it.0);
        let is_on = |name, id| self.resources.nodes_of(name, self.world.now()).any(|it| it == id);
        let is_left = |name| choices.mode(name) == Mode::Unmanaged;
        for name in SERVICES.into_iter().filter(|&it| !is_left(it)) {
            let is_able = |&id: &Id| {
                let is_free = match name {
                    "app" => node_of("db") == Some(id),
                    "cache" => !is_on("web", id),
                    "web" => !is_on("cache", id),
                    _ => true,
                };
                is_free
                    && self.files.services[name].rules.allows(id)
                    && choices.mode(name) == Mode::Started
                    && !choices.drained().contains(&id)
                    && !self.broken.contains(&(id, name.into()))
            };
            let able = Vec::from_iter(alive.iter().copied().filter(is_able));
            let is_held_back = name == "db" && is_left("app") || name == "app" && is_left("db");
            let is_retried =
                name == "web" && is_on("web", 1) && !self.broken.is_empty() && able.is_empty();
            let is_right = match node_of(name) {
                Some(id) => able.contains(&id),
                None => {
                    able.is_empty()
                        && self.resources.nodes_of(name, self.world.now()).next().is_none()
                }
            };
            if !is_right && !is_held_back && !is_retried {
                return Some(format!("{name} is on {:?}, and could be on {able:?}", node_of(name)));
            }
        }
        None
    }

    /// The last choice about a thing holds, if it and those before it were confirmed.
    fn check_choices(&self, id: Id) {
        let subject = |choice: &Choice| match choice {
            Choice::Mode(name, _) => format!("mode {name}"),
            Choice::Move(name, _) => format!("move {name}"),
            Choice::Drain(node, _) => format!("drain {node}"),
            Choice::Reload => String::new(),
        };
        let choices = self.agreed_choices(id).unwrap();
        for (choice, _) in self.choices.iter().filter(|it| it.1) {
            let is_only =
                self.choices.iter().filter(|it| subject(&it.0) == subject(choice)).count() == 1;
            let holds = match choice {
                Choice::Mode(name, mode) => choices.mode(name) == *mode,
                Choice::Move(name, node) => choices.moved_to(name) == *node,
                Choice::Drain(node, is_drained) => choices.drained().contains(node) == *is_drained,
                Choice::Reload => true,
            };
            assert!(holds || !is_only, "invariant 24: {choice:?} was confirmed, and is lost");
        }
    }
}
