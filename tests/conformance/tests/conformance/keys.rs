//! Keys: their rotation, the nodes that lack them, and their secrecy.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use anyhow::{Context, Result};
use hidra::keys::Keys;
use hidra::{Error, NodeId, State};
use hidra_conformance::{until, Chatter, Cluster, Plan, Running};
use nix::sys::signal::Signal;

const ALL: [NodeId; 3] = [1, 2, 3];

/// Copies node 1's key file to a node, and reloads it there.
fn hand_keys_to(cluster: &Cluster, id: NodeId) -> Result<()> {
    fs::write(cluster.key_file(id), fs::read(cluster.key_file(1))?)?;
    cluster.run(id, "reload").map(drop)
}

/// How many keys a node holds, and which it sends with.
fn key_state(cluster: &Cluster, id: NodeId) -> Result<(u32, u32)> {
    let status = cluster.node(id)?.status()?;
    Ok((status.key_count, status.key_in_use))
}

/// Brings up node 3, which is not to get in, and checks that only `counter` tells of it.
fn expect_shut_out(cluster: &Cluster, counter: &str) -> Result<()> {
    let (view, chatter) = (cluster.agree(&[1, 2])?.view, Chatter::start(cluster, &[1, 2])?);
    let count = |id| {
        let counted = cluster.node(id)?.counters()?.totals().find(|&(name, _)| name == counter);
        counted.map(|(_, count)| count).context("no such counter")
    };
    let before = count(1)?;
    cluster.up(3)?;
    until(counter, || Ok(count(1)? >= before + 5 && count(3)? >= 5))?;
    assert!(cluster.ask(1, "stats")?[counter].as_u64() >= Some(before + 5));

    let (member, outsider) = (cluster.agree(&[1, 2])?, cluster.node(3)?.status()?);
    assert_eq!((member.view, member.seeking.len(), member.mismatched.len()), (view, 0, 0));
    assert_eq!((outsider.state, outsider.seeking.len()), (State::Init, 0));
    assert_eq!(cluster.node(3)?.counters()?.received.values().sum::<u64>(), 0);
    cluster.down(3)?;
    chatter.check()
}

#[test]
fn keys_rotate_under_traffic_with_no_view_change() -> Result<()> {
    let cluster = Cluster::start()?;
    let (view, chatter) = (cluster.agree(&ALL)?.view, Chatter::start(&cluster, &ALL)?);
    let retired = fs::read(cluster.key_file(1))?;
    for (line, count) in [("keygen --rotate", 2), ("keygen --retire", 1)] {
        cluster.run(1, line)?;
        for id in ALL {
            hand_keys_to(&cluster, id)?;
            chatter.check()?;
        }
        for id in ALL {
            until("the newest key", || Ok(key_state(&cluster, id)? == (count, count)))?;
        }
    }
    assert_eq!(cluster.agree(&ALL)?.view, view);
    for id in ALL {
        let counters = cluster.node(id)?.counters()?;
        assert_eq!((counters.rejected_key, counters.rejected_forged), (0, 0), "node {id}");
    }

    drop(chatter);
    cluster.down(3)?;
    fs::write(cluster.key_file(3), retired)?;
    expect_shut_out(&cluster, "rejected_key")
}

#[test]
fn keys_that_would_cut_a_member_off_are_refused() -> Result<()> {
    let cluster = Cluster::start()?;
    let (view, chatter) = (cluster.agree(&ALL)?.view, Chatter::start(&cluster, &ALL)?);
    let node = cluster.node(1)?;
    assert!(matches!(node.set_keys(&Keys::generate()?), Err(Error::KeysCutOff(2 | 3))));

    // The operator forgets node 3, and retires the only key that it has.
    cluster.run(1, "keygen --rotate")?;
    [1, 2].into_iter().try_for_each(|id| hand_keys_to(&cluster, id))?;
    cluster.run(1, "keygen --retire")?;
    cluster.refuses(1, "reload", "would cut off node")?;
    assert_eq!(key_state(&cluster, 1)?.0, 2);
    chatter.check()?;
    assert_eq!(cluster.agree(&ALL)?.view, view);

    Keys::load(cluster.key_file(2))?.replace(cluster.key_file(3))?;
    cluster.run(3, "reload")?;
    until("the retirement to pass", || Ok(cluster.attempt(1, "reload")?.0 == Some(0)))?;
    assert_eq!(key_state(&cluster, 1)?, (1, 1));
    chatter.check()
}

#[test]
fn a_wrong_key_or_none_changes_nothing_and_shows_in_stats() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    Keys::generate()?.replace(cluster.key_file(3))?;
    expect_shut_out(&cluster, "rejected_key")?;
    cluster.configure(&[3], &Plan { is_insecure: true, ..Plan::of(&ALL) })?;
    expect_shut_out(&cluster, "rejected_key")?;

    cluster.configure(&[3], &Plan::of(&ALL))?;
    fs::copy(cluster.key_file(1), cluster.key_file(3))?;
    cluster.up(3)?;
    cluster.agree(&ALL).map(drop)
}

#[test]
fn a_wrong_name_changes_nothing_and_shows_in_stats() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    cluster.configure(&[3], &Plan { name: "another", ..Plan::of(&ALL) })?;
    expect_shut_out(&cluster, "rejected_cluster")
}

#[test]
fn an_insecure_cluster_works_and_takes_no_keys_while_it_runs() -> Result<()> {
    let cluster = Cluster::start_with(&Plan { is_insecure: true, ..Plan::of(&[1, 2]) })?;
    let (node, keys) = (cluster.node(1)?, Keys::generate()?);
    assert!(matches!(node.set_keys(&keys), Err(Error::NoKeys)));
    assert_eq!(key_state(&cluster, 1)?, (0, 0));
    Chatter::start(&cluster, &[1, 2])?;
    node.down()?;
    assert!(matches!(node.set_keys(&keys), Err(Error::NodeDown)));
    Ok(())
}

/// Each command's exit status, in an order that they can run in. One without runs until stopped.
const COMMANDS: [(&str, Option<i32>); 30] = [
    ("init --name other --config other.toml 127.0.0.1:7400", Some(0)),
    ("keygen", Some(1)),
    ("keygen --rotate", Some(0)),
    ("check", Some(0)),
    ("service check", Some(0)),
    ("drain", Some(1)),
    ("reload", Some(0)),
    ("keygen --retire", Some(0)),
    ("down", Some(0)),
    ("up --node 1", Some(0)),
    ("wait", Some(0)),
    ("status", Some(0)),
    ("links", Some(0)),
    ("stats", Some(0)),
    ("history", Some(0)),
    ("top --count 1", Some(0)),
    ("metrics", Some(0)),
    ("doctor", Some(0)),
    ("completions bash", Some(0)),
    ("ping 1 --count 1", Some(0)),
    ("ports", Some(0)),
    ("groups", Some(0)),
    ("broadcast send news hello", Some(0)),
    ("objects --timeout 90", Some(0)),
    ("call none add", Some(1)),
    ("save none file", Some(1)),
    ("drop-replicas none --nodes 2", Some(1)),
    ("force-quorum --survivors 1", Some(1)),
    ("elect job -- env", Some(0)),
    ("step 1 -- env", None),
];

/// What a command that runs until stopped has written by the time that it says it is ready.
fn first_words(cluster: &Cluster, line: &str) -> Result<String> {
    let mut command = cluster.hidractl(1)?;
    command.args(line.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut program = Running::start(&mut command)?;
    let (stdout, stderr) = program.take_output()?;
    let (mut stderr, mut text) = (BufReader::new(stderr), String::new());
    stderr.read_line(&mut text)?;
    program.signal(Signal::SIGTERM)?;
    stderr.chain(stdout).read_to_string(&mut text)?;
    Ok(text)
}

#[test]
fn no_command_shows_a_key() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::of(&[1]))?;
    let (mut written, mut keys) = (String::new(), BTreeSet::new());
    let help = cluster.run(1, "help")?;
    let listed = help.lines().skip_while(|&it| it != "Commands:").skip(1);
    let mut untried = BTreeSet::from_iter(listed.map_while(|it| it.split_whitespace().next()));
    assert!(untried.remove("help"), "{help}");

    for format in ["", "--json "] {
        for (line, expected) in COMMANDS.into_iter().chain([("watch --history", None)]) {
            let file = fs::read_to_string(cluster.key_file(1))?;
            keys.extend(
                file.lines().filter(|it| it.len() == 64 && !it.contains(' ')).map(String::from),
            );
            untried.retain(|name| line.split(' ').next() != Some(name));
            let line = format!("{format}{line}");
            let (status, text) = match expected {
                Some(_) => cluster.attempt(1, &line)?,
                None => (None, first_words(&cluster, &line)?),
            };
            assert_eq!(status, expected, "{line}: {text}");
            written += &text;
        }
        fs::remove_file(cluster.file("1/other.toml"))?;
    }
    assert_eq!((untried.len(), keys.len()), (0, 3), "{untried:?}");

    // A complaint about a file must not quote it either.
    let key = keys.first().context("there are three")?;
    for damaged in [format!("{key}\n"), format!("hidra-keys 1\n{key}z\n")] {
        fs::write(cluster.key_file(1), damaged)?;
        for line in ["check", "reload", "check --config hidra.key"] {
            let (status, text) = cluster.attempt(1, line)?;
            assert_eq!(status, Some(1), "{line}: {text}");
            written += &text;
        }
    }

    let squeezed = written.to_lowercase().replace([' ', '\n'], "");
    let state = fs::read(cluster.state_file(1))?;
    for piece in keys.iter().flat_map(|key| key.as_bytes().chunks(16)) {
        let hex = std::str::from_utf8(piece)?;
        let bytes = u64::from_str_radix(hex, 16)?.to_be_bytes();
        let decimal = bytes.map(|byte| byte.to_string()).join(",");
        assert!(!squeezed.contains(hex) && !squeezed.contains(&decimal), "{hex} is in: {written}");
        assert!(!state.windows(bytes.len()).any(|it| it == bytes), "{hex} is in the state file");
    }
    Ok(())
}
