//! Programs that make objects, pass references to them around, and drop them.
//!
//! They check invariant 13: no object is told that it is unreferenced while a reference to it lives
//! or travels. One that travels is caught when it arrives. They also check that no call runs twice,
//! and that an error tells the truth about whether its call ran.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hidra_orb_core::{CallId, Completion, Error, Event, Interface, Job, ObjectId, Operation};
use hidra_orb_core::{Payload, Peer, Request, Selector, Target};

use crate::orb::process::port_of;
use crate::orb::{Cluster, Workload};
use crate::{World, MS};

type Process = crate::orb::Process<Task>;

/// Every object has one operation, which takes references and may answer with others.
const MAILBOX: Interface = Interface::new("", "Mailbox", &[], &[Operation::new("swap", "", 0)]);
/// A program drops references rather than keep more than this.
const MOST_HANDLES: usize = 6;

/// What a program does later.
pub enum Task {
    /// Whatever the dice say.
    RandomAction,
    /// It answers a call.
    Answer(Job),
}

/// A call to make.
#[derive(Clone)]
pub struct ReferenceCall {
    /// The object to call.
    pub to: Target,
    /// The references to pass.
    pub references: Vec<Target>,
    /// How many more bytes to pass.
    pub padding: usize,
    /// Whether it has no reply.
    pub is_oneway: bool,
    /// When to give up.
    pub timeout: Duration,
}

impl ReferenceCall {
    /// A small one-way call with one reference, to a process itself.
    pub fn new(owner: Peer, reference: Target) -> Self {
        let (to, timeout) = (Target { owner, object: ObjectId::ROOT }, Duration::from_secs(60));
        Self { to, references: vec![reference], padding: 0, is_oneway: true, timeout }
    }
}

/// The programs.
#[derive(Default)]
pub struct Holders {
    /// Whether they act of their own accord.
    pub acts_randomly: bool,
    /// The references of each process that lives, with a hold for each.
    pub handles: BTreeMap<Peer, Vec<Target>>,
    /// The objects that have not been told that they are unreferenced.
    pub alive: BTreeSet<Target>,
    /// Those that have.
    pub collected: BTreeSet<Target>,
    /// How the calls ended, by their serial numbers.
    pub outcomes: BTreeMap<u64, Result<(), Error>>,
    /// The serial numbers of those that ran.
    pub ran: BTreeSet<u64>,
    /// The serial number of each call under way, and whether it is one-way.
    calls: BTreeMap<(Peer, CallId), (u64, bool)>,
    serials: u64,
}

impl Holders {
    /// Programs that act of their own accord.
    pub fn random() -> Self {
        Self { acts_randomly: true, ..Self::default() }
    }

    /// Makes an object.
    pub fn export(&mut self, world: &mut World, process: &mut Process) -> Target {
        let target = process.broker.export(&MAILBOX).unwrap();
        self.alive.insert(target);
        self.keep(world, process, &[target]);
        target
    }

    /// Makes a call, and returns its serial number.
    pub fn give(&mut self, world: &World, process: &mut Process, passing: ReferenceCall) -> u64 {
        self.serials += 1;
        let mut bytes = vec![0; 8 + passing.padding];
        bytes[..8].copy_from_slice(&self.serials.to_le_bytes());
        world.say(format_args!(
            "{} gives {:?} to {:?}",
            process.peer(),
            passing.references,
            passing.to
        ));
        let now = process.now(world);
        let request = Request {
            target: passing.to,
            selector: Selector::Fingerprint(0),
            arguments: Payload { references: passing.references, bytes },
            is_oneway: passing.is_oneway,
            deadline: now + passing.timeout,
            ancestors: Vec::new(),
        };
        let call = process.broker.call(now, request).unwrap();
        self.calls.insert((process.peer(), call), (self.serials, passing.is_oneway));
        self.serials
    }

    /// Drops all but the first so many of a process's references.
    pub fn keep_only(&mut self, process: &mut Process, count: usize) {
        let handles = self.handles.get_mut(&process.peer()).unwrap();
        handles.drain(count.min(handles.len())..).for_each(|it| process.broker.release(it));
    }

    /// Whether a process has a reference to an object.
    pub fn holds(&self, peer: Peer, target: Target) -> bool {
        self.handles[&peer].contains(&target)
    }

    fn keep(&mut self, world: &World, process: &Process, references: &[Target]) {
        let peer = process.peer();
        if let Some(late) = references.iter().find(|it| self.collected.contains(it)) {
            let counts = world.is_member(process.port);
            assert!(!counts, "invariant 13: {late:?} was collected on its way to {peer}");
        }
        self.handles.get_mut(&peer).unwrap().extend(references);
    }

    fn some_handles(&self, world: &mut World, peer: Peer) -> Vec<Target> {
        self.handles[&peer].iter().copied().filter(|_| world.rng.bool()).collect()
    }

    fn improvise(&mut self, world: &mut World, process: &mut Process) {
        let me = process.peer();
        world.rng.shuffle(self.handles.get_mut(&me).unwrap());
        match world.rng.u32(..8) {
            0 => drop(self.export(world, process)),
            1 | 2 => self.keep_only(process, world.rng.usize(..MOST_HANDLES)),
            _ => {
                let owner = *world.rng.choice(self.handles.keys()).unwrap();
                let held = self.handles[&me].first().copied().filter(|_| world.rng.u32(..4) == 0);
                let passing = ReferenceCall {
                    to: held.unwrap_or(Target { owner, object: ObjectId::ROOT }),
                    references: self.some_handles(world, me),
                    padding: [0, 0, 0, 0, 0, 0, 6_000, 30_000][world.rng.usize(..8)],
                    is_oneway: world.rng.bool(),
                    timeout: Duration::from_micros([150, 5_000, 5_000_000][world.rng.usize(..3)]),
                };
                self.give(world, process, passing);
                // Trace I5: the grantor lets go at once.
                self.keep_only(process, [0, MOST_HANDLES][world.rng.usize(..2)]);
            }
        }
    }

    fn check_completion(&self, serial: u64) {
        let denied = |it: &Result<(), Error>| {
            it.as_ref().is_err_and(|error| error.completion() == Completion::DidNotRun)
        };
        let lied = self.ran.contains(&serial) && self.outcomes.get(&serial).is_some_and(denied);
        assert!(!lied, "invariant 12: call {serial} ran, and its caller was told that it did not");
    }
}

impl Workload for Holders {
    type Task = Task;

    const ROOT: &'static Interface = &MAILBOX;

    fn start(&mut self, world: &mut World, process: &mut Process) {
        self.handles.insert(process.peer(), Vec::new());
        process.plan(world.now(), Task::RandomAction);
    }

    fn handle(&mut self, world: &mut World, process: &mut Process, event: Event) {
        if world.verbose {
            world.say(format_args!("{}: {:.300}", process.peer(), format!("{event:?}")));
        }
        match event {
            Event::Run(job) => {
                let serial = u64::from_le_bytes(*job.arguments.bytes.first_chunk().unwrap());
                assert!(self.ran.insert(serial), "invariant 12: call {serial} ran twice");
                self.check_completion(serial);
                self.keep(world, process, &job.arguments.references);
                process.plan(world.now() + world.rng.u64(..MS), Task::Answer(job));
            }
            Event::Finished(call, outcome) => {
                let (serial, is_oneway) = self.calls.remove(&(process.peer(), call)).unwrap();
                let outcome = outcome.map(|result| self.keep(world, process, &result.references));
                let is_answered = outcome.is_ok() && !is_oneway;
                assert!(!is_answered || self.ran.contains(&serial), "invariant 12: it never ran");
                self.outcomes.insert(serial, outcome);
                self.check_completion(serial);
            }
            Event::Unreferenced(object) => {
                let target = Target { owner: process.peer(), object };
                let mut counted = self.handles.iter().filter(|it| world.is_member(port_of(*it.0)));
                if let Some((holder, _)) = counted.find(|it| it.1.contains(&target)) {
                    panic!("invariant 13: {target:?} was collected while {holder} has it");
                }
                assert!(self.alive.remove(&target), "invariant 13: {target:?} was told twice");
                self.collected.insert(target);
            }
            _ => {}
        }
    }

    fn run(&mut self, world: &mut World, process: &mut Process, task: Task) {
        match task {
            Task::RandomAction if self.acts_randomly => {
                self.improvise(world, process);
                let pause = [MS / 4, 20 * MS][world.rng.usize(..2)];
                process.plan(world.now() + world.rng.u64(..pause), Task::RandomAction);
            }
            Task::RandomAction => {}
            Task::Answer(job) => {
                let mut references = self.some_handles(world, process.peer());
                references.truncate(if self.acts_randomly { 2 } else { 0 });
                process.broker.finish(job.id, Ok(Payload { references, bytes: Vec::new() }));
            }
        }
    }

    fn end(&mut self, peer: Peer) {
        self.handles.remove(&peer);
        self.alive.retain(|target| target.owner != peer);
    }
}

/// Invariant 15: without faults, exactly what is unreferenced is collected, and nothing is left over.
pub fn wind_down(cluster: &mut Cluster<Holders>) {
    cluster.workload.acts_randomly = false;
    cluster.expect("invariant 15: a call never ended", |cluster| {
        cluster.processes().all(|process| process.broker.is_idle())
    });
    cluster.expect("invariant 15: an unreferenced object was not collected", |cluster| {
        let Holders { alive, handles, .. } = &cluster.workload;
        alive.iter().all(|target| handles.values().any(|held| held.contains(target)))
    });
    // A reply that was on its way may still bring references.
    cluster.run_for(2_000 * MS);
    for slot in cluster.slots().filter(|&it| cluster.process(it).is_some()).collect::<Vec<_>>() {
        cluster.act(slot, |holders, _, process| holders.keep_only(process, 0));
    }
    cluster.expect("invariant 15: objects or counts are left", |cluster| {
        cluster.workload.alive.is_empty() && cluster.processes().all(|it| it.broker.is_empty())
    });
}
