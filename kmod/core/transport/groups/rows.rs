//! The members of all groups, and the ways to find one.

use crate::host::NoMemory;
use crate::node::NodeId;
use crate::tree::Tree;
use crate::wire::data::{GroupMember, Name};

#[derive(Default)]
pub(super) struct Rows {
    /// By the stamp at which they joined.
    by_age: Tree<u64, GroupMember>,
    by_group: Tree<(Name, u64), ()>,
    by_ticket: Tree<(NodeId, u32), u64>,
}

impl Rows {
    pub(super) fn len(&self) -> usize {
        self.by_age.len()
    }

    /// Makes sure that the next `additional` insertions succeed.
    pub(super) fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.by_age.reserve(additional)?;
        self.by_group.reserve(additional)?;
        self.by_ticket.reserve(additional)
    }

    /// Adds a member, unless its stamp or its ticket is taken. Says whether it did.
    pub(super) fn insert(&mut self, stamp: u64, member: GroupMember) -> Result<bool, NoMemory> {
        let ticket = (member.node, member.ticket);
        if self.by_age.get(stamp).is_some() || self.by_ticket.get(ticket).is_some() {
            return Ok(false);
        }
        self.reserve(1)?;
        self.by_age.insert(stamp, member)?;
        self.by_group.insert((member.name, stamp), ())?;
        self.by_ticket.insert(ticket, stamp).map(|()| true)
    }

    pub(super) fn remove(&mut self, node: NodeId, ticket: u32) -> Option<GroupMember> {
        let stamp = self.by_ticket.remove((node, ticket))?;
        self.by_age.remove(stamp).inspect(|member| _ = self.by_group.remove((member.name, stamp)))
    }

    /// Those that joined from `stamp` on, oldest first.
    pub(super) fn since(&self, stamp: u64) -> impl Iterator<Item = (u64, &GroupMember)> {
        self.by_age.from(stamp)
    }

    /// The same, of one group.
    pub(super) fn of_group(
        &self,
        name: Name,
        stamp: u64,
    ) -> impl Iterator<Item = (u64, &GroupMember)> {
        let keys =
            self.by_group.from((name, stamp)).take_while(move |((group, _), ())| *group == name);
        keys.filter_map(|((_, stamp), ())| Some((stamp, self.by_age.get(stamp)?)))
    }

    /// Each node's member with the lowest ticket.
    pub(super) fn firsts(&self) -> impl Iterator<Item = &GroupMember> {
        let first_from = |key: (NodeId, u32)| self.by_age.get(*self.by_ticket.from(key).next()?.1);
        core::iter::successors(first_from((NodeId::FIRST, 0)), move |last| {
            first_from((NodeId::new(last.node.get().saturating_add(1))?, 0))
        })
    }
}
