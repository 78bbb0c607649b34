//! The protocol around the real `Enrolment`: the steps that an object's replicas take by themselves.

use hidra_orb_core::replication::enrolment::{Enrolled, Enrolment, Observations, ReplicaId};
use hidra_orb_core::replication::Index;

use super::log::{Epoch, Log, Record};
use super::replica::{Replica, Role, Serializer};

#[derive(Clone, PartialEq, Hash)]
pub struct Object {
    pub replicas: Vec<Replica>,
    /// The nodes that have left the charter.
    pub lost_nodes: Vec<u32>,
    /// The newest epoch. The group's stamps make each one higher than all before.
    pub epoch: Epoch,
}

/// Each names the replica that acts or is acted on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A follower gets one more record.
    Receive(usize),
    /// A current replica's disk makes progress.
    Sync(usize),
    /// A learner's disk makes progress with the serializer's log.
    Fetch(usize),
    /// A learner has the log in memory, and a record adds it to the in-sync set.
    Admit(usize),
    /// A serializer records the next enrolment.
    Enrol(usize),
    /// It does so before it hears that the last one is committed.
    EnrolEarly(usize),
    /// A stale replica leads alone.
    Recover(usize),
    /// A retiring replica deletes its data.
    Delete(usize),
    /// A frozen replica learns that it was evicted.
    Thaw(usize),
}

impl Object {
    /// A new object on the first node, and blank replicas on the others.
    pub fn new(nodes: u32, min_replicas: Option<usize>) -> Self {
        let replicas = (0..nodes).map(Replica::blank).collect();
        let mut object = Self { replicas, lost_nodes: Vec::new(), epoch: 0 };
        let first = Enrolment::new(Enrolled { node: 0, replica: 0 }, min_replicas);
        object.replicas[0].log.push(Record::Enrolment(first));
        object.begin_epoch(vec![0]);
        object
    }

    pub fn ids(&self, filter: impl Fn(&Replica) -> bool) -> Vec<ReplicaId> {
        (0..).zip(&self.replicas).filter(|(_, it)| filter(it)).map(|(id, _)| id).collect()
    }

    /// The serializer that is in the group.
    pub fn leader(&self) -> Option<usize> {
        self.replicas.iter().position(|it| it.is_live() && it.serializer().is_some())
    }

    /// Whether a serializer leads that has no frozen competitor, and that no step can replace.
    pub fn has_final_leader(&self) -> bool {
        self.leader().is_some_and(|id| !self.replicas[id].is_retiring)
            && self.replicas.iter().all(|it| !it.is_frozen)
    }

    /// Offers every step that can be taken now.
    pub fn steps(&self, mut offer: impl FnMut(Step)) {
        let leader = self.leader().map(|id| &self.replicas[id]);
        for (id, replica) in self.replicas.iter().enumerate() {
            let mut offer_if = |is_possible: bool, step: fn(usize) -> Step| {
                if is_possible {
                    offer(step(id));
                }
            };
            match (&replica.role, leader) {
                (Role::Gone, _) => {}
                (Role::Stale, None) => offer_if(self.wins_recovery(replica), Step::Recover),
                (Role::Stale, Some(leader)) => {
                    offer_if(replica.disk != leader.log, Step::Fetch);
                    offer_if(true, Step::Admit);
                }
                (Role::Following(_), _) => {
                    let source = self.source(id);
                    offer_if(source.is_some_and(|it| *it != replica.log), Step::Receive);
                }
                (Role::Leading(serializer), _) => {
                    let (index, enrolment) = replica.log.enrolment();
                    let (is_committed, observed) =
                        (index <= serializer.committed, self.observed(id));
                    offer_if(enrolment.next(is_committed, &observed).is_some(), Step::Enrol);
                    let may_be_early = is_committed && enrolment.is_changing();
                    let is_early = may_be_early && enrolment.next(false, &observed).is_some();
                    offer_if(is_early, Step::EnrolEarly);
                }
            }
            offer_if(replica.log != replica.disk, Step::Sync);
            offer_if(replica.is_frozen, Step::Thaw);
            let is_asking = replica.is_retiring && replica.is_live();
            offer_if(is_asking && leader.is_some_and(|it| has_dismissed(it, id)), Step::Delete);
        }
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Receive(id) => {
                let end = self.replicas[id].log.end() + 1;
                self.replicas[id].log = self.source(id).unwrap().prefix(end).clone();
            }
            Step::Sync(id) => {
                let log = self.replicas[id].log.clone();
                self.replicas[id].store(&log);
            }
            Step::Fetch(id) => {
                let log = self.replicas[self.leader().unwrap()].log.clone();
                self.replicas[id].store(&log);
                self.replicas[id].stop(Role::Stale);
            }
            Step::Admit(id) => {
                let leader = self.leader().unwrap();
                self.replicas[id].log = self.replicas[leader].log.clone();
                self.replicas[id].role = Role::Following(self.epoch);
                let in_sync = [self.replicas[leader].log.in_sync().1, &[id as ReplicaId]].concat();
                self.replicas[leader].log.push(Record::InSync(self.epoch, in_sync));
            }
            Step::Enrol(id) | Step::EnrolEarly(id) => {
                let (index, enrolment) = self.replicas[id].log.enrolment();
                let committed = self.replicas[id].serializer().unwrap().committed;
                let is_committed = step == Step::Enrol(id) && index <= committed;
                let next = enrolment.next(is_committed, &self.observed(id)).unwrap();
                self.replicas[id].log.push(Record::Enrolment(next));
            }
            Step::Recover(id) => self.begin_epoch(vec![id as ReplicaId]),
            Step::Delete(id) => {
                self.replicas[id].stop(Role::Gone);
                self.regroup();
            }
            Step::Thaw(id) => self.replicas[id].stop(Role::Stale),
        }
    }

    /// Acts on the replicas that have left the group: by a new in-sync set, or by a takeover.
    pub fn regroup(&mut self) {
        let live = self.ids(Replica::is_live);
        let logs = live.iter().map(|&id| &self.replicas[id as usize].log);
        let Some(longest) = logs.max_by_key(|it| it.end()).cloned() else { return };
        let (_, listed) = longest.in_sync();
        let survivors = Vec::from_iter(listed.iter().copied().filter(|it| live.contains(it)));
        if let Some(leader) = self.leader() {
            if survivors != listed {
                self.replicas[leader].log.push(Record::InSync(self.epoch, survivors));
            }
            return;
        }
        // The record that admitted these reached no survivor.
        for &id in live.iter().filter(|it| !survivors.contains(it)) {
            self.replicas[id as usize].stop(Role::Stale);
        }
        if let Some(&oldest) = survivors.first() {
            self.replicas[oldest as usize].log = longest;
            self.begin_epoch(survivors);
        }
    }

    /// Gives a serializer every acknowledgement that it could have, and returns what they commit.
    /// A later acknowledgement would only commit less.
    pub fn acknowledge(&mut self, id: usize) -> Option<Index> {
        let leader = &self.replicas[id];
        let mut serializer = leader.serializer()?.clone();
        let end = |log: &Log| u8::try_from(log.end()).expect("the bounds keep logs short");
        for (other, replica) in self.replicas.iter().enumerate() {
            let is_member = other == id || self.follows(other, id);
            let is_learner = replica.role == Role::Stale && !leader.is_frozen;
            if is_member {
                serializer.held[other] = end(&replica.log);
            } else if !leader.is_frozen {
                serializer.held[other] = 0;
            }
            if (is_member || is_learner) && replica.stores(&leader.log) {
                serializer.on_disk[other] = end(&replica.disk);
            }
        }
        let ((_, in_sync_start), in_sync) = leader.log.in_sync();
        let held = in_sync.iter().map(|&it| serializer.held[it as usize]).min()?;
        let on_disk = |it: ReplicaId| serializer.on_disk[it as usize].into();
        let commit = leader.log.enrolment().1.commit(held.into(), in_sync_start, on_disk);
        serializer.committed = serializer.committed.max(commit.unwrap_or(0));
        self.replicas[id].role = Role::Leading(serializer);
        commit
    }

    fn begin_epoch(&mut self, in_sync: Vec<ReplicaId>) {
        self.epoch += 1;
        in_sync
            .iter()
            .for_each(|&id| self.replicas[id as usize].role = Role::Following(self.epoch));
        let leader = &mut self.replicas[in_sync[0] as usize];
        leader.log.push(Record::InSync(self.epoch, in_sync));
        leader.role = Role::Leading(Serializer { epoch: self.epoch, ..Serializer::default() });
    }

    /// Replicas that were evicted together still hear each other.
    fn follows(&self, id: usize, leader: usize) -> bool {
        let (follower, leader) = (&self.replicas[id], &self.replicas[leader]);
        leader.serializer().is_some_and(|it| follower.role == Role::Following(it.epoch))
            && follower.is_frozen == leader.is_frozen
            && leader.log.in_sync().1.contains(&(id as ReplicaId))
    }

    fn source(&self, id: usize) -> Option<&Log> {
        let leader = (0..self.replicas.len()).find(|&it| self.follows(id, it))?;
        Some(&self.replicas[leader].log)
    }

    /// Whether it can lead when just those are running whose logs are no greater than its own.
    fn wins_recovery(&self, replica: &Replica) -> bool {
        let present = self.ids(|it| it.role == Role::Stale && it.log.rank() <= replica.log.rank());
        replica.log.end() > 0 && replica.log.enrolment().1.can_recover(&present)
    }

    /// No stale replica is taken to be running, which lets `next` give up the most.
    fn observed(&self, leader: usize) -> Observations {
        let log = &self.replicas[leader].log;
        let in_sync = log.in_sync().1.to_vec();
        let heard = in_sync.iter().map(|&id| (id as usize, &self.replicas[id as usize]));
        let heard = heard.filter(|&(id, _)| id == leader || self.follows(id, leader));
        let stored = heard.clone().filter(|(_, it)| it.stores(log));
        Observations {
            stored: stored.map(|(id, it)| Enrolled { node: it.node, replica: id as _ }).collect(),
            retiring: heard.filter(|(_, it)| it.is_retiring).map(|(id, _)| id as _).collect(),
            running: in_sync.clone(),
            lost_nodes: self.lost_nodes.clone(),
            in_sync,
        }
    }
}

/// Whether a serializer's newest enrolment is committed and does not list this replica.
fn has_dismissed(leader: &Replica, id: usize) -> bool {
    let (index, enrolment) = leader.log.enrolment();
    leader.serializer().is_some_and(|it| index <= it.committed) && !enrolment.lists(id as ReplicaId)
}
