//! Replicated objects: random runs, and named failures. Each ends with all the checks of a seed.

mod batches;
mod concurrency;
mod durability;
mod failures;
mod invocations;
mod life;
mod seeds;
mod styles;
mod transactions;
mod waiting;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use hidra_orb_core::replication::{Stage, Status};
use hidra_orb_core::{Completion, Error, ErrorKind};
use hidra_sim::network::{Kind, Verdict};
use hidra_sim::orb::replicas::{wind_down, Object, Replicas, Write, BANK, LEDGER, NAMES};
use hidra_sim::orb::{Cluster, Slot};
use hidra_sim::{Id, Setup, MS};

/// Slot N is on node N + 1. The bank is in slots 0 to 2, and the ledger in 3 and 4.
const CLIENT: Slot = 5;
const OTHER_CLIENT: Slot = 6;

struct Scenario(Cluster<Replicas>);

impl Deref for Scenario {
    type Target = Cluster<Replicas>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Scenario {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Scenario {
    fn new() -> Self {
        Self::with(Replicas::new(&[0, 1, 2], &[3, 4]))
    }

    /// Its objects are kept in memory only.
    fn volatile(mut replicas: Replicas) -> Self {
        replicas.is_volatile = true;
        Self::with(replicas)
    }

    /// One disk is enough for a write, so its objects go on with a single replica.
    fn with_one_copy() -> Self {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
        replicas.min_replicas = Some(1);
        Self::with(replicas)
    }

    /// All replicas are current, in the order of their slots, and the clients know where they are.
    fn with(replicas: Replicas) -> Self {
        let mut scenario = Self(Cluster::start(Setup::new(7), 0, &[1, 2, 3, 4, 5, 6, 7], replicas));
        for slot in [1, 2] {
            scenario.kill(slot);
        }
        for slot in [1, 2] {
            scenario.run_for(20 * MS);
            scenario.spawn(slot);
        }
        scenario.run_for(100 * MS);
        [BANK, LEDGER].into_iter().for_each(|object| scenario.await_all_current(object));
        for slot in [CLIENT, OTHER_CLIENT, 0, 1, 2] {
            scenario.ask(slot, BANK, hidra_sim::orb::replicas::GET).unwrap();
        }
        scenario.run_for(200 * MS);
        scenario.workload.executions.clear();
        scenario
    }

    fn call(&mut self, slot: Slot, object: Object, operation: usize) -> u64 {
        let timeout = Duration::from_secs(30);
        self.act(slot, |it, world, process| {
            it.call(world, process, (object, operation), false, timeout)
        })
    }

    /// A call whose executions wait at the gate. It returns once the first does.
    fn call_gated(&mut self, slot: Slot, object: Object, operation: usize) -> u64 {
        let serial = self.workload.next_serial();
        self.workload.gated.insert(serial);
        self.call(slot, object, operation);
        self.await_execution(serial, 1);
        serial
    }

    fn release(&mut self, serial: u64) {
        self.workload.gated.remove(&serial);
        for slot in Vec::from_iter(self.processes().map(|process| process.slot)) {
            self.act(slot, |replicas, world, process| replicas.open_gate(world, process));
        }
    }

    fn is_over(&self, serial: u64) -> bool {
        self.workload.history.calls[&serial].end.is_some()
    }

    #[track_caller]
    fn outcome(&mut self, serial: u64) -> Result<Write, Error> {
        self.expect("the call ends", |it| it.workload.history.calls[&serial].end.is_some());
        self.workload.history.calls[&serial].end.clone().unwrap().1
    }

    #[track_caller]
    fn ask(&mut self, slot: Slot, object: Object, operation: usize) -> Result<Write, Error> {
        let serial = self.call(slot, object, operation);
        self.outcome(serial)
    }

    /// Where a call has run, and what each run drew.
    fn executions(&self, serial: u64) -> Vec<(Slot, Write)> {
        self.workload.executions.iter().copied().filter(|it| it.1.serial == serial).collect()
    }

    #[track_caller]
    fn await_execution(&mut self, serial: u64, count: usize) {
        let runs = |it: &Cluster<Replicas>| {
            it.workload.executions.iter().filter(|run| run.1.serial == serial).count()
        };
        self.expect("the call runs", |it| runs(it) >= count);
    }

    fn status(&self, slot: Slot, object: Object) -> Status {
        status(self, slot, object).unwrap()
    }

    #[track_caller]
    fn await_status(&mut self, slot: Slot, object: Object, is_so: impl Fn(&Status) -> bool) {
        self.expect("the replica gets there", |it| {
            status(it, slot, object).is_some_and(|it| is_so(&it))
        });
    }

    #[track_caller]
    fn await_stage(&mut self, slot: Slot, object: Object, stage: Stage) {
        self.await_status(slot, object, |status| status.stage == stage);
    }

    #[track_caller]
    fn await_all_current(&mut self, object: Object) {
        self.expect("all are current", |it| {
            it.workload.statuses(object).all(|it| it.details.is_ready)
        });
    }

    /// Loses the data frames from one slot's node to another's. Heartbeats still pass.
    fn block(&mut self, paths: &[(Slot, Slot)]) {
        let paths = Vec::from_iter(paths.iter().map(|&(from, to)| (from as Id + 1, to as Id + 1)));
        self.world.network.rule(move |it| {
            match it.kind == Kind::Data && paths.contains(&(it.from, it.to)) {
                true => Verdict::Drop,
                false => Verdict::Pass,
            }
        });
    }

    /// Cuts the power of these slots' machines, so that what they have yet to deliver is lost.
    fn lose(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.crash(slot as Id + 1));
        self.world.network.heal();
    }

    /// Starts a slot's machine, and its process.
    fn restart(&mut self, slot: Slot) {
        let node = self.node(slot);
        self.world.start(node);
        self.expect("it joins", |it| it.world.serves(node));
        self.spawn(slot);
    }

    fn isolate(&mut self, slots: &[Slot]) -> Vec<Id> {
        let (side, rest): (Vec<Id>, Vec<Id>) =
            (1..=7).partition(|&id| slots.contains(&(id as Slot - 1)));
        self.world.network.partition(&side, &rest);
        self.expect("the rest go on", |it| it.world.open_view(&rest).is_some());
        rest
    }

    /// The calls that a slot's servant has applied, once all is quiet.
    fn effects(&mut self, slot: Slot, object: Object) -> Vec<Write> {
        self.run_for(500 * MS);
        self.workload.writes(slot, object)
    }

    #[track_caller]
    fn end(mut self) {
        self.world.network.heal();
        if !self.workload.is_volatile {
            self.await_view();
        }
        assert_eq!(wind_down(&mut self), [true; 3]);
    }
}

fn status(cluster: &Cluster<Replicas>, slot: Slot, object: Object) -> Option<Status> {
    cluster.process(slot)?.broker.replica_status(NAMES[object])
}

#[track_caller]
fn failure(outcome: Result<Write, Error>) -> (ErrorKind, Completion) {
    outcome.map_err(|error| (error.kind(), error.completion())).unwrap_err()
}
