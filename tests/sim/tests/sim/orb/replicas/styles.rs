//! What each style does beyond keeping the invariants.

use hidra_orb_core::replication::Style;
use hidra_orb_core::ErrorKind;
use hidra_sim::chaos::try_seeds;
use hidra_sim::orb::chaos::{self, STYLES};
use hidra_sim::orb::replicas::*;
use hidra_sim::orb::Slot;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scenario, CLIENT, OTHER_CLIENT};

impl Scenario {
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
    assert_eq!(try_seeds(0..160, "orb-replay WORKLOAD=styles", run), [0; 0]);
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
            let mut scenario = Scenario::with(replicas);
            [SWAP, GET].map(|operation| {
                let mut sent_after = |calls| {
                    (0..calls).for_each(|_| _ = scenario.ask(CLIENT, BANK, operation).unwrap());
                    scenario.run_for(5 * MS);
                    (1..=7).map(|id| scenario.world.counters(id).messages_sent).sum::<u64>()
                };
                let before = sent_after(1);
                let cost = sent_after(1) - before;
                scenario.run_for(500 * MS);
                cost
            })
        })
    };
    assert_eq!(costs(true), [[6, 2], [6, 2], [6, 2], [6, 2], [8, 8]]);
    assert_eq!(costs(false), [[6, 4], [6, 4], [6, 4], [6, 4], [8, 8]]);
}

#[test]
fn all_active_replicas_run_a_write_and_its_nested_calls_are_made_once() {
    let mut scenario = Scenario::styled(Style::Active);
    let write = scenario.ask(CLIENT, BANK, TRANSFER).unwrap();
    assert_eq!([0, 1, 2].map(|slot| scenario.effects(slot, BANK)), [[write]; 3]);
    assert_eq!(scenario.runners(write.serial), [0, 1, 2]);
    assert_eq!(scenario.effects(3, LEDGER).len(), 2);
    scenario.end();
}

#[test]
fn an_active_replica_that_comes_to_another_result_ends() {
    let mut scenario = Scenario::styled(Style::Active);
    scenario.workload.is_watching = false;
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.run_for(10 * MS);
    scenario.workload.corrupt(2, BANK);
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.await_status(0, BANK, |it| it.replicas.len() == 2);
    assert!(format!("{:?}", scenario.status(2, BANK).stage).contains("Diverged"));
}

#[test]
fn only_a_passive_primary_runs_calls() {
    let mut scenario = Scenario::styled(Style::Passive);
    let first = scenario.call_gated(CLIENT, BANK, ADD);
    let second = scenario.call_gated(OTHER_CLIENT, BANK, ADD);
    [first, second].into_iter().for_each(|call| scenario.release(call));
    let read = scenario.ask(2, BANK, GET).unwrap().serial;
    assert_eq!([first, second, read].map(|call| scenario.runners(call)), [[0]; 3]);
    scenario.end();
}

#[test]
fn an_asynchronous_primary_shows_what_it_may_lose_and_loses_no_more() {
    let mut scenario = Scenario::styled(Style::Asynchronous { max_loss: 3 });
    let kept = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.run_for(500 * MS);
    scenario.block(&[(0, 1), (0, 2)]);
    let calls = [(); 5].map(|()| scenario.call(CLIENT, BANK, SWAP));
    scenario.run_for(50 * MS);
    assert_eq!(calls.map(|call| scenario.is_over(call)), [true, true, true, false, false]);
    assert_eq!(scenario.status(0, BANK).at_risk(), 3);
    scenario.lose(&[0]);
    let [fourth, fifth] = [calls[3], calls[4]].map(|call| scenario.outcome(call).unwrap());
    assert_eq!(scenario.effects(1, BANK), [kept, fourth, fifth]);
    scenario.end();
}

#[test]
fn a_flipped_bit_halts_a_checked_object_before_any_answer_or_call_shows_it() {
    for (k, victim) in [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2)] {
        for operation in [GET, SWAP] {
            let mut scenario = Scenario::styled(Style::checked(k));
            let agreed = [(); 2].map(|()| scenario.ask(CLIENT, BANK, SWAP).unwrap());
            scenario.run_for(10 * MS);
            scenario.workload.is_watching = false;
            scenario.workload.corrupt(victim, BANK);
            let error = scenario.ask(CLIENT, BANK, operation).unwrap_err();
            assert!(error.kind() == ErrorKind::Halted && error.message().contains("disagreed"));

            // It stays so, with its state, also under another serializer.
            scenario.lose(&[victim]);
            assert_eq!(failure(scenario.ask(OTHER_CLIENT, BANK, GET)).0, ErrorKind::Halted);
            for slot in (0..3).filter(|&slot| slot != victim) {
                assert_eq!(scenario.effects(slot, BANK), agreed);
                assert!(scenario.status(slot, BANK).halted.is_some());
            }
        }
    }
}

#[test]
fn a_checked_object_halts_if_a_replica_is_late() {
    let mut scenario = Scenario::styled(Style::Checked { k: 1, patience_ms: 200 });
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    let error = scenario.outcome(call).unwrap_err();
    assert!(error.kind() == ErrorKind::Halted && error.message().contains("in time"));
    scenario.release(call);
    assert_eq!(scenario.effects(0, BANK), []);
}

#[test]
fn a_corrupt_checked_replica_gets_no_witness_by_seeding_one() {
    let mut scenario = Scenario::styled(Style::checked(1));
    [(); 2].into_iter().for_each(|()| _ = scenario.ask(CLIENT, BANK, SWAP).unwrap());
    scenario.kill(1);
    scenario.run_for(10 * MS);
    scenario.workload.is_watching = false;
    scenario.workload.corrupt(0, BANK);
    scenario.spawn(1);
    scenario.await_status(2, BANK, |it| it.halted.as_ref().is_some_and(|it| it.contains("states")));
    assert!(!scenario.status(1, BANK).stage.is_current());
}

#[test]
fn a_corrupt_checked_replica_is_found_out_when_all_wake_together() {
    let mut scenario = Scenario::styled(Style::checked(1));
    let agreed = [(); 2].map(|()| scenario.ask(CLIENT, BANK, SWAP).unwrap());
    scenario.run_for(500 * MS);
    scenario.workload.is_watching = false;
    // The replica with the greatest id resumes, and that is the last to have started.
    scenario.workload.corrupt(2, BANK);
    (0..3).for_each(|slot| scenario.stop(slot, 1_000 * MS));
    scenario.run_for(2_000 * MS);
    assert_eq!(failure(scenario.ask(CLIENT, BANK, GET)).0, ErrorKind::Halted);
    assert_eq!([0, 1].map(|slot| scenario.effects(slot, BANK)), [agreed; 2]);
}

#[test]
fn an_outage_of_the_network_does_not_halt_a_checked_object() {
    let mut scenario = Scenario::styled(Style::Checked { k: 1, patience_ms: 1_000 });
    let call = scenario.call_gated(CLIENT, BANK, SWAP);
    (1..=7).for_each(|id| scenario.world.network.partition(&[id], &Vec::from_iter(id + 1..=7)));
    scenario.release(call);
    scenario.run_for(3_900 * MS);
    scenario.world.network.heal();
    scenario.run_for(3_000 * MS);
    scenario.spawn(CLIENT);
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
}
