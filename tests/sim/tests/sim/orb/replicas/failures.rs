//! The failures that the thesis goes through in its section 4.4.

use std::time::Duration;

use hidra_orb_core::Completion::{DidNotRun, MayHaveRun};
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scene, CLIENT, OTHER_CLIENT};

/// A transfer that has got so far that the ledger is running its `n`th nested call.
fn transfer_at(scene: &mut Scene, n: u64) -> (u64, u64) {
    let child = child_of(scene.workload.next_serial(), n);
    scene.workload.gated.insert(child);
    let call = scene.call(CLIENT, BANK, TRANSFER);
    scene.await_execution(child, 1);
    (call, child)
}

#[test]
fn case_1_a_client_dies_and_its_call_ends_and_leaves_no_result() {
    let mut scene = Scene::new();
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    scene.kill(CLIENT);
    scene.run_for(10 * MS);
    scene.release(call);
    assert_eq!(scene.effects(2, BANK).len(), 1);
    assert_eq!([0, 1, 2].map(|slot| scene.status(slot, BANK).retained_results), [0; 3]);
    scene.end();
}

#[test]
fn case_2_a_replicated_client_loses_its_coordinator_before_during_or_after_a_nested_call() {
    for stage in 0..3 {
        let mut scene = Scene::new();
        // This keeps the serializer busy, so that a cohort coordinates the transfer.
        let other = scene.call_gated(OTHER_CLIENT, BANK, ADD);
        let (call, gated) = match stage {
            0 => [scene.call_gated(CLIENT, BANK, TRANSFER); 2].into(),
            _ => transfer_at(&mut scene, stage),
        };
        assert_eq!(scene.executions(call)[0].0, 1);
        scene.kill(1);
        scene.run_for(10 * MS);
        [gated, other].into_iter().for_each(|serial| scene.release(serial));
        let nonce = scene.outcome(call).unwrap().nonce;
        assert_eq!(Vec::from_iter(scene.effects(3, LEDGER).iter().map(|it| it.nonce)), [nonce; 2]);
        scene.end();
    }
}

#[test]
fn case_3_the_cohorts_die_during_a_write() {
    let mut scene = Scene::with_one_copy();
    scene.block(&[(0, 1), (0, 2)]);
    let call = scene.call(CLIENT, BANK, SWAP);
    scene.run_for(20 * MS);
    scene.lose(&[1, 2]);
    let write = scene.outcome(call).unwrap();
    assert_eq!(scene.executions(call), [(0, write)]);
    scene.end();
}

#[test]
fn case_4_a_coordinator_dies_under_a_write_a_read_or_a_one_way_call() {
    for (operation, is_oneway) in [(ADD, false), (GET, false), (ADD, true)] {
        let mut scene = Scene::new();
        let other = (operation == ADD).then(|| scene.call_gated(OTHER_CLIENT, BANK, ADD));
        let (call, timeout) = (scene.workload.next_serial(), Duration::from_secs(30));
        scene.workload.gated.insert(call);
        scene.act(CLIENT, |it, world, process| {
            it.call(world, process, (BANK, operation), is_oneway, timeout)
        });
        scene.await_execution(call, 1);
        let coordinator = scene.executions(call)[0].0;
        scene.kill(coordinator);
        scene.await_execution(call, 2);
        other.into_iter().chain([call]).for_each(|serial| scene.release(serial));
        let effects = scene.effects((coordinator + 1) % 3, BANK);
        assert_eq!(
            effects.iter().filter(|it| it.serial == call).count(),
            usize::from(operation == ADD)
        );
        assert!(is_oneway || scene.outcome(call).is_ok());
        scene.end();
    }
}

#[test]
fn case_5_the_serializer_dies_while_a_cohort_coordinates() {
    let mut scene = Scene::new();
    let [other, call] = [(); 2].map(|()| scene.call_gated(CLIENT, BANK, ADD));
    scene.release(other);
    scene.outcome(other).unwrap();
    scene.kill(0);
    scene.run_for(10 * MS);
    scene.release(call);
    let write = scene.outcome(call).unwrap();
    assert_eq!(scene.effects(2, BANK)[1..], [write]);
    scene.end();
}

#[test]
fn case_6_coordinator_and_client_die_and_only_an_invocation_that_has_begun_is_completed() {
    let mut scene = Scene::new();
    let unbegun = scene.call_gated(CLIENT, BANK, TRANSFER);
    scene.lose(&[0, CLIENT]);
    scene.release(unbegun);
    assert_eq!([scene.effects(1, BANK), scene.effects(3, LEDGER)], [[]; 2]);
    scene.end();

    let mut scene = Scene::new();
    let (call, child) = transfer_at(&mut scene, 1);
    scene.lose(&[0, CLIENT]);
    scene.release(child);
    assert_eq!(scene.effects(1, BANK)[0].serial, call);
    assert_eq!(scene.effects(3, LEDGER).len(), 2);
    scene.end();
}

#[test]
fn case_7_coordinator_and_serializer_die() {
    let mut scene = Scene::with_one_copy();
    let other = scene.call_gated(OTHER_CLIENT, BANK, ADD);
    let (call, child) = transfer_at(&mut scene, 2);
    scene.lose(&[0, 1]);
    [child, other].into_iter().for_each(|serial| scene.release(serial));
    scene.outcome(call).unwrap();
    assert_eq!(Vec::from_iter(scene.executions(call).iter().map(|it| it.0)), [1, 2]);
    assert_eq!([scene.effects(2, BANK).len(), scene.effects(3, LEDGER).len()], [2, 2]);
    scene.end();
}

#[test]
fn case_8_all_replicas_die_and_the_client_is_told() {
    let mut scene = Scene::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    [0, 1, 2].into_iter().for_each(|slot| scene.kill(slot));
    assert_eq!(failure(scene.outcome(call)), (ErrorKind::Lost, MayHaveRun));
    assert_eq!(failure(scene.ask(CLIENT, BANK, SWAP)), (ErrorKind::Lost, DidNotRun));
    assert_eq!(wind_down(&mut scene), [false, true, true]);
}

#[test]
fn case_9_all_replicas_of_a_client_die_and_its_nested_call_ends_and_blocks_nothing() {
    let mut scene = Scene::new();
    let (_, child) = transfer_at(&mut scene, 2);
    [0, 1, 2].into_iter().for_each(|slot| scene.kill(slot));
    scene.release(child);
    scene.ask(OTHER_CLIENT, LEDGER, SWAP).unwrap();
    assert_eq!(scene.effects(4, LEDGER).len(), 3);
    // The ledger cannot tell a caller that is lost from one that sleeps, and so keeps this one.
    assert_eq!(scene.status(3, LEDGER).retained_results, 1);
}
