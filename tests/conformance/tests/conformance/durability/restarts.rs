//! Stopping, killing and stalling the store's processes and nodes.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra::Backend;
use hidra_conformance::{until, Cluster, KvServer, Plan};
use hidra_kv::StoreRef;
use hidra_orb::Reference;
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGSTOP, SIGTERM};

use super::{await_dormant, await_no_replica, await_three_equal_copies, resume};

#[test]
fn scenario_17_a_brisk_rolling_upgrade_loses_nothing() -> Result<()> {
    let mut cluster = Cluster::start()?;
    // A guest keeps its files in its memory.
    let keys = if cluster.backend() == Backend::Daemon { 1500 } else { 20 };
    let value = |key: u32| format!("{key:>9} ").repeat(10_000);
    let mut servers = Vec::from(KvServer::three(&cluster, "")?);
    let store: StoreRef = cluster.orb(1)?.resolve("kv")?;
    (0..keys).try_for_each(|key| store.put(&key.to_string(), &value(key)))?;
    drop(store);

    for id in [1, 2, 3] {
        servers.remove(0).stop(SIGTERM)?;
        if id == 1 {
            cluster.kv(2, "put missed by-1")?;
        }
        cluster.run(id, "down")?;
        if cluster.backend() == Backend::Daemon {
            cluster.crash(id)?;
        }
        cluster.reboot(id)?;
        cluster.run(id, "wait --members 3 --timeout 90")?;
        // The operator goes on to the next node while this replica is still loading.
        servers.push(KvServer::start(&cluster, id, "")?);
        servers[2].await_phrase("loading the stored state")?;
    }

    await_three_equal_copies(&cluster, "kv")?;
    let store: StoreRef = cluster.orb(1)?.resolve("kv")?;
    for key in 0..keys {
        assert!(store.get(&key.to_string())? == value(key), "key {key} has another value");
    }
    assert_eq!(store.get("missed")?, "by-1");
    Ok(())
}

#[test]
fn scenario_18_stopping_each_replica_in_turn_loses_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = KvServer::three(&cluster, "")?;
    cluster.kv(1, "add count 1")?;
    first.stop(SIGTERM)?;
    cluster.kv(1, "add count 1")?;
    second.stop(SIGINT)?;
    // One disk of three is too few to answer for a write.
    assert!(cluster.kv_exits(1, "put other 1", 1)?.contains("needs 2"));
    third.stop(SIGTERM)?;
    await_no_replica(&cluster)?;

    // The replica that missed a write is first, with the command that created the store.
    let first = KvServer::start(&cluster, 1, "--create")?;
    let waits_for = await_dormant(&cluster, 1, 1)?;
    assert!(waits_for.contains(&2) && waits_for.contains(&3), "{waits_for:?}");
    assert!(cluster.kv_exits(1, "get count", 1)?.contains("dormant"));
    let _running = (resume(&cluster, [3])?, first.serving()?);
    assert_eq!(cluster.kv(1, "add count 1")?, "3");
    let _second = resume(&cluster, [2])?;
    await_three_equal_copies(&cluster, "kv")
}

#[test]
fn scenario_18_killing_everything_amid_writes_loses_nothing() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let servers = KvServer::three(&cluster, "")?;
    let store = cluster.orb(2)?.resolve::<StoreRef>("kv")?.to_async();
    let mut calls = Vec::from_iter((0..200).map(|_| store.add("count", 1))).into_iter();
    let mut answered = 0;
    for call in calls.by_ref().take(100) {
        answered = answered.max(call.wait()?);
    }
    drop(servers);
    [1, 2, 3].into_iter().try_for_each(|id| cluster.crash(id))?;
    let answered = calls.filter_map(|call| call.wait().ok()).fold(answered, i64::max);

    [1, 2, 3].into_iter().try_for_each(|id| cluster.reboot(id))?;
    cluster.agree(&[1, 2, 3])?;
    let _servers = resume(&cluster, [1, 2, 3])?;
    let count: i64 = cluster.kv(3, "get count")?.parse()?;
    assert!((answered..=200).contains(&count), "{count} writes are left of {answered}");
    await_three_equal_copies(&cluster, "kv")
}

#[test]
fn scenario_19_two_stalled_nodes_serve_again_though_the_third_died_meanwhile() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::faulty(&[1, 2, 3]))?;
    let [_first, _second, third] = KvServer::three(&cluster, "")?;
    cluster.kv(3, "put colour green")?;

    // The module cannot be stopped. Cut off, it loses its lease just the same.
    let set_stalled = |id, is_stalled| match (cluster.backend(), is_stalled) {
        (Backend::Daemon, true) => cluster.signal_daemon(id, SIGSTOP),
        (Backend::Daemon, false) => cluster.signal_daemon(id, SIGCONT),
        (_, true) => cluster.unplug(id, 1),
        (_, false) => cluster.plug(id, 1),
    };
    let ports = [cluster.port(1)?, cluster.port(2)?];
    [1, 2].into_iter().try_for_each(|id| set_stalled(id, true))?;
    drop(third);
    cluster.crash(3)?;
    thread::sleep(Duration::from_secs(4));
    until("both leases to lapse", || Ok(ports.iter().all(|port| !port.may_serve())))?;
    [1, 2].into_iter().try_for_each(|id| set_stalled(id, false))?;

    cluster.agree(&[1, 2])?;
    let replicas = cluster.await_replicas(1, "kv", |it| it.current_copies == 2)?;
    assert_eq!(cluster.kv(1, "get colour")?, "green");
    cluster.kv(2, "cas colour green red")?;
    assert_eq!(replicas.waits_for, [3]);
    let (trouble, (_, diagnosis)) = (replicas.trouble(), cluster.attempt(1, "doctor")?);
    assert!(trouble.is_some_and(|it| diagnosis.contains(&it)), "{diagnosis}");
    Ok(())
}
