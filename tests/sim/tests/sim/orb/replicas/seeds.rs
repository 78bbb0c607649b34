//! Random runs.

use hidra_sim::chaos::try_seeds;
use hidra_sim::orb::chaos;

#[test]
fn the_first_seeds_keep_the_invariants() {
    assert_eq!(try_seeds(0..200, "orb-replay", |seed| chaos::run(seed, false)), [0; 0]);
}

/// In these the power fails again while a lone replica repairs a log whose header lags.
#[test]
fn a_repair_that_is_cut_short_loses_no_answered_write() {
    [20336, 20626].into_iter().for_each(|seed| drop(chaos::run_replicas(seed, false)));
}

#[test]
fn the_seeds_mostly_keep_their_objects_and_run_calls_again_elsewhere() {
    let runs = Vec::from_iter((0..30).map(|seed| chaos::run_replicas(seed, false)));
    assert!(runs.iter().filter(|(_, is_left)| *is_left == [true; 3]).count() >= 20);
    let repeated = runs.iter().filter(|(cluster, _)| {
        let mut serials = Vec::from_iter(cluster.workload.executions.iter().map(|it| it.1.serial));
        serials.sort_unstable();
        serials.windows(2).any(|pair| pair[0] == pair[1])
    });
    assert!(repeated.count() >= 3);
    assert!(runs.iter().filter(|(it, _)| it.workload.inline_executions > 0).count() >= 3);
}
