//! What the commands make of their arguments and their input, and what they exit with.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use anyhow::Result;
use hidra::{Broadcast, Delivery};
use hidra_conformance::{Cluster, KvServer, Plan, PATIENCE, PATIENTLY};
use hidra_kv::StoreRef;
use nix::fcntl::OFlag;

/// More than twice what any command accepts.
const TOO_LONG: u64 = 80 << 20;

fn store(cluster: &Cluster) -> Result<(KvServer, StoreRef)> {
    let server = KvServer::start(cluster, 1, "--create")?.serving()?;
    Ok((server, cluster.orb(1)?.resolve("kv")?))
}

fn file_with(bytes: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// The exit status, and all that was written.
fn outcome(command: &mut Command, input: &File) -> Result<(Option<i32>, String)> {
    let output = command.stdin(input.try_clone()?).output()?;
    Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

fn batch(cluster: &Cluster, input: &[u8]) -> Result<(Option<i32>, String)> {
    outcome(cluster.program(1, "hidra-kv")?.args(["--timeout=90s", "batch"]), &file_with(input)?)
}

#[test]
fn keys_and_values_that_look_like_options_are_text() -> Result<()> {
    let cluster = Cluster::start()?;
    let (_server, store) = store(&cluster)?;
    let token = store.lock("door", "ada", 3_600_000)?;
    for text in ["-h", "--help", "-V", "--", "-", "--store", "--store=x", "--lock", "-1", "put"] {
        cluster.kv(1, &format!("put a {text}"))?;
        assert_eq!(store.get("a")?, text);
        cluster.kv(1, &format!("put c {text} --lock door --token {token}"))?;
        assert_eq!(store.get("c")?, text);
        cluster.kv(1, &format!("put {text} b"))?;
        cluster.kv(1, &format!("cas --store kv {text} b {text}"))?;
        assert_eq!(cluster.kv(1, &format!("get {text}"))?, text);
        assert_eq!(cluster.kv(1, &format!("get -- {text}"))?, text);
        cluster.kv(1, &format!("delete {text}"))?;
        assert!(store.get(text).is_err());

        let script = format!("create {text} {text}\nget {text}\ndelete {text}\n");
        assert_eq!(batch(&cluster, script.as_bytes())?, (Some(0), format!("ok\nok {text}\nok\n")));
    }
    assert!(cluster.kv_exits(1, "put --store=kv a --store=x", 2)?.contains("not clear"));
    assert!(cluster.kv_exits(1, "put a b -h", 2)?.contains("Usage"));
    Ok(())
}

#[test]
fn a_quoted_value_of_several_lines_is_one_value() -> Result<()> {
    let cluster = Cluster::start()?;
    let (_server, store) = store(&cluster)?;
    store.put("keep", "me")?;
    let script = b"put note 'first\ndelete keep\nlast'\n";
    assert_eq!(batch(&cluster, script)?, (Some(0), "ok\n".into()));
    assert_eq!([store.get("note")?, store.get("keep")?], ["first\ndelete keep\nlast", "me"]);
    Ok(())
}

#[test]
fn a_batch_names_each_bad_line_and_succeeds_only_if_all_was_done() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = store(&cluster)?;
    let (status, text) = batch(&cluster, b"put a 1\n\nput a caf\xe9\nget b\nget a\n")?;
    let refusal = "error line 3: it is not UTF-8 (the call did not run)";
    assert_eq!(Vec::from_iter(text.lines()), ["ok", refusal, "no the key has no value", "ok 1"]);
    assert_eq!(status, Some(1));
    assert_eq!(batch(&cluster, b"get b\nget a\n")?.0, Some(3));
    Ok(())
}

#[test]
fn input_past_a_limit_is_refused_with_its_line_and_read_no_further() -> Result<()> {
    let cluster = Cluster::start()?;
    for (program, line) in
        [("hidra-kv", "batch"), ("hidractl", "call kv get -"), ("hidractl", "broadcast send news")]
    {
        let mut input = file_with(b"\n")?;
        input.set_len(TOO_LONG)?;
        let (status, text) = outcome(cluster.program(1, program)?.args(line.split(' ')), &input)?;
        assert!(status == Some(1) && text.contains("line 2"), "{line}: {status:?} {text:.200}");
        assert!(input.stream_position()? < TOO_LONG / 2, "{line}");
    }
    Ok(())
}

#[test]
fn a_time_without_a_unit_is_in_seconds() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut serve = cluster.program(1, "hidra-kv")?;
    let _server =
        KvServer::spawn(serve.args(["serve", "--create", "--check-in", "90"]))?.serving()?;
    let mut lock = cluster.program(1, "hidra-kv")?;
    let output = lock.args("--timeout 90 lock door ada --ttl 3600".split(' ')).output()?;
    assert!(output.status.success(), "{output:?}");
    cluster.kv_exits(1, "lock door bo", 3).map(drop)
}

#[test]
fn messages_that_look_like_options_are_broadcast() -> Result<()> {
    let cluster = Cluster::start()?;
    let group = cluster.broadcast(1, "news", PATIENCE)?;
    cluster.run(2, "broadcast send news -h --json -- -x")?;
    cluster.run(2, "broadcast send -- news -- y")?;
    cluster.run(2, "broadcast send news --")?;
    cluster.run(2, "broadcast send news -- --help end")?;
    assert_eq!(
        messages_until(&group, "end")?,
        ["-h", "--json", "--", "-x", "--", "y", "--help", "end"]
    );
    Ok(())
}

#[test]
fn an_endless_file_is_no_snapshot() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut serve = cluster.program(1, "hidra-kv")?;
    let (code, text) = outcome(serve.args(["serve", "--restore", "/dev/zero"]), &file_with(b"")?)?;
    assert!(code == Some(1) && text.contains("snapshot"), "{code:?}: {text}");
    Ok(())
}

fn messages_until(group: &Broadcast, last: &str) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    while !messages.iter().any(|it| it == last) {
        for delivery in group.receive(PATIENTLY)?.iter() {
            if let Delivery::Message { bytes, .. } = delivery {
                messages.push(String::from_utf8(bytes.to_vec())?);
            }
        }
    }
    Ok(messages)
}

#[test]
fn a_reader_that_has_left_changes_no_outcome() -> Result<()> {
    let cluster = Cluster::start()?;
    let _store = store(&cluster)?;
    let unread = |line: &str| {
        let (_, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        let mut command = cluster.hidractl(1)?;
        let status = command.args(line.split(' ')).stdout(writer).stderr(Stdio::null()).status()?;
        anyhow::Ok(status.code())
    };
    assert_eq!(unread(r#"call kv get ["absent"]"#)?, Some(3));
    assert_eq!(unread("--json call nothing get")?, Some(1));
    assert_eq!(unread("watch --history")?, Some(0));

    // `reload` says how many keys it holds before it proposes the charter.
    cluster.configure(&[1], &Plan { tie_breaker: Some(2), ..Plan::of(&[1, 2, 3]) })?;
    assert_eq!(unread("reload")?, Some(0));
    assert_eq!(cluster.node(1)?.status()?.tie_breaker, 2);

    cluster.down(1)?;
    assert_eq!(unread("doctor")?, Some(1));
    Ok(())
}
