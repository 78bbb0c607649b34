//! Disks that are damaged, torn, replaced or full.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::ptr;

use anyhow::{Context, Result};
use hidra::NodeId;
use hidra_conformance::{eventually, files_below, newest_file, Cluster, KvServer};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal::SIGTERM;

use super::{await_dormant, await_three_equal_copies, files_aside, kill_all, resume, REFUSED};

/// A node's newest `log` or `snapshot`, its bytes, and the place of some text in those.
fn find(
    cluster: &Cluster,
    id: NodeId,
    kind: &str,
    text: &str,
) -> Result<(PathBuf, Vec<u8>, usize)> {
    let path = newest_file(&cluster.data_dir(id), kind)?.context("there is no such file")?;
    let bytes = fs::read(&path)?;
    let place = bytes.windows(text.len()).position(|it| it == text.as_bytes());
    place.with_context(|| format!("{path:?} lacks {text:?}")).map(|place| (path, bytes, place))
}

/// Flips a bit of that text, and returns the file's new bytes.
fn damage(cluster: &Cluster, id: NodeId, kind: &str, text: &str) -> Result<Vec<u8>> {
    let (path, mut bytes, place) = find(cluster, id, kind, text)?;
    bytes[place] ^= 1;
    fs::write(path, &bytes)?;
    Ok(bytes)
}

/// Has a server's writes fail beyond so many bytes of a file.
fn limit_files(server: &KvServer, bytes: libc::rlim_t) -> Result<()> {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` outlives the call, and the old limit is not asked for.
    let result =
        unsafe { libc::prlimit(server.id() as _, libc::RLIMIT_FSIZE, &limit, ptr::null_mut()) };
    Ok(Errno::result(result).map(drop)?)
}

#[test]
fn a_replica_with_a_damaged_file_keeps_it_aside_and_is_seeded() -> Result<()> {
    let cluster = Cluster::start()?;
    let [_first, _second, mut third] = KvServer::three(&cluster, "")?;
    cluster.kv(1, "put colour green")?;
    cluster.kv(1, "put shape round")?;
    // The seeding puts the value into a snapshot.
    for kind in ["log", "snapshot"] {
        third.stop(SIGTERM)?;
        let damaged = damage(&cluster, 3, kind, "green")?;
        third = KvServer::start(&cluster, 3, "")?.serving()?;
        third.await_phrase("damaged")?;
        third.await_phrase(&format!(".{kind}"))?;
        await_three_equal_copies(&cluster, "kv")?;
        assert_eq!(cluster.kv(3, "get colour")?, "green");
        let aside = files_aside(&cluster, 3)?;
        assert!(aside.iter().any(|it| fs::read(it).is_ok_and(|it| it == damaged)), "{aside:?}");
    }
    Ok(())
}

#[test]
fn no_empty_store_is_created_in_place_of_a_damaged_one() -> Result<()> {
    let cluster = Cluster::start()?;
    let only = KvServer::start(&cluster, 1, "--create")?.serving()?;
    cluster.kv(1, "put colour green")?;
    cluster.kv(1, "put shape round")?;
    only.stop(SIGTERM)?;
    // That write was answered, so this must not pass for a torn tail.
    let (path, bytes, place) = find(&cluster, 1, "log", "round")?;
    fs::write(path, &bytes[..place])?;
    // By the second start, the damaged files are aside.
    for _ in 0..2 {
        let only = KvServer::start(&cluster, 1, "--create")?;
        only.await_phrase("damaged")?;
        cluster.kv_exits(1, "get colour", 1)?;
        kill_all(&cluster, [only])?;
    }
    Ok(())
}

#[test]
fn a_torn_tail_is_cut_off() -> Result<()> {
    let cluster = Cluster::start()?;
    let only = KvServer::start(&cluster, 1, "--create")?.serving()?;
    cluster.kv(1, "put colour green")?;
    let (_, before, _) = find(&cluster, 1, "log", "green")?;
    cluster.kv(1, "put shape round")?;
    kill_all(&cluster, [only])?;
    // The log as a power loss amid the last write would have left it.
    let (path, after, place) = find(&cluster, 1, "log", "round")?;
    fs::write(path, [&before, &after[before.len()..place + 2]].concat())?;

    let only = resume(&cluster, [1])?;
    cluster.kv_exits(1, "get shape", REFUSED)?;
    cluster.kv(1, "cas colour green red")?;
    kill_all(&cluster, only)?;
    let _only = resume(&cluster, [1])?;
    assert_eq!(cluster.kv(1, "get colour")?, "red");
    assert!(files_aside(&cluster, 1)?.is_empty());
    Ok(())
}

#[test]
fn a_replaced_disk_counts_only_once_it_is_seeded() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = KvServer::three(&cluster, "")?;
    drop(first);
    cluster.kv(2, "put colour green")?;
    kill_all(&cluster, [second, third])?;
    fs::remove_dir_all(cluster.data_dir(3))?;

    // Two of three run, but the write is only on node 2 now.
    let [first, third] = [KvServer::start(&cluster, 1, "")?, KvServer::start(&cluster, 3, "")?];
    assert!(await_dormant(&cluster, 1, 2)?.contains(&2));
    cluster.kv_exits(1, "get colour", 1)?;
    let second = resume(&cluster, [2])?;
    let third = third.serving()?;
    await_three_equal_copies(&cluster, "kv")?;

    // The new disk has taken the old one's place, for a write and for a recovery.
    drop(first);
    cluster.kv(3, "cas colour green red")?;
    kill_all(&cluster, second.into_iter().chain([third]))?;
    let _servers = resume(&cluster, [1, 3])?;
    assert_eq!(cluster.kv(1, "get colour")?, "red");
    assert_eq!(cluster.await_replicas(1, "kv", |it| it.current_copies == 2)?.enrolled, [1, 2, 3]);
    Ok(())
}

#[test]
fn a_replica_with_a_full_disk_steps_out_says_why_and_returns() -> Result<()> {
    let cluster = Cluster::start()?;
    let servers = KvServer::three(&cluster, "")?;
    let cause = Errno::EFBIG.desc();
    // The serializer's disk has room for a part of the next record.
    cluster.kv(2, "put colour green")?;
    let (_, _, place) = eventually("the record", || Ok(find(&cluster, 1, "log", "green").ok()))?;
    limit_files(&servers[0], place as u64 + 200)?;
    cluster.kv(2, &format!("put filling {}", "x".repeat(10_000)))?;
    servers[0].await_phrase(cause)?;
    let replicas = cluster.await_replicas(2, "kv", |it| {
        let faults =
            it.replicas.iter().filter_map(|it| Some((it.address.node, it.disk_fault.as_ref()?)));
        it.current_copies == 2 && faults.map(|it| (it.0, it.1.contains(cause))).eq([(1, true)])
    })?;
    assert!(replicas.trouble().is_some_and(|it| it.contains(cause)), "{replicas:?}");
    cluster.kv(1, "cas colour green red")?;

    // With a second one full, no write can be answered.
    limit_files(&servers[1], 0)?;
    let mut unanswered = cluster.program(3, "hidra-kv")?;
    let unanswered = unanswered.args(["--timeout", "1s", "put", "shape", "round"]).output()?;
    assert_eq!(unanswered.status.code(), Some(1), "{unanswered:?}");
    servers[1].await_phrase(cause)?;

    servers.iter().try_for_each(|server| limit_files(server, libc::RLIM_INFINITY))?;
    await_three_equal_copies(&cluster, "kv")?;
    cluster.kv(1, "cas colour red blue")?;
    kill_all(&cluster, servers)?;
    let _servers = resume(&cluster, [1, 2])?;
    assert_eq!(cluster.kv(1, "get colour")?, "blue");
    assert_eq!(cluster.kv(1, "get filling")?.len(), 10_000);
    Ok(())
}

#[test]
fn every_file_is_private_to_its_owner() -> Result<()> {
    let cluster = Cluster::start()?;
    let only = KvServer::start(&cluster, 1, "--create")?.serving()?;
    cluster.run(1, "save kv backup")?;
    kill_all(&cluster, [only])?;
    let _restored = KvServer::start(&cluster, 1, "--restore backup")?.serving()?;
    cluster.kv(1, "put colour green")?;

    let mut paths = Vec::from_iter(files_below(&cluster.data_dir(1))?.into_iter().map(|it| it.0));
    assert!(!files_aside(&cluster, 1)?.is_empty(), "{paths:?}");
    paths.extend([cluster.data_dir(1), cluster.file("1/backup")]);
    for path in paths {
        let mode = fs::metadata(&path)?.permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
    Ok(())
}
