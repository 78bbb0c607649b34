//! Fencing with the drivers of real machines, on QEMU's models of them. See `make test-watchdogs`.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Timing, PATIENCE, WATCHDOG_TIMEOUT};
use hidra_lab::{slowdown, Backend, Builder, Lab, Watchdog};

/// Intel's timer gets half of the timeout, which has to span four leases.
const TIMING: Timing = Timing::Millis { heartbeat: 50, lease: 1000 };

fn pair(watchdog: Watchdog) -> Builder {
    Lab::builder().backend(Backend::Emulated).nodes(2).watchdog_of(watchdog)
}

/// Strikes node 2, and checks that its hardware resets it within the charter's timeout of its last
/// feed, and before node 1's step.
fn assert_is_reset_in_time(cluster: &Cluster, fault: impl FnOnce() -> Result<()>) -> Result<()> {
    cluster.restore()?;
    let mut step = cluster.node(1).spawn("exec hidractl step 1 --after-fencing -- echo 2>&1")?;
    step.next_line(PATIENCE)?;
    fault()?;
    let began = step.next_line(PATIENCE)?.arrived;
    cluster.agree(&[1])?;
    let reset = cluster.lab().await_watchdog_reset(2, PATIENCE)?;
    // The step waits two timeouts, of which one is for a feed that comes late.
    let margin = began.saturating_duration_since(reset);
    assert!(margin > WATCHDOG_TIMEOUT * slowdown(), "the step began {margin:?} after the reset");
    Ok(())
}

fn assert_fences(cluster: &Cluster) -> Result<()> {
    assert_is_reset_in_time(cluster, || cluster.partition(&[&[1], &[2]]))?;
    assert_is_reset_in_time(cluster, || {
        let panic = "sync; echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger";
        // Dropping the process would kill it.
        std::mem::forget(cluster.node(2).spawn(panic)?);
        Ok(())
    })
}

#[test]
fn ich9_resets_at_its_second_expiry_and_is_set_for_that() -> Result<()> {
    let cluster = Cluster::boot(pair(Watchdog::Ich9), TIMING)?;
    assert_fences(&cluster)?;
    let too_short = r#"hidractl down
        sed 's/^timeout.*/timeout = "4s"/; s/^lease.*/lease = "400ms"/' /etc/hidra/hidra.toml >/etc/hidra/b.toml
        hidractl up --config /etc/hidra/b.toml"#;
    cluster.node(1).refuses(too_short, &["need at least 6s"])
}

#[test]
fn ipmi_is_refused_unless_it_resets_in_time_after_a_panic_too() -> Result<()> {
    let cluster = Cluster::boot(pair(Watchdog::Ipmi), TIMING)?;
    assert_fences(&cluster)?;
    for (parameter, value) in [("panic_wdt_timeout", "255"), ("action", "none")] {
        let script = format!(
            "hidractl down; echo {value} >/sys/module/ipmi_watchdog/parameters/{parameter}; hidractl up"
        );
        cluster.node(1).refuses(&script, &[&format!("{parameter} is {value}")])?;
    }
    Ok(())
}
