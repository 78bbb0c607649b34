//! The node that puts the groups' changes in order, for one view.

use super::table::{Table, BATCH_CHANGES};
use crate::host::NoMemory;
use crate::map::Map;
use crate::node::{NodeId, NodeSet};
use crate::queue::Queue;
use crate::transport::Fault;
use crate::uapi;
use crate::view::View;
use crate::wire::data::{Change, Notice};
use crate::wire::Writer;

/// The largest change, on the wire.
const CHANGE_BYTES: usize = uapi::NAME_BYTES + 14;

#[derive(Default)]
pub(super) struct Sequencer {
    requests: Queue<Change>,
    /// Whether a batch has been proposed in this view. One must be, to bring all tables level.
    begun: bool,
    /// While a batch is out, the followers that have yet to keep it.
    awaited: Option<NodeSet>,
    owed_proposal: NodeSet,
    owed_commit: NodeSet,
    /// The followers that are fetching the table, and the stamp that each has come to. The table
    /// stands still meanwhile, since no batch commits without them.
    fetching: Map<NodeId, u64>,
}

impl Sequencer {
    pub(super) fn handle_request(&mut self, from: NodeId, change: Change) -> Result<(), Fault> {
        let is_own = match change {
            Change::Join { member } => member.node == from,
            Change::Leave { node, .. } => node == from,
            Change::Evict { .. } => false,
        };
        // Each membership has a join, its repetition or a leave outstanding.
        if !is_own || self.requests.len() >= uapi::MAX_GROUP_MEMBERS.saturating_mul(2) {
            return Err(Fault::Violation);
        }
        Ok(self.requests.push(change)?)
    }

    pub(super) fn handle_kept(&mut self, from: NodeId, index: u64, table: &Table) {
        if let Some(awaited) =
            self.awaited.as_mut().filter(|_| index.checked_sub(1) == Some(table.index))
        {
            awaited.remove(from);
        }
    }

    pub(super) fn handle_fetch(&mut self, from: NodeId) -> Result<(), NoMemory> {
        self.fetching.insert(from, 0)
    }

    /// Says whether the pending batch is now to be applied.
    pub(super) fn commit(&mut self, followers: NodeSet) -> bool {
        let kept_by_all = self.awaited.take_if(|awaited| awaited.is_empty()).is_some();
        if kept_by_all {
            self.owed_commit = followers;
        }
        kept_by_all
    }

    /// Proposes the next batch if there is one to propose, and says whether it did.
    pub(super) fn propose(
        &mut self,
        table: &mut Table,
        view: &View,
        followers: NodeSet,
    ) -> Result<bool, NoMemory> {
        if self.awaited.is_some() {
            return Ok(false);
        }
        // A batch from an earlier view goes again as it is, since a lost node may have applied it.
        if table.pending.is_none() {
            let stale_nodes = table.stale_nodes(view);
            if self.begun && stale_nodes.is_empty() && self.requests.is_empty() {
                return Ok(false);
            }
            let mut buffer = [0; BATCH_CHANGES * CHANGE_BYTES];
            let mut writer = Writer::new(&mut buffer);
            let mut taken = 0;
            if stale_nodes.is_empty() {
                taken = self.requests.iter().take(BATCH_CHANGES).map(|it| writer.put(it)).count();
            } else {
                writer.put(&Change::Evict { nodes: stale_nodes });
            }
            table.keep(view.number(), writer.finish().ok_or(NoMemory)?)?;
            for _ in 0..taken {
                self.requests.pop();
            }
            self.requests.shrink(BATCH_CHANGES);
        }
        (self.begun, self.awaited, self.owed_proposal) = (true, Some(followers), followers);
        Ok(true)
    }

    pub(super) fn owes(&self, to: NodeId) -> bool {
        (self.owed_proposal | self.owed_commit).contains(to) || self.fetching.get(to).is_some()
    }

    /// Offers what `to` is owed to `send`, until that has no more room.
    pub(super) fn write(
        &mut self,
        to: NodeId,
        table: &Table,
        mut send: impl FnMut(Notice<'_>) -> bool,
    ) {
        let Table { lineage, index, stamp, .. } = *table;
        if self.owed_commit.contains(to) && send(Notice::Commit { index }) {
            self.owed_commit.remove(to);
        }
        if let Some(next) = self.fetching.get_mut(to) {
            for (stamp, &member) in table.members.since(*next) {
                if !send(Notice::Row { stamp, member }) {
                    return;
                }
                *next = stamp.saturating_add(1);
            }
            if !send(Notice::Fetched { lineage, index, stamp }) {
                return;
            }
            self.fetching.remove(to);
            self.owed_proposal.insert(to);
        }
        if self.owed_proposal.minus(self.owed_commit).contains(to)
            && table.pending.as_ref().is_none_or(|batch| {
                let (index, made_in) = (index.saturating_add(1), batch.made_in);
                send(Notice::Propose { lineage, index, made_in, changes: &batch.changes })
            })
        {
            self.owed_proposal.remove(to);
        }
    }
}
