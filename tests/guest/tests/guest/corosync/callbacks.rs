//! One client records the same callbacks from Corosync and from `hidra-corosync`.

use std::collections::BTreeSet;
use std::thread;

use anyhow::Result;
use hidra_guest_tests::corosync::{Client, Stack};
use hidra_guest_tests::Cluster;
use hidra_lab::Signal;

/// knet's links come up one by one, so its merges can pass through further rings.
const COROSYNC: Stack = Stack::Corosync("transport: udpu", "sched_rr: no");
const LIBRARIES: [&str; 3] = ["cpg", "quorum", "votequorum"];

fn all_expect(clients: &mut [Client], text: &str) -> Result<()> {
    clients.iter_mut().try_for_each(|it| it.expect(text))
}

/// Does something that changes the ring, and waits until each library of each client has told of it.
fn change_ring(
    clients: &mut [Client],
    rings: &[&str],
    act: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let starts = Vec::from_iter(clients.iter().map(|it| it.callbacks.len()));
    act()?;
    for ((client, start), ring) in clients.iter_mut().zip(starts).zip(rings) {
        let members = format!("members {ring}.");
        let mut place = start;
        for library in LIBRARIES {
            place = client.wait_for(start, &members, |it| {
                it.starts_with(library) && it.ends_with(&members)
            })?;
        }
        client.wait_from(place, "states")?;
        client.wait_for(start, &members, |it| it.contains("quorate") && it.ends_with(&members))?;
    }
    Ok(())
}

/// Returns the clients of nodes 1, 2 and 3, and then one that came and went.
fn record(cluster: &Cluster) -> Result<Vec<Client>> {
    let (lab, mut clients) = (cluster.lab(), Vec::new());
    let join = format!("join {}", "g".repeat(127));
    for node in 1..=3 {
        let mut client = Client::start(lab, node)?;
        client.run("track")?;
        client.wait_from(0, "states")?;
        client.wait_from(0, "quorate 1 members")?;
        client.run(&join)?;
        let joined = format!("joined {}:1", client.name);
        clients.push(client);
        all_expect(&mut clients, &joined)?;
    }
    for (sender, bytes) in [(0, 0), (2, 100), (1, 3_000_000)] {
        clients[sender].run(&format!("send {bytes}"))?;
        all_expect(&mut clients, &format!("of {bytes} bytes, {bytes} intact"))?;
    }

    let mut visitor = Client::start(lab, 2)?;
    let name = visitor.name.clone();
    visitor.run(&join)?;
    visitor.expect("cpg ring")?;
    assert_eq!(visitor.ask(&join)?, 14);
    visitor.run("leave")?;
    visitor.expect(&format!("left {name}:2"))?;
    assert_eq!(visitor.ask("leave")?, 12);
    all_expect(&mut clients, &format!("left {name}:2"))?;
    let mut doomed = Client::start(lab, 1)?;
    doomed.run(&join)?;
    doomed.expect("cpg ring")?;
    doomed.process.signal(Signal::SIGKILL);
    all_expect(&mut clients, &format!("left {}:5", doomed.name))?;

    change_ring(&mut clients, &["1 2", "1 2", "3"], || cluster.partition(&[&[1, 2], &[3]]))?;
    clients[2].run("send 3")?;
    clients[2].expect("of 3 bytes")?;
    clients[0].run("send 12")?;
    all_expect(&mut clients[..2], "of 12 bytes")?;
    change_ring(&mut clients, &["1 2 3"; 3], || cluster.repair())?;
    clients[2].run("send 123")?;
    all_expect(&mut clients, "of 123 bytes")?;
    change_ring(&mut clients[1..], &["2 3"; 2], || Ok(lab.kill(1)?))?;
    clients.extend([visitor, doomed]);
    Ok(clients)
}

fn number_in(line: &str) -> Option<u64> {
    line.split_once('#')?.1.split(' ').next()?.parse().ok()
}

/// One client's callbacks, library by library, since those have a descriptor each. A ring's number becomes the
/// count of the changes of members up to it.
fn arrange(callbacks: &[String]) -> Vec<String> {
    let mut rings = Vec::from_iter(callbacks.iter().filter(|it| it.starts_with("cpg ring")));
    rings.dedup_by_key(|it| it.split_once("members").map(|it| it.1));
    let numbers = BTreeSet::from_iter(rings.iter().filter_map(|it| number_in(it)));
    let renumber = |line: &String| match number_in(line) {
        Some(it) => {
            line.replace(&format!("#{it} "), &format!("#{} ", numbers.range(..=it).count()))
        }
        None => line.clone(),
    };
    LIBRARIES
        .iter()
        .flat_map(|library| callbacks.iter().filter(move |it| it.starts_with(library)))
        .map(renumber)
        .collect()
}

/// Corosync now and then forms a ring again with the same members.
fn drop_repeated_rings(lines: &mut Vec<String>) {
    let (mut told, mut ring) = (BTreeSet::new(), None);
    lines.retain(|line| {
        ring = number_in(line).or(ring);
        let kind = (line.split(' ').next().map(String::from), line.contains("quorate"));
        line.starts_with("cpg change")
            || line.starts_with("cpg message")
            || told.insert((kind, ring))
    });
}

/// A process is known by its client's place.
fn trace(stack: Stack) -> Result<Vec<String>> {
    let mut all = Vec::new();
    super::on(stack, |cluster, _daemons| {
        let clients = record(cluster)?;
        let anonymise = |line| {
            clients
                .iter()
                .enumerate()
                .fold(line, |line: String, it| line.replace(&it.1.name, &format!("client{}", it.0)))
        };
        for client in &clients {
            let mut lines = arrange(&client.callbacks);
            if stack == COROSYNC {
                drop_repeated_rings(&mut lines);
            }
            all.extend(lines.into_iter().map(|it| anonymise(format!("{}: {it}", client.name))));
        }
        Ok(())
    })?;
    Ok(all)
}

#[test]
fn joins_leaves_deaths_a_partition_a_merge_and_a_crash_look_as_on_corosync() -> Result<()> {
    let corosync = thread::spawn(|| trace(COROSYNC));
    let (ours, theirs) = (trace(Stack::Hidra), corosync.join().unwrap()?);
    let ours = ours?;
    assert!(
        ours == theirs,
        "--- HIDRA\n{}\n--- Corosync\n{}\n",
        ours.join("\n"),
        theirs.join("\n")
    );
    println!("{} callbacks are the same.", ours.len());
    Ok(())
}
