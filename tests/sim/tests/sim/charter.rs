//! Changing the charter of a running cluster, witnesses, and forcing a quorum.

use hidra_core::config::Timing;
use hidra_core::errno::Errno;
use hidra_core::time::{Instant, Span};
use hidra_core::uapi::{self, EVENT_CHARTER, EVENT_VIEW};
use hidra_sim::network::{Kind, Verdict};
use hidra_sim::{ids_in, Charter, Id, Setup, World, MS};

/// Has `proposer` make a change, and waits until it is in force.
#[track_caller]
fn change(world: &mut World, proposer: Id, charter: &Charter) {
    world.reconfigure(proposer, charter).unwrap();
    assert!(world.run_until(10 * world.lease(), |it| it.charter() == *charter));
}

fn start_with_the_charter(world: &mut World, id: Id) {
    world.config(id).charter = world.charter();
    world.start(id);
}

#[test]
fn a_cluster_grows_from_one_to_five_and_shrinks_to_another_one() {
    let mut world = World::formed(Setup { spares: 4, ..Setup::keyed(1) });
    let (first, joined) = (world.charter(), world.joined(1));
    assert_eq!(world.reconfigure(1, &first.clone().with(2, 1).with(3, 1)), Err(Errno::NoQuorum));
    for id in 2..=5 {
        let charter = world.charter().with(id, 1);
        change(&mut world, id - 1, &charter);
        start_with_the_charter(&mut world, id);
        world.await_view(&charter.ids());
    }
    assert_eq!((world.joined(1), world.events(1, EVENT_CHARTER).len()), (joined, 4));

    let joined = world.joined(5);
    for id in 1..=4 {
        let charter = world.charter().without(id);
        change(&mut world, if id % 2 == 0 { id } else { 5 }, &charter);
        world.await_view(&charter.ids());
        world.assert_stays_open(&charter.ids(), 4);
        assert_eq!(world.status(id).down_reason, uapi::DOWN_REMOVED);
    }
    assert_eq!((world.joined(5), world.status(5).total_votes), (joined, 1));
}

#[test]
fn a_change_costs_one_view_and_no_port() {
    let slow = Timing::new(Span::millis(100), Span::millis(1000)).unwrap();
    let mut world = World::formed(Setup::keyed(3));
    let [from, to] = [2, 3].map(|id| world.open(id, 0, 0).unwrap());
    for (count, timing) in [slow, Timing::FAST, Timing::DEFAULT].into_iter().enumerate() {
        let charter = Charter { timing, ..world.charter() }.with(4 + count as Id, 0);
        change(&mut world, 3, &charter);
        world.await_view(&[1, 2, 3]);
        world.assert_stays_open(&[1, 2, 3], 4);
        let views = world.events(2, EVENT_VIEW);
        assert_eq!((views.len(), views[count + 1].reason), (count + 2, uapi::CAUSE_CHARTER));
        assert_eq!(u64::from(world.status(2).lease_us) * 1000, timing.lease().0);
        assert!(matches!(world.send(from, to, &[vec![1]]), Ok(1) | Err(Errno::WouldBlock)));
    }
    world.run_for(MS);
    assert_eq!(world.receive(to, 1000).unwrap().len(), 2);
}

#[test]
fn a_shorter_lease_does_not_cut_short_the_wait_for_an_old_one() {
    let timing = Timing::new(Span::millis(100), Span::millis(2000)).unwrap();
    for cut_off in [1, 3] {
        for delay in (0..20).map(|it| it * 50 * hidra_sim::US) {
            let mut world = World::formed(Setup { timing, ..Setup::keyed(3) });
            world.reconfigure(2, &Charter { timing: Timing::FAST, ..world.charter() }).unwrap();
            world.run_for(delay);
            let others = [2, 4 - cut_off];
            world.network.partition(&[cut_off], &others);
            world.await_view(&others);
            assert!(!world.serves(cut_off));
        }
    }
}

#[test]
fn the_minority_cannot_remove_the_others() {
    // At first the minority still has its lease, and cannot know what it is.
    for (wait, answer) in [(0, Ok(())), (500 * MS, Err(Errno::NotMember))] {
        for (minority, majority) in [([1, 2], [3, 4, 5]), ([4, 5], [1, 2, 3])] {
            let mut world = World::formed(Setup::keyed(5));
            let without_majority = majority.into_iter().fold(world.charter(), Charter::without);
            world.network.partition(&minority, &majority);
            world.run_for(wait);
            assert_eq!(world.reconfigure(minority[0], &without_majority), answer);
            world.await_view(&majority);
            assert!(!world.run_until(40 * world.lease(), |it| it.serves(minority[0])));
            assert_eq!(world.charter(), world.setup.charter());

            // Nor does the request take effect behind the operator's back, once they meet again.
            world.network.heal();
            world.await_view(&[1, 2, 3, 4, 5]);
            world.assert_stays_open(&[1, 2, 3, 4, 5], 20);
        }
    }
}

#[test]
fn the_charter_in_force_or_pending_needs_no_lease() {
    let mut world = World::formed(Setup::keyed(3));
    let (present, next) = (world.charter(), world.charter().without(3));
    world.network.partition(&[1], &[2, 3]);
    world.reconfigure(1, &next).unwrap();
    // The change itself ends the lease, and the request may still bring addresses that it needs.
    assert!(!world.serves(1));
    assert_eq!(world.reconfigure(1, &next), Ok(()));

    world.crash(2);
    world.run_for(2 * world.lease());
    assert_eq!(world.reconfigure(3, &present), Ok(()));
    assert_eq!(world.reconfigure(3, &next), Err(Errno::NotMember));
}

#[test]
fn a_change_cannot_count_on_a_node_that_the_last_one_removed() {
    let mut world = World::formed(Setup::keyed(3));
    let next = world.charter().without(3);
    world.reconfigure(1, &next).unwrap();
    let has_lease = |it: &World| it.monitor(1).unwrap().lease_end() != Instant::ZERO;
    assert!(world.run_until(10 * world.lease(), |it| it.charter() == next && has_lease(it)));
    assert_eq!(world.monitor(1).unwrap().installed().members.len(), 3);
    assert_eq!(world.reconfigure(1, &next.with(3, 5)), Err(Errno::NoQuorum));
    world.await_view(&[1, 2]);
}

#[test]
fn of_two_rival_changes_one_takes_effect_everywhere() {
    let mut world = World::formed(Setup::keyed(3));
    let rivals = [2, 3].map(|id| world.charter().with(id, 5));
    world.reconfigure(2, &rivals[0]).unwrap();
    world.reconfigure(3, &rivals[1]).unwrap();
    world.run_for(4 * world.lease());
    world.assert_stays_open(&[1, 2, 3], 4);
    assert!(rivals.contains(&world.charter()));
    let differs = [2, 3].map(|id| world.status(id).flags & uapi::STATUS_CHARTER_DIFFERS != 0);
    assert_eq!(differs, rivals.map(|it| it != world.charter()));
}

#[test]
fn a_change_that_is_cut_off_at_any_point_splits_nothing() {
    use Kind::*;
    for lost in [Charter, Change, Alive, NewMem, EndS, Step] {
        let mut world = World::formed(Setup::keyed(3));
        world.network.rule(move |it| if it.kind == lost { Verdict::Hold } else { Verdict::Pass });
        // Node 1 alone is a quorum of the new charter, and the others are one of the old.
        world.reconfigure(1, &world.charter().with(1, 5)).unwrap();
        world.run_until(world.lease(), |it| !it.network.kept.is_empty());
        world.network.heal();
        world.network.partition(&[1], &[2, 3]);
        assert!(!world.run_until(20 * world.lease(), |it| {
            it.serves(1) && it.serves(2) && it.status(1).view != it.status(2).view
        }));
        world.network.heal();
        world.await_view(&[1, 2, 3]);
    }
}

#[test]
fn a_node_that_was_down_learns_the_charter_or_that_it_was_removed() {
    let mut world = World::formed(Setup::keyed(5));
    [4, 5].into_iter().for_each(|id| world.crash(id));
    world.await_view(&[1, 2, 3]);
    for charter in [world.charter().without(5), world.charter().without(5).with(2, 3)] {
        change(&mut world, 1, &charter);
        world.await_view(&[1, 2, 3]);
    }
    [4, 5].into_iter().for_each(|id| world.start(id));
    world.await_view(&[1, 2, 3, 4]);
    world.assert_stays_open(&[1, 2, 3, 4], 8);
    assert_eq!(world.status(4).total_votes, 6);
    assert_ne!(world.status(4).flags & uapi::STATUS_CHARTER_DIFFERS, 0);
    assert!(ids_in(world.status(5).configured).eq(1..=4) && !world.serves(5));
}

/// It hears the others look for a member, and so has no reason to guess at their key.
#[test]
fn a_node_that_missed_the_end_of_a_rotation_learns_that_it_was_removed() {
    let mut world = World::formed(Setup::keyed(4));
    world.network.partition(&[4], &[1, 2, 3]);
    world.await_view(&[1, 2, 3]);
    let charter = world.charter().without(4);
    change(&mut world, 1, &charter);
    world.set_keys(4, &[1, 2]).unwrap();
    for keys in [&[1, 2][..], &[2]] {
        (1..=3).for_each(|id| world.set_keys(id, keys).unwrap());
        world.run_for(8 * world.lease());
    }
    [2, 3].into_iter().for_each(|id| world.crash(id));
    world.network.heal();
    assert!(world.run_until(8 * world.lease(), |it| it.joined(4).is_none()));
    assert!(ids_in(world.status(4).configured).eq(1..=3));
}

#[test]
fn the_charter_outlasts_a_loss_of_power_everywhere() {
    let mut world = World::formed(Setup::keyed(3));
    let charter = world.charter().with(3, 5);
    change(&mut world, 1, &charter);
    world.run_for(world.lease());
    (1..=3).for_each(|id| world.crash(id));
    [1, 2].into_iter().for_each(|id| world.start(id));
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(1)));
    [1, 2].into_iter().for_each(|id| world.crash(id));
    world.start(3);
    world.await_view(&[3]);
}

#[test]
fn a_witness_lets_either_of_two_nodes_go_on_and_hosts_nothing() {
    for (lost, left) in [(1, 2), (2, 1)] {
        let mut world = World::formed(Setup { witnesses: vec![3], ..Setup::keyed(3) });
        assert!(world.open(3, 0, 0).is_err());
        world.crash(lost);
        world.await_view(&[left, 3]);
        assert!(world.open(left, 0, 0).is_ok());
    }
}

#[test]
fn a_quorum_is_forced_only_without_a_view_and_keeps_the_lost_nodes_out() {
    let mut world = World::formed(Setup::keyed(5));
    assert_eq!(world.force_quorum(4, &[4, 5]), Err(Errno::HasView));
    world.network.partition(&[1, 2, 3], &[4, 5]);
    let unknown = world.await_view(&[1, 2, 3]);
    (1..=3).for_each(|id| world.crash(id));
    world.network.heal();
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(4)));

    assert_eq!(world.force_quorum(4, &[5]), Err(Errno::Invalid));
    world.force_quorum(5, &[4, 5]).unwrap();
    assert!(world.await_view(&[4, 5]) > unknown);
    assert_eq!(world.charter().ids(), [4, 5]);

    world.start(1);
    world.assert_stays_open(&[4, 5], 20);
    assert!(ids_in(world.status(1).configured).eq([4, 5]) && !world.serves(1));
}
