//! Real managers and holders of services, on simulated nodes: invariants 22 to 24.
//!
//! The resources are a model. One that ends with its lease dies when its keeper would kill it, and any
//! other lasts until it is stopped or its machine loses power.

mod chaos;
mod holder;
mod manager;
mod resources;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra_core::uapi::{self, Delivery};
use hidra_services_core::{Change, Choice, Choices, Departure, Files, Job, Peer, Plan, Record};

pub use self::chaos::{draw, run, Fencing};
use self::holder::HolderProcess;
use self::manager::ManagerProcess;
use self::resources::Resources;
use crate::port::Port;
use crate::{Id, Time, World, MS};

const CHECK_IN_MS: u32 = 150;
/// How often each machine has a turn, whatever else wakes it.
const TICK: Time = 5 * MS;

/// A service's file, beyond its rules.
#[derive(Clone)]
pub struct Definition {
    plan: Plan,
    /// For each resource, whether it outlives its lease.
    outlives: Vec<bool>,
    grace: Duration,
}

#[derive(Default)]
struct Machine {
    resets: u32,
    next_tick: Time,
    manager: Option<ManagerProcess>,
    holders: BTreeMap<String, HolderProcess>,
    records: BTreeSet<String>,
    /// What its disk has.
    choices: Choices,
}

/// A world with services.
pub struct Site {
    /// The nodes and their network.
    pub world: World,
    files: Files,
    definitions: BTreeMap<String, Definition>,
    machines: BTreeMap<Id, Machine>,
    resources: Resources,
    /// The share of starts, stops and fence agents that fail or hang.
    pub mishaps: f64,
    /// Whether all fence agents fail.
    pub are_agents_broken: bool,
    /// The services that cannot run on a node, where their checks fail.
    pub broken: BTreeSet<(Id, String)>,
    /// Each choice that was made, and whether it was confirmed.
    choices: Vec<(Choice, bool)>,
}

impl Site {
    /// Runs until `done`, or for `limit`. Says whether it is done.
    pub fn run_until(&mut self, limit: Time, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.world.now() + limit;
        while !done(self) {
            let woken = self.world.run_until_woken(end);
            for id in self.world.setup.ids() {
                if self.machines[&id].resets != self.world.resets(id) {
                    self.forget(id);
                }
            }
            let Some(id) = woken else { return done(self) };
            self.take_turn(id);
        }
        true
    }

    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Time) {
        self.run_until(duration, |_| false);
    }

    /// Cuts a machine's power.
    pub fn crash(&mut self, id: Id) {
        self.world.crash(id);
        self.forget(id);
    }

    /// Has a machine run, with its node up if that is allowed, and with a manager.
    pub fn revive(&mut self, id: Id) {
        self.resume(id);
        let _ = self.world.try_start(id);
        let machine = self.machines.get_mut(&id).unwrap();
        machine.manager.get_or_insert_default();
        machine.next_tick = 0;
        self.world.wake_at(self.world.now(), id);
    }

    /// Stops a machine together with its clock, on which its keepers count.
    pub fn freeze(&mut self, id: Id) {
        if self.world.is_running(id) {
            self.world.freeze(id);
            self.resources.freeze(id, self.world.now());
        }
    }

    /// Ends a pause or a freeze.
    pub fn resume(&mut self, id: Id) {
        self.resources.thaw(id, self.world.now());
        self.world.resume(id);
    }

    /// The node on which all of a service's resources run, and their token.
    pub fn place_of(&self, service: &str) -> Option<(Id, u64)> {
        self.resources.whole(service, self.definitions[service].outlives.len(), self.world.now())
    }

    /// How many fence agents run.
    pub fn running_agents(&self) -> usize {
        let sessions =
            self.machines.values().filter_map(|it| it.manager.as_ref()?.session.as_ref());
        sessions.map(|it| it.agents.len()).sum()
    }

    fn forget(&mut self, id: Id) {
        let machine = self.machines.get_mut(&id).unwrap();
        let choices = std::mem::take(&mut machine.choices);
        *machine = Machine { resets: self.world.resets(id), choices, ..Machine::default() };
        self.resources.lose_power(id);
    }

    fn take_turn(&mut self, id: Id) {
        let mut machine = self.machines.remove(&id).unwrap();
        let mut holders = std::mem::take(&mut machine.holders);
        holders.retain(|name, it| it.take_turn(self, (id, name), &mut machine.records));
        let record = |name: &String| match holders.contains_key(name) {
            true => (name.clone(), Record::Held),
            false => (name.clone(), Record::Abandoned),
        };
        let records = machine.records.iter().map(record).collect();
        let effects = machine
            .manager
            .as_mut()
            .map(|it| it.take_turn(self, id, records, &mut machine.choices));
        let effects = effects.unwrap_or_default();
        for (name, job) in effects.spawned {
            self.world.say(format_args!("node {id}: {job:?} {name}"));
            machine.records.insert(name.clone());
            let holder = HolderProcess::new(self, (id, &name), job);
            assert!(holders.insert(name, holder).is_none());
        }
        machine.holders = holders;
        if machine.next_tick <= self.world.now() {
            machine.next_tick = self.world.now() + TICK;
            self.world.wake_at(machine.next_tick, id);
        }
        self.machines.insert(id, machine);
        effects.fenced.into_iter().for_each(|victim| self.crash(victim));
    }

    fn outlives_lease(&self, service: &str) -> bool {
        self.definitions[service].outlives.contains(&true)
    }
}

fn peer_of(Port { node, joined, number }: Port) -> Peer {
    Peer { node, joined, port: number }
}

fn port_of(Peer { node, joined, port }: Peer) -> Port {
    Port { node, joined, number: port }
}

fn change_of(delivery: &Delivery) -> Option<Change> {
    let departure = match (delivery.kind, delivery.reason) {
        (uapi::DELIVERY_JOINED, _) => None,
        (uapi::DELIVERY_LEFT, uapi::GONE_CLOSED) => Some(Departure::Closed),
        (uapi::DELIVERY_LEFT, uapi::GONE_DIED) => Some(Departure::Died),
        (uapi::DELIVERY_LEFT, _) => Some(Departure::Fenced),
        _ => return None,
    };
    Some(Change { peer: peer_of(delivery.address.into()), stamp: delivery.stamp, departure })
}

/// What a manager's turn does to its own machine and to others.
#[derive(Default)]
struct Effects {
    spawned: Vec<(String, Job)>,
    fenced: Vec<Id>,
}
