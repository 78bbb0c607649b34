//! Ordered broadcast: random runs, and named failures. Each ends with all the checks of a seed.

use hidra_broadcast_core::{UNREAD_BYTES, WINDOW_BYTES};
use hidra_sim::chaos::try_seeds;
use hidra_sim::network::{Kind, Verdict};
use hidra_sim::orb::members::{wind_down, Item, Members};
use hidra_sim::orb::{chaos, Cluster, Slot};
use hidra_sim::{Setup, Time, MS};

/// Slot N is on node N + 1, and slot 0 is the sequencer.
fn three_members() -> Cluster<Members> {
    let members = Members { are_quiet: true, ..Members::default() };
    let mut cluster = Cluster::start(Setup::new(3), 0, &[1, 2, 3], members);
    cluster.run_for(20 * MS);
    for slot in [1, 2] {
        cluster.kill(slot);
        cluster.spawn(slot);
        cluster.run_for(20 * MS);
    }
    cluster
}

fn send(cluster: &mut Cluster<Members>, slot: Slot, bytes: usize) -> bool {
    cluster.act(slot, |members, _, process| members.send(process.peer(), bytes))
}

fn messages(cluster: &Cluster<Members>, slot: Slot) -> usize {
    let delivered = &cluster.workload.delivered[&cluster.process(slot).unwrap().peer()];
    delivered.iter().filter(|it| matches!(it, Item::Message(..))).count()
}

#[test]
fn seeds_keep_the_order_and_lose_nothing_that_was_delivered() {
    let run = |seed| drop(chaos::run_broadcast(seed, false));
    assert_eq!(try_seeds(0..200, "orb-replay WORKLOAD=broadcast", run), [0; 0]);
}

#[test]
fn a_message_that_one_member_lacks_is_delivered_by_none_and_then_once_by_all() {
    for deaf in [2, 3] {
        let mut cluster = three_members();
        cluster.world.network.rule(move |it| match (it.kind, it.from, it.to) {
            (Kind::Data, 1, to) if to == deaf => Verdict::Drop,
            _ => Verdict::Pass,
        });
        [1, 2].into_iter().for_each(|slot| assert!(send(&mut cluster, slot, 8)));
        cluster.run_for(50 * MS);
        assert_eq!([0, 1, 2].map(|slot| messages(&cluster, slot)), [0; 3]);
        cluster.crash(1);
        wind_down(&mut cluster);
        assert_eq!([1, 2].map(|slot| messages(&cluster, slot)), [2; 2]);
    }
}

#[test]
fn a_member_that_does_not_read_holds_the_senders_back() {
    const BYTES: usize = 64 << 10;
    for idler in [0, 2] {
        let mut cluster = three_members();
        let peer = cluster.process(idler).unwrap().peer();
        cluster.workload.programs.get_mut(&peer).unwrap().dozes_until = Time::MAX;
        let mut sent = 0;
        for _ in 0..200 {
            sent += usize::from(send(&mut cluster, 1, BYTES));
            cluster.run_for(5 * MS);
        }
        assert!((UNREAD_BYTES..=UNREAD_BYTES + 2 * WINDOW_BYTES).contains(&(sent * BYTES)));
        wind_down(&mut cluster);
        assert_eq!(messages(&cluster, idler), sent);
    }
}
