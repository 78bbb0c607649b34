//! Data at full speed, under the default timing: it must cost neither a member nor the memory.

use std::time::{Duration, Instant};

use anyhow::{bail, Context, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, Timing};
use hidra_lab::{extra_mib, repetitions, Lab, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().memory_mib(384), Timing::Default));

const MIB: u64 = 1 << 20;
/// What docs/transport.md allows for one port's unread messages.
const PORT_BOUND: u64 = 64 * MIB;
/// It also says that the allocator may round each message up to a power of two.
const ROUNDED_PORT_BOUND: u64 = 2 * PORT_BOUND;
/// From each of two nodes. At 1 MiB each, together they would take twice the bound.
const STREAMS: usize = 64;
/// A second's worth under the default timing, which makes them a clock that a stalled host stops.
const HEARTBEATS: u64 = 40;

/// Runs a scenario. If it fails, says how late the heartbeats were, which shows a stalled host.
fn run(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        scenario(cluster).with_context(|| {
            let lateness = Vec::from_iter(cluster.nodes().map(|node| node.worst_lateness().ok()));
            format!("the nodes' worst lateness was {lateness:?}, against a lease of 250ms")
        })
    })
}

#[test]
fn a_flood_causes_no_view_change() -> Result<()> {
    run(|cluster| {
        let before = cluster.agree_on_all()?;
        let mut mesh = Mesh::start(cluster, "0..1MiB")?;
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(repetitions(15, 60)) {
            mesh.await_more(50)?;
            cluster.expect_no_view_change(&before)?;
        }
        mesh.finish(&[1, 2, 3])?;
        cluster.expect_no_view_change(&before)
    })
}

#[test]
fn hogs_of_the_processor_and_memory_cause_no_exclusion() -> Result<()> {
    THREE.run(|cluster| cluster.overload(Duration::from_secs(10)).map(drop))
}

/// Floods a port on node 1 from many ports of the others, while its owner is stopped.
fn flood_a_port_that_is_never_read(cluster: &Cluster, sizes: &str) -> Result<()> {
    let (target, flooders) = (cluster.node(1), [2, 3].map(|id| cluster.node(id)));
    let (before, terms) = (cluster.agree_on_all()?, format!("--service 9 --sizes {sizes}"));
    let mut owner = target.receive(&terms)?;
    owner.signal(Signal::SIGSTOP);
    let idle_memory = target.kernel_memory()?.total;
    let senders = flooders.iter().map(|node| node.send(&[1; STREAMS], &terms));
    let mut senders = senders.collect::<Result<Vec<_>>>()?;

    let accepted = || flooders.iter().map(|it| it.counter("/messages_sent")).sum::<Result<u64>>();
    let queued = || flooders.iter().map(|it| it.counter("/outbound_bytes")).sum::<Result<u64>>();
    // The bound ends this loop if nothing else does, so only a standstill needs a time limit.
    let (unread, memory) = loop {
        let so_far = accepted()?;
        let is_held = eventually("the flood to go on, or to fill the port", || {
            target.await_growth("/received/ping", HEARTBEATS)?;
            // Past half the bound, it is the port's limit that holds them, and not each stream's.
            let is_full = target.counter("/inbound_bytes")? > PORT_BOUND / 2;
            let is_still = queued()? == 0 && accepted()? == so_far;
            Ok((is_full || accepted()? > so_far).then_some(is_full && is_still))
        })?;
        let unread = target.counter("/inbound_bytes")?;
        let memory = target.kernel_memory()?.total.saturating_sub(idle_memory);
        // The debug kernel pads each buffer, and keeps freed ones for a while.
        if unread > PORT_BOUND || memory > ROUNDED_PORT_BOUND + u64::from(extra_mib()) * MIB {
            bail!("{unread} unread bytes of size {sizes} take {memory} of the kernel's memory");
        }
        if is_held {
            break (unread, memory);
        }
    };
    println!("{unread} unread bytes of size {sizes} take {memory} of the kernel's memory");
    assert!(memory > unread / 2, "/proc/meminfo does not show the messages");

    let mut neighbour = target.receive("--sizes 0..1MiB")?;
    let sent = flooders[0].send(&[1], "--sizes 0..1MiB --count 200")?.finish()?;
    assert_eq!(neighbour.await_whole(&sent)?, 1);
    neighbour.finish()?;
    assert_eq!(target.counter("/inbound_bytes")?, unread);

    // Holding back is not dropping.
    senders.iter_mut().for_each(|sender| sender.stop());
    let sent = senders.into_iter().map(|it| it.finish()).collect::<Result<Vec<_>>>()?.concat();
    owner.signal(Signal::SIGCONT);
    assert_eq!(owner.await_whole(&sent)?, sent.len());
    assert_eq!(target.counter("/inbound_bytes")?, 0);
    owner.finish()?;
    cluster.expect_no_view_change(&before)
}

#[test]
fn a_port_that_is_never_read_holds_back_large_messages() -> Result<()> {
    run(|cluster| flood_a_port_that_is_never_read(cluster, "64KiB"))
}

#[test]
fn a_port_that_is_never_read_holds_back_mixed_sizes() -> Result<()> {
    run(|cluster| flood_a_port_that_is_never_read(cluster, "0..64KiB"))
}

#[test]
fn a_slow_node_that_keeps_restarting_harms_nobody_else() -> Result<()> {
    run(|cluster| {
        // It is the master whenever it is in, so each restart moves that role twice.
        let (slow, steady) = (cluster.node(1), [2, 3]);
        let before = cluster.agree_on_all()?;
        slow.sh("modprobe sch_tbf
            tc qdisc add dev eth0 root tbf rate 4mbit burst 4kb latency 50ms")?;
        let mut mesh = Mesh::start(cluster, "2KiB..64KiB")?;

        let restarts = repetitions(4, 10);
        for restart in 0..restarts {
            let is_abrupt = restart % 2 == 1;
            if is_abrupt {
                cluster.lab().switch().partition(&[&[1], &steady])?;
            }
            slow.down()?;
            cluster.lab().switch().heal();
            slow.up()?;
            cluster.agree_on_all()?;
            mesh.await_more(10)?;
        }
        mesh.finish(&steady)?;

        let shaper = slow.sh("tc -s qdisc show dev eth0; tc qdisc delete dev eth0 root")?;
        assert!(shaper.contains("tbf") && !shaper.contains("overlimits 0"), "{shaper}");
        let after = cluster.agree_on_all()?;
        assert_eq!(after.member(1).incarnation, before.member(1).incarnation + restarts);
        for id in steady {
            if after.member(id) != before.member(id) {
                bail!("node {id} was excluded: {before:?}, then {after:?}");
            }
        }
        Ok(())
    })
}
