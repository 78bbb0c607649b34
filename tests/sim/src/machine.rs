//! One simulated machine: what survives a crash, and what does not.

use hidra_core::membership::{Cursor, Membership};
use hidra_core::transport::Exchange;

use crate::clock::Clock;
use crate::disk::Disk;
use crate::port::Token;
use crate::world::Input;
use crate::{Id, Time};

#[derive(Default)]
pub struct Machine {
    /// The id that it comes up with. A clone's is another machine's.
    pub node: Id,
    pub disk: Disk,
    /// Inputs that were meant for an earlier run are dropped.
    pub runs: u32,
    pub power_ons: u32,
    /// Whether it was ever up, so that no operator would vouch for an empty state file.
    pub has_past: bool,
    pub memory: Option<Memory>,
}

pub struct Memory {
    pub clock: Clock,
    pub membership: Membership,
    pub exchange: Exchange<Token>,
    pub cursor: Cursor,
    /// Each registration's id, and its program's place in the setup.
    pub registrations: Vec<(u32, usize)>,
    /// When the timer goes off.
    pub alarm: Time,
    /// While the machine is paused, what has piled up.
    pub backlog: Option<Vec<Input>>,
}
