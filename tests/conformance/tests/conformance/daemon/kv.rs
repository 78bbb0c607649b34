//! `hidra-kv serve` on `hidrad`: its flags, its output and the files of earlier releases.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_conformance::{built, eventually, files_below, newest_file, until};
use hidra_conformance::{Cluster, KvServer, Running};
use hidra_kv::StoreRef;
use hidra_orb::{CallError, ErrorKind, Reference, Style};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};

const REFUSED: i32 = 3;

/// Each frozen sample has 300 numbered keys, three odd ones, and the lock `door` with this token.
fn check_sample(sample: &[u8], token: u64) -> Result<hidra_orb::Replicas> {
    let cluster = Cluster::start()?;
    fs::write(cluster.file("1/sample"), sample)?;
    let first = KvServer::start(&cluster, 1, "--restore sample")?.serving()?;
    let _second = KvServer::start(&cluster, 2, "")?.serving()?;
    first.stop(SIGTERM)?;
    let _first = KvServer::start(&cluster, 1, "")?.serving()?;

    let store: StoreRef = cluster.orb(1)?.resolve("kv")?;
    for number in 0..300 {
        assert_eq!(store.get(&format!("key-{number}"))?, (number * number).to_string());
    }
    for (key, value) in [("", "nameless"), ("empty", ""), ("grüße", "two\nlines")] {
        assert_eq!(store.get(key)?, value);
    }
    cluster.kv_exits(1, &format!("renew door {token}"), REFUSED)?;
    assert!(store.lock("door", "bo", 1000)? > token);
    cluster.await_replicas(1, "kv", |it| it.is_durable && it.format == 3)
}

#[test]
fn a_file_of_format_1_restores_whole() -> Result<()> {
    let replicas = check_sample(
        include_bytes!("../../../../frozen/kv-1-keys.snapshot"),
        1_798_607_146_317_646,
    )?;
    assert_eq!((replicas.style, replicas.min_replicas), (Style::default(), 1));
    Ok(())
}

#[test]
fn a_file_of_format_2_restores_whole_with_its_settings() -> Result<()> {
    let replicas = check_sample(
        include_bytes!("../../../../frozen/kv-2-keys.snapshot"),
        1_798_608_778_590_930,
    )?;
    assert_eq!((replicas.style, replicas.min_replicas), (Style::Passive, 2));
    Ok(())
}

#[test]
fn a_file_of_format_3_restores_whole_with_its_leases_and_bytes() -> Result<()> {
    let sample = include_bytes!("../../../../frozen/kv-3-keys.snapshot");
    check_sample(sample, 1_798_887_066_069_474)?;
    let cluster = Cluster::start()?;
    fs::write(cluster.file("1/sample"), sample)?;
    let _only = KvServer::start(&cluster, 1, "--restore sample")?.serving()?;
    assert!(cluster.kv(1, "--json get bytes")?.contains(r#""value_base64":"/wA=""#));
    assert!(cluster.kv(1, "--json get key-7")?.contains(r#""version":3"#));
    let store: StoreRef = cluster.orb(1)?.resolve("kv")?;
    assert_eq!(store.time_to_live(0x3acb3b1cd1c17034)?.ttl_ms, 86_400_000);
    store.revoke(0x3acb3b1cd1c17034)?;
    cluster.kv_exits(1, "get leased", REFUSED).map(drop)
}

#[test]
fn the_data_dir_flag_overrides_the_variable() -> Result<()> {
    let cluster = Cluster::start()?;
    let only = KvServer::start(&cluster, 1, "--create --data-dir elsewhere")?.serving()?;
    cluster.kv(2, "put colour green")?;
    only.stop(SIGTERM)?;
    assert!(newest_file(&cluster.file("1/elsewhere"), "log")?.is_some());
    assert!(files_below(&cluster.data_dir(1))?.is_empty());
    let _again = KvServer::start(&cluster, 1, "--data-dir elsewhere")?.serving()?;
    assert_eq!(cluster.kv(2, "get colour")?, "green");

    let refusal = cluster.kv_exits(2, "--store other serve --create --data-dir hidra.toml", 1)?;
    assert!(refusal.contains("hidra.toml"), "{refusal}");
    Ok(())
}

#[test]
fn a_volatile_store_stores_nothing_and_ends_with_its_last_replica() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = KvServer::three(&cluster, "--volatile")?;
    cluster.kv(1, "put colour green")?;
    assert!(!cluster.await_replicas(1, "kv", |it| it.replicas.len() == 3)?.is_durable);
    [first, second].into_iter().try_for_each(|server| server.stop(SIGTERM))?;
    cluster.kv(1, "cas colour green red")?;
    third.stop(SIGTERM)?;
    assert!(!cluster.data_dir(1).exists());
    // The others took their lock before they learnt that the store is volatile.
    for id in [2, 3] {
        let files = files_below(&cluster.data_dir(id))?;
        assert!(files.iter().all(|it| it.1.is_dir() || it.0.ends_with(".lock")), "{files:?}");
    }
    let _anew = KvServer::start(&cluster, 1, "--create --volatile")?.serving()?;
    cluster.kv_exits(1, "get colour", REFUSED).map(drop)
}

#[test]
fn only_a_replica_with_lease_reads_answers_without_the_others() -> Result<()> {
    let cluster = Cluster::start()?;
    let trusting = KvServer::start(&cluster, 1, "--create --lease-reads")?.serving()?;
    let asking = KvServer::start(&cluster, 2, "")?.serving()?;
    cluster.kv(1, "put colour green")?;
    // Finding the store may take an answer of any replica, so that comes first.
    let open = |id| {
        let store: StoreRef = cluster.orb(id)?.resolve("kv")?;
        store.get("colour")?;
        anyhow::Ok(store)
    };
    let (near_trusting, near_asking) = (open(1)?, open(2)?);

    asking.signal(SIGSTOP)?;
    assert_eq!(near_trusting.get("colour")?, "green");
    asking.signal(SIGCONT)?;
    trusting.signal(SIGSTOP)?;
    let impatient = near_asking.with_timeout(Duration::from_millis(500));
    let is_held_up =
        |it| matches!(it, Err(CallError::System(it)) if it.kind() == ErrorKind::TimedOut);
    // The signal takes a moment to stop every thread.
    until("a read to wait for the other replica", || Ok(is_held_up(impatient.get("colour"))))?;
    trusting.signal(SIGCONT)?;
    assert_eq!(near_asking.get("colour")?, "green");
    Ok(())
}

#[test]
fn a_replica_serves_on_when_nobody_reads_its_output() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut command = KvServer::command(&cluster, 2, "")?;
    let mut second = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    drop(second.take_output()?);
    let first = KvServer::start(&cluster, 1, "--create")?.serving()?;
    cluster.await_replicas(1, "kv", |it| it.current_copies == 2)?;
    cluster.kv(1, "put colour green")?;
    // The takeover is logged.
    first.stop(SIGTERM)?;
    cluster.kv(1, "cas colour green red")?;
    second.signal(SIGTERM)?;
    assert!(eventually("hidra-kv to exit", || second.exit_status())?.success());
    Ok(())
}

#[test]
fn a_replica_that_still_waits_for_its_store_stops_on_a_signal() -> Result<()> {
    let cluster = Cluster::start()?;
    let waiting = KvServer::start(&cluster, 1, "")?;
    waiting.await_phrase("the first replica of a new store needs --create")?;
    waiting.stop(SIGTERM)
}

#[test]
fn a_replica_whose_store_was_created_anew_leaves_a_private_snapshot() -> Result<()> {
    let cluster = Cluster::start()?;
    let old = KvServer::start(&cluster, 1, "--create")?.serving()?;
    cluster.kv(1, "put colour green")?;
    cluster.down(1)?;
    cluster.agree(&[2, 3])?;
    let new = KvServer::start(&cluster, 2, "--create")?.serving()?;
    cluster.up(1)?;
    let file = format!("hidra-kv-{}.snapshot", old.id());
    old.await_phrase(&format!("its contents are in {file}"))?;
    assert_eq!(
        fs::metadata(cluster.file(format!("1/{file}")))?.permissions().mode() & 0o777,
        0o600
    );

    new.stop(SIGTERM)?;
    let node = cluster.node(1)?;
    until("the replicas to go", || Ok(node.group_members()?.is_empty()))?;
    let _restored = KvServer::start(&cluster, 1, &format!("--restore {file}"))?.serving()?;
    assert_eq!(cluster.kv(1, "get colour")?, "green");
    Ok(())
}

#[test]
fn a_throw_away_cluster_leaves_nothing_behind_and_meets_no_other_data() -> Result<()> {
    let (scratch, kept) = (tempfile::tempdir()?, tempfile::tempdir()?);
    // The last two clusters share a folder that the user has chosen.
    for data_dir in [None, Some(kept.path()), Some(kept.path())] {
        let mut command = built("hidrad");
        command.args(["--local", "1"]).env("TMPDIR", scratch.path());
        let mut cluster = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let (output, _log) = cluster.take_output()?;
        let line = BufReader::new(output).lines().next().context("hidrad has ended")??;
        let socket = line.split('\'').nth(1).context("it names no socket")?;
        let kv = |line: &str| {
            let mut command = built("hidra-kv");
            command.args(line.split(' ')).env("HIDRA_SOCKET", socket).env_remove("HIDRA_DATA_DIR");
            command.envs(data_dir.map(|it| ("HIDRA_DATA_DIR", it)));
            command
        };
        let server = KvServer::spawn(&mut kv("serve --create"))?.serving()?;
        assert_eq!(kv("add count 1").output()?.stdout, b"1\n");
        assert!(newest_file(data_dir.unwrap_or(scratch.path()), "log")?.is_some());

        // The replica outlives its cluster.
        cluster.signal(SIGTERM)?;
        assert!(eventually("hidrad to exit", || cluster.exit_status())?.success());
        server.stop(SIGTERM)?;
        let left = files_below(scratch.path())?;
        assert!(left.is_empty(), "{left:?}");
    }
    Ok(())
}
