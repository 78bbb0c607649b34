//! Replicas come, go and return.

use hidra_orb_core::replication::Stage;
use hidra_orb_core::Completion::DidNotRun;
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scenario, CLIENT, OTHER_CLIENT};

#[test]
fn a_stale_replica_sleeps_until_the_one_with_the_last_write_is_back() {
    let mut scenario = Scenario::with(Replicas::new(&[0, 1], &[3, 4]));
    scenario.stop(0, 3_000 * MS);
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.stop(1, 6_000 * MS);
    scenario.await_stage(0, BANK, Stage::Dormant);
    scenario.run_for(10 * MS);
    assert_eq!(failure(scenario.ask(CLIENT, BANK, GET)).0, ErrorKind::Dormant);
    scenario.await_stage(0, BANK, Stage::Cohort);
    assert_eq!(scenario.effects(0, BANK), [write]);
    scenario.end();
}

#[test]
fn a_write_is_neither_taken_nor_answered_with_too_few_replicas() {
    for is_volatile in [true, false] {
        let mut replicas = Replicas::new(&[0, 1], &[3, 4]);
        (replicas.min_replicas, replicas.is_volatile) = (Some(2), is_volatile);
        let mut scenario = Scenario::with(replicas);
        let call = scenario.call_gated(CLIENT, BANK, SWAP);
        scenario.kill(1);
        // A durable object shows no read a record that cannot commit, so it must not have one.
        scenario.run_for(if is_volatile { 0 } else { 10 * MS });
        scenario.release(call);
        scenario.run_for(100 * MS);
        assert_eq!(
            failure(scenario.ask(CLIENT, BANK, ADD)),
            (ErrorKind::TooFewReplicas, DidNotRun)
        );
        assert!(scenario.ask(CLIENT, BANK, GET).is_ok() && !scenario.is_over(call));
        scenario.spawn(1);
        let write = scenario.outcome(call).unwrap();
        assert_eq!(scenario.effects(1, BANK), [write]);
        scenario.end();
    }
}

#[test]
fn a_name_in_use_is_not_created_again() {
    let mut scenario = Scenario::new();
    scenario.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, false)
    });
    scenario.await_status(
        OTHER_CLIENT,
        BANK,
        |it| matches!(&it.stage, Stage::Ended(Err(it)) if it.kind() == ErrorKind::AlreadyBound),
    );
}

#[test]
fn an_idle_object_sends_nothing_and_a_volatile_write_costs_six_messages() {
    let mut scenario = Scenario::volatile(Replicas::new(&[0, 1, 2], &[3, 4]));
    let sent = |scenario: &Scenario| {
        (1..=7).map(|id| scenario.world.counters(id).messages_sent).sum::<u64>()
    };
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    let before = sent(&scenario);
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!(sent(&scenario) - before, 6);
    scenario.run_for(500 * MS);
    let before = sent(&scenario);
    scenario.run_for(5_000 * MS);
    assert_eq!(sent(&scenario), before);
}

#[test]
fn a_replica_that_was_never_in_sync_does_not_win_a_tie() {
    let mut scenario = Scenario::with(Replicas::new(&[0], &[3, 4]));
    scenario.workload.hosts[BANK].push(2);
    scenario.act(2, |replicas, world, process| replicas.host(world, process, BANK, None));
    scenario.await_status(2, BANK, |it| it.end > 0);
    scenario.stop(0, 1_000 * MS);
    scenario.await_stage(2, BANK, Stage::Dormant);
    assert_eq!(scenario.status(2, BANK).end, scenario.status(0, BANK).end);
    scenario.await_stage(2, BANK, Stage::Cohort);
    assert_eq!(scenario.status(0, BANK).stage, Stage::Serializer);
    scenario.end();
}

#[test]
fn no_replica_retires_on_the_strength_of_one_that_has_not_heard_that_it_is_in_sync() {
    let mut scenario = Scenario::with(Replicas::new(&[0], &[3, 4]));
    let is_unconfirmed = |scenario: &Scenario| {
        scenario.process(0).unwrap().broker.is_in_sync_set_unconfirmed(NAMES[BANK])
    };
    let is_last = |scenario: &Scenario, leaving: &[_]| {
        scenario.process(0).unwrap().broker.is_last_replica(NAMES[BANK], leaving)
    };
    assert!(!is_unconfirmed(&scenario) && is_last(&scenario, &[]));
    scenario.workload.hosts[BANK].push(2);
    scenario.act(2, |replicas, world, process| replicas.host(world, process, BANK, None));
    scenario.await_status(2, BANK, |it| it.end > 0);
    scenario.block(&[(0, 2)]);
    scenario.await_status(0, BANK, |it| it.replicas.len() == 2);
    assert!(scenario.status(2, BANK).stage == Stage::Seeding && is_unconfirmed(&scenario));

    scenario.world.network.heal();
    scenario.await_status(0, BANK, |it| it.commit == it.end);
    assert!(scenario.status(2, BANK).stage == Stage::Cohort && !is_unconfirmed(&scenario));
    assert!(!is_last(&scenario, &[]) && is_last(&scenario, &[scenario.process(2).unwrap().peer()]));
    scenario.end();
}

#[test]
fn a_nested_call_that_may_have_run_waits_for_a_callee_that_its_new_caller_never_met() {
    let mut scenario = Scenario::new();
    let child = child_of(scenario.workload.next_serial(), 1);
    scenario.workload.gated.insert(child);
    let call = scenario.call(CLIENT, BANK, TRANSFER);
    scenario.await_execution(child, 1);
    scenario.isolate(&[0, 3, 4]);
    scenario.release(child);
    scenario.run_for(2_000 * MS);
    assert!(!scenario.is_over(call));
    scenario.world.network.heal();
    scenario.outcome(call).unwrap();
    assert_eq!(scenario.effects(3, LEDGER).len(), 2);
    scenario.end();
}
