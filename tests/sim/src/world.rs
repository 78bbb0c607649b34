//! The driver: it moves time, and carries each node's output to where it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use hidra_core::link::Link;
use hidra_core::membership::stable::{Record, RECORD_BYTES};
use hidra_core::membership::{Membership, Owner};
use hidra_core::transport::Transport;
use hidra_core::uapi::{self, Event, StepComplete, StepRegister};
use hidra_core::wire::Transmit;
use zerocopy::IntoBytes;

use crate::actor::Actor;
use crate::allocator::failing;
use crate::checks::{replays, Checks};
use crate::clock::Clock;
use crate::machine::{Machine, Memory};
use crate::network::{Kind, Network, Packet};
use crate::port::{take_in, Token};
use crate::trace::{self, Action};
use crate::{Id, Program, Setup, Time, MS};

/// All of a machine's programs share one descriptor.
const OWNER: Owner = Owner(0);
/// What a paused machine's socket holds.
const BACKLOG_FRAMES: usize = 256;

/// Something that happens to a machine.
pub enum Input {
    Frame(Packet),
    Alarm,
    Written,
    Worked {
        registration: u32,
        program: usize,
        view: u32,
    },
    /// The port with this token may be ready.
    PortReady(Token),
    /// It is this actor's turn.
    ActorTick(usize),
    /// Its watchdog may have run out.
    Watchdog,
    /// It has been reset, and is ready to come up.
    Reboot,
    /// Its external programs are to poll.
    Wake,
}

/// A simulated cluster. Machine `n` runs node `n`, unless it is a clone.
pub struct World {
    /// What it is made of.
    pub setup: Setup,
    /// The links.
    pub network: Network,
    /// The source of every choice.
    pub rng: Rng,
    /// Whether to print each event.
    pub verbose: bool,
    /// How many frames of each kind were sent. A frame for all counts once, as does a frame on both links.
    pub sent: BTreeMap<Kind, u64>,
    /// Whether frames are forged, so that no invariant holds and none is checked.
    pub hostile: bool,
    /// The share of the transport's calls in which allocations fail.
    pub alloc_failure_rate: f64,
    pub(crate) actors: Vec<Actor>,
    /// Whether the actors are to start nothing new.
    pub(crate) winding_down: bool,
    /// The machines whose external programs have something to do, if there are any.
    pub(crate) woken: Option<BTreeSet<Id>>,
    pub(crate) frame_buffer: Vec<u8>,
    pub(crate) now: Time,
    pub(crate) machines: Vec<Machine>,
    pub(crate) history: Vec<(Id, Event)>,
    pub(crate) checks: Checks,
    /// By time and order of scheduling: the machine, its run if that matters, and the input.
    queue: BTreeMap<(Time, u64), (Id, Option<u32>, Input)>,
    scheduled: u64,
    /// The machines that have been frozen, and since when if they still are.
    frozen: BTreeMap<Id, Option<Time>>,
}

impl World {
    /// A world whose machines are all off.
    pub fn new(setup: Setup, seed: u64) -> Self {
        Self {
            network: Network::new(),
            rng: Rng::with_seed(seed),
            verbose: false,
            sent: BTreeMap::new(),
            hostile: false,
            alloc_failure_rate: 0.0,
            actors: Vec::new(),
            winding_down: false,
            woken: None,
            frame_buffer: vec![0; uapi::MAX_MTU as usize],
            now: 0,
            machines: setup.machines().map(|id| Machine::new(id, setup.config(id))).collect(),
            history: Vec::new(),
            checks: Checks::new(&setup),
            queue: BTreeMap::new(),
            scheduled: 0,
            frozen: BTreeMap::new(),
            setup,
        }
    }

    /// A world whose nodes are all in one open view.
    pub fn formed(setup: Setup) -> Self {
        let mut world = Self::new(setup, 0);
        let all: Vec<Id> = world.setup.ids().collect();
        all.iter().for_each(|&id| world.start(id));
        world.await_view(&all);
        world
    }

    /// Cuts the machine's power.
    pub fn crash(&mut self, id: Id) {
        let machine = &mut self.machines[id as usize - 1];
        machine.memory = None;
        machine.disk.crash(&mut self.rng);
        // Not even a reboot that is under way happens.
        machine.runs += 1;
        self.frozen.entry(id).and_modify(|since| *since = None);
        self.checks.crashed(id);
        self.forget_actors(id);
    }

    /// Cuts the machine's power, and replaces its disk.
    pub fn wipe(&mut self, id: Id) {
        self.crash(id);
        self.machine(id).disk.file.clear();
        self.checks.wiped(id);
    }

    /// Cuts the machine's power, and leaves its state file as the first release would have.
    pub fn crash_before_upgrade(&mut self, id: Id) {
        self.crash(id);
        let (disk, mut record) = (&mut self.machine(id).disk, Box::new([0; RECORD_BYTES]));
        let stored = Record::load(&disk.file).unwrap().unwrap();
        Record { charter_history: None, ..stored }.store(&mut record);
        disk.writing = Some(record);
        disk.finish();
    }

    /// Adds a machine with a copy of this one's disk and id, and returns its number.
    pub fn clone_machine(&mut self, id: Id) -> Id {
        let mut clone = Machine::new(id, self.config(id).clone());
        clone.disk.file.clone_from(&self.machine(id).disk.file);
        self.machines.push(clone);
        self.machines.len() as Id
    }

    /// Stops the machine while its clock runs on.
    pub fn pause(&mut self, id: Id) {
        if let Some(memory) = self.running(id) {
            memory.backlog = Some(Vec::new());
        }
    }

    /// Stops the machine together with its clock, as a hypervisor can. It then overrates its lease,
    /// so the guarantees that rest on clocks are no longer checked for it.
    pub fn freeze(&mut self, id: Id) {
        if self.is_running(id) {
            self.pause(id);
            self.frozen.insert(id, Some(self.now));
            self.checks.frozen(id);
        }
    }

    /// Whether the machine has ever been frozen.
    pub fn was_frozen(&self, id: Id) -> bool {
        self.frozen.contains_key(&id)
    }

    /// Lets a paused or frozen machine go on.
    pub fn resume(&mut self, id: Id) {
        let (now, since) = (self.now, self.frozen.get_mut(&id).and_then(Option::take));
        if let Some((memory, since)) = self.machine(id).memory.as_mut().zip(since) {
            memory.clock.set_back(now - since);
        }
        let backlog = self.machine(id).memory.as_mut().and_then(|memory| memory.backlog.take());
        backlog.into_iter().flatten().for_each(|input| self.apply(id, input));
    }

    /// Lets none of the machine's writes end for so long.
    pub fn stall_disk(&mut self, id: Id, duration: Time) {
        self.machine(id).disk.stalled_until = self.now + duration;
    }

    /// Lets nothing of the write that is under way reach the disk before a crash.
    pub fn lose_write(&mut self, id: Id) {
        self.machine(id).disk.writing = None;
    }

    /// Delivers a packet now, whatever the network's state.
    pub fn inject(&mut self, packet: Packet) {
        self.apply(packet.to, Input::Frame(packet));
    }

    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Time) {
        self.run_until(duration, |_| false);
    }

    /// Runs until `done`, or for `limit`. Says whether it is done.
    pub fn run_until(&mut self, limit: Time, mut done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.now + limit;
        while !done(self) {
            let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = self.now.max(end);
                return false;
            };
            let ((time, _), (id, run, input)) = next.remove_entry();
            self.now = time;
            if run.is_none_or(|run| run == self.machine(id).runs) {
                self.apply(id, input);
            }
        }
        true
    }

    pub(crate) fn boot(&mut self, id: Id) {
        let drift = self.setup.drift_ppm;
        // The extremes are what strains a lease.
        let drift = [-drift, drift, self.rng.i64(-drift..=drift)][self.rng.usize(..3)];
        let clock = Clock::new(self.now, self.rng.u64(MS..10_000 * MS), drift);
        let mut membership = Membership::new().unwrap();
        let register = |(place, &Program { step, deadline_ms, flags, .. }): (usize, &Program)| {
            let mut request = StepRegister { step, deadline_ms, flags, registration: 0 };
            membership.register(OWNER, place as u32, &mut request).unwrap();
            (request.registration, place)
        };
        let programs = self.setup.programs.iter().enumerate();
        let registrations = programs.filter(|(_, it)| it.node == id).map(register).collect();
        let cursor = membership.newest();
        self.machine(id).memory = Some(Box::new(Memory {
            clock,
            membership,
            transport: Transport::new().unwrap(),
            cursor,
            registrations,
            alarm: Time::MAX,
            backlog: None,
            watchdog: None,
            mtu: 0,
            sent: Default::default(),
        }));
    }

    fn apply(&mut self, id: Id, input: Input) {
        match input {
            Input::ActorTick(actor) => return self.tick_actor(actor),
            Input::Watchdog => return self.check_watchdog(id),
            // If it is refused, it waits for an operator.
            Input::Reboot => return self.try_start(id).unwrap_or_default(),
            _ => {}
        }
        let machine = &mut self.machines[id as usize - 1];
        let Some(memory) = &mut machine.memory else { return };
        if let Some(backlog) = &mut memory.backlog {
            if backlog.len() < BACKLOG_FRAMES || !matches!(input, Input::Frame(_)) {
                backlog.push(input);
            }
            return;
        }
        let now = memory.tick(self.now);
        match input {
            Input::ActorTick(_) | Input::Watchdog | Input::Reboot => return,
            Input::PortReady(token) => return self.port_ready(id, token),
            Input::Wake => return self.wake(id),
            Input::Frame(packet) => self.deliver(&packet),
            Input::Alarm if memory.alarm > self.now => return,
            Input::Alarm => {
                memory.alarm = Time::MAX;
                trace::record(self.now, id, || Action::TimedOut);
                memory.membership.handle_timeout(now);
            }
            Input::Written if machine.disk.stalled_until > self.now => {
                let delay = machine.disk.stalled_until - self.now;
                return self.schedule(delay, id, Input::Written);
            }
            Input::Written => {
                machine.disk.finish();
                memory.membership.handle_written(now, true);
            }
            Input::Worked { registration, program, view } => {
                self.checks.steps.finished(view, program);
                let request = StepComplete { registration, view, flags: 0 };
                // It is refused if it comes too late.
                let _ = memory.membership.complete(now, OWNER, &request);
            }
        }
        self.flush(id);
    }

    fn deliver(&mut self, packet: &Packet) {
        trace::record(self.now, packet.to, || Action::Received(packet.link, packet.bytes.clone()));
        let failures = if packet.kind == Kind::Data { self.draw_failures() } else { 0 };
        let machine = &mut self.machines[packet.to as usize - 1];
        let memory = machine.memory.as_mut().unwrap();
        let now = memory.clock.read(self.now);
        let bytes = &mut self.frame_buffer[..packet.bytes.len()];
        bytes.copy_from_slice(&packet.bytes);
        let is_guarded = !machine.config.keys.is_empty() && packet.kind != Kind::Data;
        let checked = is_guarded && replays::covers(packet, machine.runs);
        let counters = is_guarded.then(|| memory.counters(self.now));
        let before = memory.membership.monitor().filter(|_| checked).cloned();
        failing(failures, || match packet.kind {
            Kind::Data => take_in(&mut memory.transport, now, packet.link, bytes),
            _ => drop(memory.membership.handle_frame(now, packet.link, bytes)),
        });
        if let (Some(before), Some(after)) = (&before, memory.membership.monitor()) {
            replays::check(packet, machine.runs, before, after);
        }
        if let Some(before) = counters {
            replays::check_counters(packet, &before, &memory.counters(self.now));
        }
    }

    /// Does what a driver does after each input.
    pub(crate) fn flush(&mut self, id: Id) {
        let true_now = self.now;
        let mut memory = self.machine(id).memory.take().unwrap();
        let now = memory.clock.read(true_now);
        memory.membership.poll_lease();
        let checked = id == self.machine(id).node && !self.hostile;
        while let Some((event, next)) = memory.membership.peek(now, OWNER, memory.cursor) {
            memory.membership.consume(&event);
            memory.cursor = next;
            self.react(id, &memory, event);
            self.wake(id);
        }
        if checked {
            self.checks.inspect(true_now, id, &memory);
        }
        memory.feed_watchdog(true_now);

        let mut buffer = std::mem::take(&mut self.frame_buffer);
        while let Some(transmit) = memory.membership.poll_transmit(now, &mut buffer) {
            let sent = memory.counters(true_now).sent;
            assert!(transmit.length <= memory.mtu as usize);
            self.transmit(id, Kind::catch_up(&mut memory.sent, &sent), transmit, &buffer);
        }
        self.frame_buffer = buffer;
        if memory.membership.monitor().is_some_and(|monitor| monitor.wants_write()) {
            let record = self.machine(id).disk.writing.insert(Box::new([0; RECORD_BYTES]));
            memory.membership.poll_write(now, record);
            trace::record(true_now, id, || Action::Wrote(record.to_vec()));
            let delay = self.rng.u64(self.setup.disk_time.clone());
            self.schedule(delay, id, Input::Written);
        }
        self.flush_transport(id, &mut memory);
        let deadline = memory.membership.deadline(now).min(memory.transport.deadline(now));
        let alarm = memory.clock.when(deadline).max(true_now);
        if alarm < memory.alarm {
            memory.alarm = alarm;
            // An alarm outlasts a run, and a stale one is harmless.
            self.schedule_at(alarm, id, None, Input::Alarm);
        }
        self.machine(id).memory = Some(memory);
    }

    fn react(&mut self, id: Id, memory: &Memory, event: Event) {
        if self.verbose {
            self.say(format_args!("node {id}: {}", crate::observe::describe(&event)));
        }
        trace::record(self.now, id, || Action::Reported(event.as_bytes().to_vec()));
        self.history.push((id, event));
        let Event { view, registration, .. } = event;
        let program = memory.registrations.iter().find(|it| it.0 == registration).map(|it| it.1);
        match (event.kind, program) {
            (uapi::EVENT_RUN_STEP, Some(program)) => {
                let Program { takes, flags, .. } = self.setup.programs[program];
                let installed = memory.membership.monitor().unwrap().installed();
                self.checks.steps.started(id, installed, event.step);
                if flags & uapi::STEP_AFTER_FENCING != 0 {
                    self.checks.resets.step_started(id, installed);
                }
                self.schedule(takes, id, Input::Worked { registration, program, view });
            }
            (uapi::EVENT_STEP_MISSED, Some(program)) => self.checks.steps.finished(view, program),
            (uapi::EVENT_DOWN, _) if !self.hostile => {
                assert_ne!(event.reason, uapi::DOWN_BROKEN_INVARIANT, "node {id} broke down");
                if event.reason == uapi::DOWN_REQUESTED {
                    self.checks.resets.harmless(id);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn transmit(
        &mut self,
        from: Id,
        kind: Kind,
        Transmit { to, via, length, .. }: Transmit,
        buffer: &[u8],
    ) {
        *self.sent.entry(kind).or_default() += 1;
        let bytes = Rc::<[u8]>::from(&buffer[..length]);
        trace::record(self.now, from, || Action::Sent(to, via, bytes.clone()));
        if !self.machine(from).config.keys.is_empty() {
            self.checks.nonces.sealed(from, kind, &bytes);
        }
        for machine in 1..=self.machines.len() as Id {
            if machine == from || to.is_some_and(|to| to.get() != self.machine(machine).node) {
                continue;
            }
            let copies = replays::Copies::new(self.machine(machine).runs);
            for link in via {
                assert!(link == Link::First || self.setup.second_link, "there is one link");
                let (bytes, copies) = (bytes.clone(), copies.clone());
                let packet = Packet { from, to: machine, link, kind, bytes, copies };
                for delay in self.network.route(&packet, &mut self.rng).into_iter().flatten() {
                    self.schedule_at(self.now + delay, machine, None, Input::Frame(packet.clone()));
                }
            }
        }
    }

    /// Prints a line with the time, if the world is verbose.
    pub fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.verbose {
            println!("{:>10.3} ms  {what}", self.now as f64 / MS as f64);
        }
    }

    /// Schedules an input that only the machine's present run may get.
    pub(crate) fn schedule(&mut self, delay: Time, id: Id, input: Input) {
        let run = self.machine(id).runs;
        self.schedule_at(self.now + delay, id, Some(run), input);
    }

    pub(crate) fn schedule_at(&mut self, time: Time, id: Id, run: Option<u32>, input: Input) {
        self.scheduled += 1;
        self.queue.insert((time, self.scheduled), (id, run, input));
    }

    pub(crate) fn machine(&mut self, id: Id) -> &mut Machine {
        &mut self.machines[id as usize - 1]
    }

    pub(crate) fn running(&mut self, id: Id) -> Option<&mut Memory> {
        self.machine(id).memory.as_deref_mut().filter(|memory| memory.backlog.is_none())
    }
}
