//! The kit as a programmer uses it, with `hidra-kv`'s store for an object.

use anyhow::Result;
use hidra::{Node, NodeId};
use hidra_kv::{Contents, StoreRef};
use hidra_orb::{Replica, Start};
use hidra_testkit::{Cluster, NODES};

fn create(cluster: &Cluster) -> Result<StoreRef> {
    let start = Start::create(Contents::default());
    cluster.host(1)?.replicate_by_updates::<StoreRef, _>("kv", start)?;
    join(cluster, &[2, 3])
}

/// Starts all replicas before it waits for any, since a recovery needs two.
fn join(cluster: &Cluster, ids: &[NodeId]) -> Result<StoreRef> {
    let start = |&id| {
        Ok(cluster.host(id)?.replicate_by_updates::<StoreRef, Contents>("kv", Start::join())?)
    };
    let replicas = ids.iter().map(start).collect::<Result<Vec<_>>>()?;
    replicas.iter().try_for_each(Replica::wait_until_current)?;
    Ok(cluster.orb(ids[0])?.resolve("kv")?)
}

#[test]
fn an_object_survives_a_crash_of_all_nodes() -> Result<()> {
    let mut cluster = Cluster::start()?;
    create(&cluster)?.put("colour", "green")?;
    cluster.crash(NODES)?;

    cluster.restart([2, 3])?;
    let store = join(&cluster, &[2, 3])?;
    assert_eq!(store.get("colour")?, "green");
    store.put("colour", "blue")?;

    cluster.restart([1])?;
    assert_eq!(join(&cluster, &[1])?.get("colour")?, "blue");
    Ok(())
}

#[test]
fn an_object_survives_an_orderly_stop() -> Result<()> {
    let mut cluster = Cluster::start()?;
    create(&cluster)?.put("colour", "green")?;
    cluster.stop(NODES)?;
    cluster.restart(NODES)?;
    assert_eq!(join(&cluster, &NODES)?.get("colour")?, "green");
    Ok(())
}

#[test]
fn calls_go_on_when_one_node_crashes() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let store = create(&cluster)?;
    assert_eq!(store.add("count", 1)?, 1);
    cluster.crash([1])?;
    assert_eq!(store.add("count", 1)?, 2);
    Ok(())
}

#[test]
fn a_crash_is_silent_and_a_stop_is_not() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let (observer, victim) = (cluster.endpoint(1), cluster.endpoint(3));
    let (observer, victim) = (Node::open_at(&observer)?, Node::open_at(&victim)?);
    let cause_of_departure = || loop {
        let event = observer.next_event(hidra::Wait::Forever)?.map(|event| event.kind);
        if let Some(hidra::EventKind::View { members, cause, .. }) = event {
            if !members.contains(3) {
                return anyhow::Ok(cause);
            }
        }
    };
    cluster.crash([3])?;
    assert!(matches!(victim.status(), Err(hidra::Error::DaemonGone)));
    assert_eq!(cause_of_departure()?, hidra::Cause::Silence);
    cluster.restart([3])?;
    cluster.stop([3])?;
    assert_eq!(cause_of_departure()?, hidra::Cause::Goodbye);
    Ok(())
}

#[test]
fn clusters_share_nothing_and_leave_nothing() -> Result<()> {
    let (first, second) = (Cluster::start()?, Cluster::start()?);
    create(&first)?.put("colour", "green")?;
    assert_eq!(create(&second)?.add("colour", 1)?, 1);

    let folder = first.data_dir(1);
    assert_ne!(folder.read_dir()?.count(), 0);
    drop(first);
    assert!(!folder.parent().unwrap().exists());
    Ok(())
}

#[test]
fn a_wrong_node_is_named() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let complaint = |outcome: Result<()>| outcome.unwrap_err().to_string();
    assert!(complaint(cluster.crash([1, 4])).contains("there is no node 4"));
    assert!(complaint(cluster.restart([1])).contains("node 1 is running"));
    cluster.stop([1])?;
    assert!(complaint(cluster.host(1).map(drop)).contains("node 1 is not running"));
    Ok(())
}
