//! What managers and holders tell each other. Each message is its sender's whole state, so only the
//! latest matters. They are JSON, to which a later release can add fields.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Choices, NodeId, Nodes, Peer, Stamp, Timing};

/// The first byte of each message.
const VERSION: u8 = 1;

/// A message's bytes.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, message).expect("all keys are text or numbers");
    bytes
}

/// The message, if these bytes are one of this kind.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes.strip_prefix(&[VERSION])?).ok()
}

/// What a service's file says about where and when it may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Of all that the file means.
    pub digest: u64,
    /// Of what cannot change while the service runs.
    pub resources_digest: u64,
    /// The nodes that may run it, the best first. With none, all may.
    pub nodes: Vec<NodeId>,
    /// Whether it moves to a better node when that returns.
    pub failback: bool,
    /// It runs only where this one does.
    pub with: Option<String>,
    /// It never runs where one of these does.
    pub apart: Vec<String>,
    /// Its addresses, disks and units, which no other service may have at the same time.
    pub claims: Vec<String>,
    /// Whether it has a resource that the kernel does not end with the lease.
    pub outlives_lease: bool,
    /// Whether it otherwise waits for a lost node to be fenced, if that can be.
    pub waits_for_fencing: bool,
    /// As in [`Timing`].
    pub stop_time: Duration,
}

impl Rules {
    /// Whether a node is one of its own.
    pub fn allows(&self, node: NodeId) -> bool {
        self.nodes.is_empty() || self.nodes.contains(&node)
    }
}

/// From each manager to all others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The number of its view.
    pub view: u32,
    /// It has taken in all changes of its groups up to this.
    pub seen: Stamp,
    pub choices: Choices,
    /// Whether its disk has all those.
    pub is_stored: bool,
    /// Whether they include all that were ever confirmed.
    pub is_informed: bool,
    /// Its node is about to go down.
    pub is_leaving: bool,
    /// And it has stopped everything.
    pub is_empty: bool,
    /// The nodes that it knows to have said both.
    pub retired: Nodes,
    /// The nodes outside its view that surely run nothing.
    pub fenced: Nodes,
    /// The nodes for which it runs a fence agent.
    pub fencing: Nodes,
    /// Why it could not fence others.
    pub fence_failures: BTreeMap<NodeId, String>,
    /// In how many rounds of attempts it has had its turn for each of those.
    pub fence_rounds: BTreeMap<NodeId, u32>,
    /// Of its file of fence agents.
    pub agents_digest: u64,
    /// Why it goes by older files than it has.
    pub file_error: Option<String>,
    pub services: BTreeMap<String, ServiceReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceReport {
    /// Those of its file, if it has one.
    pub rules: Option<Rules>,
    /// The nodes that may have some of the service, each with whether it is known to have held it. There
    /// is no such list until the manager is in the service's group.
    pub suspects: Option<BTreeMap<NodeId, bool>>,
    /// The holder on its node.
    pub holder: Option<(Peer, HolderState)>,
    pub failure: Option<Failure>,
    /// Whether it has joined too lately to start the service at once.
    pub is_new: bool,
}

/// A service has failed on a node, and restarts did not help.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub may_retry: bool,
}

/// From a holder to its node's manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HolderState {
    /// How far it is.
    pub phase: Phase,
    /// What its successor must allow for.
    pub timing: Timing,
    /// As in the [`Rules`] that it goes by.
    pub digest: u64,
    /// Likewise.
    pub resources_digest: u64,
    /// Likewise.
    pub claims: Vec<String>,
    /// How often it has restarted resources.
    pub restarts: u64,
    /// What failed last.
    pub error: Option<String>,
}

/// How far a holder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It has started nothing, and may not yet.
    Waiting,
    /// It starts its resources, or some of them again.
    Starting,
    /// All run.
    Running,
    /// It stops them for good.
    Stopping,
    /// It has given up, and stops them.
    Failed,
    /// One could not be stopped.
    Stuck,
}

/// From a manager to a holder on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// What to do.
    pub goal: Goal,
    /// The service's file, if it has changed in a way that needs no restart.
    pub definition: Option<String>,
}

/// What a holder is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Start the resources, and keep them running.
    Run,
    /// Leave them as they are.
    Unmanaged,
    /// Stop them and end. Nothing undoes this.
    Stop,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A report, a holder's state and an order, each without its first byte.
    const FROZEN: &str = include_str!("../../../tests/frozen/services-1.messages");

    fn again<T: Serialize + DeserializeOwned>(line: &str) -> T {
        let bytes = [&[1], line.as_bytes()].concat();
        let message = decode(&bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&encode(&message)), String::from_utf8_lossy(&bytes));
        message
    }

    #[test]
    fn version_1_is_read_and_written_as_it_was_frozen() {
        let lines = Vec::from_iter(FROZEN.lines());
        let (report, state): (Report, HolderState) = (again(lines[0]), again(lines[1]));
        assert_eq!(report.services["db"].holder.as_ref().unwrap().1, state);
        assert_eq!(again::<Order>(lines[2]).goal, Goal::Run);
    }
}
