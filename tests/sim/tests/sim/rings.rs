//! Corosync's rings: random runs, and the times that the manual promises. The lease is 60 ms.

use hidra_sim::chaos::try_seeds;
use hidra_sim::rings::{self, Site};
use hidra_sim::{Id, MS};

fn formed(seed: u64, size: usize) -> Site {
    let mut site = rings::draw(seed, &vec![1; size], false);
    site.run_for(200 * MS + seed * MS / 3);
    site
}

fn ring(site: &Site, id: Id) -> (u64, Vec<Id>, bool) {
    let daemon = site.daemon(id);
    (daemon.ring().number, daemon.ring().members.iter().copied().collect(), daemon.is_quorate())
}

#[test]
fn random_runs_keep_one_order_and_end_in_one_ring() {
    let failed = try_seeds(0..400, "orb-replay WORKLOAD=rings", |seed| _ = rings::run(seed, false));
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn a_node_that_is_cut_off_is_told_within_two_leases_of_the_others_going_on() {
    for seed in 0..30 {
        let (mut site, victim) = (formed(seed, 3), 1 + seed as Id % 3);
        let (others, before) =
            (Vec::from_iter((1..=3).filter(|&it| it != victim)), ring(&site, 1).0);
        // Its clients would wake it.
        site.is_quiet = true;
        site.world.network.partition(&[victim], &others);
        site.run_for(300 * MS);
        assert_eq!(ring(&site, victim), (before + 1, vec![victim], false));
        assert_eq!(ring(&site, others[0]), (before + 2, others, true));
        assert!((60 * MS..=120 * MS).contains(&site.longest_claim), "{}", site.longest_claim);
        site.wind_down();
    }
}

#[test]
fn a_second_crash_during_the_view_change_costs_the_survivors_no_quorum() {
    for seed in 0..60 {
        let mut site = formed(seed, 5);
        let before = ring(&site, 5).0;
        site.crash(1);
        site.run_for(seed * 2 * MS);
        site.crash(2);
        for _ in 0..300 {
            site.run_for(MS);
            assert!((3..=5).all(|id| site.daemon(id).is_quorate()), "seed {seed}");
        }
        assert!(
            matches!(ring(&site, 5), (number, members, _) if number <= before + 4 && members == [3, 4, 5])
        );
    }
}

#[test]
fn a_switch_that_fails_for_a_lease_and_a_half_leaves_no_node_alone() {
    for seed in 0..30 {
        let mut site = formed(seed, 3);
        site.world.network.partition(&[1], &[2, 3]);
        site.world.network.partition(&[2], &[3]);
        site.run_for(90 * MS);
        site.world.network.heal();
        site.run_for(200 * MS);
        assert!((1..=3).all(|id| site.daemon(id).is_quorate()), "seed {seed}");
    }
}
