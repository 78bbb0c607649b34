//! Gives each process its turns, and ends it with its machine or its port.

use hidra_orb_core::replication::{Execution, ExecutionResult, Servants};
use hidra_orb_core::{Error, Event, Interface, Peer};

use crate::orb::{Process, Slot};
use crate::{Id, Setup, Time, World, MS};

/// How long a condition that must come about may take.
pub(crate) const PATIENCE: Time = 60_000 * MS;

/// The programs of all processes, and the checks of what they see.
pub trait Workload {
    /// What a program puts off until later.
    type Task;

    /// The interface of each ORB's root object.
    const ROOT: &'static Interface;
    /// How often a process promises to check in, or 0.
    const CHECK_IN_MS: u32 = 0;

    /// A process has started.
    fn start(&mut self, world: &mut World, process: &mut Process<Self::Task>);
    /// Its broker has an event.
    fn handle(&mut self, world: &mut World, process: &mut Process<Self::Task>, event: Event);
    /// The time of one of its tasks has come.
    fn run(&mut self, world: &mut World, process: &mut Process<Self::Task>, task: Self::Task);
    /// The servants of a slot's nonblocking replicas.
    fn servants(&mut self, _: Slot) -> impl Servants + '_ {
        NoServants
    }
    /// It has read from its port.
    fn after_receive(&mut self, _: &mut World, _: &mut Process<Self::Task>) {}
    /// It has had a turn.
    fn inspect(&mut self, _: &World, _: &Process<Self::Task>) {}
    /// Its port is fenced, and it may keep something for its next.
    fn handle_fenced(&mut self, _: &mut World, _: &mut Process<Self::Task>) {}
    /// Whether the program in a slot has done so.
    fn wants_port(&self, _: Slot) -> bool {
        false
    }
    /// Whether killing it would leave little to check.
    fn is_essential(&self, _: Slot) -> bool {
        false
    }
    /// A port has ended.
    fn end(&mut self, peer: Peer);
    /// The program in a slot has died.
    fn forget(&mut self, _: &mut World, _: Slot) {}
    /// A machine has lost its power, after its programs have died.
    fn lose_power(&mut self, _: &mut World, _: Id) {}
}

struct NoServants;

impl Servants for NoServants {
    fn execute(&mut self, name: &str, _: Execution) -> ExecutionResult {
        panic!("{name} has no nonblocking replica")
    }

    fn apply(&mut self, name: &str, _: u32, _: &[u8]) -> Result<(), Error> {
        panic!("{name} has no nonblocking replica")
    }
}

/// A world with processes on it.
pub struct Cluster<W: Workload> {
    /// The nodes and their network.
    pub world: World,
    /// The programs.
    pub workload: W,
    slots: Vec<(Id, Option<Process<W::Task>>)>,
}

impl<W: Workload> Cluster<W> {
    /// An open view, with a process on each of `nodes`, which may repeat.
    pub fn start(setup: Setup, seed: u64, nodes: &[Id], workload: W) -> Self {
        let mut world = World::formed(setup);
        world.rng.seed(seed);
        world.enable_wakeups();
        let mut cluster =
            Self { world, workload, slots: nodes.iter().map(|&id| (id, None)).collect() };
        cluster.slots().for_each(|slot| cluster.spawn(slot));
        cluster
    }

    /// All slots.
    pub fn slots(&self) -> std::ops::Range<Slot> {
        0..self.slots.len()
    }

    /// The process in a slot, if there is one.
    pub fn process(&self, slot: Slot) -> Option<&Process<W::Task>> {
        self.slots[slot].1.as_ref()
    }

    /// All processes.
    pub fn processes(&self) -> impl Iterator<Item = &Process<W::Task>> {
        self.slots.iter().filter_map(|slot| slot.1.as_ref())
    }

    /// Starts a process in a slot that is empty, if its node is in a view.
    pub fn spawn(&mut self, slot: Slot) {
        let (node, None) = self.slots[slot] else { return };
        self.slots[slot].1 = Process::start(&mut self.world, (slot, node), W::ROOT, W::CHECK_IN_MS);
        if self.process(slot).is_some() {
            self.act(slot, W::start);
        }
    }

    /// Has the program in a slot do something.
    pub fn act<R>(
        &mut self,
        slot: Slot,
        action: impl FnOnce(&mut W, &mut World, &mut Process<W::Task>) -> R,
    ) -> R {
        let process = self.slots[slot].1.as_mut().expect("the slot has a process");
        let outcome = action(&mut self.workload, &mut self.world, process);
        self.take_turn(slot);
        outcome
    }

    /// Kills a process, unless its machine is paused.
    pub fn kill(&mut self, slot: Slot) {
        if self.world.is_running(self.slots[slot].0) {
            self.close_port(slot);
            self.workload.forget(&mut self.world, slot);
        }
    }

    /// The machine of a slot.
    pub fn node(&self, slot: Slot) -> Id {
        self.slots[slot].0
    }

    fn close_port(&mut self, slot: Slot) {
        if let Some(process) = self.slots[slot].1.take() {
            self.workload.end(process.peer());
            process.exit(&mut self.world);
        }
    }

    /// Has a process stand still for so long, or go on at once.
    pub fn stop(&mut self, slot: Slot, duration: Time) {
        if let (node, Some(process)) = &mut self.slots[slot] {
            process.stopped_until = self.world.now() + duration;
            self.world.wake_at(process.stopped_until, *node);
        }
    }

    /// Cuts a machine's power.
    pub fn crash(&mut self, id: Id) {
        self.world.crash(id);
        for (slot, (_, process)) in self.slots.iter_mut().enumerate().filter(|it| it.1 .0 == id) {
            self.workload.forget(&mut self.world, slot);
            process.take().into_iter().for_each(|process| self.workload.end(process.peer()));
        }
        self.workload.lose_power(&mut self.world, id);
    }

    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Time) {
        self.run_until(duration, |_| false);
    }

    /// Runs until `done`, which is asked after each turn, or for `limit`. Says whether it is done.
    pub fn run_until(&mut self, limit: Time, mut done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.world.now() + limit;
        while !done(self) {
            let Some(node) = self.world.run_until_woken(end) else { return done(self) };
            for slot in self.slots() {
                if self.slots[slot].0 == node {
                    self.take_turn(slot);
                    if self.workload.wants_port(slot) {
                        self.spawn(slot);
                    }
                }
            }
        }
        true
    }

    /// Runs until `done`, which must be within a minute.
    #[track_caller]
    pub fn expect(&mut self, what: &str, done: impl FnMut(&Self) -> bool) {
        assert!(self.run_until(PATIENCE, done), "{what}");
    }

    fn take_turn(&mut self, slot: Slot) {
        let (world, workload) = (&mut self.world, &mut self.workload);
        let (node, Some(process)) = &mut self.slots[slot] else { return };
        if world.now() < process.stopped_until || !world.is_running(*node) {
            return;
        }
        let mut is_busy = true;
        while is_busy {
            // As in a real process, a send can come before the port has been read.
            while let Some(task) = process.next_task(world.now()) {
                workload.run(world, process, task);
            }
            process.flush(world);
            let Some(has_read) = process.drive(world, &mut workload.servants(slot)) else {
                process.is_fenced = true;
                workload.handle_fenced(world, process);
                return self.close_port(slot);
            };
            workload.after_receive(world, process);
            process.flush(world);
            is_busy = has_read;
            while let Some(event) = process.broker.poll_event() {
                workload.handle(world, process, event);
                is_busy = true;
            }
        }
        workload.inspect(world, process);
        let deadline = process.deadline(world);
        if deadline < process.alarm || process.alarm <= world.now() {
            process.alarm = deadline;
            world.wake_at(deadline, *node);
        }
    }
}
