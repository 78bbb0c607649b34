//! A HIDRA cluster of three nodes inside a test, with no module, privilege or installed program.
//!
//! The nodes are `hidrad`'s, and talk over loopback. Each [`Cluster`] has its own ports and files,
//! so tests can run side by side. `docs/testing.md` has a whole test.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::{Endpoint, NodeId};
use hidra_orb::{Host, Options, Orb};
use hidrad::{Daemon, Sandbox};

/// The ids of a cluster's nodes.
pub const NODES: [NodeId; 3] = [1, 2, 3];

/// It outlasts the stalls of a busy machine, so that views change only when a test says so.
const LEASE: Duration = Duration::from_secs(2);
/// Likewise, so that no host is fenced for being slow.
const CHECK_IN: Duration = Duration::from_secs(30);

/// Three nodes, each with a [`Host`]. Dropping it ends them, and removes their files.
pub struct Cluster {
    running: BTreeMap<NodeId, Member>,
    sandbox: Sandbox,
}

struct Member {
    host: OnceLock<Host>,
    daemon: Daemon,
}

impl Cluster {
    /// Returns once all [`NODES`] are in an open view.
    pub fn start() -> Result<Self> {
        let sandbox = Sandbox::create(NODES.len() as u32, Some(LEASE))?;
        let mut cluster = Self { running: BTreeMap::new(), sandbox };
        cluster.restart(NODES).map(|()| cluster)
    }

    /// A node's address, for the `hidra` crate. Its socket is also good for `HIDRA_SOCKET`.
    pub fn endpoint(&self, id: NodeId) -> Endpoint {
        Endpoint::Socket(self.sandbox.socket(id))
    }

    /// The private folder in which a node's replicas store. It lasts through restarts.
    pub fn data_dir(&self, id: NodeId) -> PathBuf {
        self.sandbox.objects(id)
    }

    /// The settings of a program on a node, whatever the environment says.
    pub fn options(&self, id: NodeId) -> Options {
        Options::default().endpoint(self.endpoint(id)).data_dir(self.data_dir(id))
    }

    /// Opens a new ORB on a node. It ends with the node.
    pub fn orb(&self, id: NodeId) -> Result<Orb> {
        self.member(id)?;
        Ok(Orb::open_with(self.options(id))?)
    }

    /// A node's host. It ends with the node, and after a restart there is a new one with no replica.
    pub fn host(&self, id: NodeId) -> Result<&Host> {
        let slot = &self.member(id)?.host;
        if let Some(host) = slot.get() {
            return Ok(host);
        }
        let host = Host::open_with(self.options(id).check_in(CHECK_IN))?;
        Ok(slot.get_or_init(|| host))
    }

    /// Ends nodes and their hosts without a goodbye. The others exclude them after a lease of 2 s.
    pub fn crash(&mut self, ids: impl IntoIterator<Item = NodeId>) -> Result<()> {
        // A host that ended before its node would be reported to the others.
        let end_node = |Member { host, daemon }| {
            daemon.crash();
            host
        };
        let hosts = Vec::from_iter(self.take(ids)?.into_iter().map(end_node));
        drop(hosts);
        Ok(())
    }

    /// Ends nodes in an orderly way: each one's host closes, and then it says goodbye.
    pub fn stop(&mut self, ids: impl IntoIterator<Item = NodeId>) -> Result<()> {
        for Member { host, daemon } in self.take(ids)? {
            host.into_inner().iter().try_for_each(Host::close)?;
            drop(daemon);
        }
        Ok(())
    }

    /// Starts nodes that have ended, with their files. If two or more run then, which is a quorum,
    /// it returns once they are in an open view.
    pub fn restart(&mut self, ids: impl IntoIterator<Item = NodeId>) -> Result<()> {
        for id in ids {
            check(id)?;
            ensure!(
                !self.running.contains_key(&id),
                "node {id} is running; crash or stop it first"
            );
            let daemon = Daemon::start(&self.sandbox.socket(id))?;
            self.sandbox.up(id)?;
            self.running.insert(id, Member { host: OnceLock::new(), daemon });
        }
        if 2 * self.running.len() > NODES.len() {
            self.sandbox.await_view(self.running.keys().copied().collect())?;
        }
        Ok(())
    }

    fn member(&self, id: NodeId) -> Result<&Member> {
        check(id)?;
        self.running.get(&id).with_context(|| format!("node {id} is not running; restart it first"))
    }

    /// Takes none unless all are running.
    fn take(&mut self, ids: impl IntoIterator<Item = NodeId>) -> Result<Vec<Member>> {
        let ids = Vec::from_iter(ids);
        ids.iter().try_for_each(|&id| self.member(id).map(drop))?;
        Ok(ids.iter().filter_map(|id| self.running.remove(id)).collect())
    }
}

fn check(id: NodeId) -> Result<()> {
    ensure!(NODES.contains(&id), "there is no node {id}; the nodes are {NODES:?}");
    Ok(())
}
