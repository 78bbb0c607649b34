//! Invariant 7: all nodes see a group's changes in one order.

use std::collections::{BTreeMap, BTreeSet};

use hidra_core::uapi::{self, Delivery, GroupEntry};

use crate::port::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Change {
    group: u8,
    port: Port,
    joined: bool,
    reason: u32,
}

#[derive(Default)]
struct Listener {
    group: u8,
    /// The stamps of the changes that it was told of.
    seen: Vec<u64>,
    members: BTreeSet<Port>,
    /// The stamp of its own join.
    since: Option<u64>,
}

#[derive(Default)]
pub struct Groups {
    /// All that anyone was told, even on nodes that were then lost.
    order: BTreeMap<u64, Change>,
    listeners: BTreeMap<(Port, u32), Listener>,
}

impl Groups {
    pub fn asked(&mut self, port: Port, membership: u32, group: u8) {
        self.listeners.insert((port, membership), Listener { group, ..Listener::default() });
    }

    pub fn told(&mut self, port: Port, delivery: &Delivery, view: u32) {
        let listener = self.listeners.get_mut(&(port, delivery.membership)).unwrap();
        let Delivery { stamp, reason, .. } = *delivery;
        let joined = delivery.kind == uapi::DELIVERY_JOINED;
        let change =
            Change { group: listener.group, port: delivery.address.into(), joined, reason };
        assert_eq!(*self.order.entry(stamp).or_insert(change), change, "invariant 7: one stamp");
        assert!(listener.seen.last() < Some(&stamp), "invariant 7: {port:?} went back");
        assert!(stamp >> 32 <= view.into(), "invariant 7: {change:?} came before its view");
        let fits = if joined {
            listener.members.insert(change.port)
        } else {
            listener.members.remove(&change.port)
        };
        assert!(fits, "invariant 7: {port:?} cannot follow {change:?}");
        listener.seen.push(stamp);
        if change.port == port {
            listener.since.get_or_insert(stamp);
        }
    }

    /// Whether every node's table and every member's picture show just the `wanted` members.
    pub fn agree(
        &self,
        wanted: BTreeSet<(u8, Port)>,
        mut tables: impl Iterator<Item = Vec<GroupEntry>>,
    ) -> Result<(), String> {
        let mut told = BTreeSet::new();
        for (&(port, _), listener) in &self.listeners {
            let (Some(since), Some(&last)) = (listener.since, listener.seen.last()) else {
                continue;
            };
            let all = self.order.range(since..=last).filter(|(_, it)| it.group == listener.group);
            let seen = listener.seen.iter().filter(|&&stamp| stamp >= since);
            assert!(all.map(|(stamp, _)| stamp).eq(seen), "invariant 7: {port:?} missed a change");
            let members = wanted.iter().filter(|it| it.0 == listener.group).map(|it| &it.1);
            if listener.members.iter().eq(members) && listener.members.contains(&port) {
                told.insert((listener.group, port));
            }
        }
        let is_wanted = |table: Vec<GroupEntry>| {
            table.len() == wanted.len()
                && table.iter().all(|it| wanted.contains(&(it.name[0], it.address.into())))
        };
        (told == wanted && tables.all(is_wanted))
            .then_some(())
            .ok_or_else(|| format!("not all show {wanted:?}"))
    }
}
