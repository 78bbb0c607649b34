//! Random runs, and what they cost.

use hidra_sim::{chaos, frames};

#[test]
fn two_thousand_seeds_keep_the_invariants() {
    assert_eq!(chaos::run_all(0..2000), []);
}

#[test]
fn a_seed_replays_exactly() {
    let outcome = |seed| {
        let world = chaos::run(seed, false);
        (world.now(), world.sent)
    };
    assert_eq!(outcome(7), outcome(7));
    assert_ne!(outcome(7), outcome(8));
}

#[test]
fn frames_grow_linearly_with_the_cluster() {
    let per_peer = |nodes| {
        let frames::Costs { idle, join, slave_crash, master_crash, step, groups } =
            frames::costs(nodes);
        [idle, join, slave_crash, master_crash, step, groups]
            .map(|it| it as f64 / f64::from(nodes - 1))
    };
    for (medium, large) in per_peer(16).into_iter().zip(per_peer(64)) {
        assert!(large <= medium && large >= 1.0, "{medium} frames a peer became {large}");
    }
}

#[test]
fn the_docs_have_the_counted_frames() {
    let docs = include_str!("../../../docs/membership.md");
    for row in frames::table() {
        assert!(docs.contains(&row), "docs/membership.md lacks: {row}");
    }
}
