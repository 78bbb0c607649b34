//! One simulated machine: what survives a crash, and what does not.

use hidra_core::membership::{Cursor, Membership};
use hidra_core::time::Instant;
use hidra_core::transport::Transport;
use hidra_core::uapi::{Counters, FRAME_KINDS};
use zerocopy::FromZeros;

use crate::clock::Clock;
use crate::disk::Disk;
use crate::port::Token;
use crate::watchdog::Timer;
use crate::world::Input;
use crate::{Config, Id, Time};

pub struct Machine {
    /// The id that it comes up with. A clone's is another machine's.
    pub node: Id,
    pub config: Config,
    pub disk: Disk,
    /// Inputs that were meant for an earlier run are dropped.
    pub runs: u32,
    pub resets: u32,
    pub memory: Option<Box<Memory>>,
}

impl Machine {
    pub fn new(node: Id, config: Config) -> Self {
        Self { node, config, disk: Disk::default(), runs: 0, resets: 0, memory: None }
    }
}

pub struct Memory {
    pub clock: Clock,
    pub membership: Membership,
    pub transport: Transport<Token>,
    pub cursor: Cursor,
    /// Each registration's id, and its program's place in the setup.
    pub registrations: Vec<(u32, usize)>,
    /// When the timer goes off.
    pub alarm: Time,
    /// While the machine is paused, what has piled up.
    pub backlog: Option<Vec<Input>>,
    pub watchdog: Option<Timer>,
    /// The largest frame of the present run.
    pub mtu: u32,
    /// The control frames that it has sent, by kind.
    pub sent: [u64; FRAME_KINDS],
}

impl Memory {
    /// Reads the clocks, as a driver does before each input.
    pub fn tick(&mut self, true_now: Time) -> Instant {
        let clocks = self.clock.both(true_now);
        self.membership.handle_clocks(clocks);
        clocks.now
    }

    pub fn counters(&self, true_now: Time) -> Counters {
        let mut counters = Counters::new_zeroed();
        self.membership.counters(self.clock.read(true_now), &mut counters);
        self.transport.stats().add_to(&mut counters);
        counters
    }
}
