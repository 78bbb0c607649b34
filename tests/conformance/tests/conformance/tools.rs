//! `hidractl`, unchanged on either backend.

use anyhow::Result;
use hidra::PortOptions;
use hidra_conformance::{until, Cluster, Election, Got};
use nix::sys::signal::Signal;
use serde_json::json;

#[test]
fn each_command_says_which_backend_it_is_on() -> Result<()> {
    let cluster = Cluster::start()?;
    assert_eq!(cluster.ask(1, "status")?["backend"], json!(cluster.backend()));
    for line in ["status", "ping 2 --count 1", "ports", "groups", "stats", "history", "down"] {
        let output = cluster.hidractl(1)?.args(line.split(' ')).output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        let names_it = text.contains(&cluster.backend().to_string());
        assert!(output.status.success() && names_it, "{line}: {text}");
    }
    Ok(())
}

#[test]
fn ping_reaches_the_members_only() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    for id in [1, 2] {
        let report = cluster.ask(1, &format!("ping {id} --count 3 --interval 1ms --timeout 90"))?;
        assert_eq!([&report["node"], &report["backend"]], [&json!(id), &json!(cluster.backend())]);
        assert_eq!(report["round_trips_ns"].as_array().map(Vec::len), Some(3));
    }
    assert!(cluster.ask(1, "ping 3").unwrap_err().to_string().contains("not in the view"));
    Ok(())
}

#[test]
fn ports_and_groups_are_listed() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut port = cluster.port_with(2, PortOptions::default().service(7))?;
    port.join("crew")?;
    let Got::Joined(address, stamp) = port.take()? else { panic!("it did not join") };

    let expected = json!([{
        "address": address, "service": 7, "pid": std::process::id(),
        "uid": nix::unistd::geteuid().as_raw(), "inbound_bytes": 0, "outbound_bytes": 0,
        "check_in_ms": null, "fenced": null,
    }]);
    assert_eq!(cluster.ask(2, "ports")?, expected);
    let expected = json!([{ "group": "crew", "address": address, "stamp": stamp }]);
    until("node 3 to list the group", || Ok(cluster.ask(3, "groups")? == expected))?;
    drop(port);
    until("the port to go", || Ok(cluster.ask(2, "ports")? == json!([])))
}

#[test]
fn elect_fails_over_with_a_growing_token() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut election = Election::start(&cluster)?;
    assert_eq!(election.next_reign()?.node, 1);
    election.signal(1, Signal::SIGKILL)?;
    assert_eq!(election.next_reign()?.node, 2);
    cluster.down(2)?;
    assert_eq!(election.next_reign()?.node, 3);

    // Node 2's contender has waited for its node, and is next in line.
    cluster.up(2)?;
    election.signal(3, Signal::SIGTERM)?;
    assert_eq!(election.next_reign()?.node, 2);
    Ok(())
}
