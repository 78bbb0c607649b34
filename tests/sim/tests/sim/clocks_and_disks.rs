//! What real machines do: slewed clocks, slow disks, sleep and snapshots.

use hidra_core::config::Timing;
use hidra_core::errno::Errno;
use hidra_core::time::Span;
use hidra_core::uapi::{self, EVENT_RESUMED, EVENT_SUSPENDED, EVENT_VIEW};
use hidra_core::wire::Versions;
use hidra_sim::{Charter, Setup, Time, World, MAX_SLEW_PPM, MS};

const ALL: [u32; 3] = [1, 2, 3];
const SECOND: Time = 1_000 * MS;

fn guarded() -> Setup {
    Setup { watchdog_ms: 1_000, ..Setup::keyed(3) }
}

/// How long the others take to serve without node 1, whose clock is slow while theirs are fast.
fn failover(slew_ppm: i64) -> Time {
    let mut world = World::formed(Setup::keyed(3));
    ALL.iter().zip([-1, 1, 1]).for_each(|(&id, sign)| world.slew(id, sign * slew_ppm));
    world.assert_stays_open(&ALL, 8);
    let start = world.now();
    world.pause(1);
    assert!(world.run_until(SECOND, |it| it.serves(2) && it.open_view(&[2, 3]).is_some()));
    assert!(!world.serves(1));
    world.now() - start
}

#[test]
fn slewed_clocks_split_no_brain_and_cost_no_time() {
    assert_eq!(failover(MAX_SLEW_PPM), failover(0));
}

#[test]
fn a_program_that_saw_the_page_run_out_hears_of_the_renewal() {
    let mut world = World::formed(Setup::keyed(1));
    world.pause(1);
    // The page runs out before the lease does.
    world.run_for(world.lease() * 4 / 5);
    assert!(!world.serves(1) && world.status(1).flags & uapi::STATUS_OPEN != 0);
    world.resume(1);
    world.run_for(world.lease());
    assert_eq!([EVENT_SUSPENDED, EVENT_RESUMED].map(|kind| world.events(1, kind).len()), [1, 1]);
}

#[test]
fn a_slow_disk_delays_the_view_and_resets_no_survivor() {
    for (slow, leaver) in [(1, 3), (2, 3), (2, 1), (3, 1)] {
        let mut world = World::formed(guarded());
        let survivors = Vec::from_iter(ALL.into_iter().filter(|&id| id != leaver));
        world.run_for(SECOND);
        world.stall_disk(slow, 4 * SECOND);
        world.stop(leaver);
        let lapses = |it: &World| survivors.iter().any(|&id| !it.is_kept_in(id));
        assert!(!world.run_until(3 * SECOND, lapses), "disk {slow}, without {leaver}");
        assert!(!world.serves(slow) && world.counters(slow).pending_sync_ns >= 2 * SECOND);
        world.await_view(&survivors);
        assert_eq!(ALL.map(|id| world.resets(id)), [0; 3]);
        assert!(world.counters(slow).worst_sync_ns >= 3 * SECOND);
    }
}

#[test]
fn a_node_that_is_lost_during_an_extension_is_waited_for() {
    let mut world = World::formed(Setup { watchdog_ms: 1_000, ..Setup::keyed(5) });
    world.run_for(SECOND);
    [2, 3].into_iter().for_each(|id| world.stall_disk(id, SECOND));
    world.stop(5);
    world.run_for(SECOND - world.lease() / 2);
    // The world checks that the next view commits only after node 4's extension has ended.
    world.network.partition(&[4], &ALL);
    world.await_view(&ALL);
    assert_eq!(ALL.map(|id| world.resets(id)), [0; 3]);
}

#[test]
fn a_longer_lease_excludes_no_node_whose_disk_is_slow() {
    for slow in ALL {
        let mut world = World::formed(Setup { watchdog_ms: 2_000, ..guarded() });
        world.run_for(2 * SECOND);
        let timing = Timing::new(Span::millis(25), Span::millis(400)).unwrap();
        world.stall_disk(slow, 8 * SECOND);
        world.reconfigure(1, &Charter { timing, ..world.charter() }).unwrap();
        world.run_for(2 * SECOND);
        assert_eq!(world.charter().timing, timing);
        world.assert_stays_open(&ALL, 20);
    }
}

#[test]
fn an_extension_outlasts_a_shorter_lease_and_a_restart() {
    let timing = Timing::new(Span::millis(100), Span::millis(10_000)).unwrap();
    let mut world = World::formed(Setup { timing, ..Setup::keyed(3) });
    ALL.into_iter().for_each(|id| world.stall_disk(id, 12 * SECOND));
    world.reconfigure(1, &Charter { timing: Timing::DEFAULT, ..world.charter() }).unwrap();
    world.run_for(12 * SECOND - 10 * MS);
    world.network.partition(&[3], &[1, 2]);
    world.run_for(200 * MS);
    assert!(world.charter().timing == Timing::DEFAULT && world.is_kept_in(3));
    for id in [1, 2] {
        world.crash(id);
        world.start(id);
    }
    // The world checks that this waits for node 3.
    world.await_view(&[1, 2]);
}

#[test]
fn a_master_that_restarts_before_a_longer_lease_is_on_its_disk_is_no_clone() {
    let mut world = World::formed(Setup::keyed(3));
    let timing = Timing::new(Span::millis(100), Span::millis(10_000)).unwrap();
    world.stall_disk(1, 3 * SECOND);
    world.reconfigure(1, &Charter { timing, ..world.charter() }).unwrap();
    world.run_for(2 * SECOND);
    world.lose_write(1);
    world.crash(1);
    world.start(1);
    world.await_view(&ALL);
}

#[test]
fn the_first_wire_version_is_sent_no_later_message() {
    let mut world = World::new(Setup::keyed(3), 0);
    world.config(2).versions = Versions { oldest: 1, newest: 1 };
    ALL.into_iter().for_each(|id| world.start(id));
    world.await_view(&ALL);
    world.stall_disk(2, SECOND);
    world.stop(3);
    world.await_view(&[1, 2]);
    assert_eq!(world.counters(1).sent[19..], [0; 13]);
}

#[test]
fn no_lease_and_no_session_outlasts_a_sleep_whatever_the_clock_counted() {
    for (id, counted) in [(1, 0), (2, 0), (1, 4 * SECOND), (3, SECOND)] {
        let mut world = World::formed(Setup::keyed(3));
        world.start_actors(&ALL);
        world.run_for(SECOND);
        // The world checks that nothing is sent meanwhile.
        world.sleep(id, SECOND, counted).unwrap();
        assert!(!world.serves(id));
        world.await_view(&ALL);
        world.finish_actors();
    }
}

#[test]
fn a_machine_with_a_watchdog_may_sleep_only_once_its_node_is_down() {
    let mut world = World::formed(guarded());
    assert_eq!(world.sleep(3, SECOND, SECOND), Err(Errno::Busy));
    world.assert_stays_open(&ALL, 4);
    world.stop(3);
    assert_eq!(world.sleep(3, SECOND, SECOND), Ok(()));
}

#[test]
fn a_reverted_node_stops_without_a_goodbye_and_has_no_vote_until_it_is_admitted() {
    let mut world = World::formed(Setup::keyed(3));
    world.revert(3);
    assert_eq!(world.status(3).down_reason, uapi::DOWN_REVERTED);
    world.await_view(&[1, 2]);
    assert_eq!(world.events(1, EVENT_VIEW).pop().unwrap().reason, uapi::CAUSE_SILENCE);
    world.crash(2);
    world.start(3);
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(3)));
    world.start(2);
    world.await_view(&ALL);
}

#[test]
fn a_cluster_that_is_reverted_whole_forms_again_with_higher_numbers() {
    let mut world = World::formed(Setup::keyed(3));
    let before = world.open_view(&ALL).unwrap();
    ALL.into_iter().for_each(|id| world.revert(id));
    ALL.into_iter().for_each(|id| world.start(id));
    assert!(world.await_view(&ALL) > before);
}
