//! What operators meet: failures, partial links, clones, slow disks and hung programs.

use hidra_core::config::Timing;
use hidra_core::membership::monitor::Phase;
use hidra_core::uapi::{self, EVENT_DOWN, EVENT_STEP_DONE, EVENT_STEP_MISSED, EVENT_VIEW};
use hidra_sim::{Id, Program, Setup, Time, World, MS};

fn all_but(nodes: u32, gone: Id) -> Vec<Id> {
    (1..=nodes).filter(|&id| id != gone).collect()
}

fn time_to_open(world: &mut World, members: &[Id]) -> Time {
    let start = world.now();
    assert!(world.run_until(10 * world.lease(), |it| it.open_view(members).is_some()));
    world.now() - start
}

fn causes(world: &World, id: Id) -> Vec<(u32, Id)> {
    world.events(id, EVENT_VIEW).iter().skip(1).map(|it| (it.reason, it.node)).collect()
}

#[test]
fn a_crash_costs_one_lease_and_a_goodbye_no_heartbeat() {
    for timing in [Timing::DEFAULT, Timing::FAST] {
        for victim in [1, 3] {
            let setup = Setup { timing, ..Setup::new(5) };
            let mut world = World::formed(setup.clone());
            world.crash(victim);
            assert!(time_to_open(&mut world, &all_but(5, victim)) < timing.hold().0 + MS);
            assert_eq!(causes(&world, 2), [(uapi::CAUSE_SILENCE, victim)]);

            let mut world = World::formed(setup);
            world.stop(victim);
            assert!(time_to_open(&mut world, &all_but(5, victim)) < 2 * MS);
            assert_eq!(causes(&world, 2), [(uapi::CAUSE_GOODBYE, victim)]);
        }
    }
}

#[test]
fn a_joiner_that_dies_at_any_point_leaves_no_stale_member() {
    for joiner in [1, 4] {
        let (mut phases, survivors) = (Vec::new(), all_but(4, joiner));
        for changes in 1.. {
            let programs = (1..=3).map(|step| Program::new(joiner, step, 5 * MS)).collect();
            let mut world = World::formed(Setup { programs, ..Setup::new(4) });
            world.stop(joiner);
            world.await_view(&survivors);
            world.start(joiner);
            let place = |it: &World| (it.monitor(joiner).unwrap().phase(), it.status(joiner).step);
            for _ in 0..changes {
                let before = place(&world);
                assert!(world.run_until(4 * world.lease(), |it| place(it) != before));
            }
            phases.push(place(&world));
            let done = world.serves(joiner);
            world.crash(joiner);
            world.run_for(world.lease());
            world.await_view(&survivors);
            world.assert_stays_open(&survivors, 3);
            if done {
                break;
            }
        }
        assert!(phases.len() >= 8, "only tried {phases:?}");
    }
}

#[test]
fn of_two_nodes_that_cannot_reach_each_other_one_leaves_for_good() {
    for (a, b, staying) in [(1, 2, [1, 3]), (1, 3, [1, 2]), (2, 3, [1, 2])] {
        let mut world = World::formed(Setup::new(3));
        world.network.partition(&[a], &[b]);
        world.await_view(&staying);
        world.assert_stays_open(&staying, 200);
        assert_eq!(causes(&world, 1).len(), 1);
    }
}

#[test]
fn a_link_that_keeps_breaking_is_quarantined_for_ever_longer() {
    let mut world = World::formed(Setup::new(3));
    let absences = [(); 3].map(|()| {
        world.network.cut(2, 3);
        world.await_view(&[1, 2]);
        world.network.heal();
        let left = world.now();
        world.await_view(&[1, 2, 3]);
        world.now() - left
    });
    assert!(absences.windows(2).all(|pair| pair[1] > pair[0] * 3 / 2), "{absences:?}");
}

#[test]
fn a_stalled_disk_delays_neither_heartbeats_nor_the_quorum() {
    for stalled in [1, 2] {
        let mut world = World::formed(Setup::new(5));
        world.stall_disk(stalled, 5_000 * MS);
        world.stop(5);
        assert!(time_to_open(&mut world, &[1, 2, 3, 4]) < 2 * MS);
        world.assert_stays_open(&[1, 2, 3, 4], 30);
    }
}

#[test]
fn no_view_commits_before_a_quorum_has_it_on_disk() {
    let mut world = World::formed(Setup::new(3));
    world.stall_disk(2, 1_000 * MS);
    world.stop(3);
    assert!(time_to_open(&mut world, &[1, 2]) >= 1_000 * MS);
    assert_eq!(causes(&world, 1).len(), 1);
}

#[test]
fn a_returning_node_makes_up_for_a_stalled_disk() {
    let mut world = World::formed(Setup::new(3));
    world.stall_disk(2, 60_000 * MS);
    world.stop(3);
    world.start(3);
    assert!(time_to_open(&mut world, &[1, 2, 3]) < 1_000 * MS);
}

#[test]
fn a_clone_is_refused_and_the_original_stays() {
    for original in [1, 3] {
        let mut world = World::formed(Setup::new(3));
        let clone = world.clone_machine(original);
        world.start(clone);
        world.assert_stays_open(&[1, 2, 3], 4);
        assert_eq!(world.monitor(clone).unwrap().phase(), Phase::Halted(uapi::DOWN_DUPLICATE_ID));
    }
}

#[test]
fn an_isolated_slave_costs_one_view_out_and_one_in() {
    let mut world = World::formed(Setup::new(3));
    world.network.partition(&[2], &[1, 3]);
    world.run_for(40 * world.lease());
    world.network.heal();
    world.await_view(&[1, 2, 3]);
    assert_eq!(causes(&world, 1), [(uapi::CAUSE_SILENCE, 2), (uapi::CAUSE_JOIN, 2)]);
}

#[test]
fn of_two_nodes_cut_apart_the_tie_breaker_goes_on() {
    for (tie_breaker, other) in [(1, 2), (2, 1)] {
        let mut world = World::formed(Setup { tie_breaker, ..Setup::new(2) });
        world.network.partition(&[1], &[2]);
        world.await_view(&[tie_breaker]);
        assert!(!world.run_until(20 * world.lease(), |it| it.serves(other)));
    }
}

#[test]
fn votes_outweigh_numbers() {
    let mut world = World::formed(Setup { votes: vec![1, 1, 0, 3], ..Setup::new(4) });
    world.network.partition(&[1, 2, 3], &[4]);
    world.await_view(&[4]);
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(1)));
}

#[test]
fn a_new_cluster_waits_for_all_its_nodes() {
    let mut world = World::new(Setup { bootstrap: false, ..Setup::new(3) }, 0);
    world.start(1);
    world.start(2);
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(1)));
    world.start(3);
    world.await_view(&[1, 2, 3]);
    world.run_for(world.lease());
    (1..=3).for_each(|id| world.crash(id));
    world.start(2);
    world.start(3);
    world.await_view(&[2, 3]);
}

#[test]
fn members_that_all_lose_touch_and_regain_it_do_not_join_anew() {
    let mut world = World::formed(Setup::new(3));
    let joined = world.joined(1);
    world.network.partition(&[1, 2], &[2, 3]);
    world.run_for(10 * world.lease());
    world.network.heal();
    world.await_view(&[1, 2, 3]);
    assert_eq!([1, 2, 3].map(|id| world.joined(id)), [joined; 3]);
}

#[test]
fn a_hung_step_costs_its_deadline_or_its_node() {
    let hung = |flags| Program { deadline_ms: 400, flags, ..Program::new(2, 5, 1_000_000 * MS) };
    let world = World::formed(Setup { programs: vec![hung(0)], ..Setup::new(3) });
    assert_eq!(world.events(2, EVENT_STEP_MISSED)[0].reason, uapi::MISS_DEADLINE);
    let done = world.events(1, EVENT_STEP_DONE)[0];
    assert_eq!((done.step, done.node, done.took_ns / MS), (5, 2, 400));

    let programs = vec![hung(uapi::STEP_LEAVE_ON_MISS)];
    let mut world = World::new(Setup { programs, ..Setup::new(3) }, 0);
    (1..=3).for_each(|id| world.start(id));
    world.await_view(&[1, 3]);
    assert_eq!(world.events(2, EVENT_DOWN)[0].reason, uapi::DOWN_STEP_MISSED);
}
