//! What operators do by mistake or by habit, and users who share a node.

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Node, Timing, PATIENCE};
use hidra_lab::{Lab, Process, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));
static QUICK: Fixture =
    Fixture(|| Cluster::boot(Lab::builder(), Timing::Millis { heartbeat: 50, lease: 500 }));

const CONFIG: &str = "/etc/hidra/hidra.toml";
const KEYS: &str = "/etc/hidra/hidra.key";

/// Runs `script` at a step, once nodes have left.
fn recover(node: Node, options: &str, script: &str) -> Result<Process> {
    let script = format!(r#"[ -n "$HIDRA_LEFT" ] || exit 0; echo "left $HIDRA_LEFT"; {script}"#);
    let mut step =
        node.spawn(&format!("exec hidractl step 5 {options} 2>&1 -- sh -c '{script}'"))?;
    step.next_line(PATIENCE)?;
    Ok(step)
}

fn next_run(step: &mut Process) -> Result<String> {
    eventually("a run", || {
        Ok(Some(step.next_line(PATIENCE)?.text).filter(|it| it.starts_with("left")))
    })
}

fn retire(step: Process) -> Result<()> {
    step.signal(Signal::SIGTERM);
    Ok(step.wait(PATIENCE)?.success().map(drop)?)
}

#[test]
fn a_step_that_fails_or_is_late_runs_again_before_the_view_opens() -> Result<()> {
    THREE.run(|cluster| {
        let script = "mkdir once || { mkdir twice || exit 0; exec sleep 600; }; exit 1";
        let mut step = recover(cluster.node(1), "--deadline 3s", script)?;
        cluster.node(3).down()?;
        cluster.agree(&[1, 2])?;
        cluster.node(1).sh("rmdir once twice")?;
        for _ in 0..3 {
            assert_eq!(next_run(&mut step)?, "left 3");
        }
        retire(step)
    })
}

#[test]
fn a_node_whose_step_keeps_failing_or_is_abandoned_leaves() -> Result<()> {
    THREE.run(|cluster| {
        for (script, reason) in [("exit 1", "step_missed"), ("exec sleep 600", "owner_died")] {
            let (node, other) = (cluster.node(1), cluster.node(2));
            let mut step = recover(node, "--deadline 1h", script)?;
            cluster.node(3).down()?;
            next_run(&mut step)?;
            if reason == "owner_died" {
                step.signal(Signal::SIGKILL);
            }
            let status = node.await_status("the end", |it| it.down_reason.is_some() || it.open)?;
            assert_eq!(status.down_reason.as_deref(), Some(reason));
            assert!(!other.status()?.open);
            step.signal(Signal::SIGTERM);
            step.wait(PATIENCE)?;

            // Its successor is told of what it left undone.
            let mut step = recover(node, "", "")?;
            node.up()?;
            assert_eq!(next_run(&mut step)?, "left 3");
            cluster.restore()?;
            retire(step)?;
        }
        Ok(())
    })
}

#[test]
fn no_process_of_a_step_outlives_its_failure_or_hidractl() -> Result<()> {
    THREE.run(|cluster| {
        for (ending, kills_hidractl) in [("exit 1", false), ("wait", true)] {
            let node = cluster.node(1);
            let script = format!("sleep 600 & echo $! >child; echo left behind; {ending}");
            let mut step = recover(node, "--on-miss carry-on --deadline 1h", &script)?;
            cluster.node(3).down()?;
            while next_run(&mut step)? != "left behind" {}
            if kills_hidractl {
                step.signal(Signal::SIGKILL);
            }
            let runs = "grep -s '^State:.[RSD]' /proc/$(cat child)/status || true";
            eventually("the child's end", || Ok(node.sh(runs)?.is_empty().then_some(())))?;
            step.signal(Signal::SIGTERM);
            step.wait(PATIENCE)?;

            // A success clears what the next test's step would be told.
            let step = recover(node, "", "")?;
            cluster.restore()?;
            retire(step)?;
        }
        Ok(())
    })
}

#[test]
fn a_step_after_fencing_is_refused_where_nothing_fences() -> Result<()> {
    THREE.run(|cluster| {
        let node = cluster.node(3);
        node.refuses(
            "timeout 20 hidractl step 5 --after-fencing -- true",
            &["needs a [watchdog]"],
        )?;
        node.down()?;
        let step = recover(node, "--after-fencing", "")?;
        node.refuses("hidractl up", &["needs a [watchdog]"])?;
        retire(step)
    })
}

#[test]
fn down_stops_the_elected_command_in_order_and_hands_over() -> Result<()> {
    THREE.run(|cluster| {
        let mut first = cluster.node(3).contend("")?;
        let token = first.await_start()?;
        let mut second = cluster.node(1).contend("")?;
        cluster.node(3).down()?;
        assert_eq!(first.finish()?, "saved\n");
        assert!(second.await_start()? > token);
        second.finish().map(drop)
    })
}

#[test]
fn a_signal_to_reload_reaches_the_elected_command() -> Result<()> {
    THREE.run(|cluster| {
        let mut service = cluster.node(1).contend("")?;
        service.await_start()?;
        service.signal(Signal::SIGHUP);
        service.expect("reloaded")?;
        assert_eq!(service.finish()?, "saved\n");
        Ok(())
    })
}

#[test]
fn an_older_file_changes_no_charter_unasked() -> Result<()> {
    THREE.run(|cluster| {
        let node = cluster.node(2);
        node.sh(&format!("cp {CONFIG} /etc/hidra/old.toml"))?;
        cluster.amend(1, "s/^heartbeat = .*/heartbeat = \"125ms\"/")?;
        let charter = node.status()?.charter;
        let reload = "hidractl reload --config /etc/hidra/old.toml";
        node.refuses(reload, &["old copy", "--revert"])?;
        assert_eq!(cluster.agree_on_all()?.charter, charter);
        node.sh(&format!("{reload} --revert"))?;
        assert!(cluster.agree_on_all()?.charter > charter);
        node.sh("hidractl reload --revert").map(drop)
    })
}

#[test]
fn the_node_that_missed_a_key_is_named() -> Result<()> {
    THREE.run(|cluster| {
        let edit = |stage| {
            let script = format!("hidractl keygen {stage} {KEYS} >&2; base64 {KEYS}");
            let script =
                format!("echo '{}' | base64 -d >{KEYS}; sync", cluster.node(1).sh(&script)?);
            cluster.nodes().try_for_each(|node| node.sh(&script).map(drop))
        };
        edit("--rotate")?;
        [1, 2].into_iter().try_for_each(|id| cluster.node(id).sh("hidractl reload").map(drop))?;
        let both = cluster.node(1).sh(&format!("base64 {KEYS}"))?;
        edit("--retire")?;
        cluster.node(1).refuses("hidractl reload", &["cut off node 3"])?;
        assert!(cluster.node(1).run("hidractl doctor")?.stdout.contains("not held by node 3"));
        assert!(cluster
            .node(3)
            .run("hidractl doctor")?
            .stdout
            .contains("other keys than the file"));

        let catch_up = format!(
            "cp -p {KEYS} new; echo '{both}' | base64 -d >{KEYS}; hidractl reload; cp new {KEYS}"
        );
        cluster.node(3).sh(&catch_up)?;
        cluster.nodes().try_for_each(|node| node.sh("hidractl reload").map(drop))
    })
}

#[test]
fn a_node_that_is_cut_off_lists_no_groups() -> Result<()> {
    QUICK.run(|cluster| {
        let node = cluster.node(3);
        let service = node.contend("")?;
        cluster.partition(&[&[3], &[1, 2]])?;
        cluster.agree(&[1, 2])?;
        // An earlier quarantine is over, although its time may not be.
        assert!(!node.sh("hidractl status")?.contains("quarantined until"));
        // A link counts as working for some probes after its last frame.
        let is_unheard = || Ok(node.sh("hidractl status")?.contains("force-quorum").then_some(()));
        eventually("the others' silence", is_unheard)?;
        node.refuses("hidractl groups", &["does not know", "force-quorum"])?;
        service.finish().map(drop)
    })
}

#[test]
fn a_node_in_quarantine_says_so() -> Result<()> {
    QUICK.run(|cluster| {
        let is_long = || {
            cluster.agree_on_all()?;
            cluster.lab().pause(3)?;
            cluster.agree(&[1, 2])?;
            cluster.lab().resume(3)?;
            let is_long = |event: &_| matches!(event, hidra_guest_tests::Event::Quarantined(it) if it.took_ns > 5_000_000_000);
            Ok(cluster.node(1).history()?.iter().any(is_long).then_some(()))
        };
        eventually("a long quarantine", is_long)?;
        cluster.node(3).await_growth("/sent/join", 5)?;
        let status = cluster.node(3).sh("hidractl status")?;
        assert!(status.contains("quarantined until") && !status.contains("force-quorum"), "{status}");
        // A restart of the others ends it.
        [1, 2].into_iter().try_for_each(|id| cluster.node(id).down())
    })
}

#[test]
fn a_greedy_user_keeps_neither_another_nor_its_own_service_from_starting() -> Result<()> {
    THREE.run(|cluster| {
        let node = cluster.node(1);
        node.install("greedy")?;
        node.sh(&format!(r#"sed -i '1i port_group = "hidra"' {CONFIG}; hidractl down"#))?;
        cluster.restore()?;
        let user = |uid| format!("/usr/bin/setpriv --reuid {uid} --regid 900 --clear-groups");
        let mut greedy = Vec::new();
        for (uid, share) in [(1000, "512 4778"), (1001, "256 2389")] {
            let mut process = node.spawn(&format!("ulimit -n 4096; exec {} greedy", user(uid)))?;
            assert_eq!(process.next_line(PATIENCE)?.text, share);
            greedy.push(process);
        }
        let alice = user(1000);
        node.refuses(&format!("{alice} hidra-kv get a"), &["its share"])?;
        let _server =
            node.spawn(&format!("exec {alice} hidra-kv serve --create --data-dir /tmp/alice"))?;
        eventually("the store", || Ok((node.run("hidra-kv put a 1")?.status == 0).then_some(())))?;
        greedy.into_iter().try_for_each(|it| it.wait(PATIENCE)?.success().map(drop))?;
        Ok(())
    })
}
