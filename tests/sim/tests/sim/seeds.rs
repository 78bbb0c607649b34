//! Random runs, and what they cost.

use hidra_sim::{chaos, forgery, frames, orb, trace};

#[test]
fn the_first_seeds_keep_the_invariants() {
    assert_eq!(chaos::run_all(0..300), [0; 0]);
}

/// In these, a removed node lacks the newest key or sleeps, or the charter changes while a node
/// that has accepted its first view still has no vote, or a void charter goes round.
#[test]
fn rare_changes_of_charter_end_in_a_view() {
    for seed in [2224, 4217, 10045, 50052, 50832] {
        assert_eq!(chaos::run_all(seed..seed + 1), [0; 0]);
    }
}

#[test]
fn forged_frames_panic_no_node() {
    assert!((0..100).map(forgery::run).sum::<u64>() > 10_000);
}

/// Runs each of `seeds` twice, and compares the traces entry by entry.
#[track_caller]
fn assert_replays<R>(seeds: std::ops::Range<u64>, run: impl Fn(u64) -> R) {
    let mut previous = Vec::new();
    for seed in seeds {
        let [first, second] = [(); 2].map(|()| trace::of(|| run(seed)));
        for place in 0..first.len().max(second.len()) {
            assert_eq!(first.get(place), second.get(place), "seed {seed}, entry {place}");
        }
        assert!(!first.is_empty() && first != previous, "seed {seed} has no trace of its own");
        previous = first;
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_replays(0..12, |seed| chaos::run(seed, false));
}

#[test]
fn a_seed_of_each_workload_above_the_transport_replays_exactly() {
    assert_replays(1..5, |seed| orb::chaos::run(seed, false));
    assert_replays(1..6, |seed| orb::chaos::run_transactions(seed, false));
    assert_replays(1..5, |seed| orb::chaos::run_broadcast(seed, false));
    assert_replays(0..3, |seed| hidra_sim::services::run(seed, false));
}

#[test]
fn frames_grow_linearly_with_the_cluster() {
    let [small, medium, large] = [4, 16, 64].map(|nodes| {
        let frames::Costs { idle, join, slave_crash, master_crash, step, groups } =
            frames::costs(nodes);
        [idle, join, slave_crash, master_crash, step, groups].map(|frames| frames as f64)
    });
    for kind in 0..small.len() {
        let (early, late) =
            ((medium[kind] - small[kind]) / 12.0, (large[kind] - medium[kind]) / 48.0);
        assert!((late / early - 1.0).abs() < 0.05, "a node cost {early} frames, and then {late}");
    }
}

#[test]
fn the_docs_have_the_counted_frames() {
    let docs = include_str!("../../../../docs/membership.md");
    for row in frames::table() {
        assert!(docs.contains(&row), "docs/membership.md lacks: {row}");
    }
}
