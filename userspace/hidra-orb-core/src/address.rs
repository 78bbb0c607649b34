//! Where ORBs and their objects are.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The address of an ORB's port. No other port ever has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Peer {
    /// Its node.
    pub node: u32,
    /// The view in which that node joined.
    pub joined: u32,
    /// Its number there.
    pub port: u32,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.node, self.joined, self.port)
    }
}

/// Names an object within its ORB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub u64);

impl ObjectId {
    /// The object through which an ORB itself is called. It lasts as long, and is not counted.
    pub const ROOT: Self = Self(0);
}

/// An object, anywhere in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The ORB that serves it.
    pub owner: Peer,
    /// Its id there.
    pub object: ObjectId,
}

const GROUP_PREFIX: &str = "orb:";
/// The longest name of an object.
pub const MAX_NAME_BYTES: usize = 63 - GROUP_PREFIX.len();

/// The group whose members serve the object with this name.
pub fn group_of(name: &str) -> String {
    format!("{GROUP_PREFIX}{name}")
}

/// The group of that object's replicas that are about to retire.
pub fn retiring_group_of(name: &str) -> String {
    format!("orb!{name}")
}

/// The name that a group stands for, if any.
pub fn name_in(group: &str) -> Option<&str> {
    group.strip_prefix(GROUP_PREFIX)
}
