//! Two guests: who goes on when they part, and what a third party on their switch can do.

use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, Timing};
use hidra_lab::{read_capture, Lab};

static TWO: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(2), Timing::PATIENT));

type Frame = Vec<u8>;

const DATA_ETHER_TYPE: [u8; 2] = [0x88, 0xb6];
const LEASE: Duration = Duration::from_secs(2);

#[test]
fn when_the_link_is_cut_only_the_tie_breaker_goes_on() -> Result<()> {
    TWO.run(|cluster| {
        for (winner, loser) in [(2, 1), (1, 2)] {
            cluster.amend(loser, &format!("s/^tie_breaker.*/tie_breaker = {winner}/"))?;
            cluster.partition(&[])?;
            cluster.agree(&[winner])?;
            let loser = cluster.node(loser);
            assert!(!loser.status()?.quorate);
            loser.await_growth("/sent/join", 20)?;
            assert!(!loser.status()?.quorate);
            cluster.restore()?;
        }
        Ok(())
    })
}

#[test]
fn the_key_is_replaced_under_traffic_with_no_view_change() -> Result<()> {
    TWO.run(|cluster| {
        let key = || cluster.node(1).sh("md5sum /etc/hidra/hidra.key");
        let (before, old_key) = (cluster.agree_on_all()?, key()?);
        let mut mesh = Mesh::start(cluster, "0..64KiB")?;
        cluster.rotate_key(2)?;
        mesh.await_more(20)?;
        mesh.finish(&[1, 2])?;
        assert_ne!(key()?, old_key);
        cluster.expect_no_view_change(&before)
    })
}

/// The frames that node 2 sends while `act` runs.
fn record(cluster: &Cluster, act: impl FnOnce() -> Result<()>) -> Result<Vec<Frame>> {
    let (switch, file) = (cluster.lab().switch(), tempfile::NamedTempFile::new()?);
    switch.capture(&file)?;
    act()?;
    switch.stop_capture()?;
    Ok(read_capture(&file)?
        .into_iter()
        .filter(|frame| frame[6..12] == [2, 0, 0, 0, 0, 2])
        .collect())
}

fn send_messages_to_node_1(cluster: &Cluster) -> Result<()> {
    let mut receiver = cluster.node(1).receive("--sizes 1000")?;
    let sent = cluster.node(2).send(&[1], "--sizes 1000 --count 20")?.finish()?;
    assert_eq!(receiver.await_whole(&sent)?, 1);
    receiver.finish()
}

/// How many frames show a stretch that the body of each message has.
fn readable_frames(cluster: &Cluster) -> Result<usize> {
    let mut noise = [0; 128];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let stretch = &noise[112..];
    let frames = record(cluster, || send_messages_to_node_1(cluster))?;
    ensure!(frames.iter().map(Vec::len).sum::<usize>() > 20_000, "the messages were not recorded");
    Ok(frames.iter().filter(|frame| frame.windows(16).any(|it| it == stretch)).count())
}

fn restart_with(cluster: &Cluster, edit: &str) -> Result<()> {
    for node in cluster.nodes() {
        node.sh(&format!("hidractl down; sed -i '{edit}' {}", cluster.config_file()))?;
    }
    cluster.restore().map(drop)
}

#[test]
fn payloads_are_readable_on_the_switch_only_without_a_key() -> Result<()> {
    TWO.run(|cluster| {
        assert_eq!(readable_frames(cluster)?, 0);
        restart_with(cluster, "s/^key_file.*/insecure = true/")?;
        assert!(readable_frames(cluster)? >= 10);
        restart_with(cluster, r#"s/^insecure.*/key_file = "hidra.key"/"#)
    })
}

/// Plays node 2's frames to node 1 again, which must count them and act on none.
fn play_back(cluster: &Cluster, frames: &[Frame]) -> Result<()> {
    let (node, before) = (cluster.node(1), cluster.agree_on_all()?);
    let mut receiver = node.receive("--sizes 1000")?;
    let effects = || -> Result<Vec<u64>> {
        ["/messages_received", "/received/goodbye"].iter().map(|it| node.counter(it)).collect()
    };
    let effects_before = effects()?;

    let (data, control): (Vec<_>, Vec<_>) =
        frames.iter().partition(|it| it[12..14] == DATA_ETHER_TYPE);
    ensure!(data.len() >= 10 && control.len() >= 10, "too little was recorded");
    // A probe from an unknown run is answered and not counted, since a handshake begins with one.
    for (frames, due) in [(&data, data.len()), (&control, control.len() / 2)] {
        let target = node.counter("/rejected_replay")? + due as u64;
        frames.iter().try_for_each(|frame| cluster.lab().switch().replay(2, 1, frame))?;
        let is_counted = || Ok((node.counter("/rejected_replay")? >= target).then_some(()));
        eventually(&format!("{due} more frames to be counted as replays"), is_counted)?;
    }

    node.beat_for(LEASE / 2)?;
    assert_eq!(effects()?, effects_before);
    assert!(receiver.streams()?.is_empty());
    receiver.finish()?;
    send_messages_to_node_1(cluster)?;
    cluster.expect_no_view_change(&before)
}

#[test]
fn recorded_frames_change_nothing_even_after_either_end_restarts() -> Result<()> {
    TWO.run(|cluster| {
        let restart = |id| {
            cluster.node(id).down()?;
            cluster.restore().map(drop)
        };
        let mut frames = record(cluster, || {
            send_messages_to_node_1(cluster)?;
            cluster.node(2).beat_for(LEASE / 2)
        })?;
        play_back(cluster, &frames)?;

        // These hold its goodbye, and its return.
        frames.extend(record(cluster, || restart(2))?);
        play_back(cluster, &frames)?;

        restart(1)?;
        play_back(cluster, &frames)
    })
}
