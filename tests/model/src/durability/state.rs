//! An object together with what it has committed, and the guarantees that relate the two.

use hidra_orb_core::replication::enrolment::ReplicaId;

use super::event::Event;
use super::log::Log;
use super::object::Object;
use super::replica::{Replica, Role, MAX_REPLICAS};

#[derive(Clone, PartialEq, Hash)]
pub struct State {
    pub object: Object,
    /// One bit for each of the bound's events that has happened.
    pub spent: u8,
    /// The longest log that any serializer has committed.
    committed: Log,
    /// Two serializers have committed different records at one index.
    has_forked: bool,
    /// A write was answered on too few disks.
    has_committed_early: bool,
}

impl State {
    pub fn new(object: Object) -> Self {
        Self {
            object,
            spent: 0,
            committed: Log::default(),
            has_forked: false,
            has_committed_early: false,
        }
    }

    /// Commits all that can be committed, and confirms all that can be confirmed.
    pub fn settle(&mut self) {
        for id in 0..self.object.replicas.len() {
            let Some(commit) = self.object.acknowledge(id) else { continue };
            let leader = &self.object.replicas[id];
            let log = leader.log.prefix(commit);
            self.has_committed_early |= !self.is_on_enough_disks(log.up_to_last_write(), leader);
            if log.starts_with(&self.committed) {
                self.committed = log.clone();
            }
            self.has_forked |= !self.committed.starts_with(log);
        }
        for id in 0..self.object.replicas.len() {
            self.object.replicas[id].confirmed = self.confirmations(id);
        }
    }

    /// A committed record is in the log of every later serializer.
    pub fn keeps_commits(&self) -> bool {
        let has_all = |id: usize| self.object.replicas[id].log.starts_with(&self.committed);
        !self.has_forked && self.object.leader().is_none_or(has_all)
    }

    /// Every answered write was on `m` disks of different nodes.
    pub fn has_enough_copies(&self) -> bool {
        !self.has_committed_early
    }

    /// No replica can answer a read that began after the commit of a write that it lacks.
    pub fn has_fresh_reads(&self) -> bool {
        !self.object.replicas.iter().filter(|it| self.is_behind(it)).any(|reader| {
            let confirmed = (0..).zip(reader.confirmed).filter_map(|(id, has)| has.then_some(id));
            let (confirmed, (_, in_sync)) = (Vec::from_iter(confirmed), reader.log.in_sync());
            self.committed.starts_with(reader.log.up_to_last_write())
                && reader.log.enrolment().1.confirms_read(&confirmed, in_sync)
        })
    }

    /// Whether a serializer has committed its whole log, and enrolled just the replicas that exist.
    pub fn is_whole(&self) -> bool {
        self.object.leader().map(|id| &self.object.replicas[id].log).is_some_and(|log| {
            let (_, enrolment) = log.enrolment();
            let mut enrolled = Vec::from_iter(enrolment.replicas().iter().map(|it| it.replica));
            enrolled.sort_unstable();
            *log == self.committed
                && !enrolment.is_changing()
                && enrolled == self.object.ids(|it| it.role != Role::Gone)
        })
    }

    pub fn is_idle(&self) -> bool {
        let mut is_idle = true;
        self.object.steps(|_| is_idle = false);
        is_idle
    }

    pub fn has_committed_write(&self) -> bool {
        self.committed.up_to_last_write().end() > 0
    }

    /// Whether it believes that it is current, but lacks a committed write.
    pub fn is_behind(&self, replica: &Replica) -> bool {
        replica.epoch().is_some() && !replica.log.starts_with(self.committed.up_to_last_write())
    }

    /// Which of these events have not happened yet, with their bits. Alike ones are offered once.
    pub fn unspent<'a>(&self, events: &'a [Event]) -> impl Iterator<Item = (u8, Event)> + 'a {
        let spent = self.spent;
        let is_unspent = move |place: usize| spent & (1 << place) == 0;
        let is_first =
            move |at: usize| !(0..at).any(|it| is_unspent(it) && events[it] == events[at]);
        let places = (0..events.len()).filter(move |&it| is_unspent(it) && is_first(it));
        places.map(|place| (1 << place, events[place]))
    }

    pub fn committed(&self) -> &Log {
        &self.committed
    }

    fn is_on_enough_disks(&self, write: &Log, leader: &Replica) -> bool {
        let holders = self.object.replicas.iter().filter(|it| it.disk.starts_with(write));
        let nodes = holders.fold(0u32, |nodes, it| nodes | (1 << it.node)).count_ones() as usize;
        let (_, enrolment) = leader.log.enrolment();
        // A loss of nodes can leave fewer than `m`, which is then all that any write has.
        let is_on_all = !self.object.lost_nodes.is_empty() && nodes >= enrolment.replicas().len();
        write.end() == 0 || nodes >= enrolment.needed_to_write() || is_on_all
    }

    /// The read that began first gathers the most confirmations, so it stands for all. A confirmer
    /// is never taken to know that the reader has left the group, which could only make it refuse.
    fn confirmations(&self, id: usize) -> [bool; MAX_REPLICAS] {
        let reader = &self.object.replicas[id];
        if !self.is_behind(reader) {
            return [false; MAX_REPLICAS];
        }
        let (position, in_sync) = reader.log.in_sync();
        let mut confirmed = reader.confirmed;
        for &other in in_sync.iter().chain(&[id as ReplicaId]) {
            let confirmer = &self.object.replicas[other as usize];
            let (theirs, _) = confirmer.log.in_sync();
            confirmed[other as usize] |= confirmer.epoch().is_some() && theirs <= position;
        }
        confirmed
    }
}
