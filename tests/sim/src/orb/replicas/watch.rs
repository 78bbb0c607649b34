//! What the replicas hold, against each other: invariants 8 and 9.

use std::collections::{BTreeMap, HashMap};

use hidra_orb_core::replication::{Index, Stage, Status};
use hidra_orb_core::Peer;

use super::history::State;
use crate::orb::process::{may_serve, port_of};
use crate::World;

/// An index, its epoch and its in-sync set.
type Place = (Index, u64, Vec<Peer>);

/// The replicas of one object.
#[derive(Default)]
pub struct Watch {
    /// What each living replica last showed.
    pub statuses: BTreeMap<Peer, Status>,
    /// The last in-sync set of the last serializer.
    pub in_sync: Vec<Peer>,
    commit: Index,
    /// The metadata and the state at each place.
    contents: HashMap<Place, (Vec<u8>, State)>,
}

impl Watch {
    pub fn look(&mut self, world: &World, peer: Peer, status: Status) {
        let was_serializer =
            self.statuses.get(&peer).is_some_and(|it| it.stage == Stage::Serializer);
        // It can add a replica and be fenced between two looks, so its last status counts too.
        let is_last_serializer = match was_serializer {
            true => self.in_sync.first() == Some(&peer),
            false => status.stage == Stage::Serializer,
        };
        if is_last_serializer {
            self.in_sync.clone_from(&status.replicas);
        }
        self.commit = self.commit.max(if status.stage.is_current() { status.commit } else { 0 });
        self.statuses.insert(peer, status);
        for (&peer, status) in self.statuses.iter().filter(|(_, it)| it.stage.is_current()) {
            let trusts_clock = !world.was_frozen(peer.node);
            let is_behind =
                status.end < self.commit && trusts_clock && may_serve(world, port_of(peer));
            assert!(!is_behind, "invariant 9: {peer} may serve, and lacks record {}", self.commit);
        }
    }

    /// Looks at a current replica that has applied its whole log.
    pub fn compare(&mut self, status: &Status, metadata: Vec<u8>, state: State) {
        let key = (status.end, status.details.position.epoch, status.replicas.clone());
        let known = self.contents.entry(key).or_insert_with(|| (metadata.clone(), state));
        assert!(*known == (metadata, state), "invariant 8: two replicas differ at {}", status.end);
    }
}
