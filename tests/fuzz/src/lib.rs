//! The fuzzers' targets. Each takes any bytes, and panics if the core misbehaves on them. See
//! `docs/verification.md`.

mod bodies;
mod call;
mod cluster;
mod forger;
mod frames;
mod heap;
mod idl;
mod input;
mod live;
mod node;
mod operator;
mod platform;
mod programs;
mod setup;
mod state_file;

/// No input justifies so many frames, or so many turns of a node's threads, at one moment.
const SPIN: usize = 20_000;

/// One thing to fuzz.
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Tries one input.
    pub run: fn(&[u8]) -> Outcomes,
    /// Makes inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 6] = [
    Target { name: "bodies", run: bodies::run, seeds: bodies::seeds },
    Target { name: "frames", run: frames::run, seeds: frames::seeds },
    Target { name: "state-file", run: state_file::run, seeds: state_file::seeds },
    Target { name: "requests", run: live::requests, seeds: live::seeds },
    Target { name: "peers", run: live::peers, seeds: live::seeds },
    Target { name: "idl", run: idl::run, seeds: idl::seeds },
];

/// What the core said to the parts of an input. A target that sees only one answer tests little.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcomes {
    /// How many it took.
    pub taken: u64,
    /// How many it refused.
    pub refused: u64,
}

impl Outcomes {
    fn of(is_taken: bool) -> Self {
        Self { taken: is_taken.into(), refused: (!is_taken).into() }
    }
}

impl std::ops::AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        (self.taken, self.refused) = (self.taken + other.taken, self.refused + other.refused);
    }
}
