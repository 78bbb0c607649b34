//! The protocol of services, as state machines without I/O or clocks.
//!
//! Each node has a [`Manager`], and a service that runs has a [`Holder`]. `hidractl` drives them as
//! processes, and the simulator drives the same code. `docs/placement.md` has the protocol.

#![forbid(unsafe_code)]

mod choices;
mod fencing;
mod holder;
mod manager;
mod placement;
mod status;
mod succession;
mod suspects;
mod view;
mod wire;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::choices::{Choice, Choices, Mode};
pub use self::fencing::Agents;
pub use self::holder::{CheckPlan, Holder, Instruction, Plan, ResourcePlan, Task};
pub use self::manager::{Action, Files, Job, Manager, Record, Service};
pub use self::status::{ServiceStatus, State, Status};
pub use self::succession::{longest_grace, Succession, Timing};
pub use self::view::View;
pub use self::wire::{decode, encode, Goal, HolderState, Order, Phase, Rules};

/// The group of all managers. Only a node's administrator can join one whose name begins like this.
pub const MANAGERS: &str = "admin:services";

/// The group of a service: its holders, and all managers.
pub fn group_of(service: &str) -> String {
    format!("admin:service:{service}")
}

/// A reading of this node's steady clock.
pub type Time = std::time::Duration;
/// A node's id.
pub type NodeId = u32;
/// Some nodes.
pub type Nodes = BTreeSet<NodeId>;
/// That of a change of a group. Stamps only grow.
pub type Stamp = u64;

/// A port's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    /// Its node.
    pub node: NodeId,
    /// The view since which that has been a member.
    pub joined: u32,
    /// Its number there.
    pub port: u32,
}

/// Why a port has left a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It was closed, which says that nothing of its owner's still runs.
    Closed,
    /// Its processes have died.
    Died,
    /// It missed a check-in, or its node is out. Its owner may not know yet.
    Fenced,
}

/// A port has joined a group, or has left it.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The port.
    pub peer: Peer,
    /// The change's stamp.
    pub stamp: Stamp,
    /// Why it left, if it did.
    pub departure: Option<Departure>,
}

/// Some nodes, in a sentence.
pub fn name_nodes(nodes: &Nodes) -> String {
    let ids = Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(" ");
    format!("node{} {ids}", if nodes.len() == 1 { "" } else { "s" })
}
