//! Status, events and steps.

use std::time::Duration;

use anyhow::Result;
use hidra::{Cause, DownReason, Error, EventKind, Miss, Node, NodeSet, Outcome, Role, State};
use hidra::{Registration, StepFlags, Wait};
use hidra_conformance::{await_event, polls, until, Cluster, PATIENCE};
use nix::poll::PollFlags;

fn await_turn(node: &Node) -> Result<(Registration, u32, NodeSet)> {
    await_event(node, |event| match event {
        EventKind::RunStep { registration, view, left, .. } => Some((registration, view, left)),
        _ => None,
    })
}

fn await_miss(node: &Node) -> Result<(u32, u32, Miss)> {
    await_event(node, |event| match event {
        EventKind::StepMissed { step, pid, reason, .. } => Some((step, pid, reason)),
        _ => None,
    })
}

#[test]
fn the_status_describes_the_view_and_the_backend() -> Result<()> {
    let cluster = Cluster::start()?;
    for (id, role) in [(1, Role::Master), (2, Role::Slave), (3, Role::Slave)] {
        let node = cluster.node(id)?;
        let status = node.status()?;
        assert_eq!((status.node, status.role, status.state), (id, role, State::Monitoring));
        assert_eq!((&*status.cluster, status.master, status.votes), ("conformance", Some(1), 3));
        assert_eq!(
            (status.member_ids(), status.lease),
            (status.configured, Duration::from_secs(2))
        );
        assert_eq!([node.version()?.backend, cluster.port(id)?.backend()], [cluster.backend(); 2]);
        assert!(node.counters()?.views > 0);
    }
    assert!(matches!(cluster.up(1), Err(Error::AlreadyUp)));
    Ok(())
}

#[test]
fn events_tell_of_a_goodbye_and_a_return() -> Result<()> {
    let cluster = Cluster::start()?;
    let (witness, leaver) = (cluster.node(1)?, cluster.node(3)?);
    let next_view = || {
        await_event(&witness, |event| match event {
            EventKind::View { view, arrived, left, cause, .. } => {
                Some((view, arrived, left, cause))
            }
            _ => None,
        })
    };
    let (three, nobody) = (NodeSet::from_iter([3]), NodeSet::default());

    leaver.down()?;
    let down = EventKind::Down { reason: DownReason::Requested };
    assert_eq!(leaver.pending_events()?.last().map(|event| event.kind), Some(down));
    assert_eq!(leaver.status()?.down_reason, Some(DownReason::Requested));
    assert_eq!(next_view()?, (cluster.agree(&[1, 2])?.view, nobody, three, Cause::Goodbye));

    cluster.up(3)?;
    assert_eq!(await_event(&leaver, Some)?, EventKind::Up { node: 3, incarnation: 2 });
    assert_eq!(next_view()?, (cluster.agree(&[1, 2, 3])?.view, three, nobody, Cause::Join));
    Ok(())
}

#[test]
fn a_node_is_readable_exactly_while_an_event_waits() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let node = cluster.node(1)?;
    assert!(!polls(&node, PollFlags::POLLIN)?);
    assert_eq!(node.next_event(Wait::Never)?, None);
    assert_eq!(node.next_event(Wait::For(Duration::from_millis(20)))?, None);

    cluster.down(1)?;
    until("an event", || polls(&node, PollFlags::POLLIN))?;
    let fresh = node.pending_events()?;
    assert!(!fresh.is_empty() && !polls(&node, PollFlags::POLLIN)?);

    node.rewind()?;
    assert!(polls(&node, PollFlags::POLLIN)?);
    let history = node.pending_events()?;
    assert!(history.len() > fresh.len() && history.ends_with(&fresh));
    Ok(())
}

#[test]
fn steps_run_in_lockstep() -> Result<()> {
    let cluster = Cluster::start()?;
    let (late, early) = (cluster.node(1)?, cluster.node(2)?);
    let first = early.register_step(10, PATIENCE, StepFlags::empty())?;
    let second = late.register_step(20, PATIENCE, StepFlags::empty())?;
    cluster.down(3)?;

    let (registration, view, left) = await_turn(&early)?;
    assert_eq!((registration, left), (first, NodeSet::from_iter([3])));
    let status = late.status()?;
    assert_eq!((status.step, status.open), (Some(10), false));
    assert!(!late.pending_events()?.iter().any(|it| matches!(it.kind, EventKind::RunStep { .. })));
    let stranger = cluster.node(2)?.complete_step(first, view, Outcome::Done);
    assert!(matches!(stranger, Err(Error::UnknownRegistration)));
    assert!(early.complete_step(first, view, Outcome::Done)?);

    assert_eq!(await_turn(&late)?, (second, view, left));
    assert!(late.complete_step(second, view, Outcome::Done)?);
    assert_eq!(cluster.agree(&[1, 2])?.view, view);
    assert!(!late.complete_step(second, view, Outcome::Done)?);
    Ok(())
}

#[test]
fn a_step_that_is_late_fails_or_dies_holds_up_nobody() -> Result<()> {
    let cluster = Cluster::start()?;
    let (witness, owner, pid) = (cluster.node(1)?, cluster.node(1)?, std::process::id());
    let sleeper = cluster.node(1)?;
    sleeper.register_step(1, Duration::from_millis(20), StepFlags::empty())?;
    owner.register_step(2, PATIENCE, StepFlags::empty())?;
    owner.register_step(3, PATIENCE, StepFlags::empty())?;
    assert!(matches!(
        owner.register_step(0, PATIENCE, StepFlags::empty()),
        Err(Error::InvalidStep)
    ));
    cluster.down(3)?;

    assert_eq!(await_miss(&witness)?, (1, pid, Miss::Deadline));
    let (registration, view, _) = await_turn(&owner)?;
    owner.complete_step(registration, view, Outcome::Failed)?;
    assert_eq!(await_miss(&witness)?, (2, pid, Miss::Failed));
    drop(owner);
    assert_eq!(await_miss(&witness)?, (3, pid, Miss::OwnerDied));
    cluster.agree(&[1, 2]).map(drop)
}

#[test]
fn a_node_leaves_when_the_owner_of_a_vital_step_dies() -> Result<()> {
    let cluster = Cluster::start()?;
    let (careful, careless) = (cluster.node(2)?, cluster.node(3)?);
    careful.drop_step(careful.register_step(1, PATIENCE, StepFlags::LEAVE_ON_DEATH)?)?;
    careless.register_step(1, PATIENCE, StepFlags::LEAVE_ON_DEATH)?;
    drop((careful, careless));
    cluster.agree(&[1, 2])?;
    assert_eq!(cluster.node(3)?.status()?.down_reason, Some(DownReason::OwnerDied));
    cluster.up(3)?;
    cluster.agree(&[1, 2, 3]).map(drop)
}
