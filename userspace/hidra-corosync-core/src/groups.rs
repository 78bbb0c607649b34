//! The process groups, of which all daemons of a ring have the same table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::{Emit, Event, Process, Reason};

/// The groups that have members, by their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups(BTreeMap<Vec<u8>, BTreeSet<Process>>);

impl Groups {
    /// One group's members, by node and then by process id.
    pub fn members(&self, group: &[u8]) -> impl Iterator<Item = Process> + '_ {
        self.0.get(group).into_iter().flatten().copied()
    }

    /// The members of each group from `first` on.
    pub fn starting_at<'a>(&'a self, first: &[u8]) -> impl Iterator<Item = (&'a [u8], Process)> {
        let groups = self.0.range::<[u8], _>((Bound::Included(first), Bound::Unbounded));
        groups.flat_map(|(group, members)| members.iter().map(move |&it| (&group[..], it)))
    }

    /// Adds members to a group or removes them, as the reason says.
    pub(crate) fn change(
        &mut self,
        group: &[u8],
        changed: &[Process],
        reason: Reason,
        emit: &mut impl Emit,
    ) {
        let members = self.0.entry(group.into()).or_default();
        match reason.is_arrival() {
            true => members.extend(changed),
            false => members.retain(|it| !changed.contains(it)),
        }
        emit(Event::Group { group, members, changed, reason });
        if members.is_empty() {
            self.0.remove(group);
        }
    }

    /// The same for many groups, each of which changes once.
    pub(crate) fn change_all(
        &mut self,
        changed: Vec<(Vec<u8>, Process)>,
        reason: Reason,
        emit: &mut impl Emit,
    ) {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        changed.into_iter().for_each(|(group, it)| by_group.entry(group).or_default().push(it));
        by_group.iter().for_each(|(group, changed)| self.change(group, changed, reason, emit));
    }
}
