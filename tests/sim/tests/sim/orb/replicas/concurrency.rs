//! Where the published concurrency control breaks. The IDL compiler's tests have trace C5.

use hidra_orb_core::replication::Stage;
use hidra_sim::orb::replicas::*;
use hidra_sim::MS;

use crate::orb::replicas::{Scene, CLIENT, OTHER_CLIENT};

#[test]
fn c1_a_read_is_not_torn_by_a_record_that_lands_during_it() {
    let mut scene = Scene::new();
    let read = scene.call_gated(1, BANK, GET);
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!([scene.effects(1, BANK), scene.effects(2, BANK)], [vec![], vec![write]]);
    scene.release(read);
    assert_eq!(scene.outcome(read).unwrap().seen, 0);
    scene.end();
}

#[test]
fn c1_a_read_shows_nothing_that_only_doomed_replicas_have() {
    let mut scene = Scene::with_one_copy();
    let end = scene.status(0, BANK).end;
    scene.block(&[(0, 2)]);
    scene.call(0, BANK, SWAP);
    scene.await_status(1, BANK, |it| it.applied > end);
    let read = scene.call(1, BANK, GET);
    scene.run_for(100 * MS);
    assert!(scene.executions(read)[0].1.seen != 0 && !scene.is_over(read));
    scene.lose(&[0, 1]);
    assert_eq!(scene.ask(CLIENT, BANK, GET).unwrap().seen, 0);
    scene.end();
}

#[test]
fn c1_c2_compatible_writes_overlap_on_different_replicas_and_all_apply_both_in_one_order() {
    let mut scene = Scene::new();
    let calls = [(); 3].map(|()| scene.call_gated(CLIENT, BANK, ADD));
    assert_eq!(calls.map(|call| scene.executions(call)[0].0), [0, 1, 2]);
    let writes = [2, 0, 1].map(|place| {
        scene.release(calls[place]);
        scene.outcome(calls[place]).unwrap()
    });
    assert_eq!([0, 1, 2].map(|slot| scene.effects(slot, BANK)), [writes; 3]);
    scene.end();
}

#[test]
fn c3_no_call_waits_for_one_that_has_ended_or_has_lost_its_coordinator() {
    let mut scene = Scene::new();
    let [ended, orphan] = [(); 2].map(|()| scene.call_gated(CLIENT, BANK, ADD));
    let waiting = scene.call(OTHER_CLIENT, BANK, SWAP);
    scene.release(ended);
    scene.outcome(ended).unwrap();
    scene.kill(1);
    scene.release(orphan);
    scene.outcome(waiting).unwrap();
    assert_eq!(
        Vec::from_iter(scene.effects(0, BANK).iter().map(|it| it.serial)),
        [ended, orphan, waiting]
    );
    scene.end();
}

#[test]
fn c4_a_new_serializer_keeps_a_waiting_call_behind_the_one_that_has_begun() {
    let mut scene = Scene::new();
    let child = child_of(scene.workload.next_serial(), 1);
    scene.workload.gated.insert(child);
    let begun = scene.call(CLIENT, BANK, TRANSFER);
    scene.await_execution(child, 1);
    let waiting = scene.call(OTHER_CLIENT, BANK, SWAP);
    scene.run_for(10 * MS);
    scene.kill(0);
    scene.await_stage(1, BANK, Stage::Serializer);
    scene.run_for(500 * MS);
    assert_eq!(scene.executions(waiting), []);
    scene.release(child);
    scene.outcome(waiting).unwrap();
    assert_eq!(Vec::from_iter(scene.effects(1, BANK).iter().map(|it| it.serial)), [begun, waiting]);
    scene.end();
}

#[test]
fn c6_a_new_replica_has_the_retained_results() {
    let mut scene = Scene::with(Replicas::new(&[0], &[3, 4]));
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    scene.act(1, |replicas, world, process| replicas.host(world, process, BANK, None));
    scene.run_for(10 * MS);
    scene.block(&[(0, CLIENT)]);
    scene.release(call);
    scene.await_status(1, BANK, |it| it.details.is_ready);
    scene.lose(&[0]);
    let write = scene.outcome(call).unwrap();
    assert_eq!((scene.executions(call), scene.effects(1, BANK)), (vec![(0, write)], vec![write]));
    scene.end();
}

#[test]
fn c6_a_new_replica_whose_donor_dies_half_way_gets_all_from_the_next() {
    let mut scene = Scene::new();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.workload.padding = 3 << 20;
    scene.act(OTHER_CLIENT, |replicas, world, process| replicas.host(world, process, BANK, None));
    scene.await_stage(OTHER_CLIENT, BANK, Stage::Seeding);
    scene.lose(&[0]);
    assert_eq!(scene.status(OTHER_CLIENT, BANK).end, 0);
    scene.await_stage(OTHER_CLIENT, BANK, Stage::Cohort);
    assert_eq!(scene.effects(OTHER_CLIENT, BANK), [write]);
    scene.end();
}

#[test]
fn a_stream_of_compatible_writes_does_not_starve_one_that_conflicts() {
    let mut scene = Scene::new();
    let first = scene.call_gated(CLIENT, BANK, ADD);
    let later = [SWAP, ADD, ADD].map(|operation| scene.call(CLIENT, BANK, operation));
    scene.run_for(100 * MS);
    assert_eq!(scene.workload.executions.len(), 1);
    scene.release(first);
    assert_eq!(scene.effects(2, BANK)[1].serial, later[0]);
    scene.end();
}
