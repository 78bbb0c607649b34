//! Whose disks count: the rules for committing, recovering, confirming a read and changing the set.
//!
//! Of `n` enrolled replicas, a record is committed on the disks of `m`, and a recovery needs
//! `n - m + 1`, so the two always have a replica in common. The set changes as in Raft's joint
//! consensus: the old set goes on counting until the record that brought the new one is committed.
//!
//! These are pure functions, which the model checker calls as the replicas do.

use serde::{Deserialize, Serialize};

use super::index::Index;

/// Names a replica's storage. It is random, and a replica that loses its data gets another.
pub type ReplicaId = u64;

/// A replica whose disk counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Enrolled {
    /// Its node, which has no other in the same set.
    pub node: u32,
    /// Its storage.
    pub replica: ReplicaId,
}

/// The enrolled replicas of a durable object. It is in force as soon as its record is in a log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Enrolment {
    min_replicas: Option<usize>,
    /// The present set.
    replicas: Vec<Enrolled>,
    /// The earlier sets that still count, because the change from them may not be committed.
    outgoing: Vec<Vec<Enrolled>>,
    /// Those of their replicas that will never return. No recovery can include one, so no commit
    /// has to reach it.
    lost: Vec<ReplicaId>,
}

/// What a serializer knows when it plans a change.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// The replicas of the in-sync set.
    pub in_sync: Vec<ReplicaId>,
    /// Those of them that have the state on disk, oldest first.
    pub stored: Vec<Enrolled>,
    /// All that are running, in sync or not.
    pub running: Vec<ReplicaId>,
    /// Those that have asked to retire.
    pub retiring: Vec<ReplicaId>,
    /// The nodes whose replicas will never return, by the charter or the operator's word.
    pub lost_nodes: Vec<u32>,
}

impl Enrolment {
    /// That of a new object.
    pub fn new(first: Enrolled, min_replicas: Option<usize>) -> Self {
        Self { min_replicas, replicas: vec![first], outgoing: Vec::new(), lost: Vec::new() }
    }

    /// The present set.
    pub fn replicas(&self) -> &[Enrolled] {
        &self.replicas
    }

    /// Whether an earlier set still counts.
    pub fn is_changing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Whether a commit does without some replicas, which will never return.
    pub(super) fn has_lost_replicas(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Whether any set that counts has this replica.
    pub fn lists(&self, replica: ReplicaId) -> bool {
        self.sets().flatten().any(|it| it.replica == replica)
    }

    /// Whether all of them have.
    pub fn is_settled_for(&self, replica: ReplicaId) -> bool {
        self.sets().all(|set| set.iter().any(|it| it.replica == replica))
    }

    /// On how many disks a write must be.
    pub fn needed_to_write(&self) -> usize {
        self.min_replicas.unwrap_or(self.commit_count(&self.replicas))
    }

    /// The index that a serializer may commit. All current replicas hold its log up to `held`, and
    /// the record of the present in-sync set is at `in_sync_start`.
    ///
    /// Nothing commits before that record does, for two reasons. As in Raft, a record of an earlier
    /// epoch commits only with one of this, since a log of an epoch in between could otherwise win a
    /// recovery without it. And a replica that the record removes may still take reads, so enough
    /// others must have the record to refuse it their confirmation.
    pub fn commit(
        &self,
        held: Index,
        in_sync_start: Index,
        on_disk: impl Fn(ReplicaId) -> Index,
    ) -> Option<Index> {
        let reached = |set: &Vec<Enrolled>| {
            let end = |it: &Enrolled| match self.lost.contains(&it.replica) {
                true => Index::MAX,
                false => on_disk(it.replica),
            };
            let mut ends = Vec::from_iter(set.iter().map(end));
            ends.sort_unstable();
            ends[set.len() - self.commit_count(set)]
        };
        Some(self.sets().map(reached).fold(held, Index::min)).filter(|&it| it >= in_sync_start)
    }

    /// Whether these replicas are enough to commit.
    pub fn can_commit(&self, replicas: &[ReplicaId]) -> bool {
        self.commit(1, 1, |it| replicas.contains(&it).into()).is_some()
    }

    /// Whether these replicas include a holder of every committed record.
    pub fn can_recover(&self, replicas: &[ReplicaId]) -> bool {
        self.sets().all(|set| self.shortfall(set, replicas) == 0)
    }

    /// The replicas that a recovery by these waits for, and how many of them it needs at least.
    pub fn awaited(&self, replicas: &[ReplicaId]) -> (Vec<Enrolled>, usize) {
        let short = self.sets().filter(|set| self.shortfall(set, replicas) > 0);
        let mut absent =
            Vec::from_iter(short.flatten().copied().filter(|it| !replicas.contains(&it.replica)));
        absent.sort_unstable();
        absent.dedup();
        (absent, self.sets().map(|set| self.shortfall(set, replicas)).max().unwrap_or(0))
    }

    /// Whether a replica may answer a read, once the `confirmed` ones, itself included, have said
    /// that it is still current. A write that committed without it followed either its removal,
    /// which is on one of their disks, or a takeover or a recovery in which one of them took part.
    pub fn confirms_read(&self, confirmed: &[ReplicaId], in_sync: &[ReplicaId]) -> bool {
        self.can_recover(confirmed)
            || (in_sync.iter().all(|it| confirmed.contains(it)) && self.can_commit(in_sync))
    }

    /// The enrolment that a serializer should record next, if any. `is_committed` is about this
    /// one's record. No change begins that the current replicas could not commit.
    pub fn next(&self, is_committed: bool, observed: &Observations) -> Option<Self> {
        if self.is_changing() && is_committed {
            return Some(Self { outgoing: Vec::new(), lost: Vec::new(), ..self.clone() });
        } else if self.is_changing() && self.can_commit(&observed.in_sync) {
            return None;
        }
        let mut next = self.changed(observed, &observed.retiring);
        if next.replicas.is_empty() {
            // Somebody has to keep the data, so one of those that are retiring waits.
            let enrolled = observed.stored.iter().find(|it| self.replicas.contains(it));
            let last = enrolled.or(observed.stored.first())?.replica;
            let others = observed.retiring.iter().copied().filter(|&it| it != last);
            next = self.changed(observed, &Vec::from_iter(others));
        }
        (next != *self && next.can_commit(&observed.in_sync)).then_some(next)
    }

    /// This enrolment with the stored replicas, and without the lost and the `retiring` ones.
    fn changed(&self, observed: &Observations, retiring: &[ReplicaId]) -> Self {
        let stays = |it: &&Enrolled| !retiring.contains(&it.replica);
        let is_gone = |old: &&Enrolled| {
            let is_replaced = observed.stored.iter().filter(stays).any(|new| new.node == old.node);
            !observed.running.contains(&old.replica)
                && (is_replaced || observed.lost_nodes.contains(&old.node))
        };
        let mut next = self.clone();
        let gone = Vec::from_iter(self.sets().flatten().filter(is_gone));
        next.replicas.retain(|it| stays(&it) && !is_gone(&it));
        for new in observed.stored.iter().filter(stays) {
            if !next.replicas.iter().any(|it| it.node == new.node || it.replica == new.replica) {
                next.replicas.push(*new);
                next.lost.retain(|&it| it != new.replica);
            }
        }
        if next.replicas != self.replicas {
            next.outgoing.push(self.replicas.clone());
        }
        if next.replicas.is_empty() {
            return next;
        }
        // One that is gone can come back after all, as a disk does that was only unmounted. So it is
        // taken for lost only if the change needs that. If it was merely replaced, that is only when
        // all the others together could not commit.
        if !next.can_commit(&observed.in_sync) {
            let on_lost_nodes = gone.iter().filter(|it| observed.lost_nodes.contains(&it.node));
            next.lost.extend(on_lost_nodes.map(|it| it.replica));
        }
        let others = next.sets().flatten().filter(|it| !gone.contains(it));
        let others = Vec::from_iter(others.map(|it| it.replica));
        if !next.can_commit(&others) {
            next.lost.extend(gone.iter().map(|it| it.replica));
        }
        next.lost.sort_unstable();
        next.lost.dedup();
        next
    }

    fn sets(&self) -> impl Iterator<Item = &Vec<Enrolled>> {
        self.outgoing.iter().chain([&self.replicas])
    }

    /// A set with fewer than `min_replicas` takes no write, but must still commit its own growth.
    fn commit_count(&self, set: &[Enrolled]) -> usize {
        self.min_replicas.unwrap_or(set.len().div_ceil(2)).clamp(1, set.len())
    }

    fn shortfall(&self, set: &[Enrolled], replicas: &[ReplicaId]) -> usize {
        let present = set.iter().filter(|it| replicas.contains(&it.replica)).count();
        (set.len() - self.commit_count(set) + 1).saturating_sub(present)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_nodes(replicas: impl IntoIterator<Item = ReplicaId>) -> Vec<Enrolled> {
        replicas
            .into_iter()
            .map(|replica| Enrolled { node: replica as u32 % 10, replica })
            .collect()
    }

    fn of(count: u64, min_replicas: Option<usize>) -> Enrolment {
        let replicas = on_nodes(1..=count);
        Enrolment { replicas: replicas.clone(), ..Enrolment::new(replicas[0], min_replicas) }
    }

    fn observed(in_sync: &[ReplicaId]) -> Observations {
        let stored = on_nodes(in_sync.iter().copied());
        Observations {
            in_sync: in_sync.into(),
            stored,
            running: in_sync.into(),
            ..Observations::default()
        }
    }

    #[test]
    fn half_write_and_one_more_than_the_rest_recover() {
        let counts = [1, 2, 3, 4, 5].map(|n| {
            let least = |is_enough: fn(&Enrolment, &[ReplicaId]) -> bool| {
                (0..=n).find(|&count| is_enough(&of(n, None), &Vec::from_iter(1..=count))).unwrap()
            };
            (least(Enrolment::can_commit), least(Enrolment::can_recover))
        });
        assert_eq!(counts, [(1, 1), (1, 2), (2, 2), (2, 3), (3, 3)]);
    }

    #[test]
    fn a_second_replica_on_a_node_is_enrolled_only_in_place_of_one_that_is_not_running() {
        assert_eq!(of(2, None).next(true, &observed(&[1, 2, 12])), None);
        let next = of(2, Some(2)).next(true, &observed(&[1, 12])).unwrap();
        assert_eq!(next.replicas(), on_nodes([1, 12]));
        assert!(next.can_commit(&[1, 12]) && !next.can_commit(&[1]));
    }

    #[test]
    fn a_newcomer_does_not_stand_in_for_replicas_that_may_return() {
        assert_eq!(of(3, None).next(true, &observed(&[1, 4])), None);
        let forgiven = Observations { lost_nodes: vec![2], ..observed(&[1, 4]) };
        assert_eq!(of(3, None).next(true, &forgiven).unwrap().replicas(), on_nodes([1, 3, 4]));
    }

    #[test]
    fn a_replacement_waits_for_the_others_while_they_could_outvote_the_replica_that_it_replaces() {
        assert_eq!(of(3, None).next(true, &observed(&[1, 12])), None);
        assert!(of(3, None).next(true, &observed(&[1, 12, 3])).is_some());
        assert!(of(3, None).next(true, &observed(&[1, 12, 13])).is_some());
    }

    #[test]
    fn a_change_goes_on_when_the_replica_that_it_removes_is_lost() {
        let retiring = Observations { retiring: vec![2], ..observed(&[1, 2]) };
        let changing = of(2, Some(2)).next(true, &retiring).unwrap();
        let lost = Observations { lost_nodes: vec![2], ..observed(&[1]) };
        assert!(changing.next(false, &lost).unwrap().can_commit(&[1]));
    }

    #[test]
    fn the_last_replica_stays_though_it_is_retiring() {
        let alone = Observations { retiring: vec![1], lost_nodes: vec![2], ..observed(&[1]) };
        assert_eq!(of(1, None).next(true, &alone), None);
        assert_eq!(of(2, Some(2)).next(true, &alone).unwrap().replicas(), on_nodes([1]));
    }
}
