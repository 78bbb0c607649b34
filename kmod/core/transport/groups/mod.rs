//! Process groups: one table of members, the same on every node, changed in one order.
//!
//! The member that has been in the view longest is the sequencer. It proposes one batch of changes
//! at a time, and commits it when every member keeps it. So whatever any node has applied, even one
//! that is then lost, the next sequencer has applied or keeps. Nodes ask again in each view for
//! what has not happened yet, and repeating a change has no effect.

mod local;
mod rows;
mod sequencer;
mod table;

use self::local::{address_of, Local};
use self::sequencer::Sequencer;
use self::table::Table;
use super::limits::RESERVE_PARTS;
use super::ports::Ports;
use super::shares::PoolSizes;
use super::Caller;
use super::Fault;
use crate::errno::Errno;
use crate::host::NoMemory;
use crate::node::{NodeId, NodeSet};
use crate::uapi::{self, Address, GroupEntry};
use crate::view::View;
use crate::wire::data::{Name, Notice, Record};
use crate::wire::Writer;

/// The groups as one node sees them, for as long as it stays in the view.
pub(super) struct Groups {
    me: NodeId,
    view: u32,
    leader: NodeId,
    table: Table,
    local: Local,
    /// It is idle unless this node is the leader.
    sequencer: Sequencer,
    /// What this node owes the leader for its last proposal.
    answer: Option<Notice<'static>>,
    /// Whether [`Self::advance`] may have work.
    dirty: bool,
}

impl Groups {
    pub(super) fn new(me: NodeId) -> Self {
        let (table, local, sequencer) = Default::default();
        Self { me, view: 0, leader: me, table, local, sequencer, answer: None, dirty: false }
    }

    pub(super) fn handle_view(&mut self, view: &View) {
        let oldest = view.members.into_iter().min_by_key(|&id| view.entries[id].joined);
        (self.view, self.leader) = (view.number(), oldest.unwrap_or(self.me));
        (self.sequencer, self.answer, self.dirty) = (Sequencer::default(), None, true);
        self.local.ask_again();
        // No new batch commits unless every member keeps it. So if the sequencer has kept none, all
        // ports in any copy belong to nodes that are gone.
        if self.leader == self.me && !self.table.has_kept_batch {
            self.table = Table { lineage: self.view, ..Table::default() };
        }
    }

    pub(super) fn join(
        &mut self,
        request: &uapi::GroupJoin,
        port: Address,
        caller: Caller,
        quota: usize,
    ) -> Result<u32, Errno> {
        self.dirty = true;
        let reserve = quota / RESERVE_PARTS;
        let sizes = PoolSizes { common: quota.saturating_sub(reserve), reserve };
        self.local.join(request, self.me, port, caller, sizes)
    }

    /// Whether this node's `port` shares a group with the port `other` of `node`.
    pub(super) fn share_group(&self, port: u32, node: NodeId, other: u32) -> bool {
        self.local.groups_of(port).any(|name| {
            self.table.members.of_group(name, 0).any(|(_, it)| (it.node, it.port) == (node, other))
        })
    }

    /// Makes `port` leave one group, or all. Says whether it was in any.
    pub(super) fn leave(&mut self, port: u32, ticket: Option<u32>, reason: u32) -> bool {
        self.dirty = true;
        self.local.leave(port, ticket, reason)
    }

    pub(super) fn handle_notice<T>(
        &mut self,
        from: NodeId,
        view: u32,
        notice: Notice<'_>,
        ports: &mut Ports<T>,
    ) -> Result<(), Fault> {
        if view != self.view {
            return Ok(());
        }
        let (leading, following) = (self.leader == self.me, self.leader == from && from != self.me);
        let fetching = following && self.table.lineage == 0;
        match notice {
            Notice::Request { change } if leading => self.sequencer.handle_request(from, change)?,
            Notice::Kept { index } if leading => {
                self.sequencer.handle_kept(from, index, &self.table)
            }
            Notice::Fetch {} if leading => self.sequencer.handle_fetch(from)?,
            Notice::Propose { lineage, index, made_in, changes } if following => {
                self.answer = Some(self.consider(lineage, index, made_in, changes, ports)?);
            }
            Notice::Commit { index } if following => self.commit(index, ports),
            Notice::Row { stamp, member }
                if fetching && self.table.members.len() < uapi::MAX_GROUP_MEMBERS =>
            {
                self.table.members.insert(stamp, member)?;
            }
            Notice::Fetched { lineage, index, stamp } if fetching => {
                (self.table.lineage, self.table.index, self.table.stamp) = (lineage, index, stamp);
            }
            _ => return Err(Fault::Violation),
        }
        self.dirty = true;
        Ok(())
    }

    /// Commits and proposes what it can. Returns the nodes that may be owed a record.
    pub(super) fn advance<T>(
        &mut self,
        view: &View,
        ports: &mut Ports<T>,
    ) -> Result<NodeSet, NoMemory> {
        let mut owed = NodeSet::EMPTY;
        if !self.dirty {
            return Ok(owed);
        }
        let followers = view.members.without(self.me);
        while self.leader == self.me {
            if self.sequencer.commit(followers) {
                self.commit(self.table.index.saturating_add(1), ports);
            } else if !self.sequencer.propose(&mut self.table, view, followers)? {
                owed = followers.filter(|id| self.sequencer.owes(id));
                break;
            }
        }
        self.dirty = false;
        Ok(if self.owes(self.leader) { owed.with(self.leader) } else { owed })
    }

    pub(super) fn owes(&self, to: NodeId) -> bool {
        self.sequencer.owes(to)
            || (to == self.leader && (self.answer.is_some() || self.local.has_requests()))
    }

    /// Fills a segment for `to`.
    pub(super) fn write(&mut self, to: NodeId, writer: &mut Writer<'_>) {
        let view = self.view;
        let mut send = |notice: Notice<'_>| writer.try_put(&Record::Group { view, notice });
        if to == self.leader {
            self.answer.take_if(|answer| send(*answer));
            self.local.ask(|change| send(Notice::Request { change }));
        }
        self.sequencer.write(to, &self.table, send);
    }

    /// The oldest member from `stamp` on, of one group, or of any if the name is empty.
    pub(super) fn entry_from(&self, name: Name, stamp: u64) -> Option<GroupEntry> {
        let members = Some(&self.table.members).filter(|_| self.table.lineage != 0)?;
        let (stamp, member) = match name.starts_with(&[0]) {
            true => members.since(stamp).next(),
            false => members.of_group(name, stamp).next(),
        }?;
        Some(GroupEntry { name: member.name, stamp, address: address_of(member), reserved: 0 })
    }

    fn consider<T>(
        &mut self,
        lineage: u32,
        index: u64,
        made_in: u32,
        changes: &[u8],
        ports: &mut Ports<T>,
    ) -> Result<Notice<'static>, Fault> {
        if lineage == self.table.lineage {
            self.commit(index.saturating_sub(1), ports);
            match index.checked_sub(self.table.index) {
                Some(0) => return Ok(Notice::Kept { index }),
                Some(1) => {
                    return Ok(self
                        .table
                        .keep(made_in, changes)
                        .map(|()| Notice::Kept { index })?)
                }
                _ => {}
            }
        }
        if self.local.any_listed() {
            // This node's ports have seen a history that the sequencer has not. The channel stalls,
            // and the master takes one of the two out.
            return Err(Fault::Violation);
        }
        self.table = Table::default();
        Ok(Notice::Fetch {})
    }

    fn commit<T>(&mut self, index: u64, ports: &mut Ports<T>) {
        if index.checked_sub(1) == Some(self.table.index) {
            self.table.apply(|table, effect| self.local.report(table, effect, ports));
        }
    }
}
