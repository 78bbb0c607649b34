//! What a cluster's configuration is to say.

use std::fmt::Write;
use std::time::Duration;

use hidra::NodeId;

/// The hosts that a plan can use.
pub const HOSTS: [NodeId; 4] = [1, 2, 3, 4];

/// The settings of a `hidra.toml`.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The cluster's name.
    pub name: &'static str,
    /// The heartbeat period.
    pub heartbeat: Duration,
    /// The lease. The default outlasts any stall of a working host, so views change only when a test
    /// says so.
    pub lease: Duration,
    /// The tie-breaker, unless it is left to the default.
    pub tie_breaker: Option<NodeId>,
    /// The node that hosts nothing.
    pub witness: Option<NodeId>,
    /// How many links each node has.
    pub links: u32,
    /// Whether frames go without keys.
    pub is_insecure: bool,
    /// Whether the test will cut links.
    pub is_faulty: bool,
    /// Each node's id and votes.
    pub nodes: Vec<(NodeId, u8)>,
    /// Whose addresses they have, in the same order.
    pub hosts: Vec<NodeId>,
}

impl Plan {
    /// These nodes with a vote each, on one link and with keys.
    pub fn of(ids: &[NodeId]) -> Self {
        Self {
            name: "conformance",
            heartbeat: Duration::from_millis(50),
            lease: Duration::from_secs(2),
            tie_breaker: None,
            witness: None,
            links: 1,
            is_insecure: false,
            is_faulty: false,
            nodes: ids.iter().map(|&id| (id, 1)).collect(),
            hosts: ids.into(),
        }
    }

    /// The same, on links that can be cut.
    pub fn faulty(ids: &[NodeId]) -> Self {
        Self { is_faulty: true, ..Self::of(ids) }
    }

    /// The nodes' ids.
    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.iter().map(|&(id, _)| id).collect()
    }

    /// The file's text, given each host's address on each link.
    pub(crate) fn render(&self, address: impl Fn(NodeId, u32) -> String) -> anyhow::Result<String> {
        let mut text = format!("version = 1\nname = '{}'\ninterface = 'eth0'\n", self.name);
        let [heartbeat, lease] = [self.heartbeat, self.lease].map(|it| it.as_millis());
        writeln!(text, "timing = {{ heartbeat = '{heartbeat}ms', lease = '{lease}ms' }}")?;
        if let Some(id) = self.tie_breaker {
            writeln!(text, "tie_breaker = {id}")?;
        }
        if self.is_insecure {
            writeln!(text, "insecure = true")?;
        }
        for (&(id, votes), &host) in self.nodes.iter().zip(&self.hosts) {
            writeln!(text, "[[node]]\nid = {id}\nvotes = {votes}")?;
            for (link, key) in (1..=self.links).zip(["address", "second_address"]) {
                writeln!(text, "{key} = '{}'", address(host, link))?;
            }
            if self.witness == Some(id) {
                writeln!(text, "witness = true")?;
            }
        }
        Ok(text)
    }
}
