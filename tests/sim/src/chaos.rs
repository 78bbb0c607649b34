//! A whole run from one seed: a random cluster suffers random faults, and then must recover.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use hidra_core::config::Timing;
use hidra_core::membership::stable::Record;
use hidra_core::time::Span;
use hidra_core::uapi;

use crate::network::{Fate, Weather};
use crate::{Id, Program, Setup, Time, World, MS, US};

/// One seed in so many has the largest cluster, and as many again have a middling one.
const LARGE_EVERY: u64 = 1000;

/// Runs `seeds` on all processors, and returns those that failed. It gives up after a few.
pub fn run_all(seeds: Range<u64>) -> Vec<u64> {
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || loop {
        let seed = next.fetch_add(1, Ordering::Relaxed);
        if seed >= seeds.end || failed.lock().unwrap().len() >= 3 {
            return;
        }
        if catch_unwind(|| run(seed, false)).is_err() {
            eprintln!("seed {seed} failed. Replay it with: make replay SEED={seed}");
            failed.lock().unwrap().push(seed);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    failed.into_inner().unwrap()
}

/// Runs one seed, and panics if an invariant breaks.
pub fn run(seed: u64, verbose: bool) -> World {
    let mut rng = Rng::with_seed(seed);
    let size = match seed % LARGE_EVERY {
        999 => 128,
        499 => rng.u32(16..=64),
        _ => [1, 2, 3, 3, 3, 4, 4, 5, 5, 5, 6, 7][rng.usize(..12)],
    };
    let mut chaos = Chaos { world: World::new(draw_setup(&mut rng, size), seed), rng, wiped: None };
    chaos.world.verbose = verbose;
    chaos.say(format_args!("{:?}", chaos.world.setup));
    for id in chaos.world.setup.ids() {
        chaos.world.start(id);
        chaos.wait(chaos.world.lease() / u64::from(size));
    }
    if seed % 3 == 0 {
        let nodes: Vec<Id> = (0..chaos.rng.u32(2..=6)).map(|_| chaos.rng.u32(1..=size)).collect();
        chaos.world.start_actors(&nodes);
    }
    for _ in 0..chaos.rng.u32(5..if size > 7 { 12 } else { 40 }) {
        chaos.breathe();
        chaos.strike();
    }
    chaos.recover();
    chaos.world.finish_actors();
    chaos.world
}

fn draw_setup(rng: &mut Rng, size: u32) -> Setup {
    let mut setup = Setup::new(size);
    if rng.u32(..4) == 0 {
        setup.votes.fill_with(|| rng.u32(0..=3));
        setup.votes[rng.usize(..size as usize)] += 1;
    }
    let tightest = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    setup.timing = [Timing::DEFAULT, Timing::FAST, tightest][rng.usize(..3)];
    setup.tie_breaker = rng.u32(1..=size);
    setup.bootstrap = rng.bool();
    setup.mtu = [uapi::MIN_MTU, 1500, uapi::MAX_MTU][rng.usize(..3)];
    setup.drift_ppm = 7_500;
    setup.disk_time = 100 * US..=[MS, 30 * MS][rng.usize(..2)];
    setup.programs = (0..rng.u32(..6))
        .map(|_| Program {
            deadline_ms: rng.u32(10..60),
            ..Program::new(rng.u32(1..=size), rng.u32(1..=4), rng.u64(..50 * MS))
        })
        .collect();
    setup
}

/// The nodes whose disks would hold no vote, if `lost` lost its own.
fn blank_with(world: &World, lost: Id) -> Vec<Id> {
    let votes = |id: Id| {
        let record = Record::load(&world.machines[id as usize - 1].disk.file);
        record.unwrap().is_some_and(|record| record.voter)
    };
    world.setup.ids().filter(|&id| id == lost || !votes(id)).collect()
}

struct Chaos {
    world: World,
    rng: Rng,
    /// The machine that lost its disk. A run has at most one.
    wiped: Option<Id>,
}

impl Chaos {
    /// Lets time pass. Often it stops in the middle of a view change, where the races are.
    fn breathe(&mut self) {
        let (lease, witness) = (self.world.lease(), self.pick());
        match self.rng.u32(..4) {
            0 => self.wait(4 * lease),
            1 => self.wait(lease / 4),
            _ => {
                let phase = |world: &World| {
                    world.monitor(witness).map(|it| std::mem::discriminant(&it.phase()))
                };
                for _ in 0..self.rng.u32(1..=3) {
                    let before = phase(&self.world);
                    self.world.run_until(2 * lease, |world| phase(world) != before);
                }
                self.wait(200 * US);
            }
        }
    }

    fn strike(&mut self) {
        let (id, other, lease) = (self.pick(), self.pick(), self.world.lease());
        let fault = self.rng.u32(..20);
        let (rng, world) = (&mut self.rng, &mut self.world);
        let what = match fault {
            0 | 1 => {
                world.crash(id);
                "crash"
            }
            2 => {
                world.crash(id);
                world.start(id);
                "reboot"
            }
            3 => {
                world.stop(id);
                "down"
            }
            4 | 5 => {
                world.pause(id);
                "pause"
            }
            6..=8 => {
                for id in world.setup.ids().filter(|_| rng.u32(..4) > 0) {
                    world.resume(id);
                    world.start(id);
                }
                "most start and resume"
            }
            9 => {
                world.network.cut(id, other);
                "cut one way"
            }
            10 | 11 => {
                let (side, rest): (Vec<Id>, Vec<Id>) = world.setup.ids().partition(|_| rng.bool());
                world.network.heal();
                world.network.partition(&side, &rest);
                "partition"
            }
            12 => {
                // Losing whole kinds reaches states that even loss almost never does.
                let (kinds, nodes) = (rng.u32(..) & rng.u32(..), rng.u128(..));
                world.network.rule(move |it| {
                    let lost = (kinds >> it.kind as u32) & (nodes >> (it.to - 1)) as u32 & 1 == 1;
                    [Fate::Pass, Fate::Drop][usize::from(lost)]
                });
                "lose some kinds"
            }
            13 | 14 => {
                world.network.weather = Weather {
                    delay: 10 * US..=[100 * US, 2 * MS, lease / 5][rng.usize(..3)],
                    loss: [0.0, 0.02, 0.1, 0.4][rng.usize(..4)],
                    duplication: rng.f64() / 5.0,
                    stragglers: [0.0, 0.01, 0.2][rng.usize(..3)],
                    straggle: lease * rng.u64(1..=4),
                };
                world.scarcity = [0.0, 0.0, 0.02, 0.3][rng.usize(..4)];
                "new weather"
            }
            15 => {
                world.stall_disk(id, rng.u64(..4 * lease));
                "stall the disk"
            }
            // A quorum of blank disks waits for an operator.
            16 if self.wiped.is_none() && !world.setup.is_quorum(&blank_with(world, id)) => {
                world.wipe(*self.wiped.insert(id));
                "lose the disk"
            }
            _ => {
                world.network.heal();
                "heal"
            }
        };
        self.say(format_args!("{what} ({id}, {other})"));
    }

    /// Invariant 15. First only the links within some quorum are healed, and then all.
    fn recover(&mut self) {
        let all: Vec<Id> = self.world.setup.ids().collect();
        self.world.network.weather = Weather { delay: 10 * US..=300 * US, ..Weather::FAIR };
        self.world.scarcity = 0.0;
        let votes = |id| self.wiped != Some(id) && self.world.setup.bootstrap;
        let (quorum, rest): (Vec<Id>, Vec<Id>) =
            all.iter().partition(|&&id| votes(id) && self.rng.u32(..4) > 0);
        if self.world.setup.is_quorum(&quorum) {
            if self.rng.bool() {
                self.demand_view(&quorum, &rest);
            } else {
                self.demand_service(&quorum, &rest);
            }
        }
        self.demand_view(&all, &[]);
        for id in all {
            assert_ne!(self.world.status(id).flags & uapi::STATUS_VOTER, 0, "invariant 15");
        }
    }

    fn demand_view(&mut self, members: &[Id], outsiders: &[Id]) {
        self.say(format_args!("heal {members:?}"));
        self.world.network.heal();
        self.world.network.partition(members, outsiders);
        for &id in members {
            self.world.resume(id);
            self.world.start(id);
        }
        // Stragglers, stalled disks and complaints about the old links may still arrive.
        let slowest_retry = if self.world.actors.is_empty() { 0 } else { 1_000 * MS };
        self.world.run_for(5 * self.world.lease() + slowest_retry);
        self.world.await_view(members);
        self.world.assert_stays_open(members, 3);
    }

    /// With links to the outsiders half broken, any view will do, but one must come to last.
    fn demand_service(&mut self, quorum: &[Id], outsiders: &[Id]) {
        self.world.network.heal();
        for id in self.world.setup.ids() {
            self.world.resume(id);
            self.world.start(id);
            for link in outsiders.iter().flat_map(|&other| [(id, other), (other, id)]) {
                if self.rng.u32(..3) == 0 {
                    self.say(format_args!("cut {link:?}"));
                    self.world.network.cut(link.0, link.1);
                }
            }
        }
        let serving = |world: &World| {
            let server = world.setup.ids().find(|&id| world.serves(id));
            server.map(|id| world.status(id).view)
        };
        let lasts = |world: &mut World| {
            let before = serving(world);
            world.run_for(5 * world.lease());
            before.is_some() && before == serving(world)
        };
        assert!((0..100).any(|_| lasts(&mut self.world)), "invariant 15: {quorum:?} got no view");
    }

    fn pick(&mut self) -> Id {
        // Half of all faults hit the lowest ids, which are the masters and beginners.
        let size = *self.world.setup.ids().end();
        let highest = if self.rng.bool() { size.min(2) } else { size };
        self.rng.u32(1..=highest)
    }

    fn wait(&mut self, at_most: Time) {
        self.world.run_for(self.rng.u64(..=at_most));
    }

    fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.world.verbose {
            println!("{:>10.3} ms  == {what}", self.world.now() as f64 / MS as f64);
        }
    }
}
