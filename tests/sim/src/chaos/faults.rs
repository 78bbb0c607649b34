//! What goes wrong.

use hidra_core::link::Link;
use hidra_core::uapi;

use super::Chaos;
use crate::network::{Conditions, Packet, PathFault, Verdict};
use crate::{Id, MAX_SLEW_PPM, MS, US};

impl Chaos {
    pub(super) fn inject_fault(&mut self) {
        let (id, other, lease) = (self.pick(), self.pick(), self.world.lease());
        let fault = self.rng.u32(..28);
        let may_wipe = fault == 16 && self.may_wipe(id);
        let (rng, world) = (&mut self.rng, &mut self.world);
        let what = match fault {
            0 | 1 => {
                world.crash(id);
                "crash"
            }
            2 => {
                world.crash(id);
                self.start(id);
                "reboot"
            }
            3 if rng.u32(..4) == 0 => {
                world.stop_for(id, uapi::DOWN_SHUTDOWN);
                "panic"
            }
            3 => {
                world.stop(id);
                "down"
            }
            4 | 5 => {
                world.pause(id);
                "pause"
            }
            6..=8 | 20 => {
                for id in self.some(3, 4) {
                    self.start(id);
                }
                "most start and resume"
            }
            9 => {
                world.network.cut(id, other);
                "cut one way"
            }
            10 | 11 => {
                let (side, rest): (Vec<Id>, _) = world.setup.machines().partition(|_| rng.bool());
                world.network.heal();
                world.network.partition(&side, &rest);
                "partition"
            }
            12 => {
                // Losing whole kinds reaches states that even loss almost never does.
                let (kinds, nodes) = (rng.u32(..) & rng.u32(..), rng.u128(..));
                world.network.rule(move |it| {
                    let lost = (kinds >> it.kind as u32) & (nodes >> (it.to - 1)) as u32 & 1 == 1;
                    [Verdict::Pass, Verdict::Drop][usize::from(lost)]
                });
                "lose some kinds"
            }
            13 | 14 => {
                world.network.conditions = Conditions {
                    delay: 10 * US..=[100 * US, 2 * MS, lease / 5][rng.usize(..3)],
                    loss: [0.0, 0.02, 0.1, 0.4][rng.usize(..4)],
                    duplication: rng.f64() / 5.0,
                    delayed: [0.0, 0.01, 0.2][rng.usize(..3)],
                    extra_delay: lease * rng.u64(1..=4),
                };
                world.alloc_failure_rate = [0.0, 0.0, 0.02, 0.3][rng.usize(..4)];
                "new weather"
            }
            24 | 25 => {
                let any = rng.i64(-MAX_SLEW_PPM..=MAX_SLEW_PPM);
                world.slew(id, -MAX_SLEW_PPM);
                world.slew(other, [MAX_SLEW_PPM, any][rng.usize(..2)]);
                "slew"
            }
            26 if !world.is_in_a_call(id) => {
                let duration = rng.u64(..2 * lease);
                // It is refused if there is a watchdog, or the machine is not running.
                let _ = world.sleep(id, duration, rng.u64(..=2) * duration);
                "sleep"
            }
            27 => {
                for id in world.setup.machines().filter(|_| rng.bool()).collect::<Vec<_>>() {
                    world.stall_disk(id, rng.u64(..4 * lease));
                }
                "stall many disks"
            }
            15 => {
                world.stall_disk(id, rng.u64(..4 * lease));
                "stall the disk"
            }
            16 if may_wipe && world.is_running(id) && rng.bool() => {
                world.revert(*self.wiped.insert(id));
                "revert"
            }
            16 if may_wipe => {
                world.wipe(*self.wiped.insert(id));
                "lose the disk"
            }
            21 | 22 => {
                let link = self.pick_link();
                return self.add_path_fault(link);
            }
            23 => {
                self.replay();
                "replay"
            }
            _ => {
                world.network.heal();
                "heal"
            }
        };
        self.say(format_args!("{what} ({id}, {other})"));
    }

    pub(super) fn add_path_fault(&mut self, link: Link) {
        let [from, to] = [(); 2].map(|()| self.rng.bool().then(|| self.pick()));
        let (rng, lease) = (&mut self.rng, self.world.lease());
        let (loss, delay) = [(1.0, 0), (1.0, 0), (0.3, 0), (0.0, rng.u64(..lease))][rng.usize(..4)];
        let spares_bytes = [0, 0, 600, 1300][rng.usize(..4)];
        let fault = PathFault { link: Some(link), from, to, spares_bytes, loss, delay };
        self.say(format_args!("{fault:?}"));
        self.world.network.path_faults.push(fault);
    }

    /// Delivers frames from any time of the run, on any link. Without keys none were kept.
    pub(super) fn replay(&mut self) {
        let mut packets = self.world.network.captured();
        self.rng.shuffle(&mut packets);
        for packet in packets {
            let link = self.pick_link();
            self.world.inject(Packet { link, ..packet });
        }
    }

    /// A quorum of blank disks waits for an operator.
    fn may_wipe(&self, lost: Id) -> bool {
        let blank = [self.blank(), vec![lost]].concat();
        self.wiped.is_none() && !self.charters().iter().any(|it| it.is_quorum(&blank))
    }
}
