//! The traces on which HMM, as published, goes wrong. The world checks the invariants throughout,
//! and each test adds what its trace is about.

use std::collections::HashSet;

use hidra_core::errno::Errno;
use hidra_core::membership::monitor::Phase;
use hidra_core::node::NodeId;
use hidra_core::uapi::{self, EVENT_EXCLUDED, EVENT_OPEN, EVENT_RUN_STEP, EVENT_VIEW};
use hidra_sim::network::{Kind, Packet, Verdict};
use hidra_sim::{Id, Program, Setup, World, MS};

fn verdict(condition: bool, verdict: Verdict) -> Verdict {
    if condition {
        verdict
    } else {
        Verdict::Pass
    }
}

fn phase(world: &World, id: Id) -> Phase {
    world.monitor(id).unwrap().phase()
}

fn replay_kept(world: &mut World) {
    let kept = std::mem::take(&mut world.network.kept);
    assert!(!kept.is_empty());
    kept.into_iter().for_each(|packet| world.inject(packet));
}

#[test]
fn h1_two_beginners_with_majorities_commit_one_view_a_number() {
    let mut world = World::formed(Setup::new(5));
    // Without the master, 2 and 5 both begin. Each can reach 3 and 4, and so a majority.
    world.crash(1);
    world.network.partition(&[2], &[5]);
    world.network.rule(|it| verdict(it.kind == Kind::Change, Verdict::Hold));
    world.run_for(world.lease() * 3 / 4);
    // Those two are slow to begin themselves.
    [3, 4].into_iter().for_each(|id| world.pause(id));
    let both_begun = |world: &World| [2, 5].map(|id| phase(world, id)) == [Phase::Preparing; 2];
    assert!(world.run_until(2 * world.lease(), both_begun));
    [3, 4].into_iter().for_each(|id| world.resume(id));

    // The lower ballot arrives first, so 3 and 4 promise both.
    world.network.rule(|_| Verdict::Pass);
    let changes = std::mem::take(&mut world.network.kept);
    let before = world.sent[&Kind::Alive];
    for (from, to) in [(5, 3), (5, 4), (2, 3), (2, 4)] {
        world.inject(changes.iter().find(|it| (it.from, it.to) == (from, to)).unwrap().clone());
    }
    assert_eq!(world.sent[&Kind::Alive] - before, 4);

    world.await_view(&[2, 3, 4]);
    assert_eq!(world.events(5, EVENT_VIEW).len(), 1);
}

#[test]
fn h2_a_delayed_newmem_overwrites_nothing() {
    let mut world = World::formed(Setup::new(5));
    world.network.rule(|it| verdict(it.kind == Kind::NewMem, Verdict::Copy));
    world.crash(5);
    world.await_view(&[1, 2, 3, 4]);
    world.network.heal();
    world.crash(4);
    let newest = world.await_view(&[1, 2, 3]);

    replay_kept(&mut world);
    assert_eq!(world.monitor(2).unwrap().accepted().number(), newest);
    world.assert_stays_open(&[1, 2, 3], 2);
}

#[test]
fn h2_a_joiner_takes_no_view_that_does_not_list_it() {
    let mut world = World::formed(Setup::new(5));
    world.crash(5);
    let old = world.await_view(&[1, 2, 3, 4]);
    // Node 5 hears the next view being formed, and is never heard.
    (1..=4).for_each(|id| world.network.cut(5, id));
    world.start(5);
    world.run_for(2 * world.lease());
    world.stop(4);
    world.await_view(&[1, 2, 3]);

    assert!(world.monitor(5).unwrap().accepted().number() < old);
    assert_eq!(phase(&world, 5), Phase::Joining);
}

#[test]
fn h3_one_lost_message_of_any_kind_evicts_nobody() {
    use Kind::*;
    for lost in [Join, Here, Change, Alive, SetMem, NewMem, EndS, Step, EndP] {
        let mut world = World::formed(Setup::new(4));
        world.stop(1);
        world.await_view(&[2, 3, 4]);
        let mut links = HashSet::new();
        world.network.rule(move |it| {
            verdict(it.kind == lost && links.insert((it.from, it.to)), Verdict::Hold)
        });
        world.start(1);
        world.await_view(&[1, 2, 3, 4]);

        assert!(!world.network.kept.is_empty(), "no {lost:?} was sent");
        assert_eq!(world.events(3, EVENT_VIEW).len(), 3, "losing {lost:?} cost a view");
    }
}

#[test]
fn h3_the_death_of_the_beginner_or_the_chosen_master_hangs_nobody() {
    for (victim, survivors) in [(2, [1, 3, 4, 5]), (1, [2, 3, 4, 5])] {
        let mut world = World::formed(Setup::new(5));
        world.stop(1);
        world.await_view(&[2, 3, 4, 5]);
        world.network.rule(|it| verdict(it.kind == Kind::SetMem, Verdict::Drop));
        world.start(1);
        assert!(world
            .run_until(4 * world.lease(), |it| matches!(phase(it, 2), Phase::HandingOver { .. })));
        world.crash(victim);
        world.network.heal();
        world.await_view(&survivors);
    }
}

#[test]
fn h4_a_repeated_join_restarts_no_step() {
    let programs = (1..=3).map(|step| Program::new(2, step, 30 * MS)).collect();
    let mut world = World::formed(Setup { programs, ..Setup::new(3) });
    world.stop(3);
    world.await_view(&[1, 2]);
    world.network.rule(|it| verdict(it.kind == Kind::Join, Verdict::Copy));
    world.start(3);
    assert!(world.run_until(4 * world.lease(), |it| it.status(2).step == 2));
    let view = world.status(2).view;

    replay_kept(&mut world);
    assert_eq!(world.await_view(&[1, 2, 3]), view);
    let runs = world.events(2, EVENT_RUN_STEP);
    assert_eq!(
        Vec::from_iter(runs.iter().filter(|it| it.view == view).map(|it| it.step)),
        [1, 2, 3]
    );
}

#[test]
fn h5_a_joiner_with_the_lowest_id_becomes_master() {
    let mut world = World::new(Setup::new(3), 0);
    world.start(2);
    world.start(3);
    world.await_view(&[2, 3]);
    world.start(1);
    world.await_view(&[1, 2, 3]);

    let roles = [1, 2, 3].map(|id| (world.status(id).master, world.status(id).role));
    assert_eq!(roles, [(1, uapi::ROLE_MASTER), (1, uapi::ROLE_SLAVE), (1, uapi::ROLE_SLAVE)]);
}

#[test]
fn h6_a_paused_node_serves_nothing_on_resuming_and_joins_again() {
    for (paused, others) in [(1, [2, 3]), (3, [1, 2])] {
        let mut world = World::formed(Setup::new(3));
        world.pause(paused);
        let without = world.await_view(&others);
        world.network.partition(&[paused], &others);
        world.resume(paused);
        assert!(!world.run_until(10 * world.lease(), |it| it.serves(paused)));

        world.network.heal();
        let back = world.await_view(&[1, 2, 3]);
        assert_eq!(world.events(paused, EVENT_EXCLUDED)[0].view, without);
        assert_eq!(world.joined(paused), Some(back));
    }
}

#[test]
fn h7_only_the_majority_goes_on_and_the_sides_merge() {
    let mut world = World::formed(Setup::new(5));
    world.network.partition(&[1, 2], &[3, 4, 5]);
    world.await_view(&[3, 4, 5]);
    assert!(!world.run_until(10 * world.lease(), |it| it.serves(1) || it.serves(2)));
    world.network.heal();
    world.await_view(&[1, 2, 3, 4, 5]);
}

#[test]
fn h7_a_broken_link_off_the_ring_is_found_by_the_transport() {
    let mut world = World::formed(Setup::new(5));
    let (from, to) = (world.open(2, 0, 0).unwrap(), world.open(4, 0, 0).unwrap());
    world.network.cut(2, 4);
    world.assert_stays_open(&[1, 2, 3, 4, 5], 40);

    assert_eq!(world.send(from, to, &[vec![1]]), Err(Errno::WouldBlock));
    world.await_view(&[1, 2, 3, 5]);
    assert_eq!(world.send(from, to, &[vec![1]]), Err(Errno::NodeGone));
    world.assert_stays_open(&[1, 2, 3, 5], 200);
}

#[test]
fn h8_a_node_evicted_for_one_link_stops_though_it_hears_the_master() {
    let mut world = World::formed(Setup::new(3));
    world.network.cut(2, 3);
    world.await_view(&[1, 2]);

    let view = *world.events(1, EVENT_VIEW).last().unwrap();
    assert_eq!((view.reason, view.node, view.other), (uapi::CAUSE_BROKEN_LINK, 3, 2));
    assert!(!world.run_until(50 * world.lease(), |it| it.serves(3)));
    world.assert_stays_open(&[1, 2], 50);
}

#[test]
fn h9_a_blank_node_makes_no_majority_with_a_stale_one() {
    let mut world = World::formed(Setup::new(3));
    world.network.partition(&[3], &[1, 2]);
    let forgotten = world.await_view(&[1, 2]);
    world.network.heal();
    world.network.partition(&[1], &[2, 3]);
    world.wipe(2);
    world.start(2);
    assert!(!world.run_until(20 * world.lease(), |it| it.serves(2) || it.serves(3)));
    assert_eq!(world.status(2).flags & uapi::STATUS_VOTER, 0);

    world.network.heal();
    assert!(world.await_view(&[1, 2, 3]) > forgotten);
    assert!(world.joined(3).unwrap() > forgotten);
}

#[test]
fn h9_a_blank_node_that_was_a_quorum_by_itself_needs_an_operator() {
    let mut world = World::formed(Setup::new(2));
    world.crash(2);
    world.await_view(&[1]);
    world.wipe(1);
    world.start(1);
    world.start(2);
    assert!(!world.run_until(40 * world.lease(), |it| it.serves(1) || it.serves(2)));
}

#[test]
fn h9_a_fast_reboot_does_not_pass_for_continuity() {
    let mut world = World::formed(Setup::new(3));
    world.crash(3);
    world.start(3);
    let back = world.await_view(&[1, 2, 3]);

    let entry = world.monitor(1).unwrap().installed().entries[NodeId::new(3).unwrap()];
    assert_eq!((entry.incarnation, entry.joined), (2, back));
}

#[test]
fn h10_a_node_without_steps_waits_for_one_that_is_rebuilding() {
    let programs = vec![Program::new(3, 7, 2_000 * MS)];
    let mut world = World::new(Setup { programs, ..Setup::new(3) }, 0);
    (1..=3).for_each(|id| world.start(id));
    assert!(world.run_until(1_000 * MS, |it| !it.events(3, EVENT_RUN_STEP).is_empty()));
    assert!(world.sent[&Kind::EndP] > 0);
    assert!(!world.run_until(1_999 * MS, |it| (1..=3).any(|id| it.serves(id))));

    world.await_view(&[1, 2, 3]);
    assert!(world.events(2, EVENT_OPEN)[0].took_ns >= 2_000 * MS);
}

#[test]
fn an_old_goodbye_does_not_speak_for_a_new_disk_with_the_same_incarnation() {
    let mut world = World::formed(Setup::new(3));
    world.network.rule(|it: &Packet| verdict(it.kind == Kind::Goodbye, Verdict::Copy));
    world.stop(3);
    world.wipe(3);
    world.start(3);
    world.await_view(&[1, 2, 3]);
    assert_eq!(world.status(3).incarnation, 1);

    replay_kept(&mut world);
    world.assert_stays_open(&[1, 2, 3], 2);
    world.pause(3);
    world.await_view(&[1, 2]);
}
