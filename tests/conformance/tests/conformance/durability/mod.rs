//! No answered write is lost, and no operator is needed to bring an object back.

mod backups;
mod disks;
mod formats;
mod locks;
mod restarts;

use std::path::PathBuf;

use anyhow::{ensure, Result};
use hidra::NodeId;
use hidra_conformance::{files_below, until, Cluster, KvServer};
use hidra_orb::Availability;

/// The exit status of `hidra-kv` when the store says no.
const REFUSED: i32 = 3;

/// Starts replicas together, since none may be able to serve without the others.
fn resume<const N: usize>(cluster: &Cluster, ids: [NodeId; N]) -> Result<Vec<KvServer>> {
    let started = ids.map(|id| KvServer::start(cluster, id, ""));
    started.into_iter().map(|server| server?.serving()).collect()
}

/// Waits until nodes 1, 2 and 3 each have a current copy, and checks that those are equal.
fn await_three_equal_copies(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.await_replicas(1, name, |it| it.current_copies == 3 && it.trouble().is_none())?;
    let digests = cluster.orb(1)?.digests(name)?;
    let are_equal = digests.len() == 3 && digests.iter().all(|it| it.digest == digests[0].digest);
    ensure!(are_equal, "{digests:?}");
    Ok(())
}

/// Waits until the store is dormant, with so many replicas running. Returns whom it waits for.
fn await_dormant(cluster: &Cluster, id: NodeId, running: usize) -> Result<Vec<NodeId>> {
    let replicas = cluster.await_replicas(id, "kv", |it| {
        it.state == Availability::Dormant && it.replicas.len() == running
    })?;
    Ok(replicas.waits_for)
}

/// Kills servers, and waits until no node lists a replica any more.
fn kill_all(cluster: &Cluster, servers: impl IntoIterator<Item = KvServer>) -> Result<()> {
    servers.into_iter().for_each(drop);
    await_no_replica(cluster)
}

fn await_no_replica(cluster: &Cluster) -> Result<()> {
    [1, 2, 3].into_iter().try_for_each(|id| {
        let node = cluster.node(id)?;
        until("the replicas to go", || Ok(node.group_members()?.is_empty()))
    })
}

/// The files that a node has moved aside.
fn files_aside(cluster: &Cluster, id: NodeId) -> Result<Vec<PathBuf>> {
    let is_aside = |path: &PathBuf| {
        let folder = path.parent().and_then(|it| it.file_name()?.to_str());
        folder.is_some_and(|it| it.starts_with("aside-"))
    };
    Ok(files_below(&cluster.data_dir(id))?.into_iter().map(|it| it.0).filter(is_aside).collect())
}
