//! This node's copy of the table of all groups' members, and the batch that may come next.

use super::rows::Rows;
use crate::host::{List, NoMemory};
use crate::node::NodeSet;
use crate::uapi;
use crate::view::View;
use crate::wire::data::{Change, GroupMember};
use crate::wire::Reader;

/// The most changes in a batch. They fit the smallest frame.
pub(super) const BATCH_CHANGES: usize = 8;

/// Changes that take effect together, once every node keeps them.
pub(super) struct Batch {
    /// The view in which it was first proposed.
    pub(super) made_in: u32,
    pub(super) changes: List<u8>,
}

/// A change that has taken effect.
pub(super) struct Effect {
    pub(super) stamp: u64,
    pub(super) member: GroupMember,
    /// The `GONE_*` for which the member left, unless it joined.
    pub(super) left: Option<u32>,
}

#[derive(Default)]
pub(super) struct Table {
    /// The view that started this table empty, or 0 while this node has no whole copy.
    pub(super) lineage: u32,
    /// Whether this node has kept a batch. A copy that was only fetched may be a batch behind
    /// another node's, with no way to catch up.
    pub(super) has_kept_batch: bool,
    /// The last batch that took effect.
    pub(super) index: u64,
    /// The last change that did.
    pub(super) stamp: u64,
    pub(super) members: Rows,
    /// Batch `index + 1`. Some node may have applied it already.
    pub(super) pending: Option<Batch>,
}

impl Table {
    /// Keeps the next batch, with all the memory that applying it takes.
    pub(super) fn keep(&mut self, made_in: u32, changes: &[u8]) -> Result<(), NoMemory> {
        let mut batch = Batch { made_in, changes: List::default() };
        batch.changes.append(changes)?;
        self.members.reserve(BATCH_CHANGES)?;
        (self.pending, self.has_kept_batch) = (Some(batch), true);
        Ok(())
    }

    /// Applies the pending batch. `report` sees each effect, and the table as it is after it.
    pub(super) fn apply(&mut self, mut report: impl FnMut(&Self, Effect)) {
        let Some(batch) = self.pending.take() else { return };
        self.index = self.index.saturating_add(1);
        // So stamps keep growing even when every node has forgotten the table.
        self.stamp = self.stamp.max(u64::from(batch.made_in) << 32);
        let mut reader = Reader(&batch.changes);
        for change in core::iter::from_fn(|| reader.get::<Change>().ok()).take(BATCH_CHANGES) {
            while let Some(effect) = self.step(change) {
                report(self, effect);
            }
        }
    }

    /// The nodes that have members from before they last left. No join is proposed while there are
    /// any, so it is enough to look at one member of each node.
    pub(super) fn stale_nodes(&self, view: &View) -> NodeSet {
        let stale = |it: &&GroupMember| {
            !view.members.contains(it.node) || view.entries[it.node].joined != it.joined
        };
        self.members.firsts().filter(stale).map(|it| it.node).collect()
    }

    /// Has one more effect of `change`, unless it has none left.
    fn step(&mut self, change: Change) -> Option<Effect> {
        let stamp = self.stamp.saturating_add(1);
        let (member, left) = match change {
            Change::Join { member } => {
                let has_room = self.members.len() < uapi::MAX_GROUP_MEMBERS;
                (has_room && self.members.insert(stamp, member) == Ok(true))
                    .then_some((member, None))?
            }
            Change::Leave { node, ticket, reason } => {
                (self.members.remove(node, ticket)?, Some(reason))
            }
            Change::Evict { nodes } => {
                let first = *self.members.firsts().find(|it| nodes.contains(it.node))?;
                (self.members.remove(first.node, first.ticket)?, Some(uapi::GONE_NODE_LEFT))
            }
        };
        self.stamp = stamp;
        Some(Effect { stamp, member, left })
    }
}
