//! What the transport promises beyond invariants 6 and 7, which the seeds check.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use hidra_core::errno::Errno;
use hidra_core::transport::limits;
use hidra_core::uapi::{self, GroupJoin, GroupLeave, PortClose};
use hidra_core::wire::data::Segment;
use hidra_core::wire::{Reader, HEADER_BYTES, TAG_BYTES};
use hidra_sim::network::{Conditions, Kind, Packet, Verdict};
use hidra_sim::port::{group_name, Port};
use hidra_sim::{Id, Setup, World, MS, US};

const LARGEST: usize = uapi::MAX_MESSAGE_BYTES as usize;

fn open(world: &mut World, id: Id) -> Port {
    world.open(id, 0, 0).unwrap()
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|place| ((place + length) % 251) as u8).collect()
}

/// Sends, waiting for up to a second.
fn send(world: &mut World, from: Port, to: Port, message: &[u8]) -> Result<(), Errno> {
    let message = [message.to_vec()];
    for _ in 0..1000 {
        match world.send(from, to, &message) {
            Err(Errno::WouldBlock) => world.run_for(MS),
            outcome => return outcome.map(drop),
        }
    }
    Err(Errno::WouldBlock)
}

/// The next delivery, within a minute.
fn next(world: &mut World, port: Port) -> (uapi::Delivery, Vec<u8>) {
    for _ in 0..60_000 {
        if let Ok(mut deliveries) = world.receive(port, 0) {
            return deliveries.remove(0);
        }
        world.run_for(MS);
    }
    panic!("nothing came to {port:?}");
}

/// Two ports on nodes 1 and 2, with an idle flow from the first to the second.
fn connected(setup: Setup) -> (World, Port, Port) {
    let mut world = World::formed(setup);
    let (from, to) = (open(&mut world, 1), open(&mut world, 2));
    send(&mut world, from, to, b"").unwrap();
    next(&mut world, to);
    world.run_for(10 * MS);
    world.sent.clear();
    (world, from, to)
}

fn sequence_of(packet: &Packet) -> Option<u32> {
    let body = &packet.bytes[HEADER_BYTES..packet.bytes.len() - TAG_BYTES];
    let segment = Reader(body).get::<Segment>().ok();
    Some(segment.filter(|_| (packet.kind, packet.from) == (Kind::Data, 1))?.payload?.sequence)
}

fn join(world: &mut World, port: Port) -> Result<u32, Errno> {
    let mut request = GroupJoin { name: group_name(b'g'), flags: 0, membership: 0 };
    world.transport(port.node, |it, now| it.join(now, port.number, &mut request))?;
    Ok(request.membership)
}

#[test]
fn every_size_arrives_through_heavy_loss_and_the_wrap_of_sequence_numbers() {
    for mtu in [uapi::MIN_MTU, uapi::MAX_MTU] {
        let (mut world, from, to) = connected(Setup { mtu, ..Setup::new(3) });
        let sequences = Rc::new(RefCell::new(BTreeSet::new()));
        let seen = sequences.clone();
        world.network.rule(move |packet| {
            seen.borrow_mut().extend(sequence_of(packet));
            Verdict::Pass
        });
        let delay = 20 * US..=400 * US;
        world.network.conditions =
            Conditions { delay, loss: 0.1, duplication: 0.1, ..Conditions::HEALTHY };
        let around = |size: usize| size - 100..size + 20;
        let sizes = (0..300).chain(around(mtu as usize)).chain([70_000, LARGEST]);
        for message in sizes.map(pattern) {
            send(&mut world, from, to, &message).unwrap();
            assert!(next(&mut world, to).1 == message, "{} bytes differ", message.len());
        }
        assert!(sequences.borrow().is_superset(&[u32::MAX, 0].into()));
    }
}

#[test]
fn a_lone_message_waits_for_no_timer_and_its_reply_carries_the_acknowledgement() {
    let (mut world, client, server) = connected(Setup::new(3));
    send(&mut world, server, client, b"").unwrap();
    next(&mut world, client);
    world.run_for(10 * MS);
    world.sent.clear();
    for (from, to) in [(client, server), (server, client)].repeat(5) {
        assert_eq!(world.send(from, to, &[pattern(64)]), Ok(1));
        world.run_for(*Conditions::HEALTHY.delay.end());
        assert_eq!(world.receive(to, 1000).unwrap().len(), 1);
    }
    assert_eq!(world.sent[&Kind::Data], 10);
}

#[test]
fn small_messages_share_frames_even_when_sent_one_by_one() {
    let (mut world, from, to) = connected(Setup::new(3));
    for _ in 0..2000 {
        send(&mut world, from, to, &pattern(64)).unwrap();
    }
    world.run_for(10 * MS);
    assert_eq!(world.counters(2).messages_received, 2001);
    assert!(world.sent[&Kind::Data] < 2000 / 10, "{:?}", world.sent);
}

#[test]
fn only_the_lost_frames_are_sent_again() {
    let (mut world, from, to) = connected(Setup::new(3));
    let mut dropped = BTreeSet::new();
    world.network.rule(move |packet| match sequence_of(packet) {
        Some(sequence) if sequence % 50 == 7 && dropped.insert(sequence) => Verdict::Hold,
        _ => Verdict::Pass,
    });
    send(&mut world, from, to, &pattern(1 << 20)).unwrap();
    next(&mut world, to);
    assert!(world.network.kept.len() > 10);
    assert_eq!(world.counters(1).retransmissions, world.network.kept.len() as u64);
}

#[test]
fn the_timeout_follows_the_round_trip() {
    let (mut world, from, to) = connected(Setup::new(3));
    world.network.conditions.delay = 20 * MS..=20 * MS;
    let mut exchange_ten = || {
        for _ in 0..10 {
            send(&mut world, from, to, b"slow").unwrap();
            world.run_for(100 * MS);
        }
        world.counters(1).retransmissions
    };
    exchange_ten();
    assert_eq!(exchange_ten(), exchange_ten());
}

#[test]
fn a_dead_link_is_probed_and_not_flooded() {
    let (mut world, from, to) = connected(Setup::new(3));
    send(&mut world, from, to, &pattern(1 << 20)).unwrap();
    world.network.rule(|it| if it.kind == Kind::Data { Verdict::Drop } else { Verdict::Pass });
    world.run_for(2_000 * MS);
    assert!((5..20).contains(&world.counters(1).retransmissions));
    world.network.heal();
    assert_eq!(next(&mut world, to).1.len(), 1 << 20);
}

#[test]
fn a_port_that_never_reads_is_bounded_and_holds_up_nobody_else() {
    let mut world = World::formed(Setup::new(3));
    let (non_reader, reader) = (open(&mut world, 2), open(&mut world, 2));
    let senders: Vec<Port> = (0..90).map(|n| open(&mut world, n % 3 + 1)).collect();
    let chunk = pattern(400_000);
    for &sender in &senders {
        while send(&mut world, sender, non_reader, &chunk).is_ok() {}
    }
    let held = world.counters(2).inbound_bytes as usize;
    assert!((limits::EXTRA_CREDIT.port..=limits::INBOUND.port).contains(&held), "{held}");
    assert_eq!(world.counters(1).outbound_bytes, 0);

    for message in [pattern(10), pattern(LARGEST)] {
        send(&mut world, senders[0], reader, &message).unwrap();
        assert!(next(&mut world, reader).1 == message);
    }
    world.release(non_reader);
    assert_eq!(next(&mut world, senders[1]).0.reason, uapi::GONE_DIED);
    assert_eq!(world.counters(2).inbound_bytes, 0);
}

#[test]
fn credit_that_is_asked_for_and_never_used_comes_back() {
    let mut world = World::formed(Setup::new(3));
    let (to, message) = (open(&mut world, 2), [pattern(LARGEST)]);
    for _ in 0..3 {
        let quitter = open(&mut world, 1);
        send(&mut world, quitter, to, b"").unwrap();
        assert_eq!(world.send(quitter, to, &message), Err(Errno::WouldBlock));
    }
    world.run_for(MS);
    assert!(world.transport(2, |it, _| it.committed_bytes()) > 3 * LARGEST);
    let from = open(&mut world, 3);
    assert_eq!(send(&mut world, from, to, &message[0]), Ok(()));
}

#[test]
fn large_credit_comes_back_from_a_flow_that_goes_on_with_small_messages() {
    let mut world = World::formed(Setup::new(3));
    let (to, message) = (open(&mut world, 2), [pattern(LARGEST)]);
    let quitters = [(); 3].map(|()| open(&mut world, 1));
    for quitter in quitters {
        send(&mut world, quitter, to, b"").unwrap();
        assert_eq!(world.send(quitter, to, &message), Err(Errno::WouldBlock));
    }
    for _ in 0..10 {
        world.run_for(100 * MS);
        quitters.iter().for_each(|&quitter| send(&mut world, quitter, to, b"").unwrap());
    }
    assert!(world.transport(2, |it, _| it.committed_bytes()) < 4 * limits::FULL_WINDOW);
}

#[test]
fn messages_that_go_with_their_node_do_not_look_like_a_clean_close() {
    let (mut world, from, to) = connected(Setup::new(3));
    send(&mut world, to, from, b"watching").unwrap();
    send(&mut world, from, to, b"unread").unwrap();
    world.transport(1, |it, now| it.close(now, from.number, &PortClose { flags: 0 })).unwrap();
    world.run_for(MS);
    world.stop(1);
    world.await_view(&[2, 3]);
    let (gone, _) = next(&mut world, to);
    assert_eq!((gone.kind, gone.reason), (uapi::DELIVERY_GONE, uapi::GONE_NODE_LEFT));
}

#[test]
fn a_death_is_reported_in_one_network_delay() {
    let (mut world, watcher, victim) = connected(Setup::new(3));
    world.release(victim);
    world.run_for(*Conditions::HEALTHY.delay.end());
    assert_eq!(world.send(watcher, victim, &[vec![]]), Err(Errno::PortClosed));
    let (gone, _) = world.receive(watcher, 0).unwrap()[0];
    assert_eq!((gone.kind, gone.reason), (uapi::DELIVERY_GONE, uapi::GONE_DIED));
}

#[test]
fn a_first_send_to_a_dead_port_is_refused_only_after_its_last_message() {
    let (mut world, victim, survivor) = connected(Setup::new(3));
    send(&mut world, victim, survivor, &pattern(1 << 20)).unwrap();
    world.release(victim);
    let mut attempts = (0..100_000).map(|_| {
        world.run_for(10 * US);
        world.send(survivor, victim, &[vec![]])
    });
    assert_eq!(attempts.find(|&it| it != Err(Errno::WouldBlock)), Some(Err(Errno::PortClosed)));
    let (_, message) = world.receive(survivor, 0).expect("the refusal came first").remove(0);
    assert!(message == pattern(1 << 20));
}

#[test]
fn a_port_with_too_many_peers_is_refused_and_others_are_not() {
    let mut world = World::formed(Setup::new(64));
    let (greedy, modest) = (open(&mut world, 1), open(&mut world, 1));
    let targets: Vec<Port> = (0..65).map(|_| open(&mut world, 2)).collect();
    for &target in &targets[..64] {
        send(&mut world, greedy, target, b"").unwrap();
    }
    assert_eq!(send(&mut world, greedy, targets[64], b""), Err(Errno::TooManyPeers));
    assert_eq!(send(&mut world, modest, targets[64], b""), Ok(()));
}

#[test]
fn a_member_that_ignores_its_group_is_fenced_before_it_misses_a_change() {
    let mut world = World::formed(Setup::new(3));
    let (non_reader, restless) = (open(&mut world, 1), open(&mut world, 2));
    join(&mut world, non_reader).unwrap();
    for _ in 0..=limits::PORT_NOTICES / 2 {
        let membership = join(&mut world, restless).unwrap();
        world
            .transport(2, |it, now| it.leave(now, restless.number, &GroupLeave { membership }))
            .unwrap();
        world.run_for(MS);
        while world.receive(restless, 1000).is_ok() {}
    }
    let (fenced, _) = next(&mut world, non_reader);
    assert_eq!((fenced.kind, fenced.reason), (uapi::DELIVERY_FENCED, uapi::GONE_OVERFLOW));
    assert_eq!(world.receive(non_reader, 0).err(), Some(Errno::Fenced));
}

#[test]
fn a_change_that_only_a_lost_node_applied_is_not_undone() {
    let mut world = World::formed(Setup::new(3));
    let (witness, doomed) = (open(&mut world, 2), open(&mut world, 1));
    join(&mut world, witness).unwrap();
    next(&mut world, witness);
    world.run_for(10 * MS);

    // The proposal gets out, and the commit does not.
    join(&mut world, doomed).unwrap();
    world.network.rule(|it| {
        if (it.kind, it.from) == (Kind::Data, 1) {
            Verdict::Drop
        } else {
            Verdict::Pass
        }
    });
    let (_, own) = (next(&mut world, doomed), next(&mut world, doomed).0);
    world.crash(1);

    let (joined, left) = (next(&mut world, witness).0, next(&mut world, witness).0);
    assert_eq!((joined.kind, joined.stamp), (uapi::DELIVERY_JOINED, own.stamp));
    assert_eq!((left.kind, left.reason), (uapi::DELIVERY_LEFT, uapi::GONE_NODE_LEFT));
    assert_eq!(left.stamp >> 32, u64::from(world.status(2).view));
}

#[test]
fn a_node_that_joins_fetches_a_table_of_many_frames() {
    let mut world = World::formed(Setup::new(3));
    world.stop(3);
    for _ in 0..100 {
        let port = open(&mut world, 2);
        join(&mut world, port).unwrap();
    }
    world.start(3);
    world.await_view(&[1, 2, 3]);
    world.run_for(10 * MS);
    let mut stamps =
        |id| world.transport(id, |it, _| Vec::from_iter(it.group_members().map(|it| it.stamp)));
    assert_eq!((stamps(3).len(), stamps(3)), (100, stamps(1)));
}
