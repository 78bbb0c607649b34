//! Whole runs from one seed: processes and machines suffer random faults, and then must recover.

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_sim::network::{Flaw, Weather};
use hidra_sim::{Id, Setup, MS, US};

use crate::holders::{self, Holders};
use crate::{Cluster, Workload};

/// Passes references among crashing holders, and panics if an invariant breaks.
pub fn run_references(seed: u64, verbose: bool) -> Cluster<Holders> {
    let mut cluster = draw_cluster(seed, Holders::whimsical());
    cluster.world.verbose = verbose;
    cluster.suffer();
    holders::wind_down(&mut cluster);
    cluster
}

fn draw_cluster<W: Workload>(seed: u64, workload: W) -> Cluster<W> {
    let (size, processes) = ([3, 3, 4, 5][seed as usize % 4], 4 + seed as Id / 4 % 3);
    let timing = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    let nodes = Vec::from_iter((0..processes).map(|slot| slot % size + 1));
    Cluster::start(Setup { timing, drift_ppm: 7_500, ..Setup::new(size) }, seed, &nodes, workload)
}

impl<W: Workload> Cluster<W> {
    /// Strikes again and again, and then heals all.
    fn suffer(&mut self) {
        for _ in 0..self.world.rng.u32(4..16) {
            let lease = self.world.lease();
            let pause = [MS, lease / 4, 2 * lease][self.world.rng.usize(..3)];
            let pause = self.world.rng.u64(..pause);
            self.run_for(pause);
            self.strike();
        }
        self.world.say(format_args!("== the faults end"));
        self.world.network.weather = Weather { delay: 10 * US..=300 * US, ..Weather::FAIR };
        self.world.scarcity = 0.0;
        self.world.network.heal();
        self.revive();
        self.run_for(5 * self.world.lease());
        let all = Vec::from_iter(self.world.setup.ids());
        self.expect("invariant 15: no view opened", |it| it.world.open_view(&all).is_some());
        self.revive();
    }

    fn strike(&mut self) {
        let (size, lease) = (*self.world.setup.ids().end(), self.world.lease());
        let slots = self.slots();
        let rng = &mut self.world.rng;
        let (id, other, slot) = (rng.u32(1..=size), rng.u32(1..=size), rng.usize(slots));
        let (duration, choice) = (rng.u64(..3 * lease), rng.usize(..3));
        let what = match rng.u32(..16) {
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
                self.world.network.flaws.push(Flaw { from, to, loss: 0.0, delay, ..Flaw::TOTAL });
                "slow one way"
            }
            10 => {
                let loss = [0.0, 0.02, 0.15][choice];
                let delay = 10 * US..=[100 * US, MS, 3 * MS][rng.usize(..3)];
                self.world.scarcity = [0.0, 0.0, 0.05][rng.usize(..3)];
                self.world.network.weather =
                    Weather { delay, loss, duplication: 0.05, ..Weather::FAIR };
                "new weather"
            }
            11 | 12 => {
                self.world.network.heal();
                "heal"
            }
            _ => {
                self.revive();
                "revive"
            }
        };
        self.world.say(format_args!("== {what} (nodes {id} and {other}, slot {slot})"));
    }

    fn revive(&mut self) {
        for id in self.world.setup.ids() {
            self.world.resume(id);
            self.world.start(id);
        }
        self.slots().for_each(|slot| self.spawn(slot));
    }
}
