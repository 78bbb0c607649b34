//! Ports under mistakes, other users and teardown, with two processors and the heap checks on.

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, Node, Receiver, Timing, PATIENCE};
use hidra_lab::{repetitions, Lab, Process, Signal};

/// Node 1 breaks the tie, so it goes on whatever befalls node 2.
static TWO: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(2).cpus(2).slub_debug(), Timing::PATIENT));

/// Starts service 7, which returns every message.
fn echo(node: Node) -> Result<Process> {
    let mut echo = node.spawn("exec hidra-traffic echo --service 7")?;
    echo.next_line(PATIENCE)?;
    Ok(echo)
}

/// Waits until a node has no port, and no byte waits there.
fn await_no_ports(node: Node) -> Result<()> {
    eventually(&format!("node {} to have no port", node.id), || {
        let waiting = node.counter("/inbound_bytes")? + node.counter("/outbound_bytes")?;
        Ok((waiting == 0 && node.sh("exec hidractl ports --json")?.trim() == "[]").then_some(()))
    })
}

/// Runs a scenario, which must leave nothing behind once its programs are gone.
fn run(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    TWO.run(|cluster| {
        scenario(cluster)?;
        cluster.restore()?;
        cluster.nodes().try_for_each(await_no_ports)
    })
}

#[test]
fn each_mistake_has_its_own_errno_and_loses_nothing() -> Result<()> {
    run(|cluster| {
        let _echo = echo(cluster.node(1))?;
        cluster.node(2).install("port_errors")?;
        cluster.node(2).sh("port_errors").map(drop)
    })
}

/// Has a user try to join the group `shared`. Returns the answer, and the program that stays in.
fn join_as(node: Node, user: &str) -> Result<(String, Process)> {
    let as_user = format!("setpriv --reuid {user} --regid {user} --init-groups");
    let mut member = node.spawn(&format!("exec {as_user} member shared"))?;
    Ok((member.next_line(PATIENCE)?.text, member))
}

#[test]
fn only_permitted_users_open_ports_and_a_group_is_one_users() -> Result<()> {
    run(|cluster| {
        let (elsewhere, node) = (cluster.node(1), cluster.node(2));
        cluster.nodes().try_for_each(|node| node.install("member"))?;
        assert_eq!(join_as(node, "alice")?.0, "open EACCES");
        let config = cluster.config_file();
        node.sh(&format!(r#"sed -i '1i port_group = "hidra"' {config}; hidractl down"#))?;
        cluster.restore()?;

        assert_eq!(join_as(node, "carol")?.0, "open EACCES");
        let (answer, alice) = join_as(node, "alice")?;
        assert_eq!(answer, "joined");
        assert_eq!(join_as(node, "bob")?.0, "join EACCES");
        // The group is hers on her node only, and she may be in it twice.
        for (node, user) in [(elsewhere, "root"), (node, "alice")] {
            let (answer, member) = join_as(node, user)?;
            assert_eq!(answer, "joined");
            member.wait(PATIENCE)?.success()?;
        }

        alice.wait(PATIENCE)?.success()?;
        eventually("the group to be empty", || {
            Ok((node.sh("exec hidractl groups --json")?.trim() == "[]").then_some(()))
        })?;
        assert_eq!(join_as(node, "bob")?.0, "joined");
        node.sh(&format!("sed -i 1d {config}; hidractl down")).map(drop)
    })
}

#[test]
fn loads_and_unloads_under_data_traffic() -> Result<()> {
    let cycles = repetitions(6, 20);
    run(|cluster| {
        let (before, subject) = (cluster.agree_on_all()?, cluster.node(2));
        let mut mesh = Mesh::start(cluster, "0..256KiB")?;
        for _ in 0..cycles {
            mesh.await_more(50)?;
            // The node is still up, with messages on their way in both directions.
            drop(mesh.remove(2));
            subject.sh("until rmmod hidra 2>/dev/null; do :; done; [ ! -e /dev/hidra ]")?;
            cluster.revive(2)?;
            mesh.add(2)?;
        }
        mesh.await_more(50)?;
        mesh.finish(&[])?;

        let after = cluster.agree_on_all()?;
        assert_eq!(after.member(1), before.member(1));
        assert_eq!(after.member(2).incarnation, before.member(2).incarnation + cycles);
        Ok(())
    })
}

/// Starts what `programs/blocked.c` sends to.
fn serve_blocked(cluster: &Cluster) -> Result<(Process, Receiver)> {
    cluster.node(2).install("blocked")?;
    let deaf = cluster.node(1).receive("--service 9")?;
    deaf.signal(Signal::SIGSTOP);
    Ok((echo(cluster.node(1))?, deaf))
}

#[test]
fn closing_races_blocked_senders_and_receivers() -> Result<()> {
    run(|cluster| {
        let _services = serve_blocked(cluster)?;
        cluster.node(2).sh("blocked port-close 30; blocked close 30").map(drop)
    })
}

#[test]
fn a_wait_outlasts_being_stopped_and_continued() -> Result<()> {
    run(|cluster| {
        let (node, _services) = (cluster.node(2), serve_blocked(cluster)?);
        let mut blocked = node.spawn("exec blocked wait 1")?;
        assert_eq!(blocked.next_line(PATIENCE)?.text, "blocked");
        node.sh(&format!(
            "kill -STOP {0}
            while grep -h ^State /proc/{0}/task/*/status | grep -qv stopped; do :; done
            kill -CONT {0}",
            blocked.pid()
        ))?;
        // No handler ran, so the waits must end with the port, and not with EINTR.
        node.down()?;
        blocked.wait(PATIENCE)?.success()?;
        Ok(())
    })
}

#[test]
fn down_and_rmmod_race_blocked_senders_and_receivers() -> Result<()> {
    run(|cluster| {
        let (node, _services) = (cluster.node(2), serve_blocked(cluster)?);
        for is_killed in [false, true].repeat(3) {
            let mut blocked = node.spawn("exec blocked wait 1")?;
            assert_eq!(blocked.next_line(PATIENCE)?.text, "blocked");
            assert_ne!(node.run("rmmod hidra")?.status, 0, "a module in use was unloaded");

            let unloading = node.spawn("until rmmod hidra 2>/dev/null; do :; done")?;
            if is_killed {
                blocked.signal(Signal::SIGKILL);
                assert_eq!(blocked.wait(PATIENCE)?.status, 128 + Signal::SIGKILL as i32);
            } else {
                node.down()?;
                blocked.wait(PATIENCE)?.success()?;
            }
            unloading.wait(PATIENCE)?.success()?;
            cluster.restore()?;
        }
        Ok(())
    })
}
