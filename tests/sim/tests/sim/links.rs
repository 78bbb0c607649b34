//! Two links, and paths that treat large frames badly.

use hidra_core::errno::Errno;
use hidra_core::link::Link;
use hidra_core::uapi::{self, LinkEntry, EVENT_QUARANTINED, EVENT_VIEW, LINK_IN, LINK_OUT};
use hidra_sim::network::PathFault;
use hidra_sim::port::Port;
use hidra_sim::{ids_in, Id, Setup, Time, World, MS};

const ALL: [Id; 3] = [1, 2, 3];
const WORKS: u32 = LINK_IN | LINK_OUT;
/// Long enough for the probes to find anything.
const A_WHILE: Time = 10_000 * MS;

fn two_links() -> World {
    World::formed(Setup { second_link: true, ..Setup::keyed(3) })
}

fn path(world: &World, from: Id, to: Id, link: Link) -> LinkEntry {
    let wanted = |it: &LinkEntry| (it.node, it.link as usize) == (to, link.index() + 1);
    world.links(from).into_iter().find(wanted).unwrap()
}

/// Numbered messages of several frames each, from one node to another.
struct Load {
    from: Port,
    to: Port,
    sent: u8,
    received: u8,
    total: u64,
}

impl Load {
    fn new(world: &mut World, from: Id, to: Id) -> Self {
        let [from, to] = [from, to].map(|id| world.open(id, 0, 0).unwrap());
        Self { from, to, sent: 0, received: 0, total: 0 }
    }

    fn run(&mut self, world: &mut World, duration: Time) -> Result<(), Errno> {
        for _ in 0..duration / (10 * MS) {
            match world.send(self.from, self.to, &[vec![self.sent; 5000]]) {
                Ok(_) => self.sent = self.sent.wrapping_add(1),
                Err(Errno::WouldBlock) => {}
                Err(errno) => return Err(errno),
            }
            world.run_for(10 * MS);
            self.read(world);
        }
        Ok(())
    }

    fn read(&mut self, world: &mut World) {
        for (_, bytes) in world.receive(self.to, 1 << 22).unwrap_or_default() {
            if !bytes.is_empty() {
                assert!(bytes == [self.received; 5000], "message {} differs", self.total);
                (self.received, self.total) = (self.received.wrapping_add(1), self.total + 1);
            }
        }
    }

    /// Runs, and checks that most of the time was put to use and that nothing is missing.
    #[track_caller]
    fn assert_flows(&mut self, world: &mut World, duration: Time) {
        let before = self.total;
        self.run(world, duration).unwrap();
        world.run_for(500 * MS);
        self.read(world);
        assert_eq!(self.sent, self.received);
        assert!(self.total - before > duration / (10 * MS) * 3 / 4, "{}", self.total - before);
    }
}

#[track_caller]
fn assert_undisturbed(world: &World) {
    for id in ALL {
        assert_eq!(world.events(id, EVENT_VIEW).len(), 1);
        assert_eq!(world.events(id, uapi::EVENT_SUSPENDED).len(), 0);
    }
}

#[test]
fn each_path_is_probed_at_full_size_the_standby_too() {
    let mut world = World::formed(Setup { second_link: true, mtu: 9000, ..Setup::keyed(3) });
    world.run_for(A_WHILE);
    assert_eq!(world.links(1).len(), 4);
    for entry in world.links(1) {
        assert_eq!((entry.flags, entry.frame_bytes, entry.lost), (WORKS, 9000, 0));
        assert_eq!(entry.round_trip_ns, 2 * world.network.conditions.delay.end());
        assert!(ids_in(entry.hears).eq(ALL.into_iter().filter(|&id| id != entry.node)));
    }
}

#[test]
fn either_link_fails_with_no_view_change_and_no_lost_message() {
    let mut world = two_links();
    let mut load = Load::new(&mut world, 2, 3);
    for link in [Link::First, Link::Second, Link::First] {
        load.run(&mut world, A_WHILE).unwrap();
        world.network.path_faults.push(PathFault { link: Some(link), ..PathFault::TOTAL });
        load.assert_flows(&mut world, A_WHILE);
        assert_eq!([link, link.other()].map(|it| path(&world, 2, 3, it).flags), [0, WORKS]);
        world.network.heal();
    }
    assert!(world.counters(2).link_switches >= 3);
    assert_undisturbed(&world);
}

#[test]
fn a_nic_that_goes_down_under_load_is_bypassed_and_returns() {
    for unplugged in [1, 2] {
        let mut world = two_links();
        let mut load = Load::new(&mut world, 1, 2);
        load.run(&mut world, 1_000 * MS).unwrap();
        world.network.unplug(unplugged, Link::First);
        load.assert_flows(&mut world, A_WHILE);
        assert_eq!(path(&world, 3, unplugged, Link::First).flags, 0);
        assert_eq!(path(&world, 3, 3 - unplugged, Link::First).flags, WORKS);
        assert!(world.counters(1).retransmissions < 200, "{}", world.counters(1).retransmissions);

        world.network.heal();
        load.run(&mut world, A_WHILE).unwrap();
        assert_eq!(path(&world, 3, unplugged, Link::First).flags, WORKS);
        world.network.unplug(unplugged, Link::Second);
        load.assert_flows(&mut world, A_WHILE);
        assert_undisturbed(&world);
    }
}

#[test]
fn two_links_that_each_work_one_way_make_one_that_works() {
    let mut world = two_links();
    let mut load = Load::new(&mut world, 1, 2);
    for (link, from) in [(Link::First, 1), (Link::Second, 2)] {
        world.network.path_faults.push(PathFault {
            link: Some(link),
            from: Some(from),
            ..PathFault::TOTAL
        });
    }
    load.assert_flows(&mut world, A_WHILE);
    assert_undisturbed(&world);
}

#[test]
fn a_path_that_drops_large_frames_is_named_with_its_size_and_the_other_link_carries_on() {
    let mut world = two_links();
    let mut load = Load::new(&mut world, 2, 3);
    let (link, from, to) = (Some(Link::First), Some(2), Some(3));
    world.network.path_faults.push(PathFault {
        link,
        from,
        to,
        spares_bytes: 1300,
        ..PathFault::TOTAL
    });
    load.assert_flows(&mut world, 3 * A_WHILE);

    let narrow = path(&world, 2, 3, Link::First);
    assert_eq!((narrow.flags, narrow.frame_bytes), (WORKS | uapi::LINK_NARROW, 1300));
    assert_eq!(path(&world, 2, 1, Link::First).frame_bytes, 1500);
    assert!(world.counters(2).retransmissions < 200, "{}", world.counters(2).retransmissions);
    assert_undisturbed(&world);
}

#[test]
fn an_only_path_that_drops_large_frames_costs_one_end_until_it_is_mended() {
    let mut world = World::formed(Setup::keyed(3));
    let mut load = Load::new(&mut world, 2, 3);
    let (from, to) = (Some(2), Some(3));
    world.network.path_faults.push(PathFault { from, to, spares_bytes: 1300, ..PathFault::TOTAL });
    assert_eq!(load.run(&mut world, 6 * A_WHILE), Err(Errno::NodeGone));
    world.await_view(&[1, 2]);
    world.assert_stays_open(&[1, 2], 200);

    let narrow = path(&world, 2, 3, Link::First);
    assert_eq!((narrow.flags, narrow.frame_bytes), (WORKS | uapi::LINK_NARROW, 1300));
    assert!(world.counters(2).retransmissions < 200, "{}", world.counters(2).retransmissions);
    world.network.heal();
    world.await_view(&ALL);
}

#[test]
fn delaying_only_large_frames_causes_no_storm_and_no_exclusion() {
    for (second_link, delay) in [(false, 50 * MS), (false, 300 * MS), (true, 300 * MS)] {
        let mut world = World::formed(Setup { second_link, ..Setup::keyed(3) });
        let mut load = Load::new(&mut world, 2, 3);
        load.run(&mut world, 1_000 * MS).unwrap();
        world.network.path_faults.push(PathFault {
            spares_bytes: 1000,
            loss: 0.0,
            delay,
            ..PathFault::TOTAL
        });
        load.run(&mut world, 2 * A_WHILE).unwrap();
        // The sender takes the delay for a queue, and slows down.
        for _ in 0..12 {
            world.run_for(A_WHILE);
            load.read(&mut world);
        }

        let uapi::Counters { retransmissions, data_frames_sent, .. } = world.counters(2);
        assert_eq!(load.sent, load.received);
        assert!(load.total > 200, "{}", load.total);
        assert!(retransmissions < data_frames_sent / 10, "{retransmissions} of {data_frames_sent}");
        assert_undisturbed(&world);
    }
}

#[test]
fn a_flapping_node_is_quarantined_for_ever_longer_and_the_history_says_so() {
    let mut world = World::new(Setup::keyed(3), 0);
    [1, 2].into_iter().for_each(|id| world.start(id));
    world.await_view(&[1, 2]);
    world.start(3);
    world.await_view(&ALL);
    let absences = [(); 5].map(|()| {
        world.network.partition(&[3], &[1, 2]);
        world.await_view(&[1, 2]);
        let left = world.now();
        world.network.heal();
        world.run_for(MS);
        let barred = ids_in(world.status(1).quarantined).eq([3]);
        world.await_view(&ALL);
        (barred, world.now() - left)
    });
    assert_eq!(absences.map(|it| it.0), [false, false, true, true, true]);

    let bans = world.events(1, EVENT_QUARANTINED);
    assert_eq!(bans.len(), 3);
    for (ban, (_, absence)) in bans.iter().zip(&absences[2..]) {
        assert_eq!((ban.node, ban.reason), (3, uapi::CAUSE_SILENCE));
        assert!(absence.abs_diff(ban.took_ns) < 2 * world.lease(), "{absence}, {ban:?}");
    }
    for pair in bans.windows(2) {
        assert_eq!((pair[1].took_ns, pair[1].count), (2 * pair[0].took_ns, pair[0].count + 1));
    }
}

#[test]
fn a_node_that_says_goodbye_may_come_and_go_as_it_likes() {
    let mut world = World::formed(Setup::keyed(3));
    for _ in 0..6 {
        world.stop(3);
        world.await_view(&[1, 2]);
        world.start(3);
        world.await_view(&ALL);
    }
    assert_eq!(world.events(1, EVENT_QUARANTINED).len(), 0);
}
