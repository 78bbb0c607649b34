//! Where the published protocol of invocations breaks, and what operators have met elsewhere.

use hidra_orb_core::replication::Stage;
use hidra_orb_core::Completion::{DidNotRun, MayHaveRun};
use hidra_orb_core::ErrorKind;
use hidra_sim::network::Verdict;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scenario, CLIENT, OTHER_CLIENT};

#[test]
fn i1_a_cohort_that_stops_on_a_live_node_is_fenced_and_catches_up_later() {
    let mut scenario = Scenario::new();
    scenario.stop(1, 5_000 * MS);
    let began = scenario.world.now();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    assert!(scenario.world.now() - began < 150 * MS);
    scenario.run_for(5_000 * MS);
    assert_eq!(scenario.effects(1, BANK), [write]);
    scenario.end();
}

#[test]
fn i2_a_record_that_reached_one_cohort_stands_with_what_it_drew() {
    for (reached, missed) in [(1, 2), (2, 1)] {
        let mut scenario = Scenario::new();
        let end = scenario.status(0, BANK).end;
        scenario.block(&[(0, missed)]);
        let call = scenario.call(CLIENT, BANK, SWAP);
        scenario.await_status(reached, BANK, |it| it.end > end);
        scenario.run_for(20 * MS);
        assert!(!scenario.is_over(call));
        scenario.lose(&[0]);
        let write = scenario.outcome(call).unwrap();
        assert_eq!(scenario.executions(call), [(0, write)]);
        assert_eq!([scenario.effects(1, BANK), scenario.effects(2, BANK)], [[write]; 2]);
        scenario.end();
    }
}

#[test]
fn i3_a_retry_that_overtakes_the_record_does_not_run() {
    let mut scenario = Scenario::new();
    // The client hears of the death at once, and the record is still on its way to the cohorts.
    scenario.block(&[(0, 1), (0, 2)]);
    let call = scenario.call(CLIENT, BANK, SWAP);
    scenario.run_for(10 * MS);
    scenario.kill(0);
    scenario.run_for(20 * MS);
    scenario.world.network.heal();
    let write = scenario.outcome(call).unwrap();
    assert_eq!(scenario.effects(1, BANK), [write]);
    scenario.end();
}

#[test]
fn i3_a_request_that_comes_after_its_result_was_released_does_not_run() {
    let mut scenario = Scenario::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    // Node 1 orders the groups' changes, so its paths must stay open.
    scenario.kill(0);
    scenario.ask(CLIENT, BANK, TRANSFER).unwrap();
    scenario.run_for(500 * MS);
    // One serializer's nested call is held up until its successor's is long over.
    scenario.block(&[(1, 3)]);
    let call = scenario.call(CLIENT, BANK, TRANSFER);
    scenario.run_for(10 * MS);
    scenario.act(1, |replicas, _, process| replicas.retire(process, BANK));
    scenario.outcome(call).unwrap();
    scenario.await_status(3, LEDGER, |it| it.retained_results == 0);
    let before = scenario.world.counters(4).messages_received;
    scenario.world.network.heal();
    scenario
        .expect("the old request arrives", |it| it.world.counters(4).messages_received > before);
    assert_eq!(scenario.effects(3, LEDGER).len(), 4);
    scenario.end();
}

/// The bank's serializer dies while the ledger runs the second call of its transfer.
fn interrupt_transfer(operation: usize) -> (Scenario, u64) {
    let mut scenario = Scenario::new();
    let second = child_of(scenario.workload.next_serial(), 2);
    scenario.workload.gated.insert(second);
    let call = scenario.call(CLIENT, BANK, operation);
    scenario.await_execution(second, 1);
    scenario.lose(&[0]);
    scenario.release(second);
    (scenario, call)
}

#[test]
fn i4_a_parent_that_runs_again_makes_the_same_nested_calls_and_none_twice() {
    let (mut scenario, call) = interrupt_transfer(TRANSFER);
    let write = scenario.outcome(call).unwrap();
    let runs = Vec::from_iter(scenario.executions(call).iter().map(|it| (it.0, it.1.nonce)));
    assert_eq!(runs, [(0, write.nonce), (1, write.nonce)]);
    assert_eq!(
        Vec::from_iter(scenario.effects(3, LEDGER).iter().map(|it| it.nonce)),
        [write.nonce; 2]
    );
    scenario.end();
}

#[test]
fn i4_a_parent_that_would_make_other_calls_fails_and_makes_none() {
    let (mut scenario, call) = interrupt_transfer(NONDETERMINISTIC_TRANSFER);
    assert_eq!(failure(scenario.outcome(call)), (ErrorKind::Diverged, MayHaveRun));
    let first = scenario.executions(call)[0].1.nonce;
    assert_eq!(Vec::from_iter(scenario.effects(3, LEDGER).iter().map(|it| it.nonce)), [first; 2]);
    assert_eq!(scenario.effects(1, BANK), []);
    scenario.end();
}

#[test]
fn i6_an_object_that_is_all_in_the_minority_sleeps_and_wakes_whole() {
    let mut scenario = Scenario::new();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.isolate(&[0, 1, 2]);
    scenario
        .act(OTHER_CLIENT, |replicas, world, process| replicas.host(world, process, BANK, None));
    assert_eq!(failure(scenario.ask(CLIENT, BANK, SWAP)), (ErrorKind::Dormant, DidNotRun));
    assert_eq!(scenario.status(OTHER_CLIENT, BANK).stage, Stage::Waiting);
    scenario.world.network.heal();
    scenario.await_stage(OTHER_CLIENT, BANK, Stage::Cohort);
    assert_eq!(scenario.effects(OTHER_CLIENT, BANK), [write]);
    scenario.end();
}

#[test]
fn i6_an_object_that_is_created_anew_neither_passes_for_the_old_one_nor_wipes_it() {
    let mut scenario = Scenario::new();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.isolate(&[0, 1, 2]);
    scenario.workload.is_watching = false;
    scenario.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, false)
    });
    scenario.await_stage(OTHER_CLIENT, BANK, Stage::Serializer);
    assert_eq!(failure(scenario.ask(CLIENT, BANK, GET)).1, DidNotRun);
    scenario.world.network.heal();
    scenario.await_status(
        0,
        BANK,
        |it| matches!(&it.stage, Stage::Ended(Err(it)) if it.kind() == ErrorKind::AlreadyBound),
    );
    assert_eq!(scenario.effects(0, BANK), [write]);
}

#[test]
fn a_cycle_of_nested_calls_is_an_error() {
    let mut scenario = Scenario::new();
    scenario.ask(CLIENT, BANK, LOOP).unwrap();
    assert_eq!(scenario.workload.nested[0].as_ref().unwrap_err().kind(), ErrorKind::Cycle);
    scenario.end();
}

#[test]
fn two_objects_that_wait_for_each_other_are_freed_by_a_deadline() {
    let mut scenario = Scenario::new();
    let calls =
        [scenario.call_gated(CLIENT, BANK, LOOP), scenario.call_gated(OTHER_CLIENT, LEDGER, LOOP)];
    calls.into_iter().for_each(|call| scenario.release(call));
    calls.into_iter().for_each(|call| _ = scenario.outcome(call).unwrap());
    let error = scenario.workload.nested[0].clone().unwrap_err();
    assert_eq!((error.kind(), error.completion()), (ErrorKind::TimedOut, DidNotRun));
    scenario.end();
}

#[test]
fn scenario_12_a_replaced_serializer_gives_no_stale_value_whatever_old_frames_it_gets() {
    // A pause also makes it miss its check-in, so only a cut leaves it believing in its role.
    for is_paused in [true, false] {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
        replicas.program.trusts_lease = true;
        let mut scenario = Scenario::with(replicas);
        scenario.world.network.rule(|it| if it.to == 1 { Verdict::Copy } else { Verdict::Pass });
        scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.run_for(100 * MS);
        if is_paused {
            scenario.world.pause(1);
        }
        scenario.isolate(&[0]);
        scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.world.resume(1);
        let frames = std::mem::take(&mut scenario.world.network.kept);
        frames.into_iter().for_each(|frame| scenario.world.inject(frame));
        let read = scenario.call(0, BANK, GET);
        scenario.run_for(1_000 * MS);
        assert!(!scenario.is_over(read) && scenario.executions(read).is_empty() == is_paused);
        scenario.world.network.heal();
        scenario.await_stage(0, BANK, Stage::Cohort);
        assert_eq!(scenario.effects(0, BANK).len(), 2);
        scenario.end();
    }
}

#[test]
fn scenario_13_a_death_between_commit_and_reply_leaves_one_effect_and_its_result() {
    let mut scenario = Scenario::new();
    let end = scenario.status(0, BANK).end;
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    scenario.block(&[(0, CLIENT)]);
    scenario.release(call);
    scenario.await_status(0, BANK, |it| it.commit > end);
    scenario.lose(&[0]);
    let write = scenario.outcome(call).unwrap();
    assert_eq!(
        (scenario.executions(call), scenario.effects(1, BANK)),
        (vec![(0, write)], vec![write])
    );
    scenario.end();
}

#[test]
fn scenario_14_whoever_dies_at_whatever_point_of_a_write_the_survivors_are_equal() {
    for (victim, with_its_node) in [(0, false), (0, true), (1, false), (1, true)] {
        for micros in (0..400).step_by(40) {
            let mut scenario = Scenario::new();
            let call = scenario.call_gated(CLIENT, BANK, SWAP);
            scenario.release(call);
            scenario.run_for(micros * hidra_sim::US);
            match with_its_node {
                true => scenario.lose(&[victim]),
                false => scenario.kill(victim),
            }
            let write = scenario.outcome(call).unwrap();
            assert_eq!(
                [scenario.effects(1 - victim, BANK), scenario.effects(2, BANK)],
                [[write]; 2]
            );
        }
    }
}
