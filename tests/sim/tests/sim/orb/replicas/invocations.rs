//! Where the published protocol of invocations breaks, and what operators have met elsewhere.

use hidra_orb_core::replication::Stage;
use hidra_orb_core::Completion::{DidNotRun, MayHaveRun};
use hidra_orb_core::ErrorKind;
use hidra_sim::network::Fate;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scene, CLIENT, OTHER_CLIENT};

#[test]
fn i1_a_cohort_that_stops_on_a_live_node_is_fenced_and_catches_up_later() {
    let mut scene = Scene::new();
    scene.stop(1, 5_000 * MS);
    let began = scene.world.now();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    assert!(scene.world.now() - began < 150 * MS);
    scene.run_for(5_000 * MS);
    assert_eq!(scene.effects(1, BANK), [write]);
    scene.end();
}

#[test]
fn i2_a_record_that_reached_one_cohort_stands_with_what_it_drew() {
    for (lucky, unlucky) in [(1, 2), (2, 1)] {
        let mut scene = Scene::new();
        let end = scene.status(0, BANK).end;
        scene.block(&[(0, unlucky)]);
        let call = scene.call(CLIENT, BANK, SWAP);
        scene.await_status(lucky, BANK, |it| it.end > end);
        scene.run_for(20 * MS);
        assert!(!scene.is_over(call));
        scene.lose(&[0]);
        let write = scene.outcome(call).unwrap();
        assert_eq!(scene.executions(call), [(0, write)]);
        assert_eq!([scene.effects(1, BANK), scene.effects(2, BANK)], [[write]; 2]);
        scene.end();
    }
}

#[test]
fn i3_a_retry_that_overtakes_the_record_does_not_run() {
    let mut scene = Scene::new();
    // The client hears of the death at once, and the record is still on its way to the cohorts.
    scene.block(&[(0, 1), (0, 2)]);
    let call = scene.call(CLIENT, BANK, SWAP);
    scene.run_for(10 * MS);
    scene.kill(0);
    scene.run_for(20 * MS);
    scene.world.network.heal();
    let write = scene.outcome(call).unwrap();
    assert_eq!(scene.effects(1, BANK), [write]);
    scene.end();
}

#[test]
fn i3_a_request_that_comes_after_its_result_was_released_does_not_run() {
    let mut scene = Scene::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    // Node 1 orders the groups' changes, so its paths must stay open.
    scene.kill(0);
    scene.ask(CLIENT, BANK, TRANSFER).unwrap();
    scene.run_for(500 * MS);
    // One serializer's nested call is held up until its successor's is long over.
    scene.block(&[(1, 3)]);
    let call = scene.call(CLIENT, BANK, TRANSFER);
    scene.run_for(10 * MS);
    scene.act(1, |replicas, _, process| replicas.retire(process, BANK));
    scene.outcome(call).unwrap();
    scene.await_status(3, LEDGER, |it| it.retained_results == 0);
    let before = scene.world.counters(4).messages_received;
    scene.world.network.heal();
    scene.expect("the old request arrives", |it| it.world.counters(4).messages_received > before);
    assert_eq!(scene.effects(3, LEDGER).len(), 4);
    scene.end();
}

/// The bank's serializer dies while the ledger runs the second call of its transfer.
fn interrupt_transfer(operation: usize) -> (Scene, u64) {
    let mut scene = Scene::new();
    let second = child_of(scene.workload.next_serial(), 2);
    scene.workload.gated.insert(second);
    let call = scene.call(CLIENT, BANK, operation);
    scene.await_execution(second, 1);
    scene.lose(&[0]);
    scene.release(second);
    (scene, call)
}

#[test]
fn i4_a_parent_that_runs_again_makes_the_same_nested_calls_and_none_twice() {
    let (mut scene, call) = interrupt_transfer(TRANSFER);
    let write = scene.outcome(call).unwrap();
    let runs = Vec::from_iter(scene.executions(call).iter().map(|it| (it.0, it.1.nonce)));
    assert_eq!(runs, [(0, write.nonce), (1, write.nonce)]);
    assert_eq!(
        Vec::from_iter(scene.effects(3, LEDGER).iter().map(|it| it.nonce)),
        [write.nonce; 2]
    );
    scene.end();
}

#[test]
fn i4_a_parent_that_would_make_other_calls_fails_and_makes_none() {
    let (mut scene, call) = interrupt_transfer(CARELESS_TRANSFER);
    assert_eq!(failure(scene.outcome(call)), (ErrorKind::Diverged, MayHaveRun));
    let first = scene.executions(call)[0].1.nonce;
    assert_eq!(Vec::from_iter(scene.effects(3, LEDGER).iter().map(|it| it.nonce)), [first; 2]);
    assert_eq!(scene.effects(1, BANK), []);
    scene.end();
}

#[test]
fn i6_an_object_that_is_all_in_the_minority_sleeps_and_wakes_whole() {
    let mut scene = Scene::new();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.isolate(&[0, 1, 2]);
    scene.act(OTHER_CLIENT, |replicas, world, process| replicas.host(world, process, BANK, None));
    assert_eq!(failure(scene.ask(CLIENT, BANK, SWAP)), (ErrorKind::Dormant, DidNotRun));
    assert_eq!(scene.status(OTHER_CLIENT, BANK).stage, Stage::Waiting);
    scene.world.network.heal();
    scene.await_stage(OTHER_CLIENT, BANK, Stage::Cohort);
    assert_eq!(scene.effects(OTHER_CLIENT, BANK), [write]);
    scene.end();
}

#[test]
fn i6_an_object_that_is_created_anew_neither_passes_for_the_old_one_nor_wipes_it() {
    let mut scene = Scene::new();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.isolate(&[0, 1, 2]);
    scene.workload.is_watching = false;
    scene.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, false)
    });
    scene.await_stage(OTHER_CLIENT, BANK, Stage::Serializer);
    assert_eq!(failure(scene.ask(CLIENT, BANK, GET)).1, DidNotRun);
    scene.world.network.heal();
    scene.await_status(
        0,
        BANK,
        |it| matches!(&it.stage, Stage::Ended(Err(it)) if it.kind() == ErrorKind::AlreadyBound),
    );
    assert_eq!(scene.effects(0, BANK), [write]);
}

#[test]
fn a_cycle_of_nested_calls_is_an_error() {
    let mut scene = Scene::new();
    scene.ask(CLIENT, BANK, LOOP).unwrap();
    assert_eq!(scene.workload.nested[0].as_ref().unwrap_err().kind(), ErrorKind::Cycle);
    scene.end();
}

#[test]
fn two_objects_that_wait_for_each_other_are_freed_by_a_deadline() {
    let mut scene = Scene::new();
    let calls =
        [scene.call_gated(CLIENT, BANK, LOOP), scene.call_gated(OTHER_CLIENT, LEDGER, LOOP)];
    calls.into_iter().for_each(|call| scene.release(call));
    calls.into_iter().for_each(|call| _ = scene.outcome(call).unwrap());
    let error = scene.workload.nested[0].clone().unwrap_err();
    assert_eq!((error.kind(), error.completion()), (ErrorKind::TimedOut, DidNotRun));
    scene.end();
}

#[test]
fn scenario_12_a_replaced_serializer_gives_no_stale_value_whatever_old_frames_it_gets() {
    // A pause also makes it miss its check-in, so only a cut leaves it believing in its role.
    for is_paused in [true, false] {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
        replicas.program.trusts_lease = true;
        let mut scene = Scene::with(replicas);
        scene.world.network.rule(|it| if it.to == 1 { Fate::Copy } else { Fate::Pass });
        scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.run_for(100 * MS);
        if is_paused {
            scene.world.pause(1);
        }
        scene.isolate(&[0]);
        scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.world.resume(1);
        let frames = std::mem::take(&mut scene.world.network.kept);
        frames.into_iter().for_each(|frame| scene.world.inject(frame));
        let read = scene.call(0, BANK, GET);
        scene.run_for(1_000 * MS);
        assert!(!scene.is_over(read) && scene.executions(read).is_empty() == is_paused);
        scene.world.network.heal();
        scene.await_stage(0, BANK, Stage::Cohort);
        assert_eq!(scene.effects(0, BANK).len(), 2);
        scene.end();
    }
}

#[test]
fn scenario_13_a_death_between_commit_and_reply_leaves_one_effect_and_its_result() {
    let mut scene = Scene::new();
    let end = scene.status(0, BANK).end;
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    scene.block(&[(0, CLIENT)]);
    scene.release(call);
    scene.await_status(0, BANK, |it| it.commit > end);
    scene.lose(&[0]);
    let write = scene.outcome(call).unwrap();
    assert_eq!((scene.executions(call), scene.effects(1, BANK)), (vec![(0, write)], vec![write]));
    scene.end();
}

#[test]
fn scenario_14_whoever_dies_at_whatever_point_of_a_write_the_survivors_are_equal() {
    for (victim, with_its_node) in [(0, false), (0, true), (1, false), (1, true)] {
        for micros in (0..400).step_by(40) {
            let mut scene = Scene::new();
            let call = scene.call_gated(CLIENT, BANK, SWAP);
            scene.release(call);
            scene.run_for(micros * hidra_sim::US);
            match with_its_node {
                true => scene.lose(&[victim]),
                false => scene.kill(victim),
            }
            let write = scene.outcome(call).unwrap();
            assert_eq!([scene.effects(1 - victim, BANK), scene.effects(2, BANK)], [[write]; 2]);
        }
    }
}
