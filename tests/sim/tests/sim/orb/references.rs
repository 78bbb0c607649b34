//! Reference counting: random runs, and the races that its design is for.

use std::time::Duration;

use hidra_core::uapi;
use hidra_orb_core::{Completion, ErrorKind, Peer, Target};
use hidra_sim::chaos::try_seeds;
use hidra_sim::network::{Kind, Verdict};
use hidra_sim::orb::holders::{wind_down, Holders, ReferenceCall};
use hidra_sim::orb::{chaos, Cluster, Slot};
use hidra_sim::{Id, Setup, MS};

const OWNER: Slot = 0;
const GRANTOR: Slot = 1;
const RECEIVER: Slot = 2;

fn peer(cluster: &Cluster<Holders>, slot: Slot) -> Peer {
    cluster.process(slot).unwrap().peer()
}

/// An object on node 1, whose only reference is on node 2.
fn lent() -> (Cluster<Holders>, Target) {
    let mut cluster = Cluster::start(Setup::new(3), 0, &[1, 2, 3], Holders::default());
    let object = cluster.act(OWNER, Holders::export);
    let grantor = peer(&cluster, GRANTOR);
    hand_over(&mut cluster, OWNER, ReferenceCall::new(grantor, object));
    cluster.run_for(10 * MS);
    assert!(cluster.workload.holds(grantor, object));
    (cluster, object)
}

/// Passes a reference on and drops it.
fn hand_over(cluster: &mut Cluster<Holders>, from: Slot, passing: ReferenceCall) -> u64 {
    cluster.act(from, |holders, world, process| {
        let serial = holders.give(world, process, passing);
        holders.keep_only(process, 0);
        serial
    })
}

fn block_data(cluster: &mut Cluster<Holders>, from: Id, to: Id) {
    cluster.world.network.rule(move |it| {
        match (it.kind, it.from, it.to) == (Kind::Data, from, to) {
            true => Verdict::Drop,
            false => Verdict::Pass,
        }
    });
}

#[test]
fn three_hundred_seeds_keep_the_invariants() {
    let run = |seed| drop(chaos::run_references(seed, false));
    assert_eq!(try_seeds(0..300, "orb-replay", run), [0; 0]);
}

#[test]
fn the_seeds_collect_objects_and_meet_every_kind_of_outcome() {
    let runs = Vec::from_iter((0..20).map(|seed| chaos::run_references(seed, false).workload));
    assert!(runs.iter().map(|it| it.collected.len()).sum::<usize>() > 200);
    let errors =
        || runs.iter().flat_map(|it| it.outcomes.values()).filter_map(|it| it.as_ref().err());
    for kind in [ErrorKind::Gone, ErrorKind::TimedOut] {
        for completion in [Completion::DidNotRun, Completion::MayHaveRun] {
            assert!(errors().any(|it| (it.kind(), it.completion()) == (kind, completion)));
        }
    }
}

#[test]
fn i5_a_release_cannot_overtake_the_count_of_a_reference_that_was_passed_on() {
    for (from, to) in [(3, 1), (2, 1), (2, 3), (1, 2)] {
        let (mut cluster, object) = lent();
        let receiver = peer(&cluster, RECEIVER);
        block_data(&mut cluster, from, to);
        hand_over(&mut cluster, GRANTOR, ReferenceCall::new(receiver, object));
        cluster.run_for(500 * MS);
        cluster.world.network.heal();
        cluster.expect("the reference arrives", |it| it.workload.holds(receiver, object));
        cluster.run_for(500 * MS);
        assert!(cluster.workload.alive.contains(&object));
        wind_down(&mut cluster);
    }
}

#[test]
fn i5_a_recount_waits_for_the_last_message_of_a_grantor_that_died() {
    let (mut cluster, object) = lent();
    let receiver = peer(&cluster, RECEIVER);
    let serial = hand_over(
        &mut cluster,
        GRANTOR,
        ReferenceCall { padding: 4 << 20, ..ReferenceCall::new(receiver, object) },
    );
    cluster.expect("the node takes the message", |it| it.workload.outcomes.contains_key(&serial));
    cluster.kill(GRANTOR);
    cluster.expect("the reference arrives", |it| it.workload.holds(receiver, object));
    wind_down(&mut cluster);
}

#[test]
fn a_reference_that_was_lost_with_its_node_is_collected_before_the_view_opens() {
    let (mut cluster, object) = lent();
    let receiver = peer(&cluster, RECEIVER);
    block_data(&mut cluster, 2, 3);
    hand_over(&mut cluster, GRANTOR, ReferenceCall::new(receiver, object));
    cluster.run_for(10 * MS);
    cluster.crash(2);
    block_data(&mut cluster, 3, 1);
    cluster.expect("the view changes", |it| it.world.status(1).member_count == 2);
    cluster.run_for(5 * MS);
    assert!(!cluster.world.serves(1));
    cluster.world.network.heal();
    cluster.expect("the view opens", |it| it.world.serves(1));
    assert!(cluster.workload.collected.contains(&object));
    assert_eq!(cluster.world.events(1, uapi::EVENT_STEP_MISSED).len(), 0);
}

#[test]
fn a_stopped_holder_delays_the_view_by_one_deadline_and_keeps_its_reference() {
    let (mut cluster, object) = lent();
    let receiver = peer(&cluster, RECEIVER);
    cluster.stop(RECEIVER, 5_000 * MS);
    hand_over(&mut cluster, GRANTOR, ReferenceCall::new(receiver, object));
    cluster.run_for(10 * MS);
    cluster.crash(2);
    assert!(cluster.run_until(1_000 * MS, |it| it.world.open_view(&[1, 3]).is_some()));
    assert_eq!(cluster.world.events(1, uapi::EVENT_STEP_MISSED).len(), 1);
    assert!(cluster.workload.alive.contains(&object));
    // What a node had not read from an excluded one is discarded.
    cluster.expect("it is collected", |it| it.workload.collected.contains(&object));
}

#[test]
fn a_call_that_waits_for_a_stopped_owner_does_not_run_and_leaves_no_count() {
    let (mut cluster, object) = lent();
    let passing = ReferenceCall {
        timeout: Duration::from_millis(100),
        ..ReferenceCall::new(peer(&cluster, RECEIVER), object)
    };
    cluster.stop(OWNER, 1_000 * MS);
    let serial = hand_over(&mut cluster, GRANTOR, passing);
    cluster.expect("it is collected", |it| it.workload.collected.contains(&object));
    let error = cluster.workload.outcomes[&serial].clone().unwrap_err();
    assert_eq!((error.kind(), error.completion()), (ErrorKind::TimedOut, Completion::DidNotRun));
}
