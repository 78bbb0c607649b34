//! Fencing with a hardware watchdog, last goodbyes, and the example module.
//!
//! Each cluster has two guests. Node 1 breaks the tie, so it goes on whatever befalls node 2.

use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Node, Timing, PATIENCE, WATCHDOG_TIMEOUT};
use hidra_lab::{slowdown, Builder, Lab, Process, State};

static PAIR: Fixture = Fixture(|| Cluster::boot(pair(), Timing::PATIENT));

const WATCHDOG_STATE: &str = "cat /sys/class/watchdog/watchdog0/state";

fn pair() -> Builder {
    Lab::builder().nodes(2).watchdog()
}

fn timeout() -> Duration {
    WATCHDOG_TIMEOUT * slowdown()
}

/// Node 1, waiting to take over from node 2 with a step that comes after fencing.
struct Successor<'a> {
    cluster: &'a Cluster,
    step: Process,
    since: u32,
}

impl<'a> Successor<'a> {
    fn register(cluster: &'a Cluster) -> Result<Self> {
        let since = cluster.restore()?.view;
        let script = r#"exec hidractl step 10 --after-fencing --deadline 90s 2>&1 \
            -- sh -c 'echo "left $HIDRA_LEFT"'"#;
        let mut step = cluster.node(1).spawn(script)?;
        let greeting = step.next_line(PATIENCE)?.text;
        ensure!(greeting.contains("registered"), "{greeting}");
        Ok(Self { cluster, step, since })
    }

    /// Checks that node 2 left for `cause`, and says when the step began, by the host's clock.
    fn await_takeover(mut self, cause: &str) -> Result<Instant> {
        let line = self.step.next_line(PATIENCE)?;
        assert_eq!(line.text, "left 2");
        self.cluster.agree(&[1])?;
        assert_eq!(self.cluster.node(1).departure_of(2, self.since)?.cause, cause);
        Ok(line.arrived)
    }

    fn assert_takes_over_after_the_reset(self, cause: &str) -> Result<()> {
        let lab = self.cluster.lab();
        let began = self.await_takeover(cause)?;
        let reset = lab.await_watchdog_reset(2, PATIENCE)?;
        assert!(reset < began, "the step began {:?} before the reset", reset - began);
        println!("{cause}: the step began {:?} after the reset", began - reset);
        Ok(())
    }
}

#[test]
fn a_node_that_is_cut_off_is_reset_before_the_step() -> Result<()> {
    PAIR.run(|cluster| {
        let successor = Successor::register(cluster)?;
        cluster.lab().switch().partition(&[&[1], &[2]])?;
        successor.assert_takes_over_after_the_reset("silence")
    })
}

#[test]
fn a_node_that_learns_of_its_exclusion_is_reset_whatever_is_tried() -> Result<()> {
    PAIR.run(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(2));
        let script = r#"echo ready
            until hidractl status --json | grep -q '"fenced"'; do :; done
            hidractl down
            ! hidractl up 2>/dev/null || exit 1
            ! rmmod hidra 2>/dev/null || exit 1"#;
        let mut operator = node.spawn(&format!("{script}; {WATCHDOG_STATE}"))?;
        operator.next_line(PATIENCE)?;
        lab.switch().partition(&[&[1], &[2]])?;
        cluster.agree(&[1])?;
        lab.switch().heal();
        assert_eq!(operator.next_line(PATIENCE)?.text, "active");
        Ok(lab.await_watchdog_reset(2, PATIENCE).map(drop)?)
    })
}

#[test]
fn down_stops_the_watchdog_and_the_step_does_not_wait() -> Result<()> {
    PAIR.run(|cluster| {
        let node = cluster.node(2);
        for command in ["hidractl down", "rmmod hidra"] {
            let successor = Successor::register(cluster)?;
            assert_eq!(node.sh(WATCHDOG_STATE)?, "active\n");
            let asked = Instant::now();
            assert_eq!(node.sh(&format!("{command}; {WATCHDOG_STATE}"))?, "inactive\n");
            // A wait for the reset would have lasted at least this long.
            assert!(successor.await_takeover("goodbye")? < asked + 2 * timeout());
        }
        // The hardware agrees with what sysfs says of it.
        node.sh(&format!("sleep {}", timeout().as_secs() + 1))?;
        assert_eq!(cluster.lab().watchdog_reset(2)?, None);
        Ok(())
    })
}

#[test]
fn a_failed_node_is_reset_although_its_namespace_is_gone() -> Result<()> {
    PAIR.run(|cluster| {
        let node = cluster.node(2);
        node.install("watchdog_abi")?;
        let seconds = timeout().as_secs();
        let state = node.sh(&format!(
            "hidractl down
            modprobe veth
            unshare -n sh -ec 'ip link add eth0 up type veth; watchdog_abi {seconds}'
            ! rmmod hidra 2>/dev/null || exit 1
            {WATCHDOG_STATE}"
        ))?;
        assert_eq!(state, "active\n");
        Ok(cluster.lab().await_watchdog_reset(2, PATIENCE).map(drop)?)
    })
}

#[test]
fn a_node_whose_watchdog_disappears_goes_down_and_is_reset_all_the_same() -> Result<()> {
    PAIR.run(|cluster| {
        let node = cluster.node(2);
        let successor = Successor::register(cluster)?;
        node.remove_watchdog()?;
        let status = node.await_status("down", |it| it.down_reason.is_some())?;
        assert_eq!(status.down_reason.as_deref(), Some("no_watchdog"));
        successor.await_takeover("goodbye")?;
        assert_eq!(cluster.lab().state(2)?, State::Stopped);
        Ok(())
    })
}

#[test]
fn a_reboot_says_goodbye() -> Result<()> {
    PAIR.run(|cluster| {
        let since = cluster.agree_on_all()?.view;
        // Forced, so that no program has a say.
        let _reboot = cluster.node(2).spawn("sync; reboot -f")?;
        cluster.agree(&[1])?;
        assert_eq!(cluster.node(1).departure_of(2, since)?.cause, "goodbye");
        let is_stopped = || Ok((cluster.lab().state(2)? == State::Stopped).then_some(()));
        eventually("the reboot", is_stopped)
    })
}

/// It has a lab of its own, since a fixture takes a panic for a failure.
#[test]
fn a_kernel_that_panics_and_hangs_says_goodbye_if_it_can_and_is_reset() -> Result<()> {
    let cluster = Cluster::boot(pair().cpus(2).two_links(), Timing::PATIENT)?;
    for (dead_links, cause) in [("eth0", "goodbye"), ("eth0 eth1", "silence")] {
        let successor = Successor::register(&cluster)?;
        let _crash = cluster.node(2).spawn(&format!(
            "sync
            echo 0 >/proc/sys/kernel/panic
            for nic in {dead_links}; do ip link set $nic down; done
            echo c >/proc/sysrq-trigger"
        ))?;
        successor.assert_takes_over_after_the_reset(cause)?;
    }

    // The last words of a panic show that the goodbye did not hang it.
    let console = cluster.lab().console(2)?;
    assert_eq!(console.matches("end Kernel panic - not syncing: sysrq").count(), 2, "{console}");
    assert!(!console.contains("WARNING:") && !console.contains("BUG"), "{console}");
    assert!(cluster.lab().kernel_warnings()?.iter().all(|warning| warning.node == 2));
    cluster.node(1).history().map(drop)
}

fn await_example(node: Node, command: &str, expected: &str) -> Result<()> {
    let script = format!("cd /sys/kernel/hidra_example; {command}");
    let look = || Ok(node.sh(&script)?.lines().any(|line| line.ends_with(expected)).then_some(()));
    eventually(&format!("{expected:?} from `{command}`"), look)
}

#[test]
fn another_module_reads_the_view_and_the_lease_and_takes_part_in_a_step() -> Result<()> {
    PAIR.run(|cluster| {
        let node = cluster.node(1);
        assert_ne!(node.run("insmod /lib/modules/hidra_example.ko step=0")?.status, 0);
        node.sh("insmod /lib/modules/hidra_example.ko step=7")?;
        await_example(node, "cat view", &format!("{}: 1 2", cluster.agree_on_all()?.view))?;
        await_example(node, "cat may_serve", "1")?;
        assert_ne!(node.run("rmmod hidra")?.status, 0);

        // A program holds up the step after the module's, so the view is not open.
        let mut later = node.register(8, PATIENCE, "")?;
        cluster.node(2).down()?;
        let view = later.await_turn()?;
        let log = node.sh("dmesg")?;
        assert!(log.contains(&format!("hidra_example: view {view}, members 0x1\n")), "{log}");
        assert!(
            log.contains(&format!("hidra_example: step 7 of view {view}, left 0x2\n")),
            "{log}"
        );
        let files = node.sh("cd /sys/kernel/hidra_example; cat view may_serve")?;
        assert_eq!(files, format!("{view}: 1\n0\n"));
        later.retire()?;
        await_example(node, "cat may_serve", "1")?;

        // Had the module not dropped its step, the node would leave with it.
        node.sh("rmmod hidra_example")?;
        cluster.node(2).up()?;
        cluster.agree_on_all().map(drop)
    })
}
