//! The commands of `hidra-kv` for ranges, times to live, values on stdin, waiting and JSON.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hidra_conformance::{eventually, until, Cluster, KvServer, Running};
use hidra_kv::{Deletion, KeyRange, Position, Quota, Step, StoreRef};
use nix::sys::signal::Signal;
use serde_json::{json, Value};

const REFUSED: i32 = 3;

struct Command {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Command {
    fn start(cluster: &Cluster, words: &[&str]) -> Result<Self> {
        let mut command = cluster.program(3, "hidra-kv")?;
        let mut process = Running::start(
            command
                .args(["--timeout", "90s"])
                .args(words)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        )?;
        Ok(Self { lines: BufReader::new(process.take_output()?.0).lines(), process })
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.lines.next().context("its output has ended")??)
    }

    fn status(mut self) -> Result<Option<i32>> {
        Ok(eventually("hidra-kv to exit", || self.process.exit_status())?.code())
    }
}

fn with_input(cluster: &Cluster, words: &str, input: &[u8]) -> Result<std::process::Output> {
    fs::write(cluster.file("input"), input)?;
    let mut command = cluster.program(2, "hidra-kv")?;
    Ok(command.args(words.split(' ')).stdin(fs::File::open(cluster.file("input"))?).output()?)
}

#[test]
fn beside_a_value_on_stdin_no_option_is_stored_in_its_place() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = KvServer::start(&cluster, 1, "--create")?.serving()?;
    for line in ["put a --ttl=1h", "put --ttl=1h a", "put a --json", "put a --store=kv", "put a --"]
    {
        let refused = with_input(&cluster, line, b"value")?;
        assert_eq!(refused.status.code(), Some(2), "{line}");
        assert!(String::from_utf8(refused.stderr)?.contains("not clear"), "{line}");
    }
    for (line, status) in [("put a", 1), ("put a --ttl=1h", 2), ("put --ttl 1h -- a", 1)] {
        cluster.kv_exits(2, line, status)?;
    }
    assert_eq!(cluster.kv(2, "list")?, "");

    for line in ["put a --ttl 1h", "put --ttl=1h -- b", "put -- c", "--json put d", "put e -h"] {
        assert!(with_input(&cluster, line, b"value")?.status.success(), "{line}");
    }
    assert_eq!(cluster.kv(2, "list")?, "a\tvalue\nb\tvalue\nc\tvalue\nd\tvalue\ne\t-h");
    Ok(())
}

#[test]
fn a_count_ends_a_watch_only_with_a_revision() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = KvServer::start(&cluster, 1, "--create")?.serving()?;
    let store: StoreRef = cluster.orb(1)?.resolve("kv")?;
    ["a/1", "a/2"].iter().try_for_each(|it| store.put(it, ""))?;
    let deletion = Deletion { keys: KeyRange::prefix("a/"), wants_previous: false };
    let revision = store
        .transact(&Step::Deletion(deletion).into(), &Quota { size: u64::MAX, member: 1 })?
        .revision;
    store.put("a/3", "")?;
    let watched = cluster.kv(2, &format!("watch --prefix a/ --from {revision} --count 1"))?;
    assert_eq!(watched, format!("{revision}\tdelete\ta/1\n{revision}\tdelete\ta/2"));
    Ok(())
}

#[test]
fn values_come_from_stdin_and_are_listed_and_printed_whatever_their_bytes() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = KvServer::start(&cluster, 1, "--create")?.serving()?;
    assert!(with_input(&cluster, "put a/odd", b"two\tparts\xff\n")?.status.success());
    ["put a/b 1", "put b --json", "put --ttl --raw"]
        .iter()
        .try_for_each(|it| cluster.kv(2, it).map(drop))?;
    assert_eq!(with_input(&cluster, "get a/odd --raw", b"")?.stdout, b"two\tparts\xff\n");
    assert_eq!(cluster.kv(2, "list a/")?, "a/b\t1\na/odd\ttwo\\tparts\\xff\\n");
    assert_eq!(
        cluster.kv(2, "list")?.lines().filter(|it| it.contains("--")).collect::<Vec<_>>(),
        ["--ttl\t--raw", "b\t--json"]
    );

    let json =
        |line: &str, status| anyhow::Ok(cluster.kv_exits(2, line, status)?.parse::<Value>()?);
    let odd = json!({ "key": "a/odd", "value_base64": "dHdvCXBhcnRz/wo=", "create_revision": 2, "mod_revision": 2, "version": 1 });
    assert_eq!(json("--json list a/o", 0)?, odd);
    assert_eq!(json("add a/b 2 --json", 0)?, json!({ "ok": true, "sum": 3 }));
    assert_eq!(json("--json get a/b", 0)?["version"], 2);
    assert_eq!(
        json("--json get none", REFUSED)?,
        json!({ "ok": false, "refused": "the key has no value" })
    );
    let batch =
        String::from_utf8(with_input(&cluster, "--json batch", b"put c 1\nput d\n")?.stdout)?;
    assert!(
        batch.starts_with("{\"ok\":true}\n{\"error\":") && batch.contains("\"line\":2"),
        "{batch}"
    );

    let large = crate::payload(1, (4 << 20) - 1000);
    for key in ["large/1", "large/1", "large/2"] {
        assert!(with_input(&cluster, &format!("put {key}"), &large)?.status.success());
    }
    assert!(with_input(&cluster, "get --raw large/1", b"")?.stdout == large);
    assert_eq!(cluster.kv(2, "list large/")?.lines().count(), 2);
    let store: StoreRef = cluster.orb(2)?.resolve("kv")?;
    let overwrite = Position::before(store.summarize()?.revision - 1);
    assert!(
        store.changes(&KeyRange::prefix(""), &overwrite, true, 0)?.events[0].previous[0].value
            == large
    );
    let refusal = with_input(&cluster, "put larger", &vec![0; (4 << 20) + 1])?.stderr;
    assert!(String::from_utf8(refusal)?.contains("larger than 4 MiB"));
    Ok(())
}

#[test]
fn a_watch_has_each_change_through_a_failover_and_a_key_lives_for_its_time_in_each_style(
) -> Result<()> {
    for style in ["coordinator-cohort", "active", "passive", "checked:1"] {
        let cluster = Cluster::start()?;
        let [first, _second, _third] = KvServer::three(&cluster, &format!("--style {style}"))?;
        let mut watch =
            Command::start(&cluster, &["watch", "--prefix", "a/", "--from", "2", "--count", "3"])?;
        ["put a/1 one", "put b other"].iter().try_for_each(|it| cluster.kv(2, it).map(drop))?;
        assert_eq!(watch.line()?, "2\tput\ta/1\tone");
        let asked = Instant::now();
        cluster.kv(2, "put a/2 two --ttl 700ms")?;
        drop(first);
        assert_eq!(
            [watch.line()?, watch.line()?],
            ["4\tput\ta/2\ttwo", "5\tdelete\ta/2"],
            "{style}"
        );
        assert!(asked.elapsed() >= Duration::from_millis(700));
        assert_eq!(watch.status()?, Some(0));

        cluster.orb(2)?.resolve::<StoreRef>("kv")?.compact(4)?;
        assert!(cluster.kv_exits(2, "watch a --from 3", 1)?.contains("revision 3 is compacted"));
    }
    Ok(())
}

#[test]
fn a_lock_is_waited_for_and_is_held_for_as_long_as_a_command_runs() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = KvServer::start(&cluster, 1, "--create")?.serving()?;
    let expiring: u64 = cluster.kv(1, "lock door ada --ttl 300ms")?.parse()?;
    let script = "trap 'exit 7' TERM; echo $HIDRA_KV_TOKEN; while :; do sleep 1 & wait; done";
    let mut holder = Command::start(
        &cluster,
        &["with-lock", "door", "--owner", "bo", "--ttl", "1h", "--", "sh", "-c", script],
    )?;
    assert_eq!(holder.line()?, (expiring + 1).to_string());
    assert!(cluster
        .kv_exits(2, "with-lock door --no-wait -- true", REFUSED)?
        .contains("\"bo\" has the lock"));

    let mut waiter = Command::start(&cluster, &["lock", "door", "cy", "--wait"])?;
    cluster.kv(2, &format!("put key value --ttl 1h --lock door --token {}", expiring + 1))?;
    assert!(waiter.process.exit_status()?.is_none());
    holder.process.signal(Signal::SIGTERM)?;
    assert_eq!((holder.status()?, waiter.line()?), (Some(7), (expiring + 2).to_string()));
    assert!(cluster.kv_exits(2, "with-lock gate -- /missing", 1)?.contains("cannot run"));
    cluster.kv(2, "lock gate di").map(drop)
}

#[test]
fn a_command_is_ended_when_its_lock_cannot_be_renewed_or_its_holder_dies() -> Result<()> {
    let cluster = Cluster::start()?;
    let store = KvServer::start(&cluster, 1, "--create")?.serving()?;
    let hold = |name| {
        let script = "trap '' TERM; sleep 1000 & echo started; wait";
        let mut holder = Command::start(
            &cluster,
            &["with-lock", name, "--ttl", "4s", "--", "sh", "-c", script],
        )?;
        holder.line().map(|_| holder)
    };
    // The output ends only when the command's child has ended too.
    let mut killed = hold("door")?;
    killed.process.signal(Signal::SIGKILL)?;
    assert!(killed.line().is_err());

    let mut stranded = hold("gate")?;
    until("the other lock to expire", || Ok(cluster.kv(2, "lock door ada").is_ok()))?;
    cluster.kv_exits(2, "lock gate ada", REFUSED)?;
    drop(store);
    assert!(stranded.line().is_err());
    assert_eq!(stranded.status()?, Some(1));
    Ok(())
}
