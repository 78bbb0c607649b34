//! Messages between guests arrive once, in order and intact, whatever the network does.

use std::time::Duration;

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, Sender, Timing};
use hidra_lab::{read_capture, Lab, Rule, ETHERNET_HEADER_BYTES};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));
static JUMBO: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(2).mtu(9000), Timing::PATIENT));

const DATA_ETHER_TYPE: u16 = 0x88B6;

fn spoil_the_network(cluster: &Cluster) -> Result<()> {
    let reordering = Rule::delay(Duration::ZERO, Duration::from_millis(2));
    for rule in [Rule::loss(10.0), Rule::duplication(10.0), reordering] {
        cluster.lab().switch().add_rule_everywhere(rule)?;
    }
    Ok(())
}

/// Has every node send `count` messages to every other over a bad network.
fn all_to_all(cluster: &Cluster, sizes: &str, count: u64) -> Result<()> {
    let (switch, ids) = (cluster.lab().switch(), Vec::from_iter(cluster.lab().nodes()));
    let resent = || cluster.nodes().map(|node| node.counter("/retransmissions"));
    let resent_before = resent().collect::<Result<Vec<_>>>()?;
    spoil_the_network(cluster)?;

    let receivers = cluster.nodes().map(|node| node.receive(&format!("--sizes {sizes}")));
    let mut receivers = receivers.collect::<Result<Vec<_>>>()?;
    let senders = cluster.nodes().map(|node| {
        let others = Vec::from_iter(ids.iter().copied().filter(|&id| id != node.id));
        node.send(&others, &format!("--sizes {sizes} --count {count}"))
    });
    let senders = senders.collect::<Result<Vec<_>>>()?;
    // In stages, so that the time limit is on a standstill and not on a slow host.
    for total in (0..count).step_by(10) {
        for (from, to) in switch.links() {
            receivers[to - 1].await_total(from, total)?;
        }
    }
    let sent = senders.into_iter().map(Sender::finish).collect::<Result<Vec<_>>>()?.concat();
    assert!(sent.iter().all(|stream| stream.messages == count), "{sent:?}");
    for mut receiver in receivers {
        assert_eq!(receiver.await_whole(&sent)?, ids.len() - 1);
        receiver.finish()?;
    }

    for (from, to) in switch.links() {
        let link = switch.counters(from, to)?;
        assert!(link.dropped > 0 && link.delivered > link.sent - link.dropped, "{link:?}");
    }
    for (before, after) in resent_before.into_iter().zip(resent()) {
        assert!(after? > before);
    }
    Ok(())
}

#[test]
fn mixed_sizes_pass_through_loss_duplication_and_reordering() -> Result<()> {
    THREE.run(|cluster| all_to_all(cluster, "0..2MiB", 200))
}

#[test]
fn with_jumbo_frames_too() -> Result<()> {
    JUMBO.run(|cluster| {
        let (switch, capture) = (cluster.lab().switch(), tempfile::NamedTempFile::new()?);
        switch.capture(capture.path())?;
        all_to_all(cluster, "0..16MiB", 100)?;
        switch.stop_capture()?;

        let sizes = Vec::from_iter(read_capture(&capture)?.iter().map(Vec::len));
        let largest = sizes.iter().max();
        assert!(largest <= Some(&(9000 + ETHERNET_HEADER_BYTES)), "{largest:?}");
        // Each way went one message of 16 MiB, in frames that were all but full.
        let in_jumbo_frames: usize = sizes.iter().filter(|&&size| size > 8900).sum();
        assert!(in_jumbo_frames > 2 * (16 << 20), "{in_jumbo_frames}, and at most {largest:?}");
        Ok(())
    })
}

#[test]
fn the_survivors_lose_nothing_while_a_node_is_killed_and_rejoins() -> Result<()> {
    THREE.run(|cluster| {
        let (victim, survivors) = (1, [2, 3]);
        let old = cluster.agree_on_all()?.member(victim).joined;
        spoil_the_network(cluster)?;
        let mut mesh = Mesh::start(cluster, "0..256KiB")?;
        mesh.await_more(20)?;

        // Its last data frames are still on their way when it is out.
        let (lab, stragglers) = (cluster.lab(), Duration::from_secs(20));
        let delivered = || Ok::<_, anyhow::Error>(lab.switch().counters(victim, 2)?.delivered);
        for survivor in survivors {
            let rule = Rule::delay(Duration::ZERO, stragglers).ether_type(DATA_ETHER_TYPE);
            lab.switch().add_rule(victim, survivor, rule)?;
        }
        cluster.node(victim).await_growth("/data_frames_sent", 50)?;
        lab.kill(victim)?;
        mesh.remove(victim);
        lab.switch().heal();
        spoil_the_network(cluster)?;

        // From here on, a receiver fails at any message from the old incarnation.
        for survivor in survivors {
            mesh.receiver(survivor).await_stream("the victim's end", |it| {
                (it.from.node, it.from.joined, it.gone.as_deref())
                    == (victim, old, Some("node_left"))
            })?;
        }
        let so_far = delivered()?;
        mesh.await_more(20)?;
        eventually("a frame of the dead node", || Ok((delivered()? > so_far).then_some(())))?;

        cluster.revive(victim)?;
        mesh.add(victim)?;
        mesh.await_more(20)?;
        let sent = mesh.finish(&survivors)?;
        for survivor in survivors {
            let to_victim = sent.iter().filter(|it| (it.from.node, it.to) == (survivor, victim));
            assert!(to_victim.map(|it| it.cut).eq([true, false]), "{sent:#?}");
        }
        Ok(())
    })
}

#[test]
fn the_verifier_notices_a_lost_repeated_or_damaged_message() -> Result<()> {
    THREE.run(|cluster| {
        for (service, (sabotage, complaint)) in (200..).zip([
            ("lose", "message 8 came when 7 was due"),
            ("repeat", "message 6 came when 7 was due"),
            ("damage", "message 7 is damaged"),
        ]) {
            let terms = format!("--service {service} --sizes 5000");
            let mut receiver = cluster.node(2).receive(&terms)?;
            let options = format!("{terms} --count 8 --sabotage {sabotage}");
            let _sender = cluster.node(1).send(&[2], &options)?;
            let failure = format!("{:#}", receiver.await_total(1, 8).expect_err(sabotage));
            assert!(failure.contains(complaint), "{failure}");
        }
        Ok(())
    })
}
