//! The failures that the thesis goes through in its section 4.4.

use std::time::Duration;

use hidra_orb_core::Completion::{DidNotRun, MayHaveRun};
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scenario, CLIENT, OTHER_CLIENT};

/// A transfer that has got so far that the ledger is running its `n`th nested call.
fn transfer_at(scenario: &mut Scenario, n: u64) -> (u64, u64) {
    let child = child_of(scenario.workload.next_serial(), n);
    scenario.workload.gated.insert(child);
    let call = scenario.call(CLIENT, BANK, TRANSFER);
    scenario.await_execution(child, 1);
    (call, child)
}

#[test]
fn case_1_a_client_dies_and_its_call_ends_and_leaves_no_result() {
    let mut scenario = Scenario::new();
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    scenario.kill(CLIENT);
    scenario.run_for(10 * MS);
    scenario.release(call);
    assert_eq!(scenario.effects(2, BANK).len(), 1);
    assert_eq!([0, 1, 2].map(|slot| scenario.status(slot, BANK).retained_results), [0; 3]);
    scenario.end();
}

#[test]
fn case_2_a_replicated_client_loses_its_coordinator_before_during_or_after_a_nested_call() {
    for stage in 0..3 {
        let mut scenario = Scenario::new();
        // This keeps the serializer busy, so that a cohort coordinates the transfer.
        let other = scenario.call_gated(OTHER_CLIENT, BANK, ADD);
        let (call, gated) = match stage {
            0 => [scenario.call_gated(CLIENT, BANK, TRANSFER); 2].into(),
            _ => transfer_at(&mut scenario, stage),
        };
        assert_eq!(scenario.executions(call)[0].0, 1);
        scenario.kill(1);
        scenario.run_for(10 * MS);
        [gated, other].into_iter().for_each(|serial| scenario.release(serial));
        let nonce = scenario.outcome(call).unwrap().nonce;
        assert_eq!(
            Vec::from_iter(scenario.effects(3, LEDGER).iter().map(|it| it.nonce)),
            [nonce; 2]
        );
        scenario.end();
    }
}

#[test]
fn case_3_the_cohorts_die_during_a_write() {
    let mut scenario = Scenario::with_one_copy();
    scenario.block(&[(0, 1), (0, 2)]);
    let call = scenario.call(CLIENT, BANK, SWAP);
    scenario.run_for(20 * MS);
    scenario.lose(&[1, 2]);
    let write = scenario.outcome(call).unwrap();
    assert_eq!(scenario.executions(call), [(0, write)]);
    scenario.end();
}

#[test]
fn case_4_a_coordinator_dies_under_a_write_a_read_or_a_one_way_call() {
    for (operation, is_oneway) in [(ADD, false), (GET, false), (ADD, true)] {
        let mut scenario = Scenario::new();
        let other = (operation == ADD).then(|| scenario.call_gated(OTHER_CLIENT, BANK, ADD));
        let (call, timeout) = (scenario.workload.next_serial(), Duration::from_secs(30));
        scenario.workload.gated.insert(call);
        scenario.act(CLIENT, |it, world, process| {
            it.call(world, process, (BANK, operation), is_oneway, timeout)
        });
        scenario.await_execution(call, 1);
        let coordinator = scenario.executions(call)[0].0;
        scenario.kill(coordinator);
        scenario.await_execution(call, 2);
        other.into_iter().chain([call]).for_each(|serial| scenario.release(serial));
        let effects = scenario.effects((coordinator + 1) % 3, BANK);
        assert_eq!(
            effects.iter().filter(|it| it.serial == call).count(),
            usize::from(operation == ADD)
        );
        assert!(is_oneway || scenario.outcome(call).is_ok());
        scenario.end();
    }
}

#[test]
fn case_5_the_serializer_dies_while_a_cohort_coordinates() {
    let mut scenario = Scenario::new();
    let [other, call] = [(); 2].map(|()| scenario.call_gated(CLIENT, BANK, ADD));
    scenario.release(other);
    scenario.outcome(other).unwrap();
    scenario.kill(0);
    scenario.run_for(10 * MS);
    scenario.release(call);
    let write = scenario.outcome(call).unwrap();
    assert_eq!(scenario.effects(2, BANK)[1..], [write]);
    scenario.end();
}

#[test]
fn case_6_coordinator_and_client_die_and_only_an_invocation_that_has_begun_is_completed() {
    let mut scenario = Scenario::new();
    let unbegun = scenario.call_gated(CLIENT, BANK, TRANSFER);
    scenario.lose(&[0, CLIENT]);
    scenario.release(unbegun);
    assert_eq!([scenario.effects(1, BANK), scenario.effects(3, LEDGER)], [[]; 2]);
    scenario.end();

    let mut scenario = Scenario::new();
    let (call, child) = transfer_at(&mut scenario, 1);
    scenario.lose(&[0, CLIENT]);
    scenario.release(child);
    assert_eq!(scenario.effects(1, BANK)[0].serial, call);
    assert_eq!(scenario.effects(3, LEDGER).len(), 2);
    scenario.end();
}

#[test]
fn case_7_coordinator_and_serializer_die() {
    let mut scenario = Scenario::with_one_copy();
    let other = scenario.call_gated(OTHER_CLIENT, BANK, ADD);
    let (call, child) = transfer_at(&mut scenario, 2);
    scenario.lose(&[0, 1]);
    [child, other].into_iter().for_each(|serial| scenario.release(serial));
    scenario.outcome(call).unwrap();
    assert_eq!(Vec::from_iter(scenario.executions(call).iter().map(|it| it.0)), [1, 2]);
    assert_eq!([scenario.effects(2, BANK).len(), scenario.effects(3, LEDGER).len()], [2, 2]);
    scenario.end();
}

#[test]
fn case_8_all_replicas_die_and_the_client_is_told() {
    let mut scenario = Scenario::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    [0, 1, 2].into_iter().for_each(|slot| scenario.kill(slot));
    assert_eq!(failure(scenario.outcome(call)), (ErrorKind::Lost, MayHaveRun));
    assert_eq!(failure(scenario.ask(CLIENT, BANK, SWAP)), (ErrorKind::Lost, DidNotRun));
    assert_eq!(wind_down(&mut scenario), [false, true, true]);
}

#[test]
fn case_9_all_replicas_of_a_client_die_and_its_nested_call_ends_and_blocks_nothing() {
    let mut scenario = Scenario::new();
    let (_, child) = transfer_at(&mut scenario, 2);
    [0, 1, 2].into_iter().for_each(|slot| scenario.kill(slot));
    scenario.release(child);
    scenario.ask(OTHER_CLIENT, LEDGER, SWAP).unwrap();
    assert_eq!(scenario.effects(4, LEDGER).len(), 3);
    // The ledger cannot tell a caller that is lost from one that sleeps, and so keeps this one.
    assert_eq!(scenario.status(3, LEDGER).retained_results, 1);
}
