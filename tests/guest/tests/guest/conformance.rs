//! The conformance suite, which `cargo test` runs on `hidrad`, on four nodes of the module.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Timing};
use hidra_lab::{Built, Lab, Signal};
use serde_json::Value;

static ONE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(1).memory_mib(768), Timing::PATIENT));

/// For the whole suite. It only bounds a failing test.
const PATIENCE: Duration = Duration::from_secs(1800);

/// Its tests take turns on the nodes and mostly wait, so several guests share them.
const SHARDS: usize = 6;

#[test]
fn the_module_conforms() -> Result<()> {
    let suite = &Built::by("test --no-run --test=conformance")?.executable("conformance")?;
    thread::scope(|scope| {
        let shards =
            Vec::from_iter((0..SHARDS).map(|it| scope.spawn(move || run_shard(suite, it))));
        shards.into_iter().try_for_each(|shard| shard.join().unwrap())
    })
}

fn run_shard(suite: &Path, shard: usize) -> Result<()> {
    ONE.run(|guest| {
        guest.lab().put_file(1, suite, "/tmp/conformance")?;
        guest.in_namespaces(4, Timing::PATIENT, |cluster| {
            guest.node(1).sh("ip link add second up type bridge")?;
            for node in cluster.nodes() {
                node.sh(&format!(
                    "ip link add eth1 up address 02:00:00:00:01:0{id} type veth peer second{id} netns 1
                    nsenter -t 1 -n ip link set second{id} up master second",
                    id = node.id
                ))?;
            }
            let names = cluster.nodes().filter_map(|node| node.namespace());
            let paths = Vec::from_iter(names.map(|name| format!("/run/netns/{name}"))).join(" ");
            let script =
format!(
                "export HIDRA_CONFORMANCE_NAMESPACES='{paths}'
                tests=$(conformance --list --format=terse --skip daemon:: --skip idl:: |
                    awk -F ': ' 'NR % {SHARDS} == {shard} {{ print $1 }}')
                exec conformance --test-threads=1 --exact $tests"
            );
            let output = guest.node(1).spawn(&script)?.wait(PATIENCE)?;
            println!("{}", output.stdout);
            ensure!(!output.success()?.contains(" 0 passed"), "the suite ran no test");
            guest.node(1).sh("ip link delete second").map(drop)
        })
    })
}

/// Only a guest has an MTU to lower.
#[test]
fn hidrad_finds_the_size_that_passes_without_fragments() -> Result<()> {
    ONE.run(|guest| {
        let node = guest.node(1);
        let on = |id: u32, command: &str| {
            format!("cd /tmp/narrow; HIDRA_SOCKET={id}.sock HIDRA_CONFIG=hidra.toml exec {command}")
        };
        for (host, headers) in [("127.0.0.1", 28), ("[::1]", 48)] {
            node.sh("ip link set lo up mtu 1400; mkdir /tmp/narrow")?;
            node.sh(&on(1, &format!("hidractl init --name narrow '{host}:7400' '{host}:7402'")))?;
            let daemons = [node.spawn(&on(1, "hidrad"))?, node.spawn(&on(2, "hidrad"))?];
            for id in [1, 2] {
                let answers = || Ok((node.run(&on(id, "hidractl"))?.status == 0).then_some(()));
                eventually("hidrad to answer", answers)?;
                node.sh(&on(id, &format!("hidractl up --node {id} --state {id}.state")))?;
            }
            for (mtu, is_narrow) in [(1400, true), (1500, false)] {
                node.sh(&format!("ip link set lo mtu {mtu}"))?;
                eventually(&format!("a path of {mtu} bytes to {host}"), || {
                    let paths: Value = node.sh(&on(1, "hidractl --json links"))?.parse()?;
                    let is_found = paths[0]["frame_bytes"] == mtu - headers;
                    Ok((is_found && paths[0]["narrow"] == is_narrow).then_some(()))
                })?;
            }
            for daemon in daemons {
                daemon.signal(Signal::SIGTERM);
                daemon.wait(PATIENCE)?.success()?;
            }
            node.sh("ip link set lo mtu 65536; rm -r /tmp/narrow")?;
        }
        Ok(())
    })
}

/// Only a guest has other users to try.
#[test]
fn hidrad_needs_no_privilege_and_permits_users_as_the_module_does() -> Result<()> {
    ONE.run(|guest| {
        let node = guest.node(1);
        let by = |user: &str, command: &str| {
            format!(
                "export HIDRA_SOCKET=/tmp/daemon/socket HIDRA_CONFIG=/tmp/daemon/hidra.toml
                exec setpriv --reuid {user} --regid {user} --init-groups {command}"
            )
        };
        node.sh("ip link set lo up; mkdir -m 755 /tmp/daemon; chown alice /tmp/daemon")?;
        node.sh(&by("alice", "hidractl init --name solo 127.0.0.1:7400"))?;
        node.sh(r#"sed -i '1i port_group = "hidra"' /tmp/daemon/hidra.toml"#)?;
        let daemon = node.spawn(&by("alice", "hidrad"))?;
        let answers = || Ok((node.run(&by("carol", "hidractl status"))?.status == 0).then_some(()));
        eventually("hidrad to answer anybody", answers)?;

        node.refuses(&by("alice", "hidractl up"), &["node.state", "--state"])?;
        node.sh(&by("alice", "hidractl up --state /tmp/daemon/state"))?;
        node.sh(&by("carol", "hidractl wait"))?;
        node.sh(&by("carol", "hidractl links"))?;
        for command in ["hidractl ping 1 --count 1", "hidractl ports", "hidractl groups"] {
            node.sh(&by("bob", command))?;
            node.refuses(&by("carol", command), &["no permission", "port_group"])?;
        }
        node.sh(&by("bob", "hidractl elect job -- true"))?;
        for command in ["hidractl down", "hidractl step 1 -- true"] {
            node.refuses(&by("bob", command), &["no permission", "the daemon's own user"])?;
        }
        node.sh(&by("root", "hidractl down"))?;

        daemon.signal(Signal::SIGTERM);
        daemon.wait(PATIENCE)?.success()?;
        node.sh("rm -r /tmp/daemon").map(drop)
    })
}
