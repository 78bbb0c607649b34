//! What a host does with its replicas' folders, and what can happen to those.

use std::collections::BTreeMap;

use hidra_orb_core::replication::storage::{self, load, Found, Queue};
use hidra_orb_core::replication::{Stage, Status};

use super::disk::{Disk, DiskFault};
use super::{Action, Object, Process, Replicas, NAMES, OBJECTS};
use crate::orb::Slot;
use crate::{Id, Rng, Time, World, MS, US};

/// The disks of all machines.
#[derive(Default)]
pub struct Disks {
    /// The processes of a machine share its folders.
    pub folders: BTreeMap<(Id, Object), Disk>,
    /// What is wrong with each machine's.
    pub faults: BTreeMap<Id, DiskFault>,
    /// Until when each ends no job.
    pub stalls: BTreeMap<Id, Time>,
    /// Whether an object has lost a disk that it may not have been able to spare.
    pub may_be_lost: [bool; 3],
    /// Who has each folder.
    locks: BTreeMap<(Id, Object), Slot>,
    jobs: BTreeMap<(Slot, Object, Queue), (Id, Vec<storage::Action>)>,
}

impl Disks {
    /// Locks a folder and reads it, unless another process has it.
    pub(super) fn open(&mut self, process: &Process, object: Object) -> Option<Found> {
        let place = (process.port.node, object);
        let is_free = *self.locks.entry(place).or_insert(process.slot) == process.slot;
        is_free.then(|| load(self.folders.entry(place).or_default()).unwrap())
    }

    pub(super) fn is_free(&self, node: Id, object: Object) -> bool {
        !self.locks.contains_key(&(node, object))
    }

    pub(super) fn begin(
        &mut self,
        world: &mut World,
        process: &mut Process,
        (object, queue): (Object, Queue),
        actions: Vec<storage::Action>,
    ) {
        let node = process.port.node;
        assert_eq!(self.locks.get(&(node, object)), Some(&process.slot), "the folder is another's");
        let earlier = self.jobs.insert((process.slot, object, queue), (node, actions));
        assert!(earlier.is_none(), "a queue has two jobs under way");
        let delay = [50 * US, 300 * US, 3 * MS][world.rng.usize(..3)];
        let begins = world.now().max(self.stalls.get(&node).copied().unwrap_or(0));
        process.plan(begins + world.rng.u64(..delay), Action::Store(object, queue));
    }

    pub(super) fn finish(
        &mut self,
        world: &World,
        process: &mut Process,
        object: Object,
        queue: Queue,
    ) {
        let (node, actions) = self.jobs.remove(&(process.slot, object, queue)).unwrap();
        let outcome = self.perform((node, object), &actions);
        process.broker.stored(process.now(world), (NAMES[object], queue), outcome);
    }

    /// A process has died, some way into its jobs.
    pub(super) fn release(&mut self, rng: &mut Rng, slot: Slot) {
        self.locks.retain(|_, holder| *holder != slot);
        for job in Vec::from_iter(self.jobs.keys().copied().filter(|it| it.0 == slot)) {
            let (node, actions) = self.jobs.remove(&job).unwrap();
            let _ = self.perform((node, job.1), &actions[..rng.usize(..=actions.len())]);
        }
    }

    pub(super) fn lose_power(&mut self, rng: &mut Rng, node: Id) {
        let folders = self.folders.iter_mut().filter(|it| it.0 .0 == node);
        folders.for_each(|(_, disk)| disk.lose_power(rng));
    }

    fn perform(&mut self, place: (Id, Object), actions: &[storage::Action]) -> Result<(), String> {
        let disk_fault = self.faults.get(&place.0).copied().unwrap_or_default();
        let disk = self.folders.get_mut(&place).unwrap();
        actions.iter().try_for_each(|action| disk.perform(action, disk_fault))
    }
}

impl Replicas {
    /// Notes that a machine's files are about to be lost or damaged. An object must get over that if
    /// it has three copies or more, and needs two for a write.
    pub fn expect_loss(&mut self, node: Id) {
        for object in OBJECTS.into_iter().filter(|&it| self.disks.folders.contains_key(&(node, it)))
        {
            let can_spare = |it: &Status| {
                (it.stage == Stage::Serializer
                    && it.commit == it.end
                    && it.details.awaited.is_empty())
                    && (2..it.details.enrolled.len()).contains(&it.min_replicas)
            };
            let is_whole = self.statuses(object).all(|it| it.details.is_ready)
                && self.statuses(object).any(can_spare);
            self.disks.may_be_lost[object] |=
                !is_whole || self.are_retiring || self.has_lost_disk[object];
            self.has_lost_disk[object] = true;
        }
    }

    /// Whether each object has reached its creator's disk.
    pub fn are_all_created(&self) -> bool {
        self.objects().iter().all(|&object| self.is_created[object])
    }

    /// Has replicas take over the folders that another process has let go of.
    pub(super) fn attach_folders(&mut self, process: &mut Process) {
        for object in OBJECTS {
            let is_wanted = !self.is_volatile
                && self.is_created[object]
                && self.disks.is_free(process.port.node, object);
            let is_running = |it: Status| !matches!(it.stage, Stage::Ended(_));
            if is_wanted && process.broker.replica_status(NAMES[object]).is_some_and(is_running) {
                self.last_life += 1;
                let found = self.disks.open(process, object).unwrap();
                process.broker.attach(NAMES[object], self.last_life, found);
            }
        }
    }
}
