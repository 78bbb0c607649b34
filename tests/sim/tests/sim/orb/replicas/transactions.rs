//! Atomic calls to the ledger and the vault, which the bank coordinates.

use hidra_orb_core::ErrorKind;
use hidra_sim::chaos::try_seeds;
use hidra_sim::orb::replicas::*;
use hidra_sim::orb::{chaos, Cluster};
use hidra_sim::MS;

use crate::orb::replicas::{failure, status, Scenario, CLIENT};

/// The slot of each object's serializer, and that of a replica that stays.
const PARTIES: [(Object, usize, usize); 3] = [(BANK, 0, 2), (LEDGER, 3, 4), (VAULT, 6, 4)];

fn with_vault() -> Scenario {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    replicas.hosts[VAULT] = vec![6, 4];
    Scenario::with(replicas)
}

/// How many records the three serializers have written.
fn records(cluster: &Cluster<Replicas>) -> u64 {
    PARTIES.iter().map(|&(object, slot, _)| status(cluster, slot, object).unwrap().end).sum()
}

#[test]
fn seeds_keep_transactions_atomic_in_each_style() {
    let run = |seed| drop(chaos::run_transactions(seed, false));
    assert_eq!(try_seeds(0..150, "orb-replay WORKLOAD=transactions", run), [0; 0]);
    // A serializer adds a replica in the very batch of deliveries that fences it.
    run(1949);
    let commits = |seed| {
        let calls = chaos::run_transactions(seed, false).0.workload.history.calls.into_values();
        calls
            .filter(|it| it.operation == ATOMIC_TRANSFER && matches!(it.end, Some((_, Ok(_)))))
            .count()
    };
    assert!((0..5).map(commits).sum::<usize>() >= 10);
}

/// In this seed the last call to one participant ends while an older one to the other is open.
#[test]
fn an_open_call_to_one_object_holds_back_no_results_at_another() {
    assert_eq!(chaos::run_transactions(1400, false).1, [true; 3]);
}

/// There are two prepares and two commits, with three records each, and then the outcome.
#[test]
fn a_transfer_keeps_the_total_whoever_crashes_after_whichever_record() {
    for phase in 0..=13 {
        for victims in [&[0][..], &[3], &[6], &[0, 3, 6]] {
            let mut scenario = with_vault();
            let before = records(&scenario);
            let call = scenario.call(CLIENT, BANK, ATOMIC_TRANSFER);
            scenario.expect("the phase comes", |it| records(it) >= before + phase);
            scenario.lose(victims);
            let amount = scenario.outcome(call).unwrap().nonce;
            for (object, _, survivor) in PARTIES {
                let amounts = scenario.effects(survivor, object).into_iter().map(|it| it.nonce);
                assert_eq!(Vec::from_iter(amounts), [amount], "at {phase}, without {victims:?}");
            }
            scenario.end();
        }
    }
}

#[test]
fn a_prepared_object_runs_nothing_and_refuses_other_transactions() {
    let mut scenario = with_vault();
    let second_half = child_of(scenario.workload.next_serial(), 2);
    scenario.workload.gated.insert(second_half);
    let transfer = scenario.call(CLIENT, BANK, ATOMIC_TRANSFER);
    scenario.await_execution(second_half, 1);
    assert_eq!(scenario.status(3, LEDGER).prepared_for.as_deref(), Some("bank"));

    let waiting = [GET, ADD].map(|operation| scenario.call(CLIENT, LEDGER, operation));
    let conflicting = scenario.call(CLIENT, BANK, ATOMIC_TRANSFER);
    scenario.run_for(100 * MS);
    assert!(!waiting.iter().any(|&call| scenario.is_over(call)));
    scenario.release(second_half);
    scenario.outcome(transfer).unwrap();
    assert_eq!(failure(scenario.outcome(conflicting)).0, ErrorKind::Conflict);
    assert!(waiting.into_iter().all(|call| scenario.outcome(call).unwrap().seen > 0));
    scenario.end();
}

#[test]
fn a_participant_that_is_lost_aborts_the_others() {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    replicas.hosts[VAULT] = vec![6, 4];
    let mut scenario = Scenario::volatile(replicas);
    scenario.ask(CLIENT, BANK, ATOMIC_TRANSFER).unwrap();
    let before = scenario.ask(CLIENT, LEDGER, GET).unwrap().seen;
    scenario.workload.is_watching = false;
    scenario.act(4, |replicas, _, process| replicas.retire(process, VAULT));
    scenario.kill(6);
    scenario.run_for(50 * MS);
    assert_eq!(failure(scenario.ask(CLIENT, BANK, ATOMIC_TRANSFER)).0, ErrorKind::Lost);
    assert_eq!(scenario.ask(CLIENT, LEDGER, GET).unwrap().seen, before);
}
