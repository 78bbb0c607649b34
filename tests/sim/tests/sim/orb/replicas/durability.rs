//! What survives on disks, and who may go on with it.

use hidra_orb_core::replication::storage::{self, Files};
use hidra_orb_core::replication::{Stage, Style};
use hidra_orb_core::Completion::DidNotRun;
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::chaos::STYLES;
use hidra_sim::orb::replicas::*;
use hidra_sim::orb::Slot;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scene, CLIENT, OTHER_CLIENT};

impl Scene {
    fn disk(&mut self, slot: Slot) -> &mut Disk {
        let node = self.node(slot);
        self.workload.disks.folders.get_mut(&(node, BANK)).unwrap()
    }

    fn folders(&mut self, slot: Slot) -> Vec<String> {
        self.disk(slot).list(".".as_ref()).unwrap()
    }

    fn await_ready(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&it| self.await_status(it, BANK, |it| it.details.is_ready));
    }

    fn drop_replicas(&mut self, slot: Slot, nodes: &[u32]) -> Result<(), ErrorKind> {
        let dropped = self.act(slot, |_, _, it| it.broker.drop_replicas(NAMES[BANK], nodes));
        dropped.map_err(|error| error.kind())
    }
}

#[test]
fn a_transaction_and_a_transfer_are_completed_whenever_all_power_is_cut() {
    for (style, operation) in
        STYLES.into_iter().flat_map(|it| [(it, TRANSFER), (it, ATOMIC_TRANSFER)])
    {
        for micros in (0..12_000).step_by(2_000) {
            let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
            (replicas.hosts[VAULT], replicas.style) = (vec![6, 4], style);
            let mut scene = Scene::with(replicas);
            scene.call(CLIENT, BANK, operation);
            scene.run_for(micros * hidra_sim::US);
            scene.lose(&[0, 1, 2, 3, 4, 5, 6]);
            scene.end();
        }
    }
}

#[test]
fn any_two_of_three_recover_every_answered_write_and_one_says_whom_it_waits_for() {
    for (first, second) in [(0, 1), (1, 2), (2, 0)] {
        let mut scene = Scene::new();
        // The write is then on two disks only.
        let stalled_until = scene.world.now() + 10_000 * MS;
        scene.workload.disks.stalls.insert(first as u32 + 1, stalled_until);
        let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
        assert!(scene.status(first, BANK).details.stored < scene.status(0, BANK).commit);
        scene.workload.disks.stalls.clear();
        scene.lose(&[0, 1, 2]);
        scene.restart(first);
        scene.run_for(100 * MS);
        let error = scene.ask(CLIENT, BANK, GET).unwrap_err();
        let others = Vec::from_iter((0..3).filter(|&it| it != first).map(|it| it + 1));
        assert_eq!(error.kind(), ErrorKind::Dormant);
        assert!(error.message().ends_with(&format!("waits for nodes {} {}", others[0], others[1])));
        scene.restart(second);
        scene.await_ready(&[first, second]);
        assert_eq!(scene.effects(first, BANK), [write]);
        scene.end();
    }
}

#[test]
fn a_lone_survivor_of_three_refuses_calls_at_once_and_serves_when_another_is_back() {
    let mut scene = Scene::new();
    [1, 2].into_iter().for_each(|slot| scene.kill(slot));
    scene.run_for(10 * MS);
    let began = scene.world.now();
    for operation in [SWAP, GET] {
        assert_eq!(
            failure(scene.ask(CLIENT, BANK, operation)),
            (ErrorKind::TooFewReplicas, DidNotRun)
        );
    }
    assert!(scene.world.now() - began < 10 * MS);
    scene.spawn(2);
    scene.await_ready(&[2]);
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!(scene.effects(2, BANK), [write]);
    scene.end();
}

#[test]
fn a_result_is_released_although_its_floor_came_when_nothing_could_commit() {
    for (first, later) in [(&[0, 1, 2][..], &[][..]), (&[1, 2], &[0])] {
        let mut scene = Scene::new();
        scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.lose(first);
        scene.run_for(1000 * MS);
        scene.lose(later);
        [1, 2].into_iter().for_each(|slot| scene.restart(slot));
        scene.await_ready(&[1, 2]);
        scene.await_status(1, BANK, |it| it.retained_results == 0);
        scene.end();
    }
}

#[test]
fn a_replica_that_was_frozen_with_its_clock_gives_no_stale_read_unless_it_trusts_its_lease() {
    for trusts_lease in [false, true] {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
        replicas.program.trusts_lease = trusts_lease;
        let mut scene = Scene::with(replicas);
        scene.world.freeze(2);
        scene.isolate(&[1]);
        scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.world.resume(2);
        let read = scene.call(1, BANK, GET);
        scene.run_for(500 * MS);
        assert_eq!(scene.executions(read)[0].1.seen, 0);
        assert_eq!(scene.is_over(read), trusts_lease);
    }
}

#[test]
fn a_returning_replica_gets_only_the_records_that_it_lacks() {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    replicas.program.checkpoint_bytes = u64::MAX;
    let mut scene = Scene::with(replicas);
    let images = scene.workload.images;
    let mut writes = Vec::new();
    for slot in [2, 0, 1] {
        scene.lose(&[slot]);
        writes.extend([(); 5].map(|()| scene.ask(CLIENT, BANK, SWAP).unwrap()));
        scene.restart(slot);
        scene.await_ready(&[slot]);
        assert_eq!(scene.effects(slot, BANK), writes);
    }
    assert_eq!(scene.workload.images, images);
    scene.end();
}

#[test]
fn a_full_failing_or_slow_disk_takes_its_replica_out_until_it_works_again() {
    let causes = [
        (Ailment::Full, "No space left"),
        (Ailment::Failing, "Input/output"),
        (Ailment::None, "taken over 10s"),
    ];
    for ((ailment, cause), slot) in causes.into_iter().zip([0, 1, 0]) {
        let mut scene = Scene::new();
        let (node, now) = (scene.node(slot), scene.world.now());
        scene.workload.disks.ailments.insert(node, ailment);
        scene
            .workload
            .disks
            .stalls
            .extend((ailment == Ailment::None).then_some((node, now + 11_000 * MS)));
        let first = scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.await_status(2, BANK, |it| it.details.awaited == [node]);
        assert!(scene.status(slot, BANK).details.disk_fault.unwrap().contains(cause));
        let second = scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.workload.disks.ailments.clear();
        scene.await_status(slot, BANK, |it| it.details.is_ready && it.details.stored == it.end);
        assert_eq!(scene.status(slot, BANK).details.disk_fault, None);
        scene.lose(&[0, 1, 2]);
        [slot, 2].into_iter().for_each(|slot| scene.restart(slot));
        assert_eq!(scene.effects(slot, BANK), [first, second]);
        scene.end();
    }
}

#[test]
fn damaged_files_never_pass_for_a_shorter_log_and_are_moved_aside() {
    for seed in 0..20 {
        let mut scene = Scene::new();
        scene.kill(2);
        let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
        [0, 1].into_iter().for_each(|slot| scene.kill(slot));
        scene.disk(1).corrupt(&mut hidra_sim::Rng::with_seed(seed));
        [1, 2].into_iter().for_each(|slot| scene.spawn(slot));
        scene.run_for(200 * MS);
        assert_eq!([1, 2].map(|it| scene.status(it, BANK).stage), [Stage::Waiting, Stage::Dormant]);
        assert!(scene.status(1, BANK).details.disk_fault.unwrap().contains("damaged"));
        scene.spawn(0);
        scene.await_ready(&[0, 1, 2]);
        assert_eq!(scene.effects(1, BANK), [write]);
        assert_eq!(scene.folders(1), ["aside-1", "current"]);
    }
}

#[test]
fn a_disk_that_returns_after_it_was_replaced_takes_no_write_away() {
    for (hosts, min_replicas) in [(&[0, 1, 2][..], None), (&[0, 1], Some(2))] {
        let mut replicas = Replicas::new(hosts, &[3, 4]);
        replicas.min_replicas = min_replicas;
        let mut scene = Scene::with(replicas);
        [1, 2].into_iter().for_each(|slot| scene.kill(slot));
        let unmounted = std::mem::take(scene.disk(1));
        scene.spawn(1);
        scene.run_for(200 * MS);
        let writes = Vec::from_iter(scene.ask(CLIENT, BANK, SWAP).ok());
        assert_eq!(writes.is_empty(), min_replicas.is_none());
        [0, 1].into_iter().for_each(|slot| scene.kill(slot));
        *scene.disk(1) = unmounted;
        for slot in [1, 2, 0] {
            scene.spawn(slot);
            scene.run_for(200 * MS);
        }
        assert_eq!(scene.effects(1, BANK), writes);
        scene.end();
    }
}

#[test]
fn an_operator_can_go_on_without_replicas_and_those_are_seeded_when_they_return() {
    for is_dormant in [false, true] {
        let mut scene = Scene::new();
        scene.workload.is_watching = false;
        let kept = scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.run_for(200 * MS);
        [1, 2].into_iter().for_each(|slot| scene.kill(slot));
        if is_dormant {
            scene.kill(0);
            scene.spawn(0);
        }
        scene.run_for(100 * MS);
        assert_eq!(scene.drop_replicas(0, &[1]), Err(ErrorKind::BadValue));
        let refusal = if is_dormant { ErrorKind::Dormant } else { ErrorKind::TooFewReplicas };
        assert_eq!(scene.drop_replicas(0, &[3]), Err(refusal));
        assert_eq!(scene.drop_replicas(0, &[2, 3]), Ok(()));
        let next = scene.ask(CLIENT, BANK, SWAP).unwrap();
        assert_eq!(scene.status(0, BANK).details.enrolled, [1]);
        scene.spawn(1);
        scene.await_ready(&[1]);
        assert_eq!(scene.effects(1, BANK), [kept, next]);
        assert_eq!(scene.folders(1), ["aside-1", "current"]);
        scene.end();
    }
}

#[test]
fn dropped_replicas_that_return_first_do_not_overwrite_the_one_that_went_on() {
    let mut scene = Scene::new();
    scene.workload.is_watching = false;
    [1, 2].into_iter().for_each(|slot| scene.kill(slot));
    scene.run_for(10 * MS);
    scene.drop_replicas(0, &[2, 3]).unwrap();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.kill(0);
    [1, 2].into_iter().for_each(|slot| scene.spawn(slot));
    scene.await_ready(&[1, 2]);
    scene.spawn(0);
    scene.await_status(0, BANK, |it| matches!(it.stage, Stage::Ended(Err(_))));
    (0..3).for_each(|slot| scene.kill(slot));
    (0..3).for_each(|slot| scene.spawn(slot));
    scene.await_ready(&[0, 1, 2]);
    assert_eq!(scene.effects(1, BANK), [write]);
}

#[test]
fn a_restore_moves_older_data_aside_on_every_replica() {
    let mut scene = Scene::new();
    scene.workload.is_watching = false;
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    [1, 2].into_iter().for_each(|slot| scene.kill(slot));
    scene.act(0, |_, world, it| it.broker.close_replica(it.now(world), NAMES[BANK]));
    scene.expect("it closes", |it| it.process(0).unwrap().broker.is_replica_spent(NAMES[BANK]));
    // One of the others is dormant meanwhile, and one is away.
    scene.spawn(1);
    scene.run_for(50 * MS);
    scene.act(0, |replicas, world, process| replicas.host_anew(world, process, BANK, true));
    scene.await_ready(&[0, 1]);
    scene.spawn(2);
    scene.await_ready(&[2]);
    for slot in 0..3 {
        assert_eq!(scene.effects(slot, BANK), []);
        assert_eq!(scene.folders(slot), ["aside-1", "current"]);
    }
}

#[test]
fn a_restore_that_never_reaches_its_disk_leaves_the_other_replicas_as_they_were() {
    let mut scene = Scene::new();
    let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.run_for(200 * MS);
    (0..3).for_each(|slot| scene.kill(slot));
    scene.spawn(1);
    scene.workload.is_watching = false;
    let node = scene.node(OTHER_CLIENT);
    scene.workload.disks.ailments.insert(node, Ailment::Full);
    scene.run_for(50 * MS);
    scene.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, true)
    });
    scene.await_status(OTHER_CLIENT, BANK, |it| matches!(it.stage, Stage::Ended(Err(_))));
    scene.spawn(2);
    scene.await_ready(&[1, 2]);
    assert_eq!(scene.effects(1, BANK), [write]);
}

#[test]
fn a_replica_is_seeded_if_its_folder_is_another_nodes_copy_or_was_left_half_replaced() {
    for is_copy in [true, false] {
        let mut scene = Scene::new();
        let write = scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.run_for(200 * MS);
        scene.kill(1);
        if is_copy {
            *scene.disk(1) = scene.disk(0).clone();
        } else {
            let aside = storage::Action::Rename { from: "current".into(), to: "aside-1".into() };
            for action in [storage::Action::MakeFolder("incoming".into()), aside] {
                scene.disk(1).perform(&action, Ailment::None).unwrap();
            }
        }
        scene.spawn(1);
        scene.await_ready(&[1]);
        assert_eq!(scene.effects(1, BANK), [write]);
        assert_eq!(scene.folders(1), ["aside-1", "current"]);
        scene.end();
    }
}

#[test]
fn an_active_replica_that_diverges_while_it_closes_stores_no_snapshot() {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    (replicas.style, replicas.program.checkpoint_bytes) = (Style::Active, u64::MAX);
    let mut scene = Scene::with(replicas);
    let first = scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.run_for(10 * MS);
    scene.workload.is_watching = false;
    scene.workload.corrupt(2, BANK);
    scene.stop(2, 20 * MS);
    let second = scene.call(CLIENT, BANK, SWAP);
    scene.await_execution(second, 2);
    scene.workload.gated.insert(second);
    scene.await_execution(second, 3);
    scene.act(2, |_, world, it| it.broker.close_replica(it.now(world), NAMES[BANK]));
    scene.release(second);
    scene.expect("it closes", |it| it.process(2).unwrap().broker.is_replica_spent(NAMES[BANK]));
    scene.kill(2);
    scene.spawn(2);
    let second = scene.outcome(second).unwrap();
    assert_eq!(scene.effects(2, BANK), [first, second]);
}

#[test]
fn a_replica_that_retires_or_whose_node_leaves_the_charter_no_longer_counts() {
    let mut scene = Scene::new();
    scene.act(0, |replicas, _, process| replicas.retire(process, BANK));
    scene.expect("it ends", |it| it.process(0).unwrap().broker.is_replica_spent(NAMES[BANK]));
    assert_eq!((scene.folders(0), scene.status(1, BANK).details.enrolled), (vec![], vec![2, 3]));
    scene.kill(2);
    scene.act(1, |_, _, process| process.broker.handle_charter(vec![1, 2, 4, 5, 6, 7]));
    scene.await_status(1, BANK, |it| it.details.enrolled == [2]);
    scene.ask(CLIENT, BANK, SWAP).unwrap();
    scene.end();
}

#[test]
fn the_format_rises_when_the_last_replica_is_upgraded_and_an_old_program_is_then_refused() {
    let mut scene = Scene::new();
    scene.workload.program.format = 2;
    for slot in 0..3 {
        assert_eq!(scene.status(2, BANK).details.format, 1);
        scene.kill(slot);
        scene.ask(CLIENT, BANK, SWAP).unwrap();
        scene.spawn(slot);
        scene.await_ready(&[slot]);
    }
    scene.await_status(0, BANK, |it| it.details.format == 2);
    scene.run_for(100 * MS);
    scene.kill(0);
    scene.workload.program.format = 1;
    scene.spawn(0);
    let Stage::Ended(Err(error)) = scene.status(0, BANK).stage else { panic!("it runs") };
    assert!(error.message().contains("in format 2, not"), "{error}");
}

#[test]
fn a_nested_call_to_an_absent_object_holds_up_only_the_calls_that_conflict_with_it() {
    let mut scene = Scene::new();
    let child = child_of(scene.workload.next_serial(), 1);
    scene.workload.gated.insert(child);
    let transfer = scene.call(CLIENT, BANK, TRANSFER);
    scene.await_execution(child, 1);
    [3, 4].into_iter().for_each(|slot| scene.kill(slot));
    scene.release(child);
    let conflicting = scene.call(OTHER_CLIENT, BANK, SWAP);
    scene.run_for(10 * MS);
    let compatible = scene.ask(CLIENT, BANK, ADD).unwrap();
    for slot in 0..3 {
        assert!(scene.ask(slot, BANK, GET).unwrap().seen > 0);
        assert_eq!(scene.workload.writes(slot, BANK), [compatible]);
    }
    assert!(!scene.is_over(transfer) && !scene.is_over(conflicting));
    [3, 4].into_iter().for_each(|slot| scene.spawn(slot));
    [transfer, conflicting].into_iter().for_each(|call| _ = scene.outcome(call).unwrap());
    assert_eq!(scene.effects(3, LEDGER).len(), 2);
    scene.end();
}

#[test]
fn an_idle_object_writes_nothing_even_while_it_is_read() {
    let mut scene = Scene::new();
    let changes =
        |scene: &Scene| scene.workload.disks.folders.values().map(|it| it.changes).sum::<u64>();
    let before = changes(&scene);
    scene.ask(CLIENT, BANK, GET).unwrap();
    scene.run_for(5_000 * MS);
    assert!(before > 0 && changes(&scene) == before);
}
