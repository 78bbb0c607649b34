//! A whole run from one seed: a random cluster suffers random faults, and then must recover.

mod changes;
mod faults;
mod recovery;

use std::ops::Range;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use hidra_core::config::Timing;
use hidra_core::errno::Errno;
use hidra_core::link::Link;
use hidra_core::membership::stable::Record;
use hidra_core::time::Span;
use hidra_core::uapi;

use crate::{Charter, Id, Program, Setup, Time, World, MS, US};

/// One seed in so many has the largest cluster, and as many again have a middling one.
const LARGE_EVERY: u64 = 1000;
/// The shortest timeout that a watchdog is given. The default timing needs a longer one.
const WATCHDOG_MS: u32 = 320;

/// Runs `seeds` on all processors, and returns those that failed. It gives up after a few.
pub fn run_all(seeds: Range<u64>) -> Vec<u64> {
    try_seeds(seeds, "replay", |seed| drop(run(seed, false)))
}

/// The same for any kind of run, which the make target `replay` repeats.
pub fn try_seeds(seeds: Range<u64>, replay: &str, run: impl Fn(u64) + Sync) -> Vec<u64> {
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || loop {
        let seed = next.fetch_add(1, Ordering::Relaxed);
        if seed >= seeds.end || failed.lock().unwrap().len() >= 3 {
            return;
        }
        if catch_unwind(AssertUnwindSafe(|| run(seed))).is_err() {
            eprintln!("seed {seed} failed. Replay it with: make {replay} SEED={seed}");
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
    let mut chaos = Chaos::new(rng, size, seed);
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
        chaos.pass_time();
        chaos.operate();
        chaos.inject_fault();
    }
    if chaos.rng.u32(..8) == 0 {
        chaos.recover_from_disaster();
    } else {
        chaos.recover();
    }
    chaos.world.finish_actors();
    chaos.world
}

fn draw_setup(rng: &mut Rng, size: u32) -> Setup {
    let mut setup = Setup::new(size);
    if rng.u32(..4) == 0 {
        setup.votes.fill_with(|| rng.u32(0..=3));
        setup.votes[rng.usize(..size as usize)] += 1;
    }
    setup.timing = draw_timing(rng);
    setup.tie_breaker = rng.u32(1..=size);
    setup.bootstrap = rng.bool();
    setup.mtu = [uapi::MIN_MTU, 1500, uapi::MAX_MTU][rng.usize(..3)];
    setup.keys = if rng.u32(..8) == 0 { Vec::new() } else { vec![1] };
    setup.second_link = rng.u32(..3) == 0;
    setup.witnesses =
        (size > 2 && rng.u32(..4) == 0).then(|| rng.u32(1..=size)).into_iter().collect();
    setup.watchdog_ms =
        if setup.timing != Timing::DEFAULT && rng.u32(..3) == 0 { WATCHDOG_MS } else { 0 };
    setup.drift_ppm = 7_500;
    setup.disk_time = 100 * US..=[MS, 30 * MS][rng.usize(..2)];
    setup.programs = (0..rng.u32(..6))
        .map(|_| Program {
            deadline_ms: rng.u32(10..60),
            flags: if rng.bool() { uapi::STEP_AFTER_FENCING } else { 0 },
            ..Program::new(rng.u32(1..=size), rng.u32(1..=4), rng.u64(..50 * MS))
        })
        .collect();
    if setup.watchdog_ms > 0 {
        // Nobody else's wait may cover for this node's.
        let program = Program::new(rng.u32(1..=size), 1, MS);
        setup.programs.push(Program { flags: uapi::STEP_AFTER_FENCING, ..program });
    }
    setup
}

fn draw_timing(rng: &mut Rng) -> Timing {
    let tightest = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    [Timing::DEFAULT, Timing::FAST, tightest][rng.usize(..3)]
}

struct Chaos {
    world: World,
    rng: Rng,
    /// The machine that lost its disk. A run has at most one.
    wiped: Option<Id>,
    /// Whether operators change the charter.
    changes_charter: bool,
    /// Whether they roll releases in, and which one at present.
    upgrades: bool,
    release: usize,
    /// The keys that they are rolling out.
    keys: Vec<u8>,
}

impl Chaos {
    fn new(mut rng: Rng, size: u32, seed: u64) -> Self {
        let mut setup = draw_setup(&mut rng, size);
        let (changes_charter, upgrades) = (rng.bool(), rng.u32(..4) == 0);
        if changes_charter {
            setup.spares = rng.u32(0..=2).min(uapi::MAX_NODES as u32 - size);
        }
        let (keys, mut world) = (setup.keys.clone(), World::new(setup, seed));
        if upgrades {
            world.machines.iter_mut().for_each(|it| it.config.versions = changes::RELEASES[0]);
        }
        if !keys.is_empty() {
            world.network.start_capture();
        }
        Self { world, rng, wiped: None, changes_charter, upgrades, release: 0, keys }
    }

    /// Lets time pass. Often it stops in the middle of a view change, where the races are.
    fn pass_time(&mut self) {
        let (lease, watched) = (self.world.lease(), self.pick());
        match self.rng.u32(..4) {
            0 => self.wait(4 * lease),
            1 => self.wait(lease / 4),
            _ => {
                let phase = |world: &World| {
                    world.monitor(watched).map(|it| std::mem::discriminant(&it.phase()))
                };
                for _ in 0..self.rng.u32(1..=3) {
                    let before = phase(&self.world);
                    self.world.run_until(2 * lease, |world| phase(world) != before);
                }
                self.wait(200 * US);
            }
        }
    }

    /// Resumes or starts a machine. It may await its reset, or have an outdated configuration.
    fn start(&mut self, id: Id) {
        self.world.resume(id);
        match self.world.try_start(id) {
            Ok(()) => {}
            Err(Errno::Busy) if self.world.setup.watchdog_ms > 0 => {}
            Err(Errno::Invalid) if self.changes_charter => {}
            Err(errno) => panic!("node {id} was refused with {errno:?}"),
        }
    }

    /// Every charter that is in force, was, or may yet be.
    fn charters(&self) -> &[Charter] {
        &self.world.checks.charters.known
    }

    /// The machines whose disks hold no vote.
    fn blank(&self) -> Vec<Id> {
        let votes = |id: Id| {
            let record = Record::load(&self.world.machines[id as usize - 1].disk.file);
            record.unwrap().is_some_and(|record| record.voter)
        };
        self.world.setup.machines().filter(|&id| !votes(id)).collect()
    }

    /// About `share` in `of` machines.
    fn some(&mut self, share: u32, of: u32) -> Vec<Id> {
        self.world.setup.machines().filter(|_| self.rng.u32(..of) < share).collect()
    }

    fn pick_link(&mut self) -> Link {
        Link::BOTH[self.rng.usize(..=usize::from(self.world.setup.second_link))]
    }

    fn pick(&mut self) -> Id {
        // Half of all faults hit the lowest ids, which are the masters and beginners.
        let size = *self.world.setup.machines().end();
        let highest = if self.rng.bool() { size.min(2) } else { size };
        self.rng.u32(1..=highest)
    }

    fn wait(&mut self, at_most: Time) {
        self.world.run_for(self.rng.u64(..=at_most));
    }

    fn say(&self, what: std::fmt::Arguments<'_>) {
        self.world.say(format_args!("== {what}"));
    }
}
