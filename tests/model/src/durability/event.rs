//! What clients, operators and faults do to an object. A bound allows a few of these.

use super::log::Record;
use super::object::Object;
use super::replica::{Replica, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// A serializer accepts a write, even if it is frozen.
    Write,
    /// One current replica loses its power.
    Crash,
    /// All do.
    Blackout,
    /// The group evicts any set of current replicas, and they do not notice.
    Freeze,
    /// A blank replica takes the place of one whose disk is replaced or damaged.
    NewDisk,
    /// A blank replica starts on a further node.
    NewNode,
    /// A node leaves the charter, and never runs again.
    NodeLoss,
    /// A current, enrolled replica asks to retire. It forgets that if it stops.
    Retire,
}

impl Event {
    /// Offers each set of replicas that this can happen to, as one bit for each.
    pub fn targets(self, object: &Object, offer: impl FnMut(u8)) {
        let each = |filter: fn(&Replica) -> bool| object.ids(filter).into_iter().map(|id| 1 << id);
        let all = |filter| Some(each(filter).sum()).filter(|&set: &u8| set != 0).into_iter();
        match self {
            Self::Write => each(accepts_write).for_each(offer),
            Self::Crash => each(Replica::is_live).for_each(offer),
            Self::Blackout => all(|it| it.epoch().is_some()).for_each(offer),
            Self::Freeze => {
                let subsets = |live: u8| (1..=live).filter(move |set| set & !live == 0);
                all(Replica::is_live).flat_map(subsets).for_each(offer);
            }
            Self::NewDisk | Self::NodeLoss => each(|it| it.role != Role::Gone).for_each(offer),
            Self::NewNode => [0].into_iter().for_each(offer),
            Self::Retire => {
                let is_enrolled =
                    |&id: &u64| object.replicas[id as usize].log.enrolment().1.lists(id);
                let staying = object.ids(|it| it.is_live() && !it.is_retiring);
                staying.into_iter().filter(is_enrolled).map(|id| 1 << id).for_each(offer);
            }
        }
    }

    pub fn apply(self, object: &mut Object, targets: u8) {
        if self == Self::NewNode {
            let last = object.replicas.iter().map(|it| it.node).max().unwrap();
            object.replicas.push(Replica::blank(last + 1));
        }
        for id in members(targets) {
            let replica = &mut object.replicas[id];
            let node = replica.node;
            match self {
                Self::Write => replica.log.push(Record::Write),
                Self::Crash | Self::Blackout => replica.stop(Role::Stale),
                Self::Freeze => replica.is_frozen = true,
                Self::NewDisk => {
                    replica.stop(Role::Gone);
                    object.replicas.push(Replica::blank(node));
                }
                Self::NewNode => {}
                Self::NodeLoss => {
                    replica.stop(Role::Gone);
                    object.lost_nodes.push(node);
                }
                Self::Retire => replica.is_retiring = true,
            }
        }
        object.regroup();
    }
}

/// The replicas of a set of targets.
pub fn members(targets: u8) -> impl Iterator<Item = usize> {
    (0..u8::BITS as usize).filter(move |id| targets & (1 << id) != 0)
}

fn accepts_write(replica: &Replica) -> bool {
    replica.serializer().is_some() && {
        let (_, enrolment) = replica.log.enrolment();
        enrolment.replicas().len() >= enrolment.needed_to_write()
            && enrolment.can_commit(replica.log.in_sync().1)
    }
}
