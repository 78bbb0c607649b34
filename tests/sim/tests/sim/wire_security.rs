//! Keys, replays and wire versions.

use hidra_core::errno::Errno;
use hidra_core::link::Link;
use hidra_core::uapi::{self, Counters, EVENT_VIEW};
use hidra_core::wire::Versions;
use hidra_sim::network::{Kind, Packet, Verdict};
use hidra_sim::{Config, Id, Setup, World, MS};

const ALL: [Id; 3] = [1, 2, 3];

/// Checks that a message gets from each node to the next.
#[track_caller]
fn assert_messages_pass(world: &mut World) {
    for id in ALL {
        let [from, to] = [id, id % 3 + 1].map(|id| world.open(id, 0, 0).unwrap());
        let message = [b"attack at dawn".to_vec()];
        assert_eq!(world.send(from, to, &message), Err(Errno::WouldBlock));
        world.run_for(5 * MS);
        assert_eq!(world.send(from, to, &message), Ok(1));
        world.run_for(5 * MS);
        assert_eq!(world.receive(to, 1000).unwrap()[0].1, message[0]);
    }
}

fn replay(world: &mut World, packets: &[Packet]) {
    packets.iter().for_each(|packet| world.inject(packet.clone()));
}

#[test]
fn a_message_is_on_the_wire_in_clear_only_without_keys() {
    for (setup, readable) in [(Setup::new(3), true), (Setup::keyed(3), false)] {
        let mut world = World::formed(setup);
        world.network.rule(|_| Verdict::Copy);
        assert_messages_pass(&mut world);
        let mut words = world.network.kept.iter().flat_map(|it| it.bytes.windows(4));
        assert_eq!(words.any(|word| word == b"dawn"), readable);
    }
}

#[test]
fn keys_rotate_with_no_view_change_and_no_refused_frame() {
    let mut world = World::formed(Setup::keyed(3));
    for keys in [&[1, 2][..], &[2], &[2, 3], &[3]] {
        for id in [2, 1, 3] {
            world.set_keys(id, keys).unwrap();
            assert_messages_pass(&mut world);
            world.assert_stays_open(&ALL, 8);
        }
        assert_eq!(ALL.map(|id| world.status(id).key_in_use as usize), [keys.len(); 3]);
    }
    for id in ALL {
        assert_eq!((world.events(id, EVENT_VIEW).len(), world.counters(id).rejected_key), (1, 0));
    }
}

#[test]
fn keys_that_would_cut_a_member_off_are_refused() {
    let mut world = World::formed(Setup::keyed(3));
    assert_eq!(world.set_keys(1, &[2]), Err(Errno::Busy));
    [1, 2].into_iter().for_each(|id| world.set_keys(id, &[1, 2]).unwrap());
    world.run_for(8 * world.lease());
    assert_eq!(world.set_keys(1, &[2]), Err(Errno::Busy));
    world.assert_stays_open(&ALL, 8);
}

#[test]
fn a_node_that_was_down_when_a_key_was_added_comes_back_with_the_old_one() {
    let mut world = World::formed(Setup::keyed(3));
    world.stop(3);
    [1, 2].into_iter().for_each(|id| world.set_keys(id, &[1, 2]).unwrap());
    world.run_for(40 * world.lease());
    world.start(3);
    world.await_view(&ALL);
    world.assert_stays_open(&ALL, 8);
}

#[test]
fn crashed_members_do_not_hold_the_others_to_the_old_key() {
    let mut world = World::formed(Setup::keyed(5));
    world.run_for(8 * world.lease());
    [1, 4, 5].into_iter().for_each(|id| world.crash(id));
    [2, 3].into_iter().for_each(|id| world.set_keys(id, &[1, 2]).unwrap());
    world.config(4).keys = vec![2];
    world.start(4);
    world.await_view(&[2, 3, 4]);
}

#[test]
fn a_wrong_key_or_name_changes_nothing_and_is_counted() {
    type Case = (fn(&mut Config), fn(Counters) -> u64);
    let cases: [Case; 3] = [
        (|it| it.keys = vec![9], |it| it.rejected_key),
        (|it| it.keys.clear(), |it| it.rejected_key),
        (|it| it.name = "other", |it| it.rejected_cluster),
    ];
    for (mistake, counted) in cases {
        let mut world = World::new(Setup::keyed(3), 0);
        [1, 2].into_iter().for_each(|id| world.start(id));
        world.await_view(&[1, 2]);
        mistake(world.config(3));
        world.start(3);
        world.assert_stays_open(&[1, 2], 20);
        assert!(ALL.iter().all(|&id| counted(world.counters(id)) > 0));
        assert_eq!(world.counters(3).received, [0; uapi::FRAME_KINDS]);
        assert_eq!(u128::from(world.status(1).seeking), 0);
    }
}

#[test]
fn a_frame_with_any_bit_changed_is_refused() {
    let mut world = World::formed(Setup::keyed(3));
    world.network.rule(|it| {
        if (it.kind, it.to) == (Kind::Lease, 2) {
            Verdict::Hold
        } else {
            Verdict::Pass
        }
    });
    assert!(world.run_until(world.lease(), |it| !it.network.kept.is_empty()));
    let (genuine, before) = (world.network.kept.remove(0), world.counters(2).received);
    for bit in 0..8 * genuine.bytes.len() {
        let (mut changed, mut bytes) = (genuine.clone(), genuine.bytes.to_vec());
        bytes[bit / 8] ^= 1 << (bit % 8);
        changed.bytes = bytes.into();
        world.inject(changed);
    }
    assert_eq!(world.counters(2).received, before);
    assert!(world.counters(2).rejected_forged > 0);
    world.inject(genuine);
    assert_ne!(world.counters(2).received, before);
}

#[test]
fn a_repeated_data_frame_is_refused_on_either_link() {
    let mut world = World::formed(Setup { second_link: true, ..Setup::keyed(3) });
    world.run_for(world.lease());
    world.network.rule(|it| {
        if (it.kind, it.to) == (Kind::Data, 2) {
            Verdict::Copy
        } else {
            Verdict::Pass
        }
    });
    assert_messages_pass(&mut world);
    let (mut recording, before) = (std::mem::take(&mut world.network.kept), world.counters(2));
    for link in [Link::First, Link::Second, Link::Second] {
        recording.iter_mut().for_each(|packet| packet.link = link);
        replay(&mut world, &recording);
    }
    // Only a bare acknowledgement may come once on each link.
    let refused = world.counters(2).rejected_replay - before.rejected_replay;
    assert!(refused > 0 && refused > 2 * recording.len() as u64, "{refused}");
}

/// The world itself checks that no frame is taken twice.
#[test]
fn a_recording_replayed_after_any_restart_changes_nothing() {
    for restarted in [&[][..], &[1], &[3], &ALL] {
        let mut world = World::new(Setup { second_link: true, ..Setup::keyed(3) }, 0);
        world.network.rule(|it| if it.link == Link::First { Verdict::Copy } else { Verdict::Pass });
        ALL.into_iter().for_each(|id| world.start(id));
        world.await_view(&ALL);
        assert_messages_pass(&mut world);
        world.stop(3);
        world.start(3);
        world.await_view(&ALL);
        world.network.heal();
        let mut recording = std::mem::take(&mut world.network.kept);
        recording.iter_mut().step_by(2).for_each(|packet| packet.link = Link::Second);

        for &id in restarted {
            world.crash(id);
            world.start(id);
        }
        for _ in 0..40 {
            replay(&mut world, &recording);
            world.run_for(world.lease() / 4);
        }
        for _ in 0..4 {
            replay(&mut world, &recording);
            world.assert_stays_open(&ALL, 1);
        }
        assert_messages_pass(&mut world);
        assert!(ALL.iter().all(|&id| world.counters(id).rejected_replay > 0));
    }
}

#[test]
fn releases_roll_in_one_node_at_a_time() {
    let mut world = World::new(Setup::keyed(3), 0);
    for id in ALL {
        world.config(id).versions = Versions { oldest: 1, newest: 1 };
        world.start(id);
    }
    world.await_view(&ALL);
    for (oldest, spoken) in [(1, [1, 1, 2]), (2, [2, 2, 2])] {
        for (id, spoken) in ALL.into_iter().zip(spoken) {
            world.stop(id);
            world.config(id).versions = Versions { oldest, newest: 2 };
            world.start(id);
            world.await_view(&ALL);
            world.assert_stays_open(&ALL, 8);
            assert_messages_pass(&mut world);
            assert_eq!(ALL.map(|id| world.status(id).wire_version), [spoken; 3]);
        }
    }
    assert!(ALL.iter().all(|&id| world.events(id, uapi::EVENT_EXCLUDED).is_empty()));

    world.stop(3);
    world.config(3).versions = Versions { oldest: 1, newest: 1 };
    world.start(3);
    world.await_view(&[1, 2]);
    world.assert_stays_open(&[1, 2], 20);
    assert!(world.counters(1).rejected_version > 0 && !world.serves(3));
}

#[test]
fn an_upgrade_can_be_rolled_back_while_the_old_version_is_spoken() {
    let mut world = World::new(Setup::keyed(3), 0);
    for id in ALL {
        world.config(id).versions = Versions { oldest: 1, newest: 2 };
        world.start(id);
    }
    world.await_view(&ALL);
    world.stop(3);
    world.run_for(40 * world.lease());
    world.config(3).versions = Versions { oldest: 1, newest: 1 };
    world.start(3);
    world.await_view(&ALL);
    assert_eq!(ALL.map(|id| world.status(id).wire_version), [1; 3]);
}
