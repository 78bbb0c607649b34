//! The faults, and their random choice.

use std::time::Duration;

use hidra_guest_tests::NodeFault;
use hidra_lab::Link;

use crate::NODES;

/// The votes of nodes 1 to 3. Under each, a quorum is any two nodes, as the checks assume.
const VOTES: [[u8; 3]; 4] = [[1, 1, 1], [2, 2, 1], [2, 3, 2], [3, 3, 5]];

/// What one round does. A fault with `millis` ends after that, whether or not it was noticed.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Node { kind: NodeFault, node: usize, millis: Option<u64> },
    IsolateAll,
    OneWayCut { from: usize, to: usize },
    DiskStall { node: usize, joiner: usize },
    KeyRotation { maker: usize },
    Amendment { proposer: usize, votes: [u8; 3], tie_breaker: usize },
    Loss { percent: u8 },
    SwitchFailure { link: Link },
    NarrowPath { link: Link, from: usize, to: usize },
    NicDown { node: usize, link: Link },
    NicRemoval { node: usize, link: Link },
}

impl Fault {
    pub fn name(self) -> String {
        let name = match self {
            Self::Node { kind, .. } => &format!("{kind:?}").to_lowercase(),
            Self::IsolateAll => "isolate all",
            Self::OneWayCut { .. } => "one-way cut",
            Self::DiskStall { .. } => "disk stall",
            Self::KeyRotation { .. } => "key rotation",
            Self::Amendment { .. } => "charter change",
            Self::Loss { .. } => "loss",
            Self::SwitchFailure { .. } => "switch failure",
            Self::NarrowPath { .. } => "narrow path",
            Self::NicDown { .. } => "NIC down",
            Self::NicRemoval { .. } => "NIC removal",
        };
        name.into()
    }

    /// The nodes that it may cost their place.
    pub fn victims(self) -> Vec<usize> {
        match self {
            Self::Node { node, .. } | Self::DiskStall { joiner: node, .. } => vec![node],
            Self::OneWayCut { from, to } => vec![from, to],
            Self::IsolateAll => NODES.to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn may_change_the_view(self) -> bool {
        matches!(self, Self::Amendment { .. }) || !self.victims().is_empty()
    }
}

pub struct Generator {
    random: fastrand::Rng,
    lease: Duration,
    /// Its node stays up throughout, so that whatever a node hoards adds up there.
    steady: usize,
    /// Only the first loses its power in the first half, and only the second after that. So each
    /// has one long boot, in which what a stopped node or an unloaded module leaves adds up.
    others: [usize; 2],
    votes: usize,
}

impl Generator {
    pub fn new(seed: u64, lease: Duration) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Never node 1, since a master's death is worth more than a slave's.
        let (steady, others) = if random.bool() { (2, [1, 3]) } else { (3, [2, 1]) };
        Self { random, lease, steady, others, votes: 0 }
    }

    /// A fault, and sometimes one of the network that lasts while it does.
    pub fn next(&mut self, is_second_half: bool) -> (Option<Fault>, Fault) {
        if self.random.u8(..4) == 0 {
            return (None, self.link_fault());
        }
        let link_fault = (self.random.u8(..3) == 0).then(|| self.link_fault());
        (link_fault, self.node_fault(self.others[usize::from(is_second_half)]))
    }

    /// A fault of the network that must cost nothing.
    fn link_fault(&mut self) -> Fault {
        let ([node, other, _], link) = (self.shuffled(), Link::BOTH[self.random.usize(..2)]);
        match self.random.u8(..5) {
            0 => Fault::Loss { percent: self.random.u8(1..=15) },
            1 => Fault::SwitchFailure { link },
            2 => Fault::NarrowPath { link, from: node, to: other },
            3 => Fault::NicDown { node, link },
            _ => Fault::NicRemoval { node, link },
        }
    }

    fn node_fault(&mut self, killable: usize) -> Fault {
        let [node, other, _] = self.shuffled();
        let stoppable = if node == self.steady { other } else { node };
        let lease = self.lease.as_millis() as u64;
        let millis = self.random.bool().then(|| self.random.u64(..2 * lease));
        let lasting = |kind, node| Fault::Node { kind, node, millis: None };
        match self.random.u8(..13) {
            0 => lasting(NodeFault::Kill, killable),
            1 => lasting(NodeFault::Reboot, killable),
            2 | 3 => Fault::Node { kind: NodeFault::Pause, node, millis },
            4 | 5 => Fault::Node { kind: NodeFault::Isolate, node, millis },
            6 => Fault::IsolateAll,
            7 => Fault::OneWayCut { from: node, to: other },
            8 => lasting(NodeFault::Down, stoppable),
            9 => lasting(NodeFault::Unload, stoppable),
            10 => Fault::DiskStall { node: node + other - stoppable, joiner: stoppable },
            11 => Fault::KeyRotation { maker: node },
            _ => {
                self.votes = (self.votes + self.random.usize(1..VOTES.len())) % VOTES.len();
                Fault::Amendment { proposer: node, votes: VOTES[self.votes], tie_breaker: other }
            }
        }
    }

    fn shuffled(&mut self) -> [usize; 3] {
        let mut nodes = NODES;
        self.random.shuffle(&mut nodes);
        nodes
    }
}
