//! Saving the store, and restoring it.

use std::fs;

use anyhow::Result;
use hidra_conformance::{Cluster, KvServer};
use hidra_orb::ReplicaRole::{Cohort, Serializer};
use hidra_orb::{Availability, Style};

use super::{await_dormant, await_three_equal_copies, files_aside, kill_all, resume, REFUSED};

#[test]
fn scenario_20_a_dormant_store_does_not_replace_a_good_backup() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = KvServer::three(&cluster, "")?;
    drop(third);
    cluster.kv(1, "put colour green")?;
    cluster.run(3, "save kv backup")?;
    let good = fs::read(cluster.file("3/backup"))?;
    kill_all(&cluster, [first, second])?;

    let _stale = KvServer::start(&cluster, 3, "")?;
    await_dormant(&cluster, 3, 1)?;
    cluster.refuses(3, "save kv backup --force", "dormant")?;
    assert_eq!(fs::read(cluster.file("3/backup"))?, good);
    cluster.run(3, "save kv stale --node 3")?;
    assert_ne!(fs::read(cluster.file("3/stale"))?, good);

    let _first = resume(&cluster, [1])?;
    cluster.run(3, "save kv backup --force")?;
    assert_eq!(fs::read(cluster.file("3/backup"))?, good);
    Ok(())
}

#[test]
fn scenario_22_a_restore_revives_no_holder_and_no_token() -> Result<()> {
    let cluster = Cluster::start()?;
    let servers = KvServer::three(&cluster, "")?;
    let ada: u64 = cluster.kv(1, "lock door ada --ttl 1h")?.parse()?;
    cluster.kv(1, &format!("put colour green --lock door --token {ada}"))?;
    cluster.run(1, "save kv backup")?;
    cluster.kv(1, &format!("unlock door {ada}"))?;
    let bo: u64 = cluster.kv(2, "lock door bo --ttl 1h")?.parse()?;
    cluster.kv(2, &format!("put colour red --lock door --token {bo}"))?;
    kill_all(&cluster, servers)?;

    let _first = KvServer::start(&cluster, 1, "--restore backup")?.serving()?;
    let _others = resume(&cluster, [2, 3])?;
    for token in [ada, bo] {
        cluster.kv_exits(3, &format!("put colour blue --lock door --token {token}"), REFUSED)?;
        cluster.kv_exits(3, &format!("renew door {token}"), REFUSED)?;
    }
    assert!(cluster.kv(3, "lock door cy")?.parse::<u64>()? > bo && bo > ada);
    assert_eq!(cluster.kv(3, "get colour")?, "green");
    for id in [1, 2, 3] {
        assert!(!files_aside(&cluster, id)?.is_empty(), "node {id} kept none of its old data");
    }
    await_three_equal_copies(&cluster, "kv")
}

#[test]
fn scenario_23_a_restore_keeps_the_settings_that_it_is_not_given() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut servers = Vec::from(KvServer::three(&cluster, "--min-replicas 2 --style active")?);
    cluster.kv(1, "put colour green")?;
    cluster.run(1, "save kv backup")?;

    for (flags, min_replicas, style) in [
        ("--min-replicas 1", 1, Style::Active),
        ("--style passive", 2, Style::Passive),
        ("", 2, Style::Active),
    ] {
        kill_all(&cluster, servers)?;
        servers =
            vec![KvServer::start(&cluster, 1, &format!("--restore backup {flags}"))?.serving()?];
        let replicas = cluster.await_replicas(1, "kv", |it| it.current_copies == 1)?;
        assert_eq!((replicas.min_replicas, replicas.style), (min_replicas, style), "{flags}");
    }
    assert!(cluster.kv_exits(1, "put colour red", 1)?.contains("needs 2"));
    let _second = resume(&cluster, [2])?;
    cluster.kv(1, "cas colour green red").map(drop)
}

#[test]
fn scenario_23_replicas_on_one_node_count_once() -> Result<()> {
    let cluster = Cluster::start()?;
    let _first = KvServer::start(&cluster, 1, "--create --min-replicas 2")?.serving()?;
    let _beside =
        [KvServer::start(&cluster, 1, "")?, KvServer::start(&cluster, 1, "--data-dir other")?];
    let replicas = cluster.await_replicas(1, "kv", |it| {
        it.replicas.iter().map(|it| it.role).eq([Serializer, Cohort, Cohort])
    })?;
    assert_eq!((replicas.current_copies, replicas.enrolled), (1, vec![1]));
    assert_eq!(replicas.state, Availability::ReadOnly);
    assert!(cluster.kv_exits(2, "put colour green", 1)?.contains("needs 2"));
    let _second = resume(&cluster, [2])?;
    cluster.kv(2, "create colour red").map(drop)
}
