//! Where the published concurrency control breaks. The IDL compiler's tests have trace C5.

use hidra_orb_core::replication::Stage;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{Scenario, CLIENT, OTHER_CLIENT};

#[test]
fn c1_a_read_is_not_torn_by_a_record_that_lands_during_it() {
    let mut scenario = Scenario::new();
    let read = scenario.call_gated(1, BANK, GET);
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!([scenario.effects(1, BANK), scenario.effects(2, BANK)], [vec![], vec![write]]);
    scenario.release(read);
    assert_eq!(scenario.outcome(read).unwrap().seen, 0);
    scenario.end();
}

#[test]
fn c1_a_read_shows_nothing_that_only_replicas_about_to_die_have() {
    let mut scenario = Scenario::with_one_copy();
    let end = scenario.status(0, BANK).end;
    scenario.block(&[(0, 2)]);
    scenario.call(0, BANK, SWAP);
    scenario.await_status(1, BANK, |it| it.applied > end);
    let read = scenario.call(1, BANK, GET);
    scenario.run_for(100 * MS);
    assert!(scenario.executions(read)[0].1.seen != 0 && !scenario.is_over(read));
    scenario.lose(&[0, 1]);
    assert_eq!(scenario.ask(CLIENT, BANK, GET).unwrap().seen, 0);
    scenario.end();
}

#[test]
fn c1_c2_compatible_writes_overlap_on_different_replicas_and_all_apply_both_in_one_order() {
    let mut scenario = Scenario::new();
    let calls = [(); 3].map(|()| scenario.call_gated(CLIENT, BANK, ADD));
    assert_eq!(calls.map(|call| scenario.executions(call)[0].0), [0, 1, 2]);
    let writes = [2, 0, 1].map(|place| {
        scenario.release(calls[place]);
        scenario.outcome(calls[place]).unwrap()
    });
    assert_eq!([0, 1, 2].map(|slot| scenario.effects(slot, BANK)), [writes; 3]);
    scenario.end();
}

#[test]
fn c3_no_call_waits_for_one_that_has_ended_or_has_lost_its_coordinator() {
    let mut scenario = Scenario::new();
    let [ended, orphan] = [(); 2].map(|()| scenario.call_gated(CLIENT, BANK, ADD));
    let waiting = scenario.call(OTHER_CLIENT, BANK, SWAP);
    scenario.release(ended);
    scenario.outcome(ended).unwrap();
    scenario.kill(1);
    scenario.release(orphan);
    scenario.outcome(waiting).unwrap();
    assert_eq!(
        Vec::from_iter(scenario.effects(0, BANK).iter().map(|it| it.serial)),
        [ended, orphan, waiting]
    );
    scenario.end();
}

#[test]
fn c4_a_new_serializer_keeps_a_waiting_call_behind_the_one_that_has_begun() {
    let mut scenario = Scenario::new();
    let child = child_of(scenario.workload.next_serial(), 1);
    scenario.workload.gated.insert(child);
    let begun = scenario.call(CLIENT, BANK, TRANSFER);
    scenario.await_execution(child, 1);
    let waiting = scenario.call(OTHER_CLIENT, BANK, SWAP);
    scenario.run_for(10 * MS);
    scenario.kill(0);
    scenario.await_stage(1, BANK, Stage::Serializer);
    scenario.run_for(500 * MS);
    assert_eq!(scenario.executions(waiting), []);
    scenario.release(child);
    scenario.outcome(waiting).unwrap();
    assert_eq!(
        Vec::from_iter(scenario.effects(1, BANK).iter().map(|it| it.serial)),
        [begun, waiting]
    );
    scenario.end();
}

#[test]
fn c6_a_new_replica_has_the_retained_results() {
    let mut scenario = Scenario::with(Replicas::new(&[0], &[3, 4]));
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    scenario.act(1, |replicas, world, process| replicas.host(world, process, BANK, None));
    scenario.run_for(10 * MS);
    scenario.block(&[(0, CLIENT)]);
    scenario.release(call);
    scenario.await_status(1, BANK, |it| it.details.is_ready);
    scenario.lose(&[0]);
    let write = scenario.outcome(call).unwrap();
    assert_eq!(
        (scenario.executions(call), scenario.effects(1, BANK)),
        (vec![(0, write)], vec![write])
    );
    scenario.end();
}

#[test]
fn c6_a_new_replica_whose_serializer_dies_half_way_gets_all_from_the_next() {
    let mut scenario = Scenario::new();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.workload.padding = 3 << 20;
    scenario
        .act(OTHER_CLIENT, |replicas, world, process| replicas.host(world, process, BANK, None));
    scenario.await_stage(OTHER_CLIENT, BANK, Stage::Seeding);
    scenario.lose(&[0]);
    assert_eq!(scenario.status(OTHER_CLIENT, BANK).end, 0);
    scenario.await_stage(OTHER_CLIENT, BANK, Stage::Cohort);
    assert_eq!(scenario.effects(OTHER_CLIENT, BANK), [write]);
    scenario.end();
}

#[test]
fn a_stream_of_compatible_writes_does_not_starve_one_that_conflicts() {
    let mut scenario = Scenario::new();
    let first = scenario.call_gated(CLIENT, BANK, ADD);
    let later = [SWAP, ADD, ADD].map(|operation| scenario.call(CLIENT, BANK, operation));
    scenario.run_for(100 * MS);
    assert_eq!(scenario.workload.executions.len(), 1);
    scenario.release(first);
    assert_eq!(scenario.effects(2, BANK)[1].serial, later[0]);
    scenario.end();
}
