//! What each style does beyond keeping the invariants.

use hidra_orb_core::replication::Style;
use hidra_orb_core::ErrorKind;
use hidra_sim::chaos::try_seeds;
use hidra_sim::orb::chaos::{self, STYLES};
use hidra_sim::orb::replicas::*;
use hidra_sim::orb::Slot;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scene, CLIENT, OTHER_CLIENT};

impl Scene {
    fn styled(style: Style) -> Self {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4, 6]);
        replicas.style = style;
        Self::with(replicas)
    }

    fn runners(&self, serial: u64) -> Vec<Slot> {
        let mut slots = Vec::from_iter(self.executions(serial).into_iter().map(|it| it.0));
        slots.sort_unstable();
        slots.dedup();
        slots
    }
}

#[test]
fn each_style_keeps_the_invariants_under_faults() {
    let run = |seed| drop(chaos::run_style(STYLES[1 + seed as usize % 4], seed / 4, false));
    assert_eq!(try_seeds(0..400, "orb-replay WORKLOAD=styles", run), []);
}

/// `docs/styles.md` has these figures.
#[test]
fn each_style_costs_its_messages() {
    let costs = |is_plain: bool| {
        STYLES.map(|style| {
            let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4, 6]);
            (replicas.style, replicas.is_volatile) = (style, is_plain);
            (replicas.program.trusts_lease, replicas.program.checkpoint_bytes) =
                (is_plain, u64::MAX);
            let mut scene = Scene::with(replicas);
            [SWAP, GET].map(|operation| {
                let mut sent_after = |calls| {
                    (0..calls).for_each(|_| _ = scene.ask(CLIENT, BANK, operation).unwrap());
                    scene.run_for(5 * MS);
                    (1..=7).map(|id| scene.world.counters(id).messages_sent).sum::<u64>()
                };
                let before = sent_after(1);
                let cost = sent_after(1) - before;
                scene.run_for(500 * MS);
                cost
            })
        })
    };
    assert_eq!(costs(true), [[6, 2], [6, 2], [6, 2], [6, 2], [8, 8]]);
    assert_eq!(costs(false), [[8, 6], [8, 6], [8, 6], [8, 6], [10, 10]]);
}

#[test]
fn all_active_replicas_run_a_write_and_its_nested_calls_are_made_once() {
    let mut scene = Scene::styled(Style::Active);
    let write = scene.ask(CLIENT, BANK, TRANSFER).unwrap();
    assert_eq!([0, 1, 2].map(|slot| scene.effects(slot, BANK)), [[write]; 3]);
    assert_eq!(scene.runners(write.serial), [0, 1, 2]);
    assert_eq!(scene.effects(3, LEDGER).len(), 2);
    scene.end();
}

#[test]
fn an_active_replica_that_comes_to_another_result_ends() {
    let mut scene = Scene::styled(Style::Active);
    scene.workload.is_watching = false;
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.run_for(10 * MS);
    scene.workload.corrupt(2, BANK);
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.await_status(0, BANK, |it| it.replicas.len() == 2);
    assert!(format!("{:?}", scene.status(2, BANK).stage).contains("Diverged"));
}

#[test]
fn only_a_passive_primary_runs_calls() {
    let mut scene = Scene::styled(Style::Passive);
    let first = scene.call_gated(CLIENT, BANK, ADD);
    let second = scene.call_gated(OTHER_CLIENT, BANK, ADD);
    [first, second].into_iter().for_each(|call| scene.release(call));
    let read = scene.ask(2, BANK, GET).unwrap().serial;
    assert_eq!([first, second, read].map(|call| scene.runners(call)), [[0]; 3]);
    scene.end();
}

#[test]
fn an_asynchronous_primary_shows_what_it_may_lose_and_loses_no_more() {
    let mut scene = Scene::styled(Style::Asynchronous { max_loss: 3 });
    let kept = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.run_for(500 * MS);
    scene.block(&[(0, 1), (0, 2)]);
    let calls = [(); 5].map(|()| scene.call(CLIENT, BANK, SWAP));
    scene.run_for(50 * MS);
    assert_eq!(calls.map(|call| scene.is_over(call)), [true, true, true, false, false]);
    assert_eq!(scene.status(0, BANK).at_risk(), 3);
    scene.lose(&[0]);
    let [fourth, fifth] = [calls[3], calls[4]].map(|call| scene.outcome(call).unwrap());
    assert_eq!(scene.effects(1, BANK), [kept, fourth, fifth]);
    scene.end();
}

#[test]
fn a_flipped_bit_halts_a_checked_object_before_any_answer_or_call_shows_it() {
    for (k, victim) in [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2)] {
        for operation in [GET, SWAP] {
            let mut scene = Scene::styled(Style::checked(k));
            let agreed = [(); 2].map(|()| scene.ask(CLIENT, BANK, SWAP).unwrap());
            scene.run_for(10 * MS);
            scene.workload.is_watching = false;
            scene.workload.corrupt(victim, BANK);
            let error = scene.ask(CLIENT, BANK, operation).unwrap_err();
            assert!(error.kind() == ErrorKind::Halted && error.message().contains("disagreed"));

            // It stays so, with its state, also under another serializer.
            scene.lose(&[victim]);
            assert_eq!(failure(scene.ask(OTHER_CLIENT, BANK, GET)).0, ErrorKind::Halted);
            for slot in (0..3).filter(|&slot| slot != victim) {
                assert_eq!(scene.effects(slot, BANK), agreed);
                assert!(scene.status(slot, BANK).halted.is_some());
            }
        }
    }
}

#[test]
fn a_checked_object_halts_if_a_replica_is_late() {
    let mut scene = Scene::styled(Style::Checked { k: 1, patience_ms: 200 });
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    let error = scene.outcome(call).unwrap_err();
    assert!(error.kind() == ErrorKind::Halted && error.message().contains("in time"));
    scene.release(call);
    assert_eq!(scene.effects(0, BANK), []);
}

#[test]
fn a_corrupt_checked_replica_gets_no_witness_by_seeding_one() {
    let mut scene = Scene::styled(Style::checked(1));
    [(); 2].into_iter().for_each(|()| _ = scene.ask(CLIENT, BANK, SWAP).unwrap());
    scene.kill(1);
    scene.run_for(10 * MS);
    scene.workload.is_watching = false;
    scene.workload.corrupt(0, BANK);
    scene.spawn(1);
    scene.await_status(2, BANK, |it| it.halted.as_ref().is_some_and(|it| it.contains("states")));
    assert!(!scene.status(1, BANK).stage.is_current());
}

#[test]
fn a_corrupt_checked_replica_is_found_out_when_all_wake_together() {
    let mut scene = Scene::styled(Style::checked(1));
    let agreed = [(); 2].map(|()| scene.ask(CLIENT, BANK, SWAP).unwrap());
    scene.run_for(500 * MS);
    scene.workload.is_watching = false;
    // The replica with the greatest id resumes, and that is the last to have started.
    scene.workload.corrupt(2, BANK);
    (0..3).for_each(|slot| scene.stop(slot, 1_000 * MS));
    scene.run_for(2_000 * MS);
    assert_eq!(failure(scene.ask(CLIENT, BANK, GET)).0, ErrorKind::Halted);
    assert_eq!([0, 1].map(|slot| scene.effects(slot, BANK)), [agreed; 2]);
}

#[test]
fn an_outage_of_the_network_does_not_halt_a_checked_object() {
    let mut scene = Scene::styled(Style::Checked { k: 1, patience_ms: 1_000 });
    let call = scene.call_gated(CLIENT, BANK, SWAP);
    (1..=7).for_each(|id| scene.world.network.partition(&[id], &Vec::from_iter(id + 1..=7)));
    scene.release(call);
    scene.run_for(3_900 * MS);
    scene.world.network.heal();
    scene.run_for(3_000 * MS);
    scene.spawn(CLIENT);
    scene.ask(CLIENT, BANK, SWAP).unwrap();
}
