//! Whole runs from one seed: processes and machines suffer random faults, and then must recover.

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_orb_core::replication::Style;

use crate::network::{Conditions, PathFault};
use crate::orb::holders::{self, Holders};
use crate::orb::members::{self, Members};
use crate::orb::replicas::{self, DiskFault, Replicas, BANK, LEDGER, VAULT};
use crate::orb::{Cluster, Workload};
use crate::{Id, Setup, MS, US};

/// One of each.
pub const STYLES: [Style; 5] = [
    Style::CoordinatorCohort,
    Style::Active,
    Style::Passive,
    Style::Asynchronous { max_loss: 3 },
    Style::checked(1),
];

/// Passes references among crashing holders, and panics if an invariant breaks.
pub fn run_references(seed: u64, verbose: bool) -> Cluster<Holders> {
    let mut cluster = draw_cluster(seed, Holders::random());
    cluster.world.verbose = verbose;
    cluster.run_faults();
    holders::wind_down(&mut cluster);
    cluster
}

/// Calls replicated objects, and panics if an invariant breaks. Says which objects are left.
pub fn run_replicas(seed: u64, verbose: bool) -> (Cluster<Replicas>, [bool; 3]) {
    run_objects(seed, verbose, draw_replicas(seed, Style::default()))
}

/// Runs one seed. One in four also passes references around.
pub fn run(seed: u64, verbose: bool) {
    drop(run_replicas(seed, verbose));
    if seed % 4 == 0 {
        drop(run_references(seed / 4, verbose));
    }
}

/// The same objects and checks, in another style.
pub fn run_style(style: Style, seed: u64, verbose: bool) -> (Cluster<Replicas>, [bool; 3]) {
    run_objects(seed, verbose, draw_replicas(seed, style))
}

/// Likewise with transactions, in each style by turns.
pub fn run_transactions(seed: u64, verbose: bool) -> (Cluster<Replicas>, [bool; 3]) {
    let mut replicas = draw_replicas(seed, STYLES[seed as usize % STYLES.len()]);
    (replicas.hosts[VAULT], replicas.aborts_some) = (vec![3, 1, 0], true);
    run_objects(seed, verbose, replicas)
}

/// Broadcasts among crashing members, and panics if an invariant breaks.
pub fn run_broadcast(seed: u64, verbose: bool) -> Cluster<Members> {
    let mut cluster =
        draw_cluster(seed, Members { are_heavy: seed % 25 == 0, ..Members::default() });
    cluster.world.verbose = verbose;
    cluster.run_faults();
    members::wind_down(&mut cluster);
    cluster
}

fn draw_replicas(seed: u64, style: Style) -> Replicas {
    let mut replicas =
        Replicas::new(&[0, 1, 2], [&[2, 1, 0][..], &[3, 2], &[1, 2, 3, 0]][seed as usize % 3]);
    let is_checked = matches!(style, Style::Checked { .. });
    replicas.min_replicas = (is_checked || seed % 7 == 0).then_some(2);
    replicas.is_volatile = seed % 5 == 4;
    replicas.are_retiring = replicas.is_volatile || seed % 11 < 5;
    replicas.program.checkpoint_bytes = [500, 3_000, u64::MAX][seed as usize / 3 % 3];
    replicas.nonblocking =
        (0..6).filter(|slot| [true, false, slot % 2 == 0][seed as usize / 2 % 3]).collect();
    replicas.padding = if seed % 50 == 0 { 300_000 } else { 0 };
    (replicas.style, replicas.acts_randomly) = (style, true);
    replicas
}

fn run_objects(seed: u64, verbose: bool, replicas: Replicas) -> (Cluster<Replicas>, [bool; 3]) {
    let mut cluster = draw_cluster(seed, replicas);
    cluster.world.verbose = verbose;
    cluster.run_for(5 * MS);
    cluster.run_faults_with(Cluster::inject_disk_fault, |it| it.workload.disks.faults.clear());
    let is_left = replicas::wind_down(&mut cluster);
    (cluster, is_left)
}

fn draw_cluster<W: Workload>(seed: u64, workload: W) -> Cluster<W> {
    let (size, processes) = ([3, 3, 4, 5][seed as usize % 4], 4 + seed as Id / 4 % 3);
    let timing = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    let nodes = Vec::from_iter((0..processes).map(|slot| slot % size + 1));
    Cluster::start(Setup { timing, drift_ppm: 7_500, ..Setup::new(size) }, seed, &nodes, workload)
}

impl Cluster<Replicas> {
    fn inject_disk_fault(&mut self) {
        let (size, lease, slots) =
            (*self.world.setup.ids().end(), self.world.lease(), self.slots());
        let rng = &mut self.world.rng;
        let (id, slot, object) =
            (rng.u32(1..=size), rng.usize(slots), [BANK, LEDGER][rng.usize(..2)]);
        let (fault, duration) = (rng.u32(..40), rng.u64(..3 * lease));
        let is_ready = |it: &crate::orb::Process<_>| {
            it.broker
                .replica_status(replicas::NAMES[object])
                .is_some_and(|it| it.details.is_ready && it.details.stored > 0)
        };
        let can_corrupt =
            self.world.is_running(self.node(slot)) && self.process(slot).is_some_and(is_ready);
        let what = match fault {
            0..=2 => {
                // No frame may tell it anything before it reads.
                let rest = Vec::from_iter((1..=size).filter(|&it| it != id));
                self.world.network.partition(&[id], &rest);
                self.run_for(4 * MS);
                self.world.freeze(id);
                self.run_for(2 * lease + duration);
                self.world.resume(id);
                "freeze, isolate and thaw"
            }
            _ if self.workload.is_volatile => return,
            3..=6 => {
                (1..=size).for_each(|id| self.crash(id));
                self.world.network.heal();
                self.await_view();
                "cut all power"
            }
            7..=9 => {
                let disk_fault = [DiskFault::Full, DiskFault::Failing][fault as usize % 2];
                self.workload.disks.faults.insert(id, disk_fault);
                "fill or break a disk"
            }
            10..=13 => {
                self.workload.disks.faults.clear();
                "mend the disks"
            }
            14..=16 => {
                self.workload.disks.stalls.insert(id, self.world.now() + duration);
                "stall a disk"
            }
            17 if self.workload.are_all_created() => {
                self.workload.expect_loss(id);
                self.crash(id);
                self.workload.disks.folders.retain(|place, _| place.0 != id);
                "replace a disk"
            }
            18 | 19 if can_corrupt => {
                self.workload.expect_loss(self.node(slot));
                self.kill(slot);
                let place = (self.node(slot), object);
                let disk = self.workload.disks.folders.get_mut(&place);
                disk.unwrap().corrupt(&mut self.world.rng);
                "corrupt a file"
            }
            _ => return,
        };
        self.world.say(format_args!("== {what} (node {id}, slot {slot})"));
    }
}

impl<W: Workload> Cluster<W> {
    /// Injects one fault after another, and then heals all.
    fn run_faults(&mut self) {
        self.run_faults_with(|_| {}, |_| {});
    }

    /// The same, with faults of the workload's own.
    fn run_faults_with(&mut self, inject_fault: impl Fn(&mut Self), heal: impl Fn(&mut Self)) {
        for _ in 0..self.world.rng.u32(4..16) {
            let lease = self.world.lease();
            let pause = [MS, lease / 4, 2 * lease][self.world.rng.usize(..3)];
            let pause = self.world.rng.u64(..pause);
            self.run_for(pause);
            self.inject_fault();
            inject_fault(self);
        }
        heal(self);
        self.world.say(format_args!("== the faults end"));
        self.world.network.conditions =
            Conditions { delay: 10 * US..=300 * US, ..Conditions::HEALTHY };
        self.world.alloc_failure_rate = 0.0;
        self.world.network.heal();
        self.restart_all();
        self.run_for(5 * self.world.lease());
        self.await_view();
    }

    /// Starts all machines and processes that are off.
    pub fn await_view(&mut self) {
        self.restart_all();
        let all = Vec::from_iter(self.world.setup.ids());
        self.expect("invariant 15: no view opened", |it| it.world.open_view(&all).is_some());
        self.restart_all();
    }

    fn inject_fault(&mut self) {
        let (size, lease) = (*self.world.setup.ids().end(), self.world.lease());
        let slots = self.slots();
        let rng = &mut self.world.rng;
        let (id, other, slot) = (rng.u32(1..=size), rng.u32(1..=size), rng.usize(slots));
        let (duration, choice) = (rng.u64(..3 * lease), rng.usize(..3));
        let (fault, spares_essential) = (rng.u32(..16), rng.u32(..8) > 0);
        let is_spared = |slot| spares_essential && self.workload.is_essential(slot);
        let what = match fault {
            0..=2 if is_spared(slot) => "spare",
            5 | 6 if self.slots().any(|slot| self.node(slot) == id && is_spared(slot)) => "spare",
            0..=2 => {
                self.kill(slot);
                "kill"
            }
            3 | 4 => {
                self.stop(slot, duration);
                "stop"
            }
            5 | 6 => {
                self.crash(id);
                "crash"
            }
            7 => {
                self.world.pause(id);
                "pause"
            }
            8 => {
                let rest = Vec::from_iter(self.world.setup.ids().filter(|&it| it != id));
                self.world.network.partition(&[id], &rest);
                "isolate"
            }
            9 => {
                let (from, to, delay) = (Some(id), Some(other), duration / 8);
                self.world.network.path_faults.push(PathFault {
                    from,
                    to,
                    loss: 0.0,
                    delay,
                    ..PathFault::TOTAL
                });
                "slow one way"
            }
            10 => {
                let rng = &mut self.world.rng;
                let loss = [0.0, 0.02, 0.15][choice];
                let delay = 10 * US..=[100 * US, MS, 3 * MS][rng.usize(..3)];
                self.world.alloc_failure_rate = [0.0, 0.0, 0.05][rng.usize(..3)];
                self.world.network.conditions =
                    Conditions { delay, loss, duplication: 0.05, ..Conditions::HEALTHY };
                "new weather"
            }
            11 | 12 => {
                self.world.network.heal();
                "heal"
            }
            _ => {
                self.restart_all();
                "revive"
            }
        };
        self.world.say(format_args!("== {what} (nodes {id} and {other}, slot {slot})"));
    }

    fn restart_all(&mut self) {
        for id in self.world.setup.ids() {
            self.world.resume(id);
            self.world.start(id);
        }
        self.slots().for_each(|slot| self.spawn(slot));
    }
}
