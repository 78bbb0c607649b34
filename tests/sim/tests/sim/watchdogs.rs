//! Watchdogs, and steps that wait for them. The world checks that no such step starts early.

use hidra_core::errno::Errno;
use hidra_core::uapi::{self, EVENT_RUN_STEP, EVENT_STEP_MISSED};
use hidra_sim::network::{Kind, Verdict};
use hidra_sim::{Charter, Program, Setup, Time, World, MS};

const TIMEOUT: Time = 1_000 * MS;

/// Node 2 has a step that waits.
fn guarded(nodes: u32) -> Setup {
    let program = Program { flags: uapi::STEP_AFTER_FENCING, ..Program::new(2, 1, MS) };
    Setup { watchdog_ms: (TIMEOUT / MS) as u32, programs: vec![program], ..Setup::keyed(nodes) }
}

fn time_to_work(world: &mut World) -> Time {
    let (start, runs) = (world.now(), world.events(2, EVENT_RUN_STEP).len());
    assert!(world.run_until(20 * TIMEOUT, |it| it.events(2, EVENT_RUN_STEP).len() > runs));
    world.now() - start
}

#[test]
fn a_node_that_is_cut_off_hangs_or_panics_is_reset_before_the_step() {
    let faults: [fn(&mut World); 4] = [
        |it| it.network.partition(&[3], &[1, 2]),
        |it| it.network.cut(3, 1),
        |it| it.pause(3),
        |it| it.stop_for(3, uapi::DOWN_SHUTDOWN),
    ];
    for fault in faults {
        let mut world = World::formed(guarded(3));
        fault(&mut world);
        assert!(time_to_work(&mut world) < 2 * TIMEOUT + 4 * world.lease());
        assert_eq!([1, 2, 3].map(|id| world.resets(id)), [0, 0, 1]);
        world.network.heal();
        world.await_view(&[1, 2, 3]);
    }
}

#[test]
fn an_orderly_goodbye_costs_no_wait_and_no_reset() {
    let mut world = World::formed(guarded(3));
    world.stop(3);
    assert!(time_to_work(&mut world) < 5 * MS);
    world.run_for(3 * TIMEOUT);
    assert_eq!(world.resets(3), 0);
}

#[test]
fn an_excluded_node_cannot_come_back_before_its_reset() {
    let mut world = World::formed(guarded(3));
    world.pause(3);
    assert!(world.run_until(TIMEOUT, |it| it.status(1).member_count == 2));
    world.resume(3);
    assert!(world.run_until(TIMEOUT, |it| !it.is_up(3)));
    assert_eq!(world.status(3).down_reason, uapi::DOWN_FENCED);
    world.stop(3);
    assert_eq!(world.try_start(3), Err(Errno::Busy));
    world.await_view(&[1, 2, 3]);
    assert_eq!(world.resets(3), 1);
}

#[test]
fn a_lease_that_comes_back_in_time_costs_no_reset() {
    let mut world = World::formed(Setup { watchdog_ms: 4_000, ..guarded(3) });
    world.network.partition(&[1, 2], &[2, 3]);
    world.run_for(10 * world.lease());
    assert!(!world.serves(1));
    world.network.heal();
    world.await_view(&[1, 2, 3]);
    world.assert_stays_open(&[1, 2, 3], 20);
    assert_eq!([1, 2, 3].map(|id| world.resets(id)), [0; 3]);
}

#[test]
fn a_node_that_waits_for_its_first_view_is_not_reset() {
    let mut world = World::new(guarded(3), 0);
    world.start(1);
    world.run_for(5 * TIMEOUT);
    assert_eq!(world.resets(1), 0);
}

#[test]
fn the_wait_carries_over_to_later_views_and_to_nodes_that_join() {
    let mut world = World::formed(Setup { watchdog_ms: 3_000, ..guarded(5) });
    world.stop(2);
    world.await_view(&[1, 3, 4, 5]);
    world.pause(5);
    world.await_view(&[1, 3, 4]);
    world.start(2);
    time_to_work(&mut world);
    assert_eq!(world.resets(5), 1);
}

#[test]
fn a_lost_node_cannot_be_removed_before_its_reset() {
    let mut world = World::formed(guarded(3));
    world.pause(3);
    assert!(world.run_until(TIMEOUT, |it| it.status(1).member_count == 2));
    world.run_for(world.lease());
    assert_eq!(world.reconfigure(1, &world.charter().without(3)), Err(Errno::InProgress));
    world.await_view(&[1, 2]);
    assert_eq!(world.reconfigure(1, &world.charter().without(3)), Ok(()));
}

#[test]
fn a_node_that_joins_waits_for_one_that_hung_while_it_was_removed() {
    let mut world = World::formed(Setup { watchdog_ms: 3_000, ..guarded(5) });
    world.stop(2);
    world.await_view(&[1, 3, 4, 5]);
    world.run_for(8 * TIMEOUT);
    world.pause(5);
    world.reconfigure(1, &world.charter().without(5)).unwrap();
    world.start(2);
    time_to_work(&mut world);
    assert_eq!(world.resets(5), 1);
}

#[test]
fn the_timeout_cannot_be_shortened_while_a_slow_watchdog_may_be_needed() {
    let mut world = World::formed(Setup { watchdog_ms: 10_000, ..guarded(5) });
    let charter = Charter { watchdog_ms: 1_000, ..world.charter() };
    for id in [1, 3, 4, 2] {
        world.await_view(&[1, 2, 3, 4, 5]);
        world.stop(id);
        world.config(id).charter = charter.clone();
        if id != 2 {
            world.start(id);
        }
    }
    world.run_for(30 * TIMEOUT);
    assert_eq!(world.reconfigure(1, &charter), Err(Errno::NoWatchdog));
    assert_eq!(world.reconfigure(1, &charter.clone().without(5)), Err(Errno::NoWatchdog));
    world.pause(5);
    world.await_view(&[1, 3, 4]);
    assert_eq!(world.reconfigure(1, &charter), Err(Errno::InProgress));
    world.crash(5);
    world.run_for(30 * TIMEOUT);
    assert_eq!(world.reconfigure(1, &charter), Ok(()));
}

#[test]
fn a_member_waits_for_a_node_that_came_and_went_in_a_view_that_it_never_saw_commit() {
    let mut world = World::formed(Setup { watchdog_ms: 3_000, ..guarded(5) });
    world.stop(5);
    let before = world.await_view(&[1, 2, 3, 4]);
    world.start(5);
    assert!(world.run_until(TIMEOUT, |it| it.monitor(2).unwrap().accepted().number() > before));
    world.network.rule(|it| match (it.kind, it.to) {
        (Kind::Step | Kind::Lease, 2) => Verdict::Drop,
        _ => Verdict::Pass,
    });
    assert!(world.run_until(TIMEOUT, |it| it.status(5).flags & uapi::STATUS_QUORATE != 0));
    world.pause(5);
    world.stop(4);
    world.network.heal();
    time_to_work(&mut world);
    assert_eq!(world.resets(5), 1);
}

#[test]
fn a_step_that_waits_is_missed_where_nothing_fences() {
    let mut world = World::formed(Setup { watchdog_ms: 0, ..guarded(3) });
    world.crash(3);
    world.await_view(&[1, 2]);
    assert_eq!(world.events(2, EVENT_STEP_MISSED).pop().unwrap().reason, uapi::MISS_NO_FENCING);
}

#[test]
fn fencing_is_turned_on_only_once_every_member_has_a_watchdog() {
    let mut world = World::formed(Setup { witnesses: vec![3], ..Setup::keyed(3) });
    let charter = Charter { watchdog_ms: 1_000, ..world.charter() };
    for id in [1, 2] {
        world.run_for(8 * world.lease());
        assert_eq!(world.reconfigure(1, &charter), Err(Errno::NoWatchdog));
        world.stop(id);
        world.config(id).charter = charter.clone();
        world.start(id);
        world.await_view(&[1, 2, 3]);
    }
    world.run_for(8 * world.lease());
    world.reconfigure(1, &charter).unwrap();
    world.run_for(4 * world.lease());
    world.network.partition(&[2], &[1, 3]);
    world.run_for(2 * TIMEOUT);
    assert_eq!([1, 2, 3].map(|id| world.resets(id)), [0, 1, 0]);
}
