//! Steps that fail, operators who slip, and users who share a node.

use hidra_core::errno::Errno;
use hidra_core::transport::limits;
use hidra_core::uapi::{self, GroupJoin, PortOpen, EVENT_RUN_STEP};
use hidra_sim::port::{group_name, Port};
use hidra_sim::{ids_in, Charter, Id, Program, Setup, World, MS};
use zerocopy::FromZeros;

const ALL: [Id; 3] = [1, 2, 3];

fn last_told(world: &World) -> Vec<Id> {
    ids_in(world.events(1, EVENT_RUN_STEP).pop().unwrap().left).collect()
}

#[test]
fn a_step_is_told_of_a_node_until_it_has_dealt_with_it() {
    let late = Program { deadline_ms: 10, ..Program::new(1, 1, 50 * MS) };
    let mut world = World::formed(Setup { programs: vec![late], ..Setup::new(5) });
    world.crash(5);
    world.await_view(&[1, 2, 3, 4]);
    world.setup.programs[0].takes = MS;
    world.crash(4);
    world.await_view(&ALL);
    assert_eq!(last_told(&world), [4, 5]);
    world.start(4);
    world.await_view(&[1, 2, 3, 4]);
    assert_eq!(last_told(&world), [0; 0]);
}

#[test]
fn a_step_is_never_told_of_a_node_that_nothing_fenced() {
    let waits = Program { flags: uapi::STEP_AFTER_FENCING, ..Program::new(1, 1, MS) };
    let mut world = World::formed(Setup { programs: vec![waits], ..Setup::new(5) });
    let runs = world.events(1, EVENT_RUN_STEP).len();
    world.crash(5);
    world.await_view(&[1, 2, 3, 4]);
    world.stop(4);
    world.await_view(&ALL);
    assert_eq!(world.events(1, EVENT_RUN_STEP).len(), runs);
}

#[test]
fn an_older_charter_is_refused_also_edited_and_after_a_restart() {
    let mut world = World::formed(Setup::new(4));
    let (old, new) = (world.charter(), world.charter().with(4, 2));
    let reload = |world: &mut World, charter: &Charter| {
        world.await_view(&[1, 2, 3, 4]);
        world.reconfigure_with(2, charter, uapi::RECONFIGURE_FORWARD_ONLY)
    };
    world.reconfigure(1, &new).unwrap();
    world.run_for(4 * world.lease());
    world.crash(2);
    world.start(2);
    assert_eq!(reload(&mut world, &old), Err(Errno::Stale));
    assert_eq!(reload(&mut world, &Charter { tie_breaker: 3, ..old.clone() }), Err(Errno::Stale));
    assert_eq!(reload(&mut world, &Charter { tie_breaker: 3, ..new }), Ok(()));
    world.run_for(4 * world.lease());
    assert_eq!(reload(&mut world, &old), Err(Errno::Stale));
    assert_eq!(world.reconfigure(2, &old), Ok(()));
}

#[test]
fn a_file_that_was_outdated_before_the_upgrade_is_refused() {
    let mut world = World::formed(Setup::new(3));
    let old = world.charter();
    world.reconfigure(1, &old.clone().with(3, 2)).unwrap();
    world.run_for(4 * world.lease());
    world.crash_before_upgrade(2);
    world.start(2);
    world.await_view(&ALL);
    assert_eq!(world.reconfigure_with(2, &old, uapi::RECONFIGURE_FORWARD_ONLY), Err(Errno::Stale));
}

#[test]
fn a_node_in_quarantine_is_told_for_how_long() {
    let mut world = World::formed(Setup::keyed(3));
    for _ in 0..5 {
        world.await_view(&ALL);
        world.pause(3);
        world.await_view(&[1, 2]);
        world.resume(3);
    }
    world.run_for(world.lease());
    let status = world.status(3);
    assert_eq!(status.quarantine_reason, uapi::CAUSE_SILENCE);
    assert_ne!(status.flags & uapi::STATUS_HEARS_VIEW, 0);
    assert!(!world.run_until(status.quarantine_ns - world.lease(), |it| it.serves(3)));
    assert!(world.run_until(3 * world.lease(), |it| it.serves(3)));
    assert_eq!(world.status(3).quarantine_ns, 0);
}

fn open(world: &mut World, id: Id, uid: u32, flags: u32) -> Result<Port, Errno> {
    world.open_as(id, uid, PortOpen { flags, ..PortOpen::new_zeroed() })
}

fn join(world: &mut World, port: Port, number: u32, flags: u32) -> Result<(), Errno> {
    let mut request = GroupJoin { name: group_name(b'g'), flags, membership: 0 };
    let name = format!("{}-{number}", port.number);
    request.name[1..][..name.len()].copy_from_slice(name.as_bytes());
    world.transport(port.node, |it, now| it.join(now, port.number, &mut request))
}

/// Sends one message, waiting for up to a second.
fn send(world: &mut World, from: Port, to: Port, length: usize) -> Result<u32, Errno> {
    let message = [vec![0; length]];
    for _ in 0..100 {
        match world.send(from, to, &message) {
            Err(Errno::WouldBlock) => world.run_for(10 * MS),
            outcome => return outcome,
        }
    }
    Err(Errno::WouldBlock)
}

#[test]
fn each_user_gets_half_of_the_ports_that_are_left_and_a_service_gets_one_still() {
    let mut world = World::formed(Setup::new(1));
    let mut fill = |uid, flags| std::iter::from_fn(|| open(&mut world, 1, uid, flags).ok()).count();
    assert_eq!([fill(1000, 0), fill(1001, 0), fill(0, 0)], [512, 256, 256]);
    assert_eq!([fill(1000, uapi::PORT_RESERVE), fill(1001, uapi::PORT_RESERVE)], [64, 32]);
}

#[test]
fn each_user_gets_half_of_the_memberships_that_are_left_and_a_service_gets_some_still() {
    let mut world = World::formed(Setup::new(16));
    let mut fill = |uid, flags| {
        let port = open(&mut world, 1, uid, 0).unwrap();
        (0..).take_while(|&number| join(&mut world, port, number, flags).is_ok()).count()
    };
    assert_eq!([fill(1000, 0), fill(1001, 0), fill(1000, uapi::JOIN_RESERVE)], [896, 448, 128]);
}

#[test]
fn a_user_who_never_reads_leaves_room_for_anothers_largest_message() {
    let largest = uapi::MAX_MESSAGE_BYTES as usize;
    let mut world = World::formed(Setup { mtu: uapi::MAX_MTU, ..Setup::new(1) });
    let from = open(&mut world, 1, 0, 0).unwrap();
    let mut deliver = |uid| {
        let to = open(&mut world, 1, uid, 0).unwrap();
        send(&mut world, from, to, largest).is_ok()
    };
    let taken = (0..17).filter(|_| deliver(1000)).count();
    assert_eq!(taken, limits::REQUESTED_CREDIT.node / 2 / limits::cost(largest));
    assert!(deliver(1001));
}

#[test]
fn clients_cannot_keep_the_members_of_a_group_apart() {
    let mut world = World::formed(Setup::new(4));
    let [server, replica] = [1, 4].map(|id| open(&mut world, id, 0, 0).unwrap());
    for port in [server, replica] {
        let mut request = GroupJoin { name: group_name(b'r'), flags: 0, membership: 0 };
        world.transport(port.node, |it, now| it.join(now, port.number, &mut request)).unwrap();
    }
    let mut call = |id| {
        let client = open(&mut world, id, 0, 0).unwrap();
        send(&mut world, client, server, 1)
    };
    (0..limits::PORT_FLOWS as u32).for_each(|number| assert_eq!(call(2 + number % 2), Ok(1)));
    assert_eq!(call(4), Err(Errno::TooManyPeers));
    assert_eq!(send(&mut world, replica, server, 1), Ok(1));
}

#[test]
fn a_drain_waits_for_the_ports_that_yield_and_admits_no_more() {
    let mut world = World::formed(Setup::new(1));
    let service = open(&mut world, 1, 1000, uapi::PORT_YIELDS).unwrap();
    assert_eq!(open(&mut world, 1, 1000, uapi::PORT_DRAINS), Err(Errno::Denied));
    let drain = open(&mut world, 1, 0, uapi::PORT_DRAINS).unwrap();
    let next = |world: &mut World, port| world.receive(port, 0).map(|all| all[0].0.kind);
    assert_eq!(next(&mut world, service), Ok(uapi::DELIVERY_DRAIN));
    assert_eq!(next(&mut world, drain), Err(Errno::WouldBlock));
    assert_eq!(open(&mut world, 1, 0, uapi::PORT_YIELDS), Err(Errno::NotMember));
    world.release(service);
    assert_eq!(next(&mut world, drain), Ok(uapi::DELIVERY_DRAINED));
    world.release(drain);
    assert!(open(&mut world, 1, 0, uapi::PORT_YIELDS).is_ok());
}
