//! `hidra-kv` and the examples, as processes on `hidrad`. `make chaos` has the store on the module.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{ensure, Result};
use hidra::NodeId;
use hidra_conformance::{until, Cluster, Running};
use nix::sys::signal::Signal;

fn start(cluster: &Cluster, id: NodeId, program: &str, line: &str) -> Result<Running> {
    Running::start(cluster.program(id, program)?.args(line.split(' ')).stdout(Stdio::null()))
}

fn await_replicas(cluster: &Cluster, name: &str, count: usize) -> Result<()> {
    until(&format!("{count} replicas of {name}"), || {
        let objects = cluster.ask(1, "objects --timeout 90")?;
        let object = objects.as_array().into_iter().flatten().find(|it| it["name"] == name);
        Ok(object.is_some_and(|it| it["replication"]["current_copies"] == count))
    })
}

#[test]
fn the_store_answers_each_command_through_a_death_and_a_stop() -> Result<()> {
    let cluster = Cluster::start()?;
    let kv = |line: &str| -> Result<(Option<i32>, String)> {
        let output = cluster.program(3, "hidra-kv")?.args(line.split(' ')).output()?;
        Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
    };
    let expect = |cases: &[(&str, i32, &str)]| {
        for &(line, status, phrase) in cases {
            let (code, text) = kv(line)?;
            assert!(code == Some(status) && text.contains(phrase), "{line}: {code:?} {text}");
        }
        anyhow::Ok(())
    };
    expect(&[("get a", 1, "no object is named \"kv\"")])?;
    let first = start(&cluster, 1, "hidra-kv", "serve --create")?;
    let _others =
        [start(&cluster, 2, "hidra-kv", "serve")?, start(&cluster, 3, "hidra-kv", "serve")?];
    await_replicas(&cluster, "kv", 3)?;
    expect(&[
        ("serve --create", 1, "already named"),
        ("serve --restore hidra.toml", 1, "is no snapshot"),
        ("get a", 3, "no value"),
        ("create a 1", 0, ""),
        ("create a 2", 3, "the value is \"1\""),
        ("cas a 2 3", 3, "the value is \"1\""),
        ("cas a 1 -4", 0, ""),
        ("add a -1", 0, "-5\n"),
        ("put b text", 0, ""),
        ("add b 1", 3, "cannot add"),
        ("delete b", 0, ""),
        ("delete b", 3, "no value"),
    ])?;

    let old: u64 = kv("lock door ada --ttl 1h")?.1.trim().parse()?;
    expect(&[
        ("lock door bo", 3, "\"ada\" has the lock"),
        (&format!("renew door {old} --ttl 1ms"), 0, ""),
    ])?;
    first.signal(Signal::SIGSTOP)?;
    let new: u64 = kv("lock door bo --ttl 1h")?.1.trim().parse()?;
    assert!(new > old);
    first.signal(Signal::SIGCONT)?;
    await_replicas(&cluster, "kv", 3)?;
    drop(first);
    expect(&[
        (&format!("put a old --lock door --token {old}"), 3, "not held"),
        (&format!("put a new --lock door --token {new}"), 0, ""),
        (&format!("unlock door {old}"), 3, "not held"),
        (&format!("unlock door {new}"), 0, ""),
    ])?;

    let mut batch = cluster.program(1, "hidra-kv")?;
    let mut batch = batch.arg("batch").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let lines = "\u{feff}get a\r\n\r\nput 'c d' \"e f\"\r\nget 'c d'\nfrob\nget x\nget 'x";
    batch.stdin.take().unwrap().write_all(lines.as_bytes())?;
    let answers = String::from_utf8(batch.wait_with_output()?.stdout)?;
    let starts =
        ["ok new", "ok", "ok e f", "error line 5: \"frob\"", "no the key", "error line 7: a quote"];
    assert!(
        answers.lines().count() == 6
            && answers.lines().zip(starts).all(|it| it.0.starts_with(it.1)),
        "{answers}"
    );
    Ok(())
}

/// What `hidra-kv` prints on node 1, which must succeed.
fn kv(cluster: &Cluster, line: &str) -> Result<String> {
    let output = cluster.program(1, "hidra-kv")?.args(line.split(' ')).output()?;
    ensure!(output.status.success(), "{line}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn a_store_of_each_style_outlives_the_kill_of_all_its_processes() -> Result<()> {
    let cluster = Cluster::start()?;
    for style in ["coordinator-cohort", "active", "passive", "asynchronous:2", "checked:1"] {
        let name = style.split(':').next().unwrap_or(style);
        let serve = |id, options: &str| {
            start(&cluster, id, "hidra-kv", &format!("--store {name} serve{options}"))
        };
        let add = || anyhow::Ok(kv(&cluster, &format!("--store {name} add n 1"))?.trim().parse()?);
        let create = format!(" --create --style {style}");
        let replicas = [serve(1, &create)?, serve(2, "")?, serve(3, "")?];
        await_replicas(&cluster, name, 3)?;
        for sum in 1..=10 {
            assert_eq!(add()?, sum);
        }
        replicas.iter().try_for_each(|it| it.signal(Signal::SIGKILL))?;
        drop(replicas);

        let _replicas = [serve(1, "")?, serve(2, "")?, serve(3, "")?];
        await_replicas(&cluster, name, 3)?;
        let (sum, max_loss): (i64, _) = (add()?, if name == "asynchronous" { 2 } else { 0 });
        assert!((11 - max_loss..=11).contains(&sum), "{style}: {sum}");
    }
    Ok(())
}

#[test]
fn hidractl_names_a_disk_that_takes_no_more_until_it_does_again() -> Result<()> {
    let cluster = Cluster::start()?;
    let _first = start(&cluster, 1, "hidra-kv", "serve --create")?;
    let _second = start(&cluster, 2, "hidra-kv", "serve")?;
    let mut third = cluster.program(3, "hidra-kv")?;
    // `hidra-kv` blocks SIGXFSZ, so a write beyond the limit on files fails as on a full disk.
    let third = Running::start(third.arg("serve").stdout(Stdio::null()).stderr(Stdio::null()))?;
    let limit_files = |bytes: &str| {
        let options = [format!("--pid={}", third.id()), format!("--fsize={bytes}:")];
        ensure!(Command::new("prlimit").args(options).status()?.success(), "prlimit failed");
        Ok(())
    };
    let shows = |line: &str, phrase: &str| Ok(cluster.attempt(1, line)?.1.contains(phrase));
    let has_fault = |value: u8| {
        shows("metrics --objects", &format!(r#"object_disk_fault{{object="kv",peer="3"}} {value}"#))
    };
    await_replicas(&cluster, "kv", 3)?;

    limit_files("0")?;
    kv(&cluster, "put colour green")?;
    until("the metrics to show the fault", || has_fault(1))?;
    for line in ["objects", "top --count 1", "doctor"] {
        until(&format!("{line} to name the cause"), || shows(line, "File too large"))?;
    }
    assert_eq!(cluster.attempt(1, "doctor")?.0, Some(1));

    limit_files("unlimited")?;
    until("the fault to pass", || has_fault(0))?;
    await_replicas(&cluster, "kv", 3)?;
    cluster.run(1, "doctor")?;
    assert!(cluster.run(1, "objects kv --compare")?.contains("3 replicas agree"));
    Ok(())
}

#[test]
fn a_store_that_version_1_saved_opens_whole() -> Result<()> {
    let cluster = Cluster::start()?;
    let file = cluster.file("saved");
    std::fs::write(&file, include_bytes!("../../../../frozen/kv-1.snapshot"))?;
    let _server =
        Running::start(cluster.program(1, "hidra-kv")?.args(["serve", "--restore"]).arg(file))?;
    await_replicas(&cluster, "kv", 1)?;
    // The file also has a lock, which has expired.
    let answer = cluster.program(2, "hidra-kv")?.args(["get", "colour"]).output()?;
    assert_eq!(answer.stdout, b"red\n");
    Ok(())
}

#[test]
fn the_examples_do_what_their_headers_say() -> Result<()> {
    let cluster = Cluster::start()?;
    let firsts = [start(&cluster, 1, "buffer", "create")?, start(&cluster, 1, "bank", "create")?];
    let _seconds = [start(&cluster, 2, "buffer", "join")?, start(&cluster, 2, "bank", "join")?];
    ["buffer", "ledger", "bank"].into_iter().try_for_each(|it| await_replicas(&cluster, it, 2))?;
    cluster.run(3, r#"call buffer insert_item ["milk"]"#)?;
    cluster.run(3, r#"call ledger credit ["ada",100,0]"#)?;
    cluster.run(3, r#"call bank transfer ["ada","bo",30]"#)?;
    drop(firsts);

    assert_eq!(cluster.run(3, "call buffer get_item")?, "\"milk\"\n");
    assert_eq!(cluster.attempt(3, "call buffer get_item")?.0, Some(3));
    cluster.run(3, r#"call bank transfer ["ada","bo",30]"#)?;
    let overdrawn = (Some(3), "raised {\"Overdrawn\":{\"balance\":40}}\n".into());
    assert_eq!(cluster.attempt(3, r#"call bank transfer ["ada","bo",50]"#)?, overdrawn);
    for line in [r#"call ledger balance ["bo"]"#, "call bank turnover"] {
        assert_eq!(cluster.run(3, line)?, "60\n");
    }
    Ok(())
}
