//! Replicas come, go and return.

use hidra_orb_core::replication::Stage;
use hidra_orb_core::Completion::DidNotRun;
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scene, CLIENT, OTHER_CLIENT};

#[test]
fn a_stale_replica_sleeps_until_the_one_with_the_last_write_is_back() {
    let mut scene = Scene::with(Replicas::new(&[0, 1], &[3, 4]));
    scene.stop(0, 3_000 * MS);
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.stop(1, 6_000 * MS);
    scene.await_stage(0, BANK, Stage::Dormant);
    scene.run_for(10 * MS);
    assert_eq!(failure(scene.ask(CLIENT, BANK, GET)).0, ErrorKind::Dormant);
    scene.await_stage(0, BANK, Stage::Cohort);
    assert_eq!(scene.effects(0, BANK), [write]);
    scene.end();
}

#[test]
fn a_write_is_neither_taken_nor_answered_with_too_few_replicas() {
    for is_volatile in [true, false] {
        let mut replicas = Replicas::new(&[0, 1], &[3, 4]);
        (replicas.min_replicas, replicas.is_volatile) = (Some(2), is_volatile);
        let mut scene = Scene::with(replicas);
        let call = scene.call_gated(CLIENT, BANK, SWAP);
        scene.kill(1);
        // A durable object shows no read a record that cannot commit, so it must not have one.
        scene.run_for(if is_volatile { 0 } else { 10 * MS });
        scene.release(call);
        scene.run_for(100 * MS);
        assert_eq!(failure(scene.ask(CLIENT, BANK, ADD)), (ErrorKind::TooFewReplicas, DidNotRun));
        assert!(scene.ask(CLIENT, BANK, GET).is_ok() && !scene.is_over(call));
        scene.spawn(1);
        let write = scene.outcome(call).unwrap();
        assert_eq!(scene.effects(1, BANK), [write]);
        scene.end();
    }
}

#[test]
fn a_name_in_use_is_not_created_again() {
    let mut scene = Scene::new();
    scene.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, false)
    });
    scene.await_status(
        OTHER_CLIENT,
        BANK,
        |it| matches!(&it.stage, Stage::Ended(Err(it)) if it.kind() == ErrorKind::AlreadyBound),
    );
}

#[test]
fn an_idle_object_sends_nothing_and_a_volatile_write_costs_six_messages() {
    let mut scene = Scene::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    let sent =
        |scene: &Scene| (1..=7).map(|id| scene.world.counters(id).messages_sent).sum::<u64>();
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    let before = sent(&scene);
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!(sent(&scene) - before, 6);
    scene.run_for(500 * MS);
    let before = sent(&scene);
    scene.run_for(5_000 * MS);
    assert_eq!(sent(&scene), before);
}

#[test]
fn a_replica_that_was_never_in_sync_does_not_win_a_tie() {
    let mut scene = Scene::with(Replicas::new(&[0], &[3, 4]));
    scene.workload.hosts[BANK].push(2);
    scene.act(2, |replicas, world, process| replicas.host(world, process, BANK, None));
    scene.await_status(2, BANK, |it| it.end > 0);
    scene.stop(0, 1_000 * MS);
    scene.await_stage(2, BANK, Stage::Dormant);
    assert_eq!(scene.status(2, BANK).end, scene.status(0, BANK).end);
    scene.await_stage(2, BANK, Stage::Cohort);
    assert_eq!(scene.status(0, BANK).stage, Stage::Serializer);
    scene.end();
}

#[test]
fn no_replica_retires_on_the_strength_of_one_that_has_not_heard_that_it_is_in_sync() {
    let mut scene = Scene::with(Replicas::new(&[0], &[3, 4]));
    let doubts = |scene: &Scene| scene.process(0).unwrap().broker.doubts_in_sync_set(NAMES[BANK]);
    let is_last = |scene: &Scene, leaving: &[_]| {
        scene.process(0).unwrap().broker.is_last_replica(NAMES[BANK], leaving)
    };
    assert!(!doubts(&scene) && is_last(&scene, &[]));
    scene.workload.hosts[BANK].push(2);
    scene.act(2, |replicas, world, process| replicas.host(world, process, BANK, None));
    scene.await_status(2, BANK, |it| it.end > 0);
    scene.block(&[(0, 2)]);
    scene.await_status(0, BANK, |it| it.replicas.len() == 2);
    assert!(scene.status(2, BANK).stage == Stage::Seeding && doubts(&scene));

    scene.world.network.heal();
    scene.await_status(0, BANK, |it| it.commit == it.end);
    assert!(scene.status(2, BANK).stage == Stage::Cohort && !doubts(&scene));
    assert!(!is_last(&scene, &[]) && is_last(&scene, &[scene.process(2).unwrap().peer()]));
    scene.end();
}

#[test]
fn a_nested_call_that_may_have_run_waits_for_a_callee_that_its_new_caller_never_met() {
    let mut scene = Scene::new();
    let child = child_of(scene.workload.next_serial(), 1);
    scene.workload.gated.insert(child);
    let call = scene.call(CLIENT, BANK, TRANSFER);
    scene.await_execution(child, 1);
    scene.isolate(&[0, 3, 4]);
    scene.release(child);
    scene.run_for(2_000 * MS);
    assert!(!scene.is_over(call));
    scene.world.network.heal();
    scene.outcome(call).unwrap();
    assert_eq!(scene.effects(3, LEDGER).len(), 2);
    scene.end();
}
