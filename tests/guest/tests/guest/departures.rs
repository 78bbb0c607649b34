//! How nodes come and go on three guests, and what the history says of it.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Event, Fixture, Timing, PATIENCE};
use hidra_lab::{Lab, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));

/// Has `leaver` depart, and checks that the others name it and `cause` in the very next view.
fn assert_departure(
    cluster: &Cluster,
    leaver: usize,
    cause: &str,
    depart: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = cluster.restore()?;
    depart()?;
    let others = Vec::from_iter((1..=3).filter(|&id| id != leaver));
    let after = cluster.agree(&others)?;
    for id in others {
        let change = cluster.node(id).departure_of(leaver, before.view)?;
        assert_eq!((change.cause.as_str(), change.node), (cause, Some(leaver)), "{change:?}");
        assert_eq!((change.view, &change.left[..]), (after.view, &[leaver][..]));
        assert_eq!(after.member(id), before.member(id));
    }
    Ok(())
}

#[test]
fn down_says_goodbye() -> Result<()> {
    THREE.run(|cluster| {
        for id in [3, 1] {
            assert_departure(cluster, id, "goodbye", || cluster.node(id).down())?;
            assert_eq!(cluster.node(id).status()?.down_reason.as_deref(), Some("requested"));
            let history = cluster.node(2).sh("hidractl history")?;
            assert!(history.contains(&format!("node {id} said goodbye")), "{history}");
        }
        Ok(())
    })
}

#[test]
fn rmmod_says_goodbye() -> Result<()> {
    THREE.run(|cluster| {
        for id in [2, 1] {
            assert_departure(cluster, id, "goodbye", || {
                cluster.node(id).sh("rmmod hidra").map(drop)
            })?;
        }
        Ok(())
    })
}

#[test]
fn a_node_that_says_nothing_is_told_as_silent() -> Result<()> {
    THREE.run(|cluster| assert_departure(cluster, 3, "silence", || Ok(cluster.lab().pause(3)?)))
}

#[test]
fn a_reboot_brings_a_new_incarnation() -> Result<()> {
    THREE.run(|cluster| {
        let before = cluster.agree_on_all()?;
        cluster.lab().reboot(2)?;
        let after = cluster.restore()?;
        assert!(after.member(2).incarnation > before.member(2).incarnation);
        assert!(after.member(2).joined > before.view);
        Ok(())
    })
}

#[test]
fn view_numbers_grow_across_a_power_cut_of_all_nodes() -> Result<()> {
    THREE.run(|cluster| {
        let (lab, before) = (cluster.lab(), cluster.agree_on_all()?);
        lab.on_each(|id| lab.kill(id))?;
        let after = cluster.restore()?;
        for id in lab.nodes() {
            assert!(after.member(id).incarnation > before.member(id).incarnation);
            assert!(after.member(id).joined > before.view, "{before:?}, then {after:?}");
        }
        Ok(())
    })
}

#[test]
fn watch_shows_a_join_as_it_happens() -> Result<()> {
    THREE.run(|cluster| {
        cluster.node(3).down()?;
        cluster.agree(&[1, 2])?;
        let mut watch = cluster.node(2).spawn("exec hidractl watch --json 2>&1")?;
        assert!(watch.next_line(PATIENCE)?.text.contains("watching"));
        cluster.node(3).up()?;

        let change = loop {
            if let Event::View(change) = serde_json::from_str(&watch.next_line(PATIENCE)?.text)? {
                break change;
            }
        };
        assert_eq!(change.view, cluster.agree_on_all()?.view);
        assert_eq!((&*change.cause, change.node, change.arrived), ("join", Some(3), vec![3]));

        // The open descriptor pins the module.
        assert_ne!(cluster.node(2).run("rmmod hidra")?.status, 0);
        watch.signal(Signal::SIGKILL);
        watch.wait(PATIENCE)?;
        Ok(())
    })
}
