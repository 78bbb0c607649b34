//! Services: random runs, and the times that the manual promises.

use hidra_services_core::Choice;
use hidra_sim::chaos::try_seeds;
use hidra_sim::services::{self, Fencing};
use hidra_sim::MS;

#[test]
fn random_runs_never_have_two_copies_and_end_with_all_that_can_run() {
    let failed =
        try_seeds(0..400, "orb-replay WORKLOAD=services", |seed| _ = services::run(seed, false));
    assert!(failed.is_empty(), "{failed:?}");
}

/// No grace here is above 150 ms, and no stop time above 30 ms. The lease is 60 ms.
#[test]
fn a_failover_waits_for_the_grace_that_was_told_and_not_for_the_longest() {
    for seed in [0, 1, 2, 3, 4, 5, 9, 10] {
        let mut site = services::draw(seed, Fencing::None);
        site.run_for(2_000 * MS);
        let (node, token) = site.place_of("db").unwrap();
        site.crash(node);
        assert!(
            site.run_until(320 * MS, |it| it.place_of("db").is_some_and(|it| it.1 > token)),
            "seed {seed}"
        );
    }
}

/// A manager that has just joined waits for over a second.
#[test]
fn a_service_returns_to_a_node_only_once_it_can_start_there() {
    for seed in [0, 1, 2, 3, 4, 5, 9, 10] {
        let mut site = services::draw(seed, Fencing::None);
        site.run_for(2_000 * MS);
        let (node, _) = site.place_of("db").unwrap();
        assert!(site.choose(node, Choice::Move("db".into(), Some(node))));
        site.run_for(200 * MS);
        site.crash(node);
        site.run_for(1_000 * MS);
        site.revive(node);
        assert!(site.run_until(3_000 * MS, |it| it.place_of("db").is_none()), "seed {seed}");
        assert!(
            site.run_until(300 * MS, |it| it.place_of("db").is_some_and(|it| it.0 == node)),
            "seed {seed}"
        );
    }
}

#[test]
fn managers_never_run_two_agents_at_once_and_go_on_until_one_succeeds() {
    for seed in 0..3 {
        let mut site = services::draw(9 + seed, Fencing::Agents);
        site.run_for(2_000 * MS);
        let (node, token) = site.place_of("db").unwrap();
        site.are_agents_broken = true;
        site.crash(node);
        assert!(!site.run_until(32_000 * MS, |it| it.running_agents() > 1), "seed {seed}");
        site.are_agents_broken = false;
        assert!(
            site.run_until(6_000 * MS, |it| it.place_of("db").is_some_and(|it| it.1 > token)),
            "seed {seed}"
        );
    }
}

#[test]
fn a_machine_that_freezes_just_after_a_holders_death_is_fenced_first() {
    for seed in 0..30 {
        let mut site = services::draw(seed, Fencing::Agents);
        site.run_for(2_000 * MS);
        let Some((node, _)) = site.place_of("cache") else { continue };
        site.kill_holder(node, "cache");
        site.run_for(MS);
        site.freeze(node);
        site.run_for(1_000 * MS);
        site.wind_down();
    }
}
