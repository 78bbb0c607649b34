//! Two nodes, a witness, and the ways back from lost nodes and lost disks.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use hidra::{Error, NodeId, NodeSet, PortOptions};
use hidra_conformance::{eventually, until, Chatter, Cluster, Got, Plan};

/// For tests that wait for several leases to end.
const SHORT_LEASE: Duration = Duration::from_secs(1);

/// Cuts a node off, and checks that `survivors` go on, and only once `loser` has stopped.
fn cut_and_heal(cluster: &Cluster, cut: NodeId, loser: NodeId, survivors: &[NodeId]) -> Result<()> {
    let (mut lost, chatter) = (cluster.port(loser)?, Chatter::start(cluster, &survivors[..1])?);
    cluster.unplug(cut, 1)?;
    cluster.agree(survivors)?;
    assert!(!lost.may_serve());
    expect_no_view(cluster, loser)?;

    cluster.plug(cut, 1)?;
    assert!(matches!(lost.take()?, Got::Fenced(_)));
    let mut all = [survivors, &[loser]].concat();
    all.sort();
    cluster.agree(&all)?;
    chatter.check()
}

/// Watches a node ask to join for longer than a lease, in vain.
fn expect_no_view(cluster: &Cluster, id: NodeId) -> Result<()> {
    let node = cluster.node(id)?;
    let joins = || Ok::<_, Error>(node.counters()?.sent["join"]);
    let status = node.status()?;
    let enough = joins()? + 5 + status.lease.div_duration_f64(status.heartbeat) as u64;
    until("a lease's worth of requests to join", || {
        assert!(!node.status()?.quorate, "node {id} has a lease");
        Ok(joins()? >= enough)
    })
}

#[test]
fn of_two_nodes_that_are_cut_apart_only_the_tie_breaker_goes_on() -> Result<()> {
    let plan = Plan { lease: SHORT_LEASE, ..Plan::faulty(&[1, 2]) };
    let cluster = Cluster::start_with(&plan)?;
    cut_and_heal(&cluster, 2, 2, &[1])?;

    // It need not be the master, and it does not matter whose cable it is.
    cluster.reload(&[1, 2], &Plan { tie_breaker: Some(2), ..plan })?;
    cut_and_heal(&cluster, 2, 1, &[2])?;

    // Even a goodbye does not hand the tie over.
    cluster.down(2)?;
    expect_no_view(&cluster, 1)
}

#[test]
fn with_a_witness_either_of_two_nodes_goes_on() -> Result<()> {
    let plan = Plan { lease: SHORT_LEASE, witness: Some(3), ..Plan::faulty(&[1, 2, 3]) };
    let cluster = Cluster::start_with(&plan)?;
    cut_and_heal(&cluster, 1, 1, &[2, 3])?;
    cut_and_heal(&cluster, 2, 2, &[1, 3])
}

#[test]
fn a_witness_votes_and_opens_no_port() -> Result<()> {
    // With the lowest id it is even the master.
    let cluster = Cluster::start_with(&Plan { witness: Some(1), ..Plan::of(&[1, 2, 3]) })?;
    assert!(matches!(cluster.port_with(1, PortOptions::default()), Err(Error::Witness)));
    cluster.refuses(1, "elect job -- true", "witness")?;
    Chatter::start(&cluster, &[2, 3])?;

    cluster.down(3)?;
    let status = cluster.agree(&[1, 2])?;
    assert_eq!((status.witnesses, status.votes, status.voter), (NodeSet::from_iter([1]), 2, true));
    cluster.run(2, "elect job -- true").map(drop)
}

#[test]
fn survivors_force_a_quorum_and_later_take_the_lost_nodes_back() -> Result<()> {
    let plan = |ids| Plan { lease: SHORT_LEASE, ..Plan::of(ids) };
    let cluster = Cluster::start_with(&plan(&[1, 2, 3, 4]))?;
    let (before, node) = (cluster.agree(&[1, 2, 3, 4])?.view, cluster.node(4)?);
    [1, 2].into_iter().try_for_each(|id| cluster.down(id))?;
    until("the lease to end", || Ok(!node.status()?.quorate))?;
    expect_no_view(&cluster, 4)?;
    cluster.refuses(4, "force-quorum --survivors 3,4", "--yes")?;
    until("the force to be accepted", || {
        let (status, text) = cluster.attempt(4, "force-quorum --survivors 3,4 --yes")?;
        assert!(status == Some(0) || text.contains("long enough"), "{text}");
        Ok(status == Some(0))
    })?;
    let forced = cluster.agree(&[3, 4])?;
    assert_eq!((forced.configured, forced.total_votes), (NodeSet::from_iter([3, 4]), 2));
    assert!(forced.view >= before + 65_536, "view {} after {before}", forced.view);
    cluster.reload(&[3, 4], &plan(&[3, 4]))?;

    // A lost node that turns up after all is told that it is out, and disturbs nobody.
    let (view, chatter) = (cluster.agree(&[3, 4])?.view, Chatter::start(&cluster, &[3, 4])?);
    cluster.up(1)?;
    cluster.await_unlisted(1)?;
    assert_eq!(cluster.agree(&[3, 4])?.view, view);
    cluster.down(1)?;

    for (id, ids) in [(1, &[1, 3, 4][..]), (2, &[1, 2, 3, 4])] {
        let members = Vec::from_iter(ids.iter().copied().filter(|&it| it != id));
        cluster.reload(&members, &plan(ids))?;
        cluster.configure(&[id], &plan(ids))?;
        fs::remove_file(cluster.state_file(id))?;
        cluster.up(id)?;
        cluster.agree(ids)?;
    }
    Chatter::start(&cluster, &[1, 2, 3, 4])?;
    chatter.check()
}

#[test]
fn a_quorum_is_not_forced_while_one_may_exist() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let force = |id, survivors: &[NodeId]| {
        cluster.node(id)?.force_quorum(NodeSet::from_iter(survivors.iter().copied()))
    };
    assert!(matches!(force(1, &[1]), Err(Error::ViewExists)));
    cluster.refuses(2, "force-quorum --survivors 2 --yes", "has a view")?;
    assert!(matches!(force(3, &[3]), Err(Error::NodeDown)));
    assert_eq!(cluster.agree(&[1, 2])?.configured.len(), 3);

    // However slow the host, this node has not looked for a minute.
    [1, 2].into_iter().try_for_each(|id| cluster.down(id))?;
    let patient = Plan {
        lease: Duration::from_secs(60),
        heartbeat: Duration::from_secs(1),
        ..Plan::of(&[1, 2, 3])
    };
    cluster.configure(&[3], &patient)?;
    cluster.up(3)?;
    assert!(matches!(force(3, &[1, 2]), Err(Error::BadSurvivors { .. })));
    assert!(matches!(force(3, &[3, 4]), Err(Error::BadSurvivors { .. })));
    assert!(matches!(force(3, &[3]), Err(Error::TooSoonToForce)));
    assert_eq!(cluster.node(3)?.status()?.configured.len(), 3);
    Ok(())
}

#[test]
fn a_node_with_a_new_disk_has_no_vote_until_a_quorum_admits_it() -> Result<()> {
    let first = Plan { lease: SHORT_LEASE, ..Plan::of(&[1, 2, 3]) };
    let cluster = Cluster::start_with(&first)?;
    let current = Plan { tie_breaker: Some(2), ..first };
    cluster.reload(&[1, 2, 3], &current)?;
    let before = cluster.agree(&[1, 2, 3])?;
    [3, 2].into_iter().try_for_each(|id| cluster.down(id))?;

    fs::remove_file(cluster.state_file(3))?;
    cluster.up(3)?;
    let (old, new) = (cluster.node(1)?, cluster.node(3)?);
    until("node 1 to hear it", || Ok(old.status()?.seeking.contains(3)))?;
    expect_no_view(&cluster, 3)?;
    assert!(!new.status()?.voter && !old.status()?.quorate);

    cluster.up(2)?;
    cluster.agree(&[1, 2, 3])?;
    let admitted = eventually("its vote", || Ok(Some(new.status()?).filter(|it| it.voter)))?;
    assert_eq!((admitted.charter, admitted.charter_differs), (before.charter, false));
    assert!(admitted.members[2].joined > before.view);
    cluster.down(1)?;
    cluster.agree(&[2, 3])?;
    Chatter::start(&cluster, &[2, 3]).map(drop)
}
