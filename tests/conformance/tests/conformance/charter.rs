//! Changing the nodes, votes and timing of a running cluster.

use std::time::Duration;

use anyhow::Result;
use hidra::{DownReason, Error, EventKind, Gone, NodeId, NodeSet};
use hidra_conformance::{await_event, until, Chatter, Cluster, Got, Plan, PATIENTLY};

/// Waits until the nodes of `plan` are in one open view, and all run under its charter.
fn expect_in_force(cluster: &Cluster, plan: &Plan) -> Result<()> {
    for id in plan.ids() {
        let node = cluster.node(id)?;
        until(&format!("node {id} to follow {plan:?}"), || {
            let status = node.status()?;
            let has_votes = status.node_votes.into_iter().eq(plan.nodes.iter().copied());
            Ok(has_votes && status.lease == plan.lease && !status.charter_pending)
        })?;
    }
    cluster.agree(&plan.ids()).map(drop)
}

fn differs(cluster: &Cluster, id: NodeId) -> Result<bool> {
    Ok(cluster.node(id)?.status()?.charter_differs)
}

#[test]
fn a_node_is_added_while_the_others_go_on() -> Result<()> {
    let cluster = Cluster::start()?;
    let (chatter, observer) = (Chatter::start(&cluster, &[1, 2, 3])?, cluster.node(3)?);
    let larger = Plan::of(&[1, 2, 3, 4]);
    cluster.reload(&[2], &larger)?;
    let members = await_event(&observer, |event| match event {
        EventKind::Charter { members, .. } => Some(members),
        _ => None,
    })?;
    assert_eq!(members, NodeSet::from_iter(larger.ids()));
    assert_eq!([differs(&cluster, 2)?, differs(&cluster, 3)?], [false, true]);

    // On the others, the same reload only brings the address.
    let view = cluster.agree(&[1, 2, 3])?.view;
    cluster.reload(&[1, 3], &larger)?;
    assert_eq!((cluster.agree(&[1, 2, 3])?.view, differs(&cluster, 3)?), (view, false));

    cluster.configure(&[4], &larger)?;
    cluster.up(4)?;
    expect_in_force(&cluster, &larger)?;
    Chatter::start(&cluster, &[1, 4, 2, 3])?;
    chatter.check()
}

#[test]
fn a_slave_and_then_the_master_are_removed_while_the_others_go_on() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::of(&[1, 2, 3, 4]))?;
    let chatter = Chatter::start(&cluster, &[2, 3])?;
    for (removed, plan) in [(4, Plan::of(&[1, 2, 3])), (1, Plan::of(&[2, 3]))] {
        let (mut port, mut watcher) = (cluster.port(removed)?, cluster.port(3)?);
        watcher.watch(port.address(), PATIENTLY)?;
        cluster.reload(&plan.ids(), &plan)?;
        expect_in_force(&cluster, &plan)?;
        assert_eq!(watcher.take()?, Got::Gone(port.address(), Gone::NodeLeft));
        assert!(!port.may_serve());
        assert_eq!(port.take()?, Got::Fenced(Gone::NodeLeft));
        cluster.await_down(removed, DownReason::Removed)?;
        chatter.check()?;
    }
    assert_eq!(cluster.agree(&[2, 3])?.master, Some(2));
    Ok(())
}

#[test]
fn the_master_removes_itself() -> Result<()> {
    let cluster = Cluster::start()?;
    let (chatter, smaller) = (Chatter::start(&cluster, &[2, 3])?, Plan::of(&[2, 3]));
    cluster.reload(&[1], &smaller)?;
    cluster.await_down(1, DownReason::Removed)?;
    expect_in_force(&cluster, &smaller)?;
    chatter.check()
}

#[test]
fn a_cluster_grows_from_one_node() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::of(&[1]))?;
    let (chatter, whole) = (Chatter::start(&cluster, &[1])?, Plan::of(&[1, 2, 3]));
    cluster.configure(&[1], &whole)?;
    cluster.refuses(1, "reload", "votes = 0")?;
    expect_in_force(&cluster, &Plan::of(&[1]))?;

    let voteless = Plan { nodes: vec![(1, 1), (2, 0), (3, 0)], ..whole.clone() };
    cluster.reload(&[1], &voteless)?;
    cluster.configure(&[2, 3], &voteless)?;
    [2, 3].into_iter().try_for_each(|id| cluster.up(id))?;
    expect_in_force(&cluster, &voteless)?;
    cluster.reload(&[1, 2, 3], &whole)?;
    expect_in_force(&cluster, &whole)?;
    chatter.check()?;

    cluster.down(1)?;
    cluster.agree(&[2, 3]).map(drop)
}

#[test]
fn votes_and_timing_change_and_outlast_a_restart_with_the_old_file() -> Result<()> {
    let cluster = Cluster::start()?;
    let (chatter, first) = (Chatter::start(&cluster, &[1, 2, 3])?, Plan::of(&[1, 2, 3]));
    let slower = Plan { lease: Duration::from_secs(4), ..first.clone() };
    let weighted = Plan {
        nodes: vec![(1, 1), (2, 1), (3, 3)],
        lease: Duration::from_millis(1500),
        ..first.clone()
    };
    for (id, plan) in [(1, &slower), (2, &weighted)] {
        cluster.reload(&[id], plan)?;
        expect_in_force(&cluster, plan)?;
        assert!(cluster.node(3)?.status()?.lease_left <= plan.lease);
        chatter.check()?;
    }

    [1, 2, 3].into_iter().try_for_each(|id| cluster.down(id))?;
    cluster.up(3)?;
    let alone = cluster.agree(&[3])?;
    assert_eq!((alone.votes, alone.lease, alone.charter_differs), (3, weighted.lease, true));
    Ok(())
}

#[test]
fn a_node_that_was_down_learns_of_the_changes() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::of(&[1, 2, 3, 4]))?;
    cluster.down(4)?;
    cluster.reload(&[1], &Plan::of(&[1, 2, 3]))?;
    cluster.down(3)?;
    let slower = Plan { lease: Duration::from_secs(3), ..Plan::of(&[1, 2, 3]) };
    let weighted = Plan { nodes: vec![(1, 2), (2, 2), (3, 1)], ..slower.clone() };
    [&slower, &weighted].into_iter().try_for_each(|plan| cluster.reload(&[1], plan))?;

    let chatter = Chatter::start(&cluster, &[1, 2])?;
    [3, 4].into_iter().try_for_each(|id| cluster.up(id))?;
    cluster.await_unlisted(4)?;
    expect_in_force(&cluster, &weighted)?;
    assert!(differs(&cluster, 3)?);
    cluster.reload(&[3], &weighted)?;
    assert!(!differs(&cluster, 3)?);
    chatter.check()
}

/// Cuts off the master, whose file lists only itself, and has it ask for that. The others must go on
/// without it, and take it back under the old charter.
fn ask_the_minority(ask: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    let whole = Plan::faulty(&[1, 2, 3]);
    let cluster = Cluster::start_with(&whole)?;
    let chatter = Chatter::start(&cluster, &[2, 3])?;
    cluster.configure(&[1], &Plan::faulty(&[1]))?;
    cluster.unplug(1, 1)?;
    ask(&cluster)?;
    cluster.agree(&[2, 3])?;
    let status = cluster.node(1)?.status()?;
    assert_eq!((status.quorate, status.configured.len()), (false, 3));

    cluster.plug(1, 1)?;
    expect_in_force(&cluster, &whole)?;
    chatter.check()
}

#[test]
fn the_minority_side_is_refused_when_it_would_remove_the_others() -> Result<()> {
    ask_the_minority(|cluster| {
        cluster.agree(&[2, 3])?;
        let refusal = cluster.node(1)?.reconfigure(&cluster.config(1));
        assert!(matches!(refusal, Err(Error::NoLease)), "{refusal:?}");
        cluster.refuses(1, "reload --timeout 100ms", "no quorum")
    })
}

#[test]
fn what_the_minority_side_asks_while_its_lease_lasts_comes_to_nothing() -> Result<()> {
    ask_the_minority(|cluster| {
        // It cannot know yet that it is the minority, unless the host has stalled for a lease.
        let outcome = cluster.node(1)?.reconfigure(&cluster.config(1));
        assert!(matches!(outcome, Ok(()) | Err(Error::NoLease)), "{outcome:?}");
        Ok(())
    })
}

#[test]
fn a_refused_change_changes_nothing() -> Result<()> {
    let whole = Plan::of(&[1, 2, 3]);
    let cluster = Cluster::start_only(&[1, 2])?;
    let (view, chatter) = (cluster.agree(&[1, 2])?.view, Chatter::start(&cluster, &[1, 2])?);
    let propose = |id, plan: &Plan| -> Result<_> {
        cluster.configure(&[id], plan)?;
        Ok(cluster.node(id)?.reconfigure(&cluster.config(id)))
    };
    let absent_majority = Plan { nodes: vec![(1, 1), (2, 1), (3, 3)], ..whole.clone() };
    assert!(matches!(propose(1, &absent_majority)?, Err(Error::NoQuorumLeft { .. })));
    let witness = Plan { witness: Some(2), ..whole.clone() };
    assert!(matches!(propose(1, &witness)?, Err(Error::WitnessChange(2))));
    assert!(matches!(propose(3, &whole)?, Err(Error::NodeDown)));

    // Node 2's address would be node 4's, so taking it from a refused request would be fatal.
    let elsewhere = |ids: [NodeId; 3]| Plan { hosts: ids.into(), ..absent_majority.clone() };
    assert!(matches!(propose(1, &elsewhere([1, 4, 3]))?, Err(Error::NoQuorumLeft { .. })));
    assert!(matches!(propose(1, &elsewhere([4, 2, 3]))?, Err(Error::OwnAddressChanged)));

    chatter.check()?;
    let status = cluster.agree(&[1, 2])?;
    assert_eq!((status.view, status.charter_differs, status.charter_pending), (view, false, false));
    Ok(())
}

#[test]
fn a_node_moves_to_another_address_with_no_change_of_the_charter() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.down(3)?;
    let (before, chatter) = (cluster.agree(&[1, 2])?, Chatter::start(&cluster, &[1, 2])?);
    let moved = Plan { hosts: vec![1, 2, 4], ..Plan::of(&[1, 2, 3]) };
    cluster.reload(&[1, 2], &moved)?;
    assert_eq!(cluster.agree(&[1, 2])?.view, before.view);

    cluster.configure(&[4], &moved)?;
    std::fs::rename(cluster.state_file(3), cluster.state_file(4))?;
    cluster.run(4, "up --node 3")?;
    cluster.run(4, "wait --members 3 --timeout 90")?;
    Chatter::start(&cluster, &[1, 4, 2])?;
    assert_eq!(cluster.node(4)?.status()?.charter, before.charter);
    chatter.check()
}
