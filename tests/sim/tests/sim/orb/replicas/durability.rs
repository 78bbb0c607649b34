//! What survives on disks, and who may go on with it.

use hidra_orb_core::replication::storage::{self, Files};
use hidra_orb_core::replication::{Stage, Style};
use hidra_orb_core::Completion::DidNotRun;
use hidra_orb_core::ErrorKind;
use hidra_sim::orb::chaos::STYLES;
use hidra_sim::orb::replicas::*;
use hidra_sim::orb::Slot;
use hidra_sim::MS;

use crate::orb::replicas::{failure, Scenario, CLIENT, OTHER_CLIENT};

impl Scenario {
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
            let mut scenario = Scenario::with(replicas);
            scenario.call(CLIENT, BANK, operation);
            scenario.run_for(micros * hidra_sim::US);
            scenario.lose(&[0, 1, 2, 3, 4, 5, 6]);
            scenario.end();
        }
    }
}

#[test]
fn any_two_of_three_recover_every_answered_write_and_one_says_whom_it_waits_for() {
    for (first, second) in [(0, 1), (1, 2), (2, 0)] {
        let mut scenario = Scenario::new();
        // The write is then on two disks only.
        let stalled_until = scenario.world.now() + 10_000 * MS;
        scenario.workload.disks.stalls.insert(first as u32 + 1, stalled_until);
        let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        assert!(scenario.status(first, BANK).details.stored < scenario.status(0, BANK).commit);
        scenario.workload.disks.stalls.clear();
        scenario.lose(&[0, 1, 2]);
        scenario.restart(first);
        scenario.run_for(100 * MS);
        let error = scenario.ask(CLIENT, BANK, GET).unwrap_err();
        let others = Vec::from_iter((0..3).filter(|&it| it != first).map(|it| it + 1));
        assert_eq!(error.kind(), ErrorKind::Dormant);
        assert!(error.message().ends_with(&format!("waits for nodes {} {}", others[0], others[1])));
        scenario.restart(second);
        scenario.await_ready(&[first, second]);
        assert_eq!(scenario.effects(first, BANK), [write]);
        scenario.end();
    }
}

#[test]
fn a_lone_survivor_of_three_refuses_calls_at_once_and_serves_when_another_is_back() {
    let mut scenario = Scenario::new();
    [1, 2].into_iter().for_each(|slot| scenario.kill(slot));
    scenario.run_for(10 * MS);
    let began = scenario.world.now();
    for operation in [SWAP, GET] {
        assert_eq!(
            failure(scenario.ask(CLIENT, BANK, operation)),
            (ErrorKind::TooFewReplicas, DidNotRun)
        );
    }
    assert!(scenario.world.now() - began < 10 * MS);
    scenario.spawn(2);
    scenario.await_ready(&[2]);
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    assert_eq!(scenario.effects(2, BANK), [write]);
    scenario.end();
}

#[test]
fn a_result_is_released_although_its_floor_came_when_nothing_could_commit() {
    for (first, later) in [(&[0, 1, 2][..], &[][..]), (&[1, 2], &[0])] {
        let mut scenario = Scenario::new();
        scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.lose(first);
        scenario.run_for(1000 * MS);
        scenario.lose(later);
        [1, 2].into_iter().for_each(|slot| scenario.restart(slot));
        scenario.await_ready(&[1, 2]);
        scenario.await_status(1, BANK, |it| it.retained_results == 0);
        scenario.end();
    }
}

#[test]
fn a_replica_that_was_frozen_with_its_clock_gives_no_stale_read_unless_it_trusts_its_lease() {
    for trusts_lease in [false, true] {
        let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
        replicas.program.trusts_lease = trusts_lease;
        let mut scenario = Scenario::with(replicas);
        scenario.world.freeze(2);
        scenario.isolate(&[1]);
        scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.world.resume(2);
        let read = scenario.call(1, BANK, GET);
        scenario.run_for(500 * MS);
        assert_eq!(scenario.executions(read)[0].1.seen, 0);
        assert_eq!(scenario.is_over(read), trusts_lease);
    }
}

#[test]
fn a_returning_replica_gets_only_the_records_that_it_lacks() {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    replicas.program.checkpoint_bytes = u64::MAX;
    let mut scenario = Scenario::with(replicas);
    let images = scenario.workload.images;
    let mut writes = Vec::new();
    for slot in [2, 0, 1] {
        scenario.lose(&[slot]);
        writes.extend([(); 5].map(|()| scenario.ask(CLIENT, BANK, SWAP).unwrap()));
        scenario.restart(slot);
        scenario.await_ready(&[slot]);
        assert_eq!(scenario.effects(slot, BANK), writes);
    }
    assert_eq!(scenario.workload.images, images);
    scenario.end();
}

#[test]
fn a_full_failing_or_slow_disk_takes_its_replica_out_until_it_works_again() {
    let causes = [
        (DiskFault::Full, "No space left"),
        (DiskFault::Failing, "Input/output"),
        (DiskFault::None, "taken over 10s"),
    ];
    for ((disk_fault, cause), slot) in causes.into_iter().zip([0, 1, 0]) {
        let mut scenario = Scenario::new();
        let (node, now) = (scenario.node(slot), scenario.world.now());
        scenario.workload.disks.faults.insert(node, disk_fault);
        scenario
            .workload
            .disks
            .stalls
            .extend((disk_fault == DiskFault::None).then_some((node, now + 11_000 * MS)));
        let first = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.await_status(2, BANK, |it| it.details.awaited == [node]);
        assert!(scenario.status(slot, BANK).details.disk_fault.unwrap().contains(cause));
        let second = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.workload.disks.faults.clear();
        scenario.await_status(slot, BANK, |it| it.details.is_ready && it.details.stored == it.end);
        assert_eq!(scenario.status(slot, BANK).details.disk_fault, None);
        scenario.lose(&[0, 1, 2]);
        [slot, 2].into_iter().for_each(|slot| scenario.restart(slot));
        assert_eq!(scenario.effects(slot, BANK), [first, second]);
        scenario.end();
    }
}

#[test]
fn damaged_files_never_pass_for_a_shorter_log_and_are_moved_aside() {
    for seed in 0..20 {
        let mut scenario = Scenario::new();
        scenario.kill(2);
        let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        [0, 1].into_iter().for_each(|slot| scenario.kill(slot));
        scenario.disk(1).corrupt(&mut hidra_sim::Rng::with_seed(seed));
        [1, 2].into_iter().for_each(|slot| scenario.spawn(slot));
        scenario.run_for(200 * MS);
        assert_eq!(
            [1, 2].map(|it| scenario.status(it, BANK).stage),
            [Stage::Waiting, Stage::Dormant]
        );
        assert!(scenario.status(1, BANK).details.disk_fault.unwrap().contains("damaged"));
        scenario.spawn(0);
        scenario.await_ready(&[0, 1, 2]);
        assert_eq!(scenario.effects(1, BANK), [write]);
        assert_eq!(scenario.folders(1), ["aside-1", "current"]);
    }
}

#[test]
fn a_disk_that_returns_after_it_was_replaced_takes_no_write_away() {
    for (hosts, min_replicas) in [(&[0, 1, 2][..], None), (&[0, 1], Some(2))] {
        let mut replicas = Replicas::new(hosts, &[3, 4]);
        replicas.min_replicas = min_replicas;
        let mut scenario = Scenario::with(replicas);
        [1, 2].into_iter().for_each(|slot| scenario.kill(slot));
        let unmounted = std::mem::take(scenario.disk(1));
        scenario.spawn(1);
        scenario.run_for(200 * MS);
        let writes = Vec::from_iter(scenario.ask(CLIENT, BANK, SWAP).ok());
        assert_eq!(writes.is_empty(), min_replicas.is_none());
        [0, 1].into_iter().for_each(|slot| scenario.kill(slot));
        *scenario.disk(1) = unmounted;
        for slot in [1, 2, 0] {
            scenario.spawn(slot);
            scenario.run_for(200 * MS);
        }
        assert_eq!(scenario.effects(1, BANK), writes);
        scenario.end();
    }
}

#[test]
fn an_operator_can_go_on_without_replicas_and_those_are_seeded_when_they_return() {
    for is_dormant in [false, true] {
        let mut scenario = Scenario::new();
        scenario.workload.is_watching = false;
        let kept = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.run_for(200 * MS);
        [1, 2].into_iter().for_each(|slot| scenario.kill(slot));
        if is_dormant {
            scenario.kill(0);
            scenario.spawn(0);
        }
        scenario.run_for(100 * MS);
        assert_eq!(scenario.drop_replicas(0, &[1]), Err(ErrorKind::BadValue));
        let refusal = if is_dormant { ErrorKind::Dormant } else { ErrorKind::TooFewReplicas };
        assert_eq!(scenario.drop_replicas(0, &[3]), Err(refusal));
        assert_eq!(scenario.drop_replicas(0, &[2, 3]), Ok(()));
        let next = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        assert_eq!(scenario.status(0, BANK).details.enrolled, [1]);
        scenario.spawn(1);
        scenario.await_ready(&[1]);
        assert_eq!(scenario.effects(1, BANK), [kept, next]);
        assert_eq!(scenario.folders(1), ["aside-1", "current"]);
        scenario.end();
    }
}

#[test]
fn dropped_replicas_that_return_first_do_not_overwrite_the_one_that_went_on() {
    let mut scenario = Scenario::new();
    scenario.workload.is_watching = false;
    [1, 2].into_iter().for_each(|slot| scenario.kill(slot));
    scenario.run_for(10 * MS);
    scenario.drop_replicas(0, &[2, 3]).unwrap();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.kill(0);
    [1, 2].into_iter().for_each(|slot| scenario.spawn(slot));
    scenario.await_ready(&[1, 2]);
    scenario.spawn(0);
    scenario.await_status(0, BANK, |it| matches!(it.stage, Stage::Ended(Err(_))));
    (0..3).for_each(|slot| scenario.kill(slot));
    (0..3).for_each(|slot| scenario.spawn(slot));
    scenario.await_ready(&[0, 1, 2]);
    assert_eq!(scenario.effects(1, BANK), [write]);
}

#[test]
fn a_restore_moves_older_data_aside_on_every_replica() {
    let mut scenario = Scenario::new();
    scenario.workload.is_watching = false;
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    [1, 2].into_iter().for_each(|slot| scenario.kill(slot));
    scenario.act(0, |_, world, it| it.broker.close_replica(it.now(world), NAMES[BANK]));
    scenario
        .expect("it closes", |it| it.process(0).unwrap().broker.is_replica_finished(NAMES[BANK]));
    // One of the others is dormant meanwhile, and one is away.
    scenario.spawn(1);
    scenario.run_for(50 * MS);
    scenario.act(0, |replicas, world, process| replicas.host_anew(world, process, BANK, true));
    scenario.await_ready(&[0, 1]);
    scenario.spawn(2);
    scenario.await_ready(&[2]);
    for slot in 0..3 {
        assert_eq!(scenario.effects(slot, BANK), []);
        assert_eq!(scenario.folders(slot), ["aside-1", "current"]);
    }
}

#[test]
fn a_restore_that_never_reaches_its_disk_leaves_the_other_replicas_as_they_were() {
    let mut scenario = Scenario::new();
    let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.run_for(200 * MS);
    (0..3).for_each(|slot| scenario.kill(slot));
    scenario.spawn(1);
    scenario.workload.is_watching = false;
    let node = scenario.node(OTHER_CLIENT);
    scenario.workload.disks.faults.insert(node, DiskFault::Full);
    scenario.run_for(50 * MS);
    scenario.act(OTHER_CLIENT, |replicas, world, process| {
        replicas.host_anew(world, process, BANK, true)
    });
    scenario.await_status(OTHER_CLIENT, BANK, |it| matches!(it.stage, Stage::Ended(Err(_))));
    scenario.spawn(2);
    scenario.await_ready(&[1, 2]);
    assert_eq!(scenario.effects(1, BANK), [write]);
}

#[test]
fn a_replica_is_seeded_if_its_folder_is_another_nodes_copy_or_was_left_half_replaced() {
    for is_copy in [true, false] {
        let mut scenario = Scenario::new();
        let write = scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.run_for(200 * MS);
        scenario.kill(1);
        if is_copy {
            *scenario.disk(1) = scenario.disk(0).clone();
        } else {
            let aside = storage::Action::Rename { from: "current".into(), to: "aside-1".into() };
            for action in [storage::Action::MakeFolder("incoming".into()), aside] {
                scenario.disk(1).perform(&action, DiskFault::None).unwrap();
            }
        }
        scenario.spawn(1);
        scenario.await_ready(&[1]);
        assert_eq!(scenario.effects(1, BANK), [write]);
        assert_eq!(scenario.folders(1), ["aside-1", "current"]);
        scenario.end();
    }
}

#[test]
fn an_active_replica_that_diverges_while_it_closes_stores_no_snapshot() {
    let mut replicas = Replicas::new(&[0, 1, 2], &[3, 4]);
    (replicas.style, replicas.program.checkpoint_bytes) = (Style::Active, u64::MAX);
    let mut scenario = Scenario::with(replicas);
    let first = scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.run_for(10 * MS);
    scenario.workload.is_watching = false;
    scenario.workload.corrupt(2, BANK);
    scenario.stop(2, 20 * MS);
    let second = scenario.call(CLIENT, BANK, SWAP);
    scenario.await_execution(second, 2);
    scenario.workload.gated.insert(second);
    scenario.await_execution(second, 3);
    scenario.act(2, |_, world, it| it.broker.close_replica(it.now(world), NAMES[BANK]));
    scenario.release(second);
    scenario
        .expect("it closes", |it| it.process(2).unwrap().broker.is_replica_finished(NAMES[BANK]));
    scenario.kill(2);
    scenario.spawn(2);
    let second = scenario.outcome(second).unwrap();
    assert_eq!(scenario.effects(2, BANK), [first, second]);
}

#[test]
fn a_replica_that_retires_or_whose_node_leaves_the_charter_no_longer_counts() {
    let mut scenario = Scenario::new();
    scenario.act(0, |replicas, _, process| replicas.retire(process, BANK));
    scenario.expect("it ends", |it| it.process(0).unwrap().broker.is_replica_finished(NAMES[BANK]));
    assert_eq!(
        (scenario.folders(0), scenario.status(1, BANK).details.enrolled),
        (vec![], vec![2, 3])
    );
    scenario.kill(2);
    scenario.act(1, |_, _, process| process.broker.handle_charter(vec![1, 2, 4, 5, 6, 7]));
    scenario.await_status(1, BANK, |it| it.details.enrolled == [2]);
    scenario.ask(CLIENT, BANK, SWAP).unwrap();
    scenario.end();
}

#[test]
fn the_format_rises_when_the_last_replica_is_upgraded_and_an_old_program_is_then_refused() {
    let mut scenario = Scenario::new();
    scenario.workload.program.format = 2;
    for slot in 0..3 {
        assert_eq!(scenario.status(2, BANK).details.format, 1);
        scenario.kill(slot);
        scenario.ask(CLIENT, BANK, SWAP).unwrap();
        scenario.spawn(slot);
        scenario.await_ready(&[slot]);
    }
    scenario.await_status(0, BANK, |it| it.details.format == 2);
    scenario.run_for(100 * MS);
    scenario.kill(0);
    scenario.workload.program.format = 1;
    scenario.spawn(0);
    let Stage::Ended(Err(error)) = scenario.status(0, BANK).stage else { panic!("it runs") };
    assert!(error.message().contains("in format 2, not"), "{error}");
}

#[test]
fn a_nested_call_to_an_absent_object_holds_up_only_the_calls_that_conflict_with_it() {
    let mut scenario = Scenario::new();
    let child = child_of(scenario.workload.next_serial(), 1);
    scenario.workload.gated.insert(child);
    let transfer = scenario.call(CLIENT, BANK, TRANSFER);
    scenario.await_execution(child, 1);
    [3, 4].into_iter().for_each(|slot| scenario.kill(slot));
    scenario.release(child);
    let conflicting = scenario.call(OTHER_CLIENT, BANK, SWAP);
    scenario.run_for(10 * MS);
    let compatible = scenario.ask(CLIENT, BANK, ADD).unwrap();
    for slot in 0..3 {
        assert!(scenario.ask(slot, BANK, GET).unwrap().seen > 0);
        assert_eq!(scenario.workload.writes(slot, BANK), [compatible]);
    }
    assert!(!scenario.is_over(transfer) && !scenario.is_over(conflicting));
    [3, 4].into_iter().for_each(|slot| scenario.spawn(slot));
    [transfer, conflicting].into_iter().for_each(|call| _ = scenario.outcome(call).unwrap());
    assert_eq!(scenario.effects(3, LEDGER).len(), 2);
    scenario.end();
}

#[test]
fn an_idle_object_writes_nothing_even_while_it_is_read() {
    let mut scenario = Scenario::new();
    let changes = |scenario: &Scenario| {
        scenario.workload.disks.folders.values().map(|it| it.changes).sum::<u64>()
    };
    let before = changes(&scenario);
    scenario.ask(CLIENT, BANK, GET).unwrap();
    scenario.run_for(5_000 * MS);
    assert!(before > 0 && changes(&scenario) == before);
}
