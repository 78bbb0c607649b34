//! When the store's locks expire.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use hidra_conformance::{eventually, Cluster, KvServer};
use hidra_kv::StoreRef;
use hidra_orb::CallError;

use super::{await_three_equal_copies, kill_all, resume, REFUSED};

const WALL_CLOCK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/wall_clock.so"));

#[test]
fn scenario_21_a_lock_stays_held_when_the_wall_clock_goes_forward() -> Result<()> {
    let cluster = Cluster::start()?;
    let (library, day_ahead) = (cluster.file("wall_clock.so"), cluster.file("day-ahead"));
    fs::write(&library, WALL_CLOCK)?;
    let start = |id, flags| {
        let mut command = KvServer::command(&cluster, id, flags)?;
        KvServer::spawn(command.env("LD_PRELOAD", &library).env("DAY_AHEAD", &day_ahead))
    };
    let first = start(1, "--create")?.serving()?;
    let others = [start(2, "")?.serving()?, start(3, "")?.serving()?];
    let token = cluster.kv(2, "lock door ada --ttl 10m")?;
    let check_held = || {
        assert_eq!(cluster.kv_exits(2, "lock door bo", REFUSED)?, "hidra-kv: \"ada\" has the lock");
        cluster.kv(2, &format!("put colour green --lock door --token {token}"))
    };

    fs::write(&day_ahead, "")?;
    check_held()?;
    drop(first);
    check_held()?;
    kill_all(&cluster, others)?;
    let restarted = [start(1, "")?, start(2, "")?, start(3, "")?];
    await_three_equal_copies(&cluster, "kv")?;
    check_held()?;

    // A restored store counts its tokens from the wall clock, which shows that it really was ahead.
    cluster.run(1, "save kv backup")?;
    kill_all(&cluster, restarted)?;
    let _restored = start(1, "--restore backup")?.serving()?;
    let its_time = Duration::from_micros(cluster.kv(1, "lock door bo")?.parse()?);
    assert!(its_time > SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_secs(23 * 3600));
    Ok(())
}

/// Takes a lock, lets a fault happen, and checks when the lock can be taken again.
fn check_expiry<T>(store: &StoreRef, name: &str, fault: impl FnOnce() -> T) -> Result<T> {
    const TTL_MS: u32 = 1000;
    let asked = Instant::now();
    let token = store.lock(name, "ada", TTL_MS)?;
    let outcome = fault();
    let next = eventually("the lock to expire", || match store.lock(name, "bo", TTL_MS) {
        Err(CallError::Raised(_)) => Ok(None),
        outcome => Ok(Some(outcome?)),
    })?;
    assert!(asked.elapsed() >= Duration::from_millis(TTL_MS.into()) && next > token);
    Ok(outcome)
}

/// In the checked style two replicas run each call, and their timers differ.
#[test]
fn a_lock_expires_but_never_early_through_a_takeover_or_a_restart() -> Result<()> {
    let cluster = Cluster::start()?;
    let [first, second, third] = KvServer::three(&cluster, "--style checked:1")?;
    let store: StoreRef = cluster.orb(3)?.resolve("kv")?;
    check_expiry(&store, "door", || drop(first))?;
    let restart = || kill_all(&cluster, [second, third]).and_then(|()| resume(&cluster, [1, 2, 3]));
    let _servers = check_expiry(&store, "gate", restart)??;
    await_three_equal_copies(&cluster, "kv")
}
