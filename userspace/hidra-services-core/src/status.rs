//! Who runs what and why, as one manager sees it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{NodeId, Nodes, Stamp};

/// All services of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The number of the manager's view.
    pub view: u32,
    /// The services, by name.
    pub services: Vec<ServiceStatus>,
    /// The nodes on which a manager runs.
    pub managers: Nodes,
    /// The members of the view on which none does.
    pub without_manager: Nodes,
    /// The nodes that are to be empty.
    pub drained: Nodes,
    /// The nodes outside the view that surely run nothing.
    pub fenced: Nodes,
    /// The other nodes outside it.
    pub unfenced: Nodes,
    /// Why the fence agents of some of those have failed.
    pub fence_failures: BTreeMap<NodeId, String>,
    /// The nodes whose file of fence agents differs from this one's.
    pub fencing_differs: Nodes,
    /// Why some nodes go by older files than they have.
    pub file_errors: BTreeMap<NodeId, String>,
}

/// One service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceStatus {
    /// Its name.
    pub name: String,
    /// How it does.
    pub state: State,
    /// The node that has it.
    pub node: Option<NodeId>,
    /// The node that is to have it.
    pub target: Option<NodeId>,
    /// The fencing token that it has there.
    pub token: Option<Stamp>,
    /// Why it is there, or why it does not run.
    pub reason: String,
    /// How often it has been restarted there.
    pub restarts: u64,
    /// What failed last there.
    pub error: Option<String>,
    /// Why it has given up on some nodes.
    pub failures: BTreeMap<NodeId, String>,
    /// The nodes whose file for it differs from the one that counts, or is missing.
    pub differs: Nodes,
}

/// How a service does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It has a node, where it may not start yet.
    Waiting,
    /// Its resources are being started, or started again.
    Starting,
    /// They all run.
    Running,
    /// They are being stopped.
    Stopping,
    /// It is not to run.
    Stopped,
    /// It is left alone.
    Unmanaged,
    /// It is to run, and no node can take it.
    Down,
}

impl State {
    /// Whether an operator would be content.
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Running | Self::Stopped | Self::Unmanaged)
    }
}
