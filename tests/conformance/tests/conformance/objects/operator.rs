//! What `hidractl` shows and does when an object lacks replicas.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use hidra::NodeId;
use hidra_conformance::{until, Cluster};
use hidra_orb::{Availability, Host, Replica, Start};
use serde_json::json;

use super::await_object;
use super::vault::{rejoin_tally, tally, three_tallies, Total};
use super::vault_idl::vault::TallyRef;
use crate::watching::metrics;

/// Waits until "tally" is in this state and waits for these of its three nodes, and until each
/// tool says so.
fn expect_shown(cluster: &Cluster, state: &str, absent: &[NodeId]) -> Result<()> {
    let object = await_object(&cluster.orb(1)?, "tally", |it| {
        json!(it.state) == state && it.waits_for == absent
    })?;
    let copies = 3 - absent.len();
    let listed = &cluster.ask(1, "objects --timeout 90")?[0]["replication"];
    assert_eq!(
        json!([listed["state"], listed["enrolled"], listed["current_copies"], listed["waits_for"]]),
        json!([state, [1, 2, 3], copies, absent])
    );

    let trouble = object.trouble();
    assert_eq!(trouble.is_none(), absent.is_empty(), "{trouble:?}");
    let remark = trouble.map(|it| format!("tally {it}"));
    let shows = |line: &str, status: i32, phrases: &[&str]| {
        until(&format!("`{line}` to show {phrases:?}"), || {
            let (code, text) = cluster.attempt(1, line)?;
            Ok(code == Some(status) && phrases.iter().all(|it| text.contains(it)))
        })
    };
    for line in ["objects", "top --count 1"] {
        shows(line, 0, &[state, &format!("{copies}/3"), remark.as_deref().unwrap_or_default()])?;
    }
    match &remark {
        Some(remark) => shows("doctor", 1, &[remark])?,
        None => shows("doctor", 0, &["has all its copies"])?,
    }

    let of_tally =
        |name: &str, rest: &str| format!(r#"hidra_object_{name}{{object="tally"{rest}}}"#);
    let mut expected = vec![
        (of_tally("state", &format!(r#",state="{state}""#)), 1.0),
        (of_tally("healthy", ""), absent.is_empty().into()),
        (of_tally("current_copies", ""), copies as f64),
        (of_tally("enrolled_copies", ""), 3.0),
        (of_tally("min_replicas", ""), 2.0),
        (of_tally("durable", ""), 1.0),
    ];
    for id in 1..=3 {
        let waits = absent.contains(&id).into();
        expected.push((of_tally("waits_for", &format!(r#",peer="{id}""#)), waits));
    }
    until(&format!("the metrics to show {expected:?}"), || {
        let samples = metrics(cluster)?;
        Ok(expected.iter().all(|(name, value)| samples.get(name) == Some(value)))
    })
}

/// Leaves "tally" dormant with only node 1's replica, which has 1. The other two have 2.
fn fall_behind(cluster: &Cluster, replicas: [(Host, Replica); 3]) -> Result<(Host, Replica)> {
    let ([first, second, third], orb) = (replicas, cluster.orb(1)?);
    let counter: TallyRef = orb.resolve("tally")?;
    assert_eq!(counter.add(1), Ok(1));
    first.0.close()?;
    drop(first);
    assert_eq!(counter.add(1), Ok(2));
    drop((second, third));
    until("all replicas to be gone", || Ok(cluster.ask(1, "objects")? == json!([])))?;
    let stale = rejoin_tally(cluster, 1)?;
    await_object(&orb, "tally", |it| it.state == Availability::Dormant).map(|_| stale)
}

#[test]
fn each_tool_says_which_replicas_an_object_waits_for() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = three_tallies(&cluster)?;
    cluster.run(1, "call tally add [1]")?;
    expect_shown(&cluster, "serving", &[])?;
    drop(third);
    expect_shown(&cluster, "serving", &[3])?;
    drop(second);
    expect_shown(&cluster, "suspended", &[2, 3])?;
    cluster.refuses(1, "doctor", "nodes 2 3")?;
    drop(first);
    let _second = rejoin_tally(&cluster, 2)?;
    await_object(&cluster.orb(1)?, "tally", |it| it.state == Availability::Dormant)?;
    for line in ["objects", "top --count 1", "doctor"] {
        let text = cluster.attempt(1, line)?.1;
        assert!(text.contains("tally is dormant") && text.contains("nodes 1 3"), "{text}");
    }
    assert_eq!(cluster.attempt(1, "doctor")?.0, Some(1));
    assert_eq!(metrics(&cluster)?[r#"hidra_object_state{object="tally",state="dormant"}"#], 1.0);

    let _third = rejoin_tally(&cluster, 3)?;
    expect_shown(&cluster, "serving", &[1])?;
    let _first = rejoin_tally(&cluster, 1)?;
    expect_shown(&cluster, "serving", &[])?;
    assert_eq!(cluster.run(1, "call tally total")?, "1\n");
    Ok(())
}

#[test]
fn doctor_fails_for_an_object_that_is_read_only_and_passes_a_volatile_one() -> Result<()> {
    let cluster = Cluster::start()?;
    let _first = tally(&cluster, 1, Start::create(Total(0)).volatile().min_replicas(2))?;
    cluster.refuses(1, "doctor", "tally is read-only")?;
    let _second = tally(&cluster, 2, Start::join())?;
    cluster.run(1, "doctor")?;
    assert!(cluster.run(1, "objects --timeout 90")?.contains("volatile"));
    assert_eq!(metrics(&cluster)?[r#"hidra_object_durable{object="tally"}"#], 0.0);
    cluster.refuses(1, "drop-replicas tally --nodes 2 --yes", "is volatile")
}

#[test]
fn a_live_object_goes_on_without_dropped_replicas_and_loses_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let [_first, second, third] = three_tallies(&cluster)?;
    cluster.run(1, "call tally add [1]")?;
    drop(third);
    for (line, reason) in [
        ("none --nodes 3 --yes", "no object is named"),
        ("tally --nodes 3,4 --yes", "no replica on node 4"),
        ("tally --nodes 1,2,3 --yes", "would leave"),
        ("tally --nodes 2,3 --yes", "a running replica on node 2"),
        ("tally --nodes 3", "no write is lost"),
    ] {
        cluster.refuses(1, &format!("drop-replicas {line}"), reason)?;
    }
    drop(second);
    expect_shown(&cluster, "suspended", &[2, 3])?;

    let report = cluster.ask(1, "drop-replicas tally --nodes 3,2 --yes")?;
    assert_eq!(report, json!({ "name": "tally", "dropped": [2, 3], "remaining": [1] }));
    assert_eq!(cluster.run(1, "call tally add [1]")?, "2\n");
    cluster.run(1, "doctor").map(drop)
}

#[test]
fn a_dormant_object_loses_writes_only_with_consent() -> Result<()> {
    let cluster = Cluster::start()?;
    let stale = fall_behind(&cluster, three_tallies(&cluster)?)?;
    cluster.refuses(1, "drop-replicas tally --nodes 2,3", "lost for good")?;
    cluster.refuses(1, "drop-replicas tally --nodes 3 --yes", "would still wait for node 2")?;
    cluster.refuses(1, "call tally total", "dormant")?;
    assert!(cluster.run(1, "drop-replicas tally --nodes 2,3 --yes")?.contains("Dropped nodes 2 3"));
    stale.1.wait_until_current()?;
    assert_eq!(cluster.run(1, "call tally add [10]")?, "11\n");
    cluster.run(1, "doctor").map(drop)
}

#[test]
fn a_dormant_volatile_object_wakes_without_a_dropped_replica() -> Result<()> {
    let cluster = Cluster::start()?;
    let first = tally(&cluster, 1, Start::create(Total(7)).volatile())?;
    let second = tally(&cluster, 2, Start::join())?;
    cluster.down(2)?;
    cluster.agree(&[1, 3])?;
    drop(first);
    cluster.up(2)?;
    await_object(&cluster.orb(3)?, "tally", |it| it.state == Availability::Dormant)?;
    let report = cluster.ask(3, "drop-replicas tally --nodes 1 --yes")?;
    assert_eq!(report["remaining"], json!([2]));
    second.1.wait_until_current()?;
    assert_eq!(cluster.run(3, "call tally add [1]")?, "8\n");
    Ok(())
}

#[test]
fn save_keeps_a_good_file_from_a_replica_that_may_lack_writes() -> Result<()> {
    let cluster = Cluster::start()?;
    let replicas = three_tallies(&cluster)?;
    let folder = cluster.file("backups");
    let (good, partial) = (folder.join("good"), folder.join("partial"));
    fs::create_dir(&folder)?;
    fs::write(&good, "an older file that anybody may read")?;
    fs::set_permissions(&good, Permissions::from_mode(0o644))?;
    let save = format!("save tally {} --force", good.display());
    assert_eq!(cluster.ask(1, &save)?["may_lack_writes"], false);
    let contents = fs::read(&good)?;

    let _stale = fall_behind(&cluster, replicas)?;
    cluster.refuses(1, &save, "dormant")?;
    cluster.refuses(1, &format!("{save} --node 1"), "is not current")?;
    cluster.refuses(1, &format!("{save} --node 2"), "no replica on node 2")?;
    cluster.refuses(1, &format!("save tally {}", partial.display()), "dormant")?;
    assert_eq!((fs::read(&good)?, fs::read_dir(&folder)?.count()), (contents, 1));

    let text = cluster.run(1, &format!("save tally {} --node 1", partial.display()))?;
    assert!(text.contains("writes may be missing"), "{text}");
    let host = cluster.host(3)?;
    for (file, total) in [(good, "0\n"), (partial, "1\n")] {
        assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
        let name = file.file_name().and_then(|it| it.to_str()).context("it has a name")?;
        host.replicate::<TallyRef, Total>(name, Start::restore(fs::read(&file)?).min_replicas(1))?;
        assert_eq!(cluster.run(3, &format!("call {name} total"))?, total);
    }
    Ok(())
}
