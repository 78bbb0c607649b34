//! The end of a run: invariant 15, and then the whole history.

use std::time::Duration;

use hidra_orb_core::replication::{Stage, Status, Style};

use super::{child_of, Object, Replicas, Write, BANK, LEDGER, NAMES, OBJECTS, VAULT};
use super::{ATOMIC_TRANSFER, SWAP, TRANSFER};
use crate::orb::cluster::PATIENCE;
use crate::orb::{Cluster, Process};
use crate::MS;

/// Without faults, an object must wake if it can, and all must drain. Says which objects are left.
pub fn wind_down(cluster: &mut Cluster<Replicas>) -> [bool; 3] {
    cluster.workload.acts_randomly = false;
    cluster.workload.gated.clear();
    let slots = Vec::from_iter(cluster.processes().map(|process| process.slot));
    for &slot in &slots {
        cluster.act(slot, |replicas, world, process| {
            NAMES.iter().for_each(|name| process.broker.stop_retiring(name));
            replicas.open_gate(world, process);
        });
    }
    cluster.run_for(200 * MS);
    cluster.expect("invariant 15: a replica never ended", |it| {
        let is_ending = |process: &Process<_>, object: Object| {
            let stage = process.broker.replica_status(NAMES[object]).map(|status| status.stage);
            let is_closing = it.workload.closing.contains(&(process.peer(), object));
            (is_closing || matches!(stage, Some(Stage::Ended(_))))
                && !process.broker.is_replica_finished(NAMES[object])
        };
        it.processes().all(|process| !OBJECTS.into_iter().any(|it| is_ending(process, it)))
    });
    for &slot in &slots {
        cluster.act(slot, |replicas, world, process| {
            for object in OBJECTS {
                if replicas.hosts[object].contains(&slot)
                    && process.broker.is_replica_finished(NAMES[object])
                {
                    replicas.host(world, process, object, None);
                }
            }
        });
    }
    let [ledger, vault] = [LEDGER, VAULT].map(|callee| await_recovery(cluster, callee, false));
    let is_left = [await_recovery(cluster, BANK, !(ledger && vault)), ledger, vault];
    cluster.expect("invariant 15: a call never ended", |it| it.workload.calls.is_empty());
    if is_left == [true; 3] {
        drain(cluster, slots[0]);
    }
    cluster.expect("invariant 15: a servant never caught up", |cluster| {
        let mut statuses = OBJECTS.into_iter().flat_map(|it| cluster.workload.statuses(it));
        statuses.all(|it| it.applied == it.end || it.intents > 0)
    });
    cluster.workload.check_history(is_left);
    is_left
}

/// No snapshot can be taken behind a nested call to an object that is gone for good.
fn await_recovery(cluster: &mut Cluster<Replicas>, object: Object, is_callee_gone: bool) -> bool {
    if !cluster.workload.is_volatile {
        return await_durable_recovery(cluster, object);
    }
    let replicas = &cluster.workload;
    let is_alive = |peer: &_| {
        let life = replicas.lives.get(&(*peer, object));
        replicas
            .servants
            .iter()
            .any(|(place, servant)| place.1 == object && Some(&servant.life) == life)
    };
    let is_whole = replicas.watches[object].in_sync.iter().all(is_alive);
    let is_left = is_whole || replicas.statuses(object).any(|it| it.stage.is_current());
    cluster.expect("invariant 15: a replica never became current", |cluster| {
        let statuses = || cluster.workload.statuses(object);
        let is_held_up =
            is_callee_gone && statuses().any(|it| it.stage.is_current() && it.intents > 0);
        !is_left || is_held_up || statuses().all(|it| it.stage.is_current())
    });
    is_left
}

/// It must recover, unless it has lost more disks than it could spare.
fn await_durable_recovery(cluster: &mut Cluster<Replicas>, object: Object) -> bool {
    let is_awake =
        |it: &Cluster<Replicas>| it.workload.statuses(object).any(|it| it.stage.is_current());
    let has_settled = |it: &Cluster<Replicas>| {
        let is_faulty = |it: &Status| {
            it.details.stored > 0 && it.details.disk_fault.is_some() && !it.stage.is_current()
        };
        !it.workload.statuses(object).any(is_faulty)
    };
    if cluster.workload.disks.may_be_lost[object] {
        cluster.run_until(10_000 * MS, has_settled);
        if !cluster.run_until(500 * MS, is_awake) {
            return false;
        }
    }
    cluster.expect("invariant 21: the object did not come back with all its replicas", |it| {
        it.workload.statuses(object).all(|it| it.details.is_ready && it.details.awaited.is_empty())
    });
    true
}

fn drain(cluster: &mut Cluster<Replicas>, slot: usize) {
    let slots = Vec::from_iter(cluster.processes().map(|process| process.slot));
    let (objects, mut last) = (cluster.workload.objects(), Vec::new());
    for (slot, call) in slots
        .iter()
        .flat_map(|&slot| objects.iter().map(move |&object| (slot, (object, SWAP))))
        .chain([(slot, (BANK, TRANSFER))])
    {
        let timeout = Duration::from_secs(30);
        last.push(
            cluster.act(slot, |it, world, process| it.call(world, process, call, false, timeout)),
        );
    }
    cluster.expect("invariant 15: a last call never ended", |it| it.workload.calls.is_empty());
    let replicas = &cluster.workload;
    let has_enough = objects
        .iter()
        .all(|&it| replicas.statuses(it).count() >= replicas.min_replicas.unwrap_or(1));
    for serial in last {
        let end = &replicas.history.calls[&serial].end;
        assert!(matches!(end, Some((_, Ok(_)))) || !has_enough, "invariant 15: {end:?}");
    }
    cluster.run_until(PATIENCE, |cluster| leftover(cluster).is_none());
    assert_eq!(leftover(cluster), None, "invariant 15: results, intents or records are left");
}

/// Describes the first replica or broker that has not drained.
fn leftover(cluster: &Cluster<Replicas>) -> Option<String> {
    for object in OBJECTS {
        for it in cluster.workload.statuses(object) {
            let counts = (it.retained_results, it.intents, it.logged);
            if counts != (0, 0, 0) || it.prepared_for.is_some() {
                return Some(format!("{} has {counts:?} as {:?}", NAMES[object], it.stage));
            }
        }
    }
    let busy = cluster.processes().find(|process| !process.broker.is_empty())?;
    Some(format!("the broker of {}", busy.peer()))
}

impl Replicas {
    fn check_history(&self, is_left: [bool; 3]) {
        let [bank, ledger, vault] = OBJECTS.map(|object| {
            let states = self.servants.iter().filter(|it| it.0 .1 == object).map(|it| it.1.state);
            let is_settled =
                is_left[object] && self.statuses(object).all(|it| it.applied == it.end);
            match (self.style, states.max().filter(|_| is_settled)) {
                // What it had lost cannot be told from what it had kept.
                (Style::Asynchronous { .. }, None) => Vec::new(),
                (Style::Asynchronous { max_loss }, last) => {
                    self.history.check(object, last, max_loss as usize)
                }
                (_, last) => self.history.check(object, last, 0),
            }
        });
        if is_left != [true; 3] {
            return;
        }
        // A transfer that has reached the ledger is completed, with the number that it passed.
        for child in ledger.iter().filter(|it| it.serial >= child_of(1, 1)) {
            let serial = child.serial >> 34;
            if self.history.calls[&serial].operation == TRANSFER {
                let parent = bank.iter().find(|it| it.serial == serial);
                assert_eq!(
                    parent.map(|it| it.nonce),
                    Some(child.nonce),
                    "invariant 10: transfer {serial}"
                );
            }
        }
        self.check_transactions([&bank, &ledger, &vault]);
    }

    /// What one participant gives, the other gets, so the total is kept. They agree on the order too.
    fn check_transactions(&self, writes: [&[Write]; 3]) {
        let [mut bank, mut ledger, vault] = writes.map(|writes| {
            let parent =
                |it: &Write| if it.serial < child_of(1, 1) { it.serial } else { it.serial >> 34 };
            let transfers = writes.iter().map(|it| (parent(it), it.nonce));
            let is_atomic =
                |it: &(u64, u64)| self.history.calls[&it.0].operation == ATOMIC_TRANSFER;
            Vec::from_iter(transfers.filter(is_atomic))
        });
        assert_eq!(ledger, vault, "invariant 18: the participants differ");
        bank.sort_unstable();
        ledger.sort_unstable();
        assert_eq!(bank, ledger, "invariant 18: the coordinator differs from its participants");
    }
}
