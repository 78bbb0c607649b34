//! Whole runs from one seed, and what must hold once the faults are over: invariant 27.

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_corosync_core::{Nodes, Process};

use super::history::Table;
use super::Site;
use crate::network::PathFault;
use crate::{Id, Setup, Time, World, MS};

/// The longest quarantine is within this.
const PATIENCE: Time = 20_000 * MS;

/// Nodes with these votes, of which the last may be a witness, in one ring. The lease is 60 ms.
pub fn draw(seed: u64, votes: &[u32], has_witness: bool) -> Site {
    let timing = Timing::new(Span::millis(10), Span::millis(60)).unwrap();
    let witnesses = Vec::from_iter(has_witness.then_some(votes.len() as Id));
    let mut world = World::formed(Setup {
        timing,
        witnesses,
        votes: votes.into(),
        drift_ppm: 7_500,
        ..Setup::new(0)
    });
    world.rng.seed(seed);
    world.enable_wakeups();
    let (daemons, history) = Default::default();
    let mut site = Site { world, daemons, history, is_quiet: false, longest_claim: 0 };
    site.world.setup.ids().for_each(|id| site.revive(id));
    site
}

/// Runs one seed, and panics if an invariant breaks.
pub fn run(seed: u64, verbose: bool) -> Site {
    let charters: [&[u32]; 6] = [&[1; 3], &[1; 2], &[1; 4], &[1; 5], &[3, 1, 1], &[1; 3]];
    let mut site = draw(seed, charters[seed as usize % 6], seed % 6 == 5 || seed % 12 == 3);
    site.world.verbose = verbose;
    for _ in 0..site.world.rng.u32(4..16) {
        let pause = [MS, 20 * MS, 150 * MS, 400 * MS][site.world.rng.usize(..4)];
        let pause = site.world.rng.u64(..pause);
        site.run_for(pause);
        site.inject_fault();
    }
    site.wind_down();
    site
}

impl Site {
    fn inject_fault(&mut self) {
        let (ids, lease, rng) = (self.world.setup.ids(), self.world.lease(), &mut self.world.rng);
        let (id, other, duration) =
            (rng.u32(ids.clone()), rng.u32(ids.clone()), rng.u64(..5 * lease));
        let rest = |side: &[Id]| Vec::from_iter(ids.clone().filter(|it| !side.contains(it)));
        let what = match rng.u32(..21) {
            0 | 1 => ("crash", self.crash(id)),
            2 => ("pause", self.world.pause(id)),
            3 | 4 => ("isolate", self.world.network.partition(&[id], &rest(&[id]))),
            5 => ("cut off two", self.world.network.partition(&[id, other], &rest(&[id, other]))),
            6 => {
                ids.clone().for_each(|it| self.world.network.partition(&[it], &rest(&[it])));
                self.run_for(duration);
                ("a switch has failed for a while", self.world.network.heal())
            }
            7 => {
                let fault = PathFault { from: Some(id), to: Some(other), ..PathFault::TOTAL };
                ("cut one way", self.world.network.path_faults.push(fault))
            }
            8 => ("kill a daemon", self.kill_daemon(id)),
            9 => {
                self.kill_daemon(id);
                ("restart a daemon", self.revive(id))
            }
            10 => {
                let end = self.world.now() + duration;
                self.world.wake_at(end, id);
                (
                    "stop a daemon",
                    self.daemons.get_mut(&id).into_iter().for_each(|it| it.stopped_until = end),
                )
            }
            11 if self.world.is_running(id) && self.world.is_up(id) => {
                ("take a node down", self.world.stop(id))
            }
            12 if self.world.is_running(id) => {
                ("stall a disk", self.world.stall_disk(id, duration))
            }
            11..=15 => ("heal", self.world.network.heal()),
            _ => ("revive", ids.clone().for_each(|id| self.revive(id))),
        };
        self.world.say(format_args!("== {} (nodes {id} and {other})", what.0));
    }

    /// Ends the faults, but may leave a node without its daemon, and checks what follows.
    pub fn wind_down(&mut self) {
        self.world.say(format_args!("== the faults end"));
        self.world.network.heal();
        self.world.setup.ids().for_each(|id| self.revive(id));
        self.run_for(100 * MS);
        self.is_quiet = true;
        for id in self.world.setup.ids().skip(1) {
            if self.world.rng.u32(..4) == 0 {
                self.kill_daemon(id);
            }
        }
        let (end, mut calm) = (self.world.now() + PATIENCE, 0);
        while calm < 3 {
            self.run_for(100 * MS);
            let fault = self.unmet();
            assert!(self.world.now() < end, "invariant 27: {}", fault.unwrap_or_default());
            calm = if fault.is_none() { calm + 1 } else { 0 };
        }
    }

    fn unmet(&self) -> Option<String> {
        let (nodes, setup) = (Nodes::from_iter(self.daemons.keys().copied()), &self.world.setup);
        let is_quorate = setup
            .charter()
            .is_quorum(&Vec::from_iter(nodes.iter().chain(&setup.witnesses).copied()));
        let clients = self.daemons.iter().flat_map(|(&node, it)| {
            it.clients.iter().map(move |(&pid, group)| (group.to_vec(), Process { node, pid }))
        });
        let table = Table::from_iter(clients);
        self.daemons.iter().find_map(|(id, it)| {
            let fault = match () {
                () if it.port().is_none() || it.core.ring().members != nodes => {
                    "is in another ring"
                }
                () if it.observer.is_quorate() != is_quorate => "is wrong about the quorum",
                () if it.observer.table != table => "has other members",
                () if it.observer.returned != it.observer.sent || !it.core.is_drained() => {
                    "has lost a message"
                }
                () => return None,
            };
            Some(format!("node {id} {fault}"))
        })
    }
}
