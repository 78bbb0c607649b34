//! Programs that host replicas of a bank and of the objects that it calls, and call them all.

mod disk;
mod ending;
mod history;
mod servant;
mod storing;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra_orb_core::replication::storage::Queue;
use hidra_orb_core::replication::{Identity, Origin, Program, RecoveredState, Settings, Stage};
use hidra_orb_core::replication::{Servants, Status, Style, Task, TaskId};
use hidra_orb_core::{CallId, Error, Event, Interface, Operation, Peer, Selector};

use crate::{Id, World, MS};

pub use self::disk::{Disk, DiskFault};
pub use self::ending::wind_down;
pub use self::history::{Call, History, State, Write};
pub use self::servant::child_of;
use self::servant::{decode, encode, InlineServants, Servant};
pub use self::storing::Disks;
use self::watch::Watch;
use crate::orb::{Slot, Workload};

type Process = crate::orb::Process<Action>;

/// One of the objects.
pub type Object = usize;
/// The one whose transfers call the others.
pub const BANK: Object = 0;
/// The one that all its transfers call.
pub const LEDGER: Object = 1;
/// The other party to its transactions. It exists only if it is given hosts.
pub const VAULT: Object = 2;
const OBJECTS: [Object; 3] = [BANK, LEDGER, VAULT];
/// Their names.
pub const NAMES: [&str; 3] = ["bank", "ledger", "vault"];

/// A write that is concurrent with itself, and with `TRANSFER`.
pub const ADD: usize = 0;
/// One that conflicts with all.
pub const SWAP: usize = 1;
/// A local read.
pub const GET: usize = 2;
/// A write that draws a number, and passes it to an `ADD` and a `SWAP` on the ledger.
pub const TRANSFER: usize = 3;
/// The same, but it draws anew each time that it runs.
pub const NONDETERMINISTIC_TRANSFER: usize = 4;
/// A write that calls itself on the other object.
pub const LOOP: usize = 5;
/// A write that draws a number, and passes it to the ledger and the vault in one transaction.
pub const ATOMIC_TRANSFER: usize = 6;

const ACCOUNT: Interface = Interface::new(
    "IDL:Account:1.0",
    "Account",
    &[],
    &[
        Operation::new("add", "", 0).concurrent(&[0, 3]),
        Operation::new("swap", "", 1),
        Operation::new("get", "", 2).local().concurrent(&[2]),
        Operation::new("transfer", "", 3).concurrent(&[0, 3]),
        Operation::new("nondeterministic_transfer", "", 4),
        Operation::new("loop", "", 5),
        Operation::new("atomic_transfer", "", 6).concurrent(&[6]),
    ],
);

/// What a program does later.
pub enum Action {
    /// Whatever the dice say.
    RandomAction,
    /// It goes on with an execution.
    Proceed(Object, TaskId),
    /// It ends another task.
    Finish(Object, TaskId, Task),
    /// Its disk ends a job.
    Store(Object, Queue),
}

/// The programs.
pub struct Replicas {
    /// Whether they act of their own accord.
    pub acts_randomly: bool,
    /// Whether the replicas of each name are checked against each other.
    pub is_watching: bool,
    /// The slots that host each object. The first creates it.
    pub hosts: [Vec<Slot>; 3],
    /// How many replicas a write needs, if not the default.
    pub min_replicas: Option<usize>,
    /// Whether the objects are kept in memory only.
    pub is_volatile: bool,
    /// What the replicas that start from now on are.
    pub program: Program,
    /// The slots whose replicas never block. That leaves out the bank's, which make nested calls.
    pub nonblocking: BTreeSet<Slot>,
    /// How many operations have run as they arrived.
    pub inline_executions: usize,
    /// Whether replicas retire of their own accord.
    pub are_retiring: bool,
    /// What they store.
    pub disks: Disks,
    /// How all objects are replicated.
    pub style: Style,
    /// Whether some transactions abort of their own accord.
    pub aborts_some: bool,
    /// How many bytes a snapshot has beyond its state.
    pub padding: usize,
    /// The calls whose executions are held up.
    pub gated: BTreeSet<u64>,
    /// The reads that wait for an update: for how long, and the state that each saw first.
    pub waiting: BTreeMap<u64, (Duration, Option<State>)>,
    /// Each execution that has begun, and where.
    pub executions: Vec<(Slot, Write)>,
    /// The outcome of each nested call that an execution waited for.
    pub nested: Vec<Result<(), Error>>,
    /// How many snapshots have been taken for disks and for new replicas.
    pub images: usize,
    /// What callers saw.
    pub history: History,
    identities: [Identity; 3],
    is_created: [bool; 3],
    has_lost_disk: [bool; 3],
    /// The replicas that were asked to close, until they are started again.
    closing: BTreeSet<(Peer, Object)>,
    servants: BTreeMap<(Slot, Object), Servant>,
    /// The replicas whose processes are between two ports.
    recovered: BTreeMap<(Slot, Object), RecoveredState>,
    /// Which servant each port had.
    lives: BTreeMap<(Peer, Object), u64>,
    watches: [Watch; 3],
    at_the_gate: Vec<(Slot, Object, TaskId)>,
    /// The serial number of each call under way, and whether it is one-way.
    calls: BTreeMap<(Peer, CallId), (u64, bool)>,
    last_life: u64,
    cluster_size: usize,
}

impl Replicas {
    /// Programs that host the bank and the ledger in these slots.
    pub fn new(bank: &[Slot], ledger: &[Slot]) -> Self {
        let identity =
            |object: Object| Identity { name: NAMES[object].into(), instance: object as u64 + 1 };
        Self {
            acts_randomly: false,
            is_watching: true,
            hosts: [bank.into(), ledger.into(), Vec::new()],
            min_replicas: None,
            is_volatile: false,
            program: Program {
                interface: &ACCOUNT,
                format: 1,
                oldest_format: 1,
                trusts_lease: false,
                is_nonblocking: false,
                checkpoint_bytes: 2_000,
            },
            nonblocking: BTreeSet::new(),
            inline_executions: 0,
            are_retiring: false,
            disks: Disks::default(),
            style: Style::default(),
            aborts_some: false,
            padding: 0,
            gated: BTreeSet::new(),
            waiting: BTreeMap::new(),
            executions: Vec::new(),
            nested: Vec::new(),
            images: 0,
            history: History::default(),
            identities: OBJECTS.map(identity),
            is_created: [false; 3],
            has_lost_disk: [false; 3],
            closing: BTreeSet::new(),
            servants: BTreeMap::new(),
            recovered: BTreeMap::new(),
            lives: BTreeMap::new(),
            watches: Default::default(),
            at_the_gate: Vec::new(),
            calls: BTreeMap::new(),
            last_life: OBJECTS.len() as u64,
            cluster_size: 0,
        }
    }

    /// The serial number that the next call gets.
    pub fn next_serial(&self) -> u64 {
        self.history.calls.len() as u64 + 1
    }

    /// Makes a call, and returns its serial number.
    pub fn call(
        &mut self,
        world: &World,
        process: &mut Process,
        (object, operation): (Object, usize),
        is_oneway: bool,
        timeout: Duration,
    ) -> u64 {
        let (serial, now) = (self.next_serial(), process.now(world));
        world.say(format_args!(
            "{} calls {operation} on {} as {serial}",
            process.peer(),
            NAMES[object]
        ));
        let invocation = (Selector::Fingerprint(operation as u64), encode(&(serial, None::<u64>)));
        let call = process.broker.call_replicated(
            now,
            &self.identities[object],
            invocation,
            is_oneway,
            now + timeout,
        );
        self.calls.insert((process.peer(), call.unwrap()), (serial, is_oneway));
        self.history
            .calls
            .insert(serial, Call { object, operation, began: world.now(), end: None });
        serial
    }

    /// Lets the executions of one process go on, unless their calls are still gated.
    pub fn open_gate(&mut self, world: &World, process: &mut Process) {
        for (slot, object, id) in std::mem::take(&mut self.at_the_gate) {
            match slot == process.slot {
                true => process.plan(world.now(), Action::Proceed(object, id)),
                false => self.at_the_gate.push((slot, object, id)),
            }
        }
    }

    /// Starts a replica as its command line says, or with `origin`. One that has ended makes way.
    pub fn host(
        &mut self,
        world: &mut World,
        process: &mut Process,
        object: Object,
        origin: Option<Origin>,
    ) {
        self.closing.remove(&(process.peer(), object));
        let is_first_here = process.broker.take_recovered(NAMES[object]).is_none();
        self.last_life += 1;
        if !matches!(origin, Some(Origin::Return(_))) {
            self.servants.insert(
                (process.slot, object),
                Servant { life: self.last_life, ..Servant::default() },
            );
        }
        let life = self.servants[&(process.slot, object)].life;
        // An in-sync set that has this port may still mean the replica before.
        self.lives.extend(is_first_here.then_some(((process.peer(), object), life)));
        let origin = origin.unwrap_or_else(|| {
            let creates =
                self.hosts[object].first() == Some(&process.slot) && !self.is_created[object];
            let stores = !self.is_volatile
                && (creates || self.is_created[object] || !self.shares_node(process, object));
            let found = stores.then(|| self.disks.open(process, object)).flatten();
            self.is_created[object] |= creates && self.is_volatile;
            match creates {
                true => Origin::Create {
                    seed: self.identities[object].instance,
                    settings: self.settings(),
                    found,
                },
                false => Origin::Join { seed: life, found },
            }
        });
        let is_nonblocking = object != BANK && self.nonblocking.contains(&process.slot);
        process.host(world, NAMES[object], Program { is_nonblocking, ..self.program }, origin);
    }

    /// Starts a replica that creates another object under the name, or restores one.
    pub fn host_anew(
        &mut self,
        world: &mut World,
        process: &mut Process,
        object: Object,
        is_restore: bool,
    ) {
        let found = (!self.is_volatile).then(|| self.disks.open(process, object)).flatten();
        let (seed, settings) = (u64::MAX - self.last_life, self.settings());
        let origin = match is_restore {
            true => Origin::Restore { seed, settings, found, saved: None },
            false => Origin::Create { seed, settings, found },
        };
        self.host(world, process, object, Some(origin));
    }

    /// Takes a replica out of its object.
    pub fn retire(&mut self, process: &mut Process, object: Object) {
        if process.broker.retire_replica(NAMES[object]).is_ok() {
            self.lives.remove(&(process.peer(), object));
        }
    }

    /// The writes that a slot's servant has applied.
    pub fn writes(&self, slot: Slot, object: Object) -> Vec<Write> {
        let writes = self.history.writes(self.servants[&(slot, object)].state);
        writes.into_iter().map(|(_, write)| write).collect()
    }

    /// What the living replicas of an object last showed.
    pub fn statuses(&self, object: Object) -> impl Iterator<Item = &Status> {
        self.watches[object].statuses.values()
    }

    /// Flips a bit of the state in a slot's servant.
    pub fn corrupt(&mut self, slot: Slot, object: Object) {
        self.servants.entry((slot, object)).and_modify(|servant| servant.state ^= 1);
    }

    fn settings(&self) -> Settings {
        Settings {
            min_replicas: self.min_replicas,
            style: self.style,
            is_volatile: self.is_volatile,
        }
    }

    /// Whether a process is on the machine of the object's creator, whose folder it must not take.
    fn shares_node(&self, process: &Process, object: Object) -> bool {
        let size = self.cluster_size;
        self.hosts[object].first().is_some_and(|creator| creator % size == process.slot % size)
    }

    fn objects(&self) -> &'static [Object] {
        &OBJECTS[..if self.hosts[VAULT].is_empty() { 2 } else { 3 }]
    }

    fn improvise(&mut self, world: &mut World, process: &mut Process) {
        let (object, me) = (world.rng.usize(..self.objects().len()), process.peer());
        let status = process.broker.replica_status(NAMES[object]);
        if status.is_some() && process.broker.is_replica_finished(NAMES[object]) {
            self.host(world, process, object, None);
        } else if status.is_some_and(|it| it.replicas.len() > 1) && world.rng.u32(..150) == 0 {
            if self.are_retiring && (self.is_volatile || world.rng.bool()) {
                world.say(format_args!("{me} retires its {}", NAMES[object]));
                self.retire(process, object);
            } else if !self.is_volatile {
                world.say(format_args!("{me} closes its {}", NAMES[object]));
                self.closing.insert((me, object));
                process.broker.close_replica(process.now(world), NAMES[object]);
            }
        } else if self.calls.keys().filter(|call| call.0 == me).count() < 4 {
            let operation = match [ADD, ADD, SWAP, GET, GET, GET, TRANSFER][world.rng.usize(..7)] {
                TRANSFER if object != BANK => SWAP,
                ADD | SWAP if object == BANK && self.objects().contains(&VAULT) => ATOMIC_TRANSFER,
                operation => operation,
            };
            // Calls that are made together share a message, and may each end in their own way.
            for _ in 0..[1, 1, 1, 3][world.rng.usize(..4)] {
                let timeout = Duration::from_millis([1, 30, 3_000, 3_000][world.rng.usize(..4)]);
                let is_oneway = operation != GET && world.rng.u32(..10) == 0;
                if operation == GET && self.next_serial() % 3 == 0 {
                    self.waiting.insert(self.next_serial(), (timeout / 20, None));
                }
                self.call(world, process, (object, operation), is_oneway, timeout);
            }
        }
    }
}

impl Workload for Replicas {
    type Task = Action;

    const ROOT: &'static Interface = &Interface::OBJECT;
    const CHECK_IN_MS: u32 = 100;

    fn start(&mut self, world: &mut World, process: &mut Process) {
        self.cluster_size = world.setup.ids().count();
        for object in OBJECTS {
            if self.hosts[object].contains(&process.slot) {
                let recovered = self.recovered.remove(&(process.slot, object));
                self.host(world, process, object, recovered.map(|it| Origin::Return(it.into())));
            }
        }
        process.plan(world.now(), Action::RandomAction);
    }

    fn handle(&mut self, world: &mut World, process: &mut Process, event: Event) {
        let object = |name: &str| NAMES.iter().position(|&it| it == name).unwrap();
        match event {
            Event::Task(name, id, task) => self.begin_task(world, process, object(&name), id, task),
            Event::Store(name, queue, actions) => {
                self.disks.begin(world, process, (object(&name), queue), actions)
            }
            Event::Answered(name, id, outcome) if self.is_writing(process, object(&name), id) => {
                self.write_image(world, process, (object(&name), id), outcome.is_ok());
            }
            Event::Answered(name, id, outcome) => {
                self.run_of(process, object(&name), id).recorder.answered(&outcome);
                self.nested.push(outcome.map(drop));
                self.proceed(world, process, object(&name), id);
            }
            Event::Finished(call, outcome) => {
                let (serial, is_oneway) = self.calls.remove(&(process.peer(), call)).unwrap();
                if !is_oneway || outcome.is_err() {
                    let outcome = outcome.map(|result| decode(&result.bytes));
                    world.say(format_args!("{} has {outcome:?} for {serial}", process.peer()));
                    self.history.calls.get_mut(&serial).unwrap().end = Some((world.now(), outcome));
                }
            }
            Event::Changed(name) if world.verbose => {
                let status = process.broker.replica_status(&name);
                world.say(format_args!("{} has its {name} as {status:?}", process.peer()));
            }
            _ => {}
        }
    }

    fn run(&mut self, world: &mut World, process: &mut Process, action: Action) {
        match action {
            Action::RandomAction if self.acts_randomly && !process.is_fenced => {
                self.improvise(world, process);
                let pause = [MS / 2, 25 * MS][world.rng.usize(..2)];
                process.plan(world.now() + world.rng.u64(..pause), Action::RandomAction);
            }
            Action::RandomAction => {}
            Action::Proceed(object, id) => self.proceed(world, process, object, id),
            Action::Finish(object, id, task) => self.finish(world, process, object, id, task),
            Action::Store(object, queue) => self.disks.finish(world, process, object, queue),
        }
    }

    fn servants(&mut self, slot: Slot) -> impl Servants + '_ {
        InlineServants(self, slot)
    }

    fn after_receive(&mut self, _: &mut World, process: &mut Process) {
        self.attach_folders(process);
    }

    fn inspect(&mut self, world: &World, process: &Process) {
        for (object, watch) in self.watches.iter_mut().enumerate().filter(|_| self.is_watching) {
            let Some(status) = process.broker.replica_status(NAMES[object]) else { continue };
            if watch.statuses.get(&process.peer()) == Some(&status) {
                continue;
            }
            self.is_created[object] |= status.details.stored > 0;
            let servant = &self.servants[&(process.slot, object)];
            if status.stage.is_current() {
                self.lives.insert((process.peer(), object), servant.life);
            }
            if status.details.is_ready && status.applied == status.end && servant.running.is_empty()
            {
                let metadata = process.broker.replica_metadata(NAMES[object]).unwrap();
                watch.compare(&status, metadata, servant.state);
            }
            watch.look(world, process.peer(), status);
        }
    }

    /// As a host does, it lets the servants catch up, and keeps them for the next port.
    fn handle_fenced(&mut self, world: &mut World, process: &mut Process) {
        self.open_gate(world, process);
        let fenced = || Err(Error::failed("fenced"));
        let going_on = |object: &Object| {
            let status = process.broker.replica_status(NAMES[*object]);
            status.is_some_and(|it| !matches!(it.stage, Stage::Ended(_)))
        };
        let going_on = Vec::from_iter(OBJECTS.into_iter().filter(going_on));
        going_on.iter().for_each(|&object| process.broker.end_replica(NAMES[object], fenced()));
        while !NAMES.iter().all(|name| process.broker.is_replica_finished(name)) {
            process.flush(world);
            while let Some(event) = process.broker.poll_event() {
                self.handle(world, process, event);
            }
            while let Some(action) = process.next_task(crate::Time::MAX) {
                self.run(world, process, action);
            }
        }
        for object in going_on {
            // The deliveries that came with the fencing can have changed its in-sync set.
            self.inspect(world, process);
            // A program whose `create` has failed starts again.
            if !self.is_created[object] {
                continue;
            }
            self.recovered.insert(
                (process.slot, object),
                process.broker.take_recovered(NAMES[object]).unwrap(),
            );
        }
    }

    fn wants_port(&self, slot: Slot) -> bool {
        self.recovered.keys().any(|it| it.0 == slot)
    }

    fn is_essential(&self, slot: Slot) -> bool {
        let is_last = |object: Object| {
            let current = self.statuses(object).filter(|it| it.stage.is_current());
            self.is_volatile && self.hosts[object].contains(&slot) && current.count() < 2
        };
        OBJECTS.into_iter().any(is_last)
    }

    fn end(&mut self, peer: Peer) {
        self.calls.retain(|call, _| call.0 != peer);
        self.watches.iter_mut().for_each(|watch| _ = watch.statuses.remove(&peer));
    }

    fn lose_power(&mut self, world: &mut World, node: Id) {
        self.disks.lose_power(&mut world.rng, node);
    }

    fn forget(&mut self, world: &mut World, slot: Slot) {
        self.disks.release(&mut world.rng, slot);
        self.servants.retain(|it, _| it.0 != slot);
        self.recovered.retain(|it, _| it.0 != slot);
        self.at_the_gate.retain(|it| it.0 != slot);
    }
}
